//! `stackrec threads`, `tasks` and `dump`: each asks a running process for its present state.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use stack_recorder::Threads;
use stack_recorder_profile::internal::{printable, write_atomically};

use crate::failure::{Failure, Result};
use crate::remote::{self, Connection, Process, RESPONSE_TIMEOUT};
use crate::terminal::Progress;
use crate::{output, outside};

#[derive(Args)]
pub struct Tasks {
    /// A process that `stackrec ps` lists
    pid: u32,
}

#[derive(Args)]
pub struct Stacks {
    /// Any process that you may trace, or that `stackrec ps` lists
    pid: u32,
}

#[derive(Args)]
pub struct Flight {
    /// A process that `stackrec ps` lists
    pid: u32,

    /// The trace to write
    #[arg(short, long, value_name = "FILE", default_value = "flight.pftrace")]
    output: PathBuf,
}

fn find(pid: u32) -> Result<Process> {
    remote::processes(|id| id == pid)?.pop().ok_or_else(|| remote::unreachable(pid))
}

fn call(pid: u32, socket: &Path, method: &str) -> io::Result<Value> {
    let _progress = Progress::new(&format!("asking process {pid}"));
    Connection::open(pid, socket)?.call(method, json!({}), RESPONSE_TIMEOUT)
}

fn failure(pid: u32, error: io::Error) -> Failure {
    Failure::Failed(format!("process {pid}: {error}"))
}

/// The text that `process` gives for `kind`, which is also the name of the method. `None` if it does not
/// offer that kind.
fn ask(process: &Process, kind: &str) -> Option<Result<String>> {
    let (_, socket) = process.kinds.iter().find(|(offered, _)| offered == kind)?;
    let dump = call(process.id, socket, kind).map_err(|error| failure(process.id, error));
    Some(dump.map(|dump| dump["text"].as_str().unwrap_or_default().into()))
}

fn print(text: &str) -> Result {
    output::print(|out| text.lines().try_for_each(|line| writeln!(out, "{}", printable(line))))
}

impl Stacks {
    /// Only a reachable process knows its threads' labels, so it is asked first.
    pub fn run(self) -> Result {
        let pid = remote::process_of(self.pid)?;
        let reachable = remote::processes(|id| id == pid)?.pop();
        if let Some(text) = reachable.and_then(|process| ask(&process, "threads")) {
            return print(&text?);
        }
        let cures = |why| Failure::Failed(format!("{why}; or {}", remote::HOW_TO_CONNECT));
        let mut profile = outside::threads(pid).map_err(cures)?;
        profile.symbolize();
        crate::download::debuginfod::add_names(&mut profile);
        print(&Threads::text(&profile)?)
    }
}

impl Tasks {
    pub fn run(self) -> Result {
        let pid = self.pid;
        let not_offered = || format!("process {pid} does not offer tasks: register Tasks there");
        print(&ask(&find(pid)?, "tasks").unwrap_or_else(|| Err(Failure::Failed(not_offered())))?)
    }
}

impl Flight {
    pub fn run(self) -> Result {
        let Self { pid, output } = self;
        let mut sockets = Vec::from_iter(find(pid)?.kinds.into_iter().map(|(_, socket)| socket));
        sockets.dedup();
        // A process with two copies of the library has two sockets, and either may keep a timeline.
        let mut answer =
            Err(io::Error::other("it offers no kind: give its control socket some sources"));
        for socket in &sockets {
            answer = answer.or_else(|_| call(pid, socket, "dump"));
        }
        let trace = answer
            .and_then(|it| remote::decode(&it["trace"]))
            .map_err(|error| failure(pid, error))?;
        Ok(write_atomically(&output, |file| file.write_all(&trace))?)
    }
}
