//! `stackrec record`: its arguments. `launch` runs and records a command, `attach` records running
//! processes, and `results` merges and saves what they gave.

mod attach;
mod launch;
mod results;

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, ValueHint};

use crate::failure::Result;
use results::Results;

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Record {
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

/// What to record and where to save it, whichever the processes.
#[derive(Args)]
struct Options {
    /// What to record: wall, cpu, heap, contention, others that `stackrec ps` lists, or all
    #[arg(short, long, value_name = "KIND,…", value_delimiter = ',', default_value = "wall,cpu")]
    kinds: Vec<String>,

    /// The time between samples of wall and cpu, such as 5ms [default: 10ms]
    #[arg(short, long, value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,

    /// Stop recording after this long, such as 30s [default: at Ctrl-C, or when the processes end]
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    time_limit: Option<Duration>,

    /// Put each process's arguments in a .pftrace timeline; they may hold passwords
    #[arg(long)]
    include_args: bool,

    /// Where to save: a .pb.gz, .folded, .svg or .html profile, or a .pftrace or .json.gz timeline
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    #[arg(default_value = "stackrec.pb.gz")]
    output: PathBuf,
}

impl Record {
    pub fn run(self) -> Result {
        if !self.launch.command.is_empty() {
            return self.launch.run(&self.options);
        }
        let mut results = Results::new(&self.options.output)?;
        attach::record(self.pid, &self.options, &mut results)?;
        if let Some(profile) = results.profile() {
            *profile = launch::without_library(profile);
        }
        results.save()
    }
}

fn time_limit(text: &str) -> std::result::Result<Duration, String> {
    let time = humantime::parse_duration(text).ok().filter(|time| !time.is_zero());
    time.ok_or_else(|| "give a positive time with its unit, such as 5ms, 30s or 2m".into())
}

fn interval(text: &str) -> std::result::Result<Duration, String> {
    let allowed = Duration::from_micros(100)..=Duration::from_secs(10);
    let time = Some(time_limit(text)?).filter(|time| allowed.contains(time));
    time.ok_or_else(|| "give from 100us to 10s".into())
}
