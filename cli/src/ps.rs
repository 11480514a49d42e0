//! `stackrec ps`: lists the processes that have a control socket.

use clap::Args;
use serde_json::{Value, json};
use stack_recorder_profile::internal::printable;

use crate::failure::Result;
use crate::remote::{self, Process};
use crate::{output, terminal};

#[derive(Args)]
pub struct Ps {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Ps {
    pub fn run(self) -> Result {
        let processes = remote::processes(|_| true)?;
        if self.json {
            let list: Value = processes.iter().map(to_json).collect();
            return output::print(|out| writeln!(out, "{list}"));
        }
        if processes.is_empty() {
            terminal::note(&format!(
                "no process is reachable; to make one so, {}",
                remote::HOW_TO_CONNECT
            ));
            return Ok(());
        }
        let rows = processes.iter().map(|process| {
            [process.id.to_string(), process.kind_names().join(","), process.command.join(" ")]
                .map(|cell| printable(&cell).into_owned())
        });
        let heading = ["PID", "KINDS", "COMMAND"].map(String::from);
        let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
        let width = rows.iter().map(|[_, kinds, _]| kinds.chars().count()).max().unwrap_or(0);
        // The kinds' names come from other processes, and `format!` panics at a width of 65,536 or
        // more.
        let width = width.min(200);
        output::print(|out| {
            rows.iter().try_for_each(|[id, kinds, command]| {
                writeln!(out, "{id:>7}  {kinds:width$}  {command}")
            })
        })
    }
}

fn to_json(process: &Process) -> Value {
    let Process { id, name, command, .. } = process;
    json!({"pid": id, "name": name, "command": command, "kinds": process.kind_names()})
}
