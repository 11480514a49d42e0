//! Answers one client's JSON-RPC requests. A connection has at most one recording, which ends when
//! the connection does. The client is at the other end of a control socket, and is usually
//! `stackrec`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::peer::Peer;
use crate::serve::sources::{Overrides, Sources};
use crate::{Error, Profile, StackRecorder};

const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// A client that reads nothing for this long is taken to be gone.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

// JSON-RPC's error codes.
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const FAILED: i32 = -32000;

/// A JSON-RPC error's code and message.
struct RpcError(i32, String);

impl From<Error> for RpcError {
    fn from(error: Error) -> Self {
        Self(FAILED, error.to_string())
    }
}

fn response(id: &Value, outcome: Result<Value, RpcError>) -> Value {
    match outcome {
        Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
        Err(RpcError(code, message)) => {
            json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
        }
    }
}

/// A response for an error that belongs to no request ID.
fn error_response(code: i32, message: impl Into<String>) -> Value {
    response(&Value::Null, Err(RpcError(code, message.into())))
}

/// Tells a client why it will not be served. One line fits in a new socket's buffer, so this cannot
/// block.
pub(super) fn refuse(peer: &Arc<Peer>, why: &str) {
    let _ = MessageWriter::new(peer).send(&error_response(FAILED, why));
}

/// Answers requests until the client hangs up or the listener is dropped, which sets `stopping`.
pub(super) fn serve(sources: &Sources, peer: &Arc<Peer>, stopping: &AtomicBool) {
    let mut session = Session { sources, writer: MessageWriter::new(peer), recorder: None };
    // An error here means that the connection is broken, so the client cannot be told.
    let _ = session.answer_all(peer);
    if stopping.load(SeqCst) {
        session.send_final_profile();
    }
    peer.hang_up();
}

/// Sends one message at a time. The session's thread and the trace's writer share it, and the lock
/// keeps their lines from mixing.
#[derive(Clone)]
struct MessageWriter(Arc<Mutex<Arc<Peer>>>);

impl MessageWriter {
    fn new(peer: &Arc<Peer>) -> Self {
        Self(Arc::new(Mutex::new(peer.clone())))
    }

    fn send(&self, message: &Value) -> io::Result<()> {
        let line = format!("{message}\n");
        self.0.lock().send(line.as_bytes())
    }

    fn notify(&self, method: &str, params: Value) -> io::Result<()> {
        self.send(&json!({"jsonrpc": "2.0", "method": method, "params": params}))
    }
}

/// The output of a trace: each write becomes a `trace` notification.
impl Write for MessageWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.notify("trace", json!({"data": BASE64_STANDARD.encode(bytes)}))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Session<'a> {
    sources: &'a Sources,
    writer: MessageWriter,
    recorder: Option<StackRecorder>,
}

