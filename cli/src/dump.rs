//! `stackrec threads`, `tasks` and `dump`: each asks a running process for its present state.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use stack_recorder_profile::internal::{printable, write_atomically};

use crate::failure::{Failure, Result};
use crate::output;
use crate::remote::{self, Connection, Process, RESPONSE_TIMEOUT};
use crate::terminal::Progress;

#[derive(Args)]
pub struct Text {
    /// A process that `stackrec ps` lists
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

impl Text {
    /// `kind` is also the name of the method, and `source` that of its type.
    pub fn run(self, kind: &str, source: &str) -> Result {
        let (pid, process) = (self.pid, find(self.pid)?);
        let (_, socket) =
            process.kinds.iter().find(|(offered, _)| offered == kind).ok_or_else(|| {
                Failure::Failed(format!(
                    "process {pid} does not offer {kind}: register {source} there"
                ))
            })?;
        let dump = call(pid, socket, kind).map_err(|error| failure(pid, error))?;
        let mut lines = dump["text"].as_str().unwrap_or_default().lines();
        output::print(|out| lines.try_for_each(|line| writeln!(out, "{}", printable(line))))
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
