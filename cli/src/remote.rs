//! Finds the processes that have a control socket, and sends them JSON-RPC requests. A process with
//! such a socket is *reachable*.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stack_recorder::expert::os::status_field;
use stack_recorder::serve::control::internal::{Socket, sockets};

use crate::failure::{Failure, Result};
use crate::terminal;

/// A process answers `describe` at once, even on a busy machine, unless it is stopped.
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);

/// The time limit for other calls. Symbolizing a large program can take this long.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);

/// How often a wait checks its deadline, and whether the process is still alive.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub const HOW_TO_CONNECT: &str = "have it call stack_recorder::serve::control::listen, or start it with \
    `stackrec record --sampler inside -- COMMAND`; run stackrec as the same user, with the same \
    STACK_RECORDER_SOCKET_DIR if that is set";

pub struct Process {
    pub id: u32,
    pub name: String,
    pub command: Vec<String>,
    /// Each kind's name, with the socket that serves it. A process with two copies of the library
    /// has two sockets. A kind that both offer is taken from the newer one, so that nothing is
    /// counted twice.
    pub kinds: Vec<(String, PathBuf)>,
}

impl Process {
    pub fn kind_names(&self) -> Vec<&str> {
        self.kinds.iter().map(|(name, _)| name.as_str()).collect()
    }
}

/// The reachable processes with an ID that is `wanted`, in order. One that does not answer gets a
/// warning.
pub fn processes(mut wanted: impl FnMut(u32) -> bool) -> Result<Vec<Process>> {
    let sockets = sockets()?;
    let mut found = Vec::new();
    for id in sockets.chunk_by(|a, b| a.process == b.process).map(|group| group[0].process) {
        match wanted(id).then(|| describe(id)) {
            Some(Ok(Some(process))) => found.push(process),
            Some(Err(error)) => terminal::warning(&format!("process {id}: {error}")),
            _ => {}
        }
    }
    Ok(found)
}

pub fn unreachable(id: u32) -> Failure {
    Failure::Failed(match parent(id) {
        Some(_) => format!("process {id} is not reachable: {HOW_TO_CONNECT}"),
        None => format!("there is no process {id}: check its ID with `ps`"),
    })
}

/// The process that has this ID, or has a thread with it.
pub fn process_of(id: u32) -> Result<u32> {
    let status = std::fs::read(format!("/proc/{id}/status")).ok().filter(|_| parent(id).is_some());
    let process = status.and_then(|status| status_field(&status, "Tgid:")?.parse().ok());
    process.ok_or_else(|| unreachable(id))
}

/// The ID of a process's parent. `None` if the process has ended.
pub fn parent(id: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The fields follow the process's name, which is in parentheses and may hold any character.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // The state is `Z` as soon as the main thread has exited, so the number of threads must be 1
    // too.
    let has_ended = fields.first() == Some(&"Z") && fields.get(17) == Some(&"1");
    fields.get(1).filter(|_| !has_ended)?.parse().ok()
}

fn describe(id: u32) -> io::Result<Option<Process>> {
    // If the program has closed its socket's descriptor, our call makes the listener notice and
    // bind a new socket. So a hang-up is worth a retry.
    for _ in 0..10 {
        match describe_once(id) {
            Err(error) if has_hung_up(&error) => std::thread::sleep(POLL_INTERVAL),
            other => return other,
        }
    }
    Ok(None)
}

fn describe_once(id: u32) -> io::Result<Option<Process>> {
    let mut process: Option<Process> = None;
    let sockets = sockets().map_err(io::Error::other)?;
    for Socket { path, .. } in sockets.into_iter().filter(|socket| socket.process == id) {
        let about = match Connection::open(id, &path) {
            Ok(mut connection) => connection.call("describe", json!({}), DESCRIBE_TIMEOUT)?,
            // The socket is stale: the process has called `exec` since, or its ID has gone to
            // another process.
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => continue,
            Err(error) => return Err(error),
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let list = |key: &str| about[key].as_array().into_iter().flatten();
        let (name, command) = (text(&about["name"]), list("command").map(text).collect());
        let kinds = &mut process.get_or_insert(Process { id, name, command, kinds: vec![] }).kinds;
        for kind in list("kinds").map(|kind| text(&kind["name"])) {
            kinds.retain(|(known, _)| *known != kind);
            kinds.push((kind, path.clone()));
        }
    }
    Ok(process)
}

pub fn has_hung_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | NotFound | UnexpectedEof)
}

/// Decodes a JSON string of base64.
pub fn decode(field: &Value) -> io::Result<Vec<u8>> {
    BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).map_err(io::Error::other)
}

/// A JSON-RPC connection to one control socket.
pub struct Connection<'a> {
    process: u32,
    input: BufReader<UnixStream>,
    /// The part of a message that has come so far.
    line: Vec<u8>,
    /// Where `trace` notifications go.
    pub trace: Option<&'a std::fs::File>,
    /// The `stopped` notification, with what the process had recorded when it closed its socket.
    pub final_result: Option<Value>,
}

impl Connection<'_> {
    pub fn open(process: u32, socket: &std::path::Path) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(POLL_INTERVAL))?;
        let input = BufReader::new(stream);
        Ok(Self { process, input, line: Vec::new(), trace: None, final_result: None })
    }

    pub fn call(&mut self, method: &str, params: Value, limit: Duration) -> io::Result<Value> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        // A failed write is ignored: if the process has refused us and hung up, its reason can
        // still be read.
        let _ = self.input.get_mut().write_all(format!("{request}\n").as_bytes());
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            let Some(mut response) = self.receive()? else { continue };
            return match response["error"]["message"].as_str() {
                Some(message) => Err(io::Error::other(message)),
                None => Ok(response.get_mut("result").map(Value::take).unwrap_or_default()),
            };
        }
        let why = format!("it gave no answer in {limit:?}; if it is stopped, let it continue");
        Err(io::Error::new(ErrorKind::TimedOut, why))
    }

    /// Waits up to [`POLL_INTERVAL`] for a message. Returns a response, and handles a notification
    /// itself.
    pub fn receive(&mut self) -> io::Result<Option<Value>> {
        let hung_up = || io::Error::new(ErrorKind::UnexpectedEof, "it hung up");
        match self.input.read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => {}
            Ok(_) => return Err(hung_up()),
            // A forked child may keep the socket open after the process has ended, so check the
            // process itself.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return parent(self.process).map(|_| None).ok_or_else(hung_up);
            }
            Err(error) => return Err(error),
        }
        let mut message: Value = serde_json::from_slice(&std::mem::take(&mut self.line))?;
        if let Some(mut trace) = self.trace.filter(|_| message["method"] == "trace") {
            trace.write_all(&decode(&message["params"]["data"])?)?;
        }
        if message["method"] == "stopped" {
            self.final_result = Some(message["params"].take());
        }
        Ok(message.get("method").is_none().then_some(message))
    }
}