impl Session<'_> {
    fn answer_all(&mut self, peer: &Arc<Peer>) -> io::Result<()> {
        peer.set_write_timeout(WRITE_TIMEOUT)?;
        let mut input = BufReader::new(&**peer);
        loop {
            let mut line = Vec::new();
            match input.by_ref().take(MAX_REQUEST_BYTES + 1).read_until(b'\n', &mut line)? as u64 {
                0 => return Ok(()),
                1..=MAX_REQUEST_BYTES => {}
                _ => {
                    let why = format!("a request may have at most {MAX_REQUEST_BYTES} bytes");
                    return self.writer.send(&error_response(INVALID_REQUEST, why));
                }
            }
            if let Some(answer) = self.answer_line(line.trim_ascii()) {
                self.writer.send(&answer)?;
            }
        }
    }

    /// Sends the recording in a `stopped` notification. The program is probably exiting, so the
    /// profile is not symbolized: the client can do that.
    fn send_final_profile(&mut self) {
        let last = self.recorder.take().and_then(|recorder| encode(&recorder.stop().ok()?).ok());
        if let Some(params) = last {
            let _ = self.writer.notify("stopped", params);
        }
    }

    fn answer_line(&mut self, line: &[u8]) -> Option<Value> {
        match serde_json::from_slice(line) {
            Ok(Value::Array(batch)) if !batch.is_empty() => {
                let answers: Vec<_> = batch.iter().filter_map(|one| self.answer(one)).collect();
                (!answers.is_empty()).then(|| answers.into())
            }
            Ok(request) => self.answer(&request),
            Err(_) if line.is_empty() => None,
            Err(error) => {
                Some(error_response(PARSE_ERROR, format!("the line is not JSON: {error}")))
            }
        }
    }

    /// A request without an ID is a notification, and gets no answer.
    fn answer(&mut self, request: &Value) -> Option<Value> {
        let Some(method) = request["method"].as_str().filter(|_| request["jsonrpc"] == "2.0")
        else {
            return Some(error_response(
                INVALID_REQUEST,
                r#"give "jsonrpc": "2.0" and a "method""#,
            ));
        };
        let outcome = self.call(method, &request["params"]);
        request.get("id").map(|id| response(id, outcome))
    }

    fn call(&mut self, method: &str, params: &Value) -> Result<Value, RpcError> {
        let not_recording =
            || RpcError(FAILED, "nothing is being recorded: call start first".into());
        match method {
            "describe" => Ok(describe(self.sources)),
            "threads" => Ok(json!({"text": self.sources.thread_dump()?})),
            "tasks" => Ok(json!({"text": self.sources.task_dump()?})),
            "dump" => Ok(json!({"trace": BASE64_STANDARD.encode(crate::flight::dump_latest()?)})),
            "start" => {
                self.start(params)?;
                // The rate is repeated, so that a client can tell a version that ignores it.
                let rate = &params["heap_rate_bytes"];
                Ok(if rate.is_null() { json!({}) } else { json!({"heap_rate_bytes": rate}) })
            }
            "snapshot" => encode(&self.recorder.as_ref().ok_or_else(not_recording)?.snapshot()?),
            "stop" => {
                let mut profile = self.recorder.take().ok_or_else(not_recording)?.stop()?;
                profile.symbolize();
                encode(&profile)
            }
            _ => Err(RpcError(
                METHOD_NOT_FOUND,
                format!(
                    "no method {method:?}: call describe, threads, tasks, dump, start, snapshot or stop"
                ),
            )),
        }
    }

    fn start(&mut self, params: &Value) -> Result<(), RpcError> {
        if self.recorder.is_some() {
            return Err(RpcError(
                FAILED,
                "this connection is recording already: call stop first".into(),
            ));
        }
        let names = |kinds| Value::as_array(kinds)?.iter().map(Value::as_str).collect();
        let kinds: Vec<&str> = param(params, "kinds", "a list of names", names)?
            .ok_or_else(|| RpcError(INVALID_PARAMS, "give kinds, as describe lists them".into()))?;
        let interval = param(params, "interval_nanos", "a whole number", Value::as_u64)?;
        let positive = |value: &Value| value.as_u64().filter(|&number| number > 0);
        let overrides = Overrides {
            interval: interval.map(Duration::from_nanos),
            heap_rate: param(params, "heap_rate_bytes", "a whole number above zero", positive)?,
            heap_peak: param(params, "heap_peak", "true or false", Value::as_bool)?,
        };
        let trace = param(params, "trace", "true or false", Value::as_bool)?.unwrap_or(false);
        let include_args = param(params, "include_args", "true or false", Value::as_bool)?;

        let builder = self.sources.builder(&kinds, overrides);
        let builder = builder.map_err(|error| RpcError(INVALID_PARAMS, error.to_string()))?;
        // Snapshots are frequent and seldom used, so a profile is symbolized only by `stop`. A
        // trace is sent as it is recorded, so it is symbolized as it goes.
        let mut builder = builder.thread_labels(true).symbolize(trace);
        if trace {
            builder = builder.trace_writer(self.writer.clone());
            builder = builder.include_args(include_args.unwrap_or(false));
        }
        self.recorder = Some(builder.start()?);
        Ok(())
    }
}

/// Reads an optional parameter with `read`. `expected` describes its type, for the error.
fn param<'a, T>(
    params: &'a Value,
    name: &str,
    expected: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>, RpcError> {
    let wrong = || RpcError(INVALID_PARAMS, format!("{name} must be {expected}"));
    let given = params.get(name).filter(|value| !value.is_null());
    given.map(|value| read(value).ok_or_else(wrong)).transpose()
}

fn describe(sources: &Sources) -> Value {
    let command: Vec<_> = std::env::args_os().map(|word| word.display().to_string()).collect();
    let name = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    let kinds = sources.entries().iter().map(
        |entry| json!({"name": entry.name, "sample_types": entry.sample_types().collect::<Vec<_>>()}),
    );
    json!({
        "pid": std::process::id(),
        "name": name.unwrap_or_default(),
        "command": command,
        "kinds": kinds.collect::<Vec<_>>(),
        "version": env!("CARGO_PKG_VERSION"),
    })
}

fn encode(profile: &Profile) -> Result<Value, RpcError> {
    let mut pprof = Vec::new();
    profile.write_pprof_to(&mut pprof).map_err(|error| RpcError(FAILED, error.to_string()))?;
    Ok(json!({"pprof": BASE64_STANDARD.encode(pprof), "warnings": profile.warnings()}))
}
