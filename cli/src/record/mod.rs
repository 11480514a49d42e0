//! `stackrec record`. `launch` runs and records a command, `attach` records running processes, and
//! `results` merges and saves what either has recorded.

mod attach;
mod launch;
mod options;
mod peak;
mod results;

use clap::{ArgGroup, Args};

use crate::failure::Result;
use options::Options;
use results::Results;

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct RecordCommand {
    /// Record this running process, with its reachable descendants
    #[arg(short, long, group = "target")]
    pid: Option<u32>,

    /// Record every process that `stackrec ps` lists
    #[arg(short, long, group = "target")]
    all: bool,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    launch: launch::Launch,
}

impl RecordCommand {
    pub fn run(self) -> Result {
        self.options.check()?;
        if !self.launch.command.is_empty() {
            return self.launch.run(&self.options);
        }
        let mut results = Results::new(&self.options.output)?;
        attach::record(self.pid, &self.options, &mut results)?;
        if let Some(profile) = results.profile() {
            *profile = launch::hide_preload_frames(profile);
        }
        results.save()
    }
}
