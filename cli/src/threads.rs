//! `stackrec threads`: asks a running process for the stack of each of its threads.

use clap::Args;
use serde_json::json;
use stack_recorder_profile::internal::printable;

use crate::failure::{Failure, Result};
use crate::output;
use crate::remote::{self, Connection, RESPONSE_TIMEOUT};
use crate::terminal::Progress;

#[derive(Args)]
pub struct Threads {
    /// A process that `stackrec ps` lists
    pid: u32,
}

impl Threads {
    pub fn run(self) -> Result {
        let Self { pid } = self;
        let process = remote::processes(|id| id == pid)?.pop();
        let process = process.ok_or_else(|| remote::unreachable(pid))?;
        let (_, socket) =
            process.kinds.iter().find(|(kind, _)| kind == "threads").ok_or_else(|| {
                Failure::Failed(format!(
                    "process {pid} does not offer threads: register Threads there"
                ))
            })?;
        let progress = Progress::new(&format!("asking process {pid}"));
        let dump = Connection::open(pid, socket)
            .and_then(|mut connection| connection.call("threads", json!({}), RESPONSE_TIMEOUT))
            .map_err(|error| Failure::Failed(format!("process {pid}: {error}")))?;
        drop(progress);
        let mut lines = dump["text"].as_str().unwrap_or_default().lines();
        output::print(|out| lines.try_for_each(|line| writeln!(out, "{}", printable(line))))
    }
}
