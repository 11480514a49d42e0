//! What a sampler of other processes is asked to do.

use std::path::PathBuf;
use std::time::Duration;

/// With ptrace, a command's environment must have this, with our process ID as its value. It shows whose
/// descendant a daemon is.
pub const COMMAND_VARIABLE: &str = "STACKREC_PARENT";

/// The processes to sample.
#[derive(Clone, Debug)]
pub enum Target {
    /// The children that this process's main thread starts from now on, and their descendants.
    Command,
    /// This process and its descendants.
    Process(u32),
    /// Every process in the cgroup at this path, and in those below it.
    Cgroup(PathBuf),
    /// Every process.
    Machine,
}

/// How the kernel is asked for stacks.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Method {
    Perf,
    Ptrace,
}

/// Says whether the process with this ID records its own time just now, and so must be left out.
pub type IsRecordedInside = Box<dyn FnMut(u32) -> bool + Send>;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub wall: bool,
    pub cpu: bool,
    pub interval: Duration,
    /// Whether each sample keeps its time. Otherwise there are only sums.
    pub timeline: bool,
    pub include_args: bool,
    pub jit_markers: bool,
    pub switch_markers: bool,
    pub unlink_aux_files: bool,
}

pub struct Request {
    pub target: Target,
    /// The methods to try, in order.
    pub methods: &'static [Method],
    pub settings: Settings,
    pub is_recorded_inside: Option<IsRecordedInside>,
}
