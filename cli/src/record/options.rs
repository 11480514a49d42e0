//! The options of `stackrec record` that apply to a command and to running processes alike.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum, ValueHint};
use stack_recorder::expert::BuiltIn;

use crate::failure::{Failure, Result};
use crate::outside::{Method, Settings};

const DEFAULT_INTERVAL: Duration = Duration::from_millis(10);

/// How `wall` and `cpu` are sampled.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SamplerChoice {
    /// The best that is allowed
    Auto,
    /// From outside, with perf events
    Perf,
    /// From outside, stopping each running thread for a moment
    Ptrace,
    /// Only in processes that link or preload stack-recorder
    Inside,
}

impl SamplerChoice {
    /// The methods to try from outside, in order.
    fn methods(self) -> &'static [Method] {
        match self {
            Self::Auto => &[Method::Perf, Method::Ptrace],
            Self::Perf => &[Method::Perf],
            Self::Ptrace => &[Method::Ptrace],
            Self::Inside => &[],
        }
    }
}

/// Whether this kind can be sampled from outside.
pub fn is_time(kind: &str) -> bool {
    kind == BuiltIn::Wall.name() || kind == BuiltIn::Cpu.name()
}

/// How a note says that time is sampled by `method`.
pub fn describe(method: Method) -> &'static str {
    match method {
        Method::Perf => "from outside, with perf events",
        Method::Ptrace => "from outside, with ptrace",
    }
}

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

    /// How to sample wall and cpu
    #[arg(long, value_name = "HOW", default_value = "auto", conflicts_with = "all")]
    pub sampler: SamplerChoice,

    /// Add a marker for each function that a JIT compiler generates; needs sampling from outside
    #[arg(long, conflicts_with = "all")]
    jit_markers: bool,

    /// Add a marker for each time that a thread is off its processor; needs perf events
    #[arg(long, conflicts_with = "all")]
    cswitch_markers: bool,

    /// Delete the perf maps, jitdump files and marker files that were read; needs sampling from outside
    #[arg(long, conflicts_with = "all")]
    unlink_aux_files: bool,

    /// Where to save: a .pb.gz, .folded, .svg or .html profile, or a .pftrace or .json.gz timeline
    #[arg(short, long, value_name = "OUT", value_hint = ValueHint::FilePath)]
    #[arg(default_value = "stackrec.pb.gz")]
    pub output: PathBuf,
}

impl Options {
    /// Refuses options that would have no effect.
    pub fn check(&self) -> Result {
        let mistake = match self.needs_outside() {
            _ if self.heap_rate.is_some() && !self.wants(BuiltIn::Heap) => {
                "--heap-rate is for heap, which is not recorded: add --kinds heap".into()
            }
            Some(option) if self.time_kinds().is_empty() => {
                format!("{option} needs --kinds wall or cpu")
            }
            Some(option) if self.methods().is_empty() => format!("{option} needs --sampler perf"),
            _ => return Ok(()),
        };
        Err(Failure::Usage(mistake))
    }

    fn wants(&self, kind: BuiltIn) -> bool {
        self.kinds.iter().any(|wanted| wanted == kind.name() || wanted == "all")
    }

    pub fn time_kinds(&self) -> Vec<&'static str> {
        let kinds = [BuiltIn::Wall, BuiltIn::Cpu].into_iter();
        kinds.filter(|&kind| self.wants(kind)).map(BuiltIn::name).collect()
    }

    /// An option that was given and that rules out sampling time from inside.
    pub fn needs_outside(&self) -> Option<&'static str> {
        let options = [
            (self.cswitch_markers, "--cswitch-markers"),
            (self.jit_markers, "--jit-markers"),
            (self.unlink_aux_files, "--unlink-aux-files"),
            (self.sampler == SamplerChoice::Perf, "--sampler perf"),
            (self.sampler == SamplerChoice::Ptrace, "--sampler ptrace"),
        ];
        options.into_iter().find_map(|(is_given, option)| is_given.then_some(option))
    }

    /// The methods by which time may be sampled from outside, the best first.
    pub fn methods(&self) -> &'static [Method] {
        match self.sampler.methods() {
            _ if self.time_kinds().is_empty() => &[],
            [Method::Perf, ..] if self.cswitch_markers => &[Method::Perf],
            _ if self.cswitch_markers => &[],
            methods => methods,
        }
    }

    pub fn outside_settings(&self, timeline: bool) -> Settings {
        Settings {
            wall: self.wants(BuiltIn::Wall),
            cpu: self.wants(BuiltIn::Cpu),
            interval: self.interval.unwrap_or(DEFAULT_INTERVAL),
            timeline,
            include_args: self.include_args,
            jit_markers: self.jit_markers,
            switch_markers: self.cswitch_markers,
            unlink_aux_files: self.unlink_aux_files,
        }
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
