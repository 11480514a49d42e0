//! The options of `stackrec record` that apply to a command and to running processes alike.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueHint};
use stack_recorder::expert::BuiltIn;

use crate::failure::{Failure, Result};

/// What to record and where to save it, whichever the processes.
#[derive(Args)]
pub struct Options {
    /// What to record: wall, cpu, heap, contention, others that `stackrec ps` lists, or all
    #[arg(short, long, value_name = "KIND,…", value_delimiter = ',', default_value = "wall,cpu")]
    pub kinds: Vec<String>,

    /// The time between samples of wall and cpu, such as 5ms [default: 10ms]
    #[arg(short, long, value_name = "TIME", value_parser = interval)]
    pub interval: Option<Duration>,

    /// The bytes allocated between samples of heap, such as 64KiB, or exact for every block
    /// [default: 512KiB]
    #[arg(long, value_name = "SIZE|exact", value_parser = heap_rate)]
    pub heap_rate: Option<u64>,

    /// Stop recording after this long, such as 30s [default: at Ctrl-C, or when the processes end]
    #[arg(long, value_name = "TIME", value_parser = time_limit)]
    pub time_limit: Option<Duration>,

    /// Put each process's arguments in a .pftrace timeline; they may hold passwords
    #[arg(long)]
    pub include_args: bool,

    /// Where to save: a .pb.gz, .folded, .svg or .html profile, or a .pftrace or .json.gz timeline
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    #[arg(default_value = "stackrec.pb.gz")]
    pub output: PathBuf,
}

impl Options {
    /// Refuses a rate that would have no effect.
    pub fn check(&self) -> Result {
        let heap = BuiltIn::Heap.name();
        if self.heap_rate.is_none() || self.kinds.iter().any(|kind| kind == heap || kind == "all") {
            return Ok(());
        }
        Err(Failure::Usage(
            "--heap-rate is for heap, which is not recorded: add --kinds heap".into(),
        ))
    }
}

/// A rate of one byte means every block, as it does in Go.
fn heap_rate(text: &str) -> std::result::Result<u64, String> {
    let bytes =
        if text == "exact" { Ok(1) } else { text.parse().map(|size: ByteSize| size.as_u64()) };
    let bytes = bytes.ok().filter(|bytes| (1..=1 << 40).contains(bytes));
    bytes.ok_or_else(|| "give exact, or a size from 1B to 1TiB, such as 64KiB".into())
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
