//! What the sampler knows about one of its clients: a `Wall`, `Cpu` or `Threads` that a recorder
//! has started. This is plain data, and signal handlers do not use it.

use std::time::Duration;

use crate::expert::Outlet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum WallMode {
    /// `Wall::default()`: the sampler's thread polls the program's threads.
    Polled,
    /// `Wall::itimer()`: each thread takes `SIGALRM` and captures its own stack.
    Itimer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) enum SourceType {
    Wall(WallMode),
    Cpu,
    Threads,
}

impl SourceType {
    /// The name of the public type, for error messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wall(_) => "Wall",
            Self::Cpu => "Cpu",
            Self::Threads => "Threads",
        }
    }
}

/// The settings of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::source) struct ClientConfig {
    pub source: SourceType,
    pub interval: Duration,
    /// The sampling signal, if the user has named one.
    pub signal: Option<i32>,
    /// Whether long waits must get the label `idle`.
    pub marks_idle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ClientId(pub u64);

/// A source that has started.
#[derive(Clone, Debug)]
#[cfg_attr(not(tuned), expect(dead_code, reason = "only the Linux sampler reads these"))]
pub(super) struct Client {
    pub id: ClientId,
    pub config: ClientConfig,
    /// Records for this client's recorder and no other.
    pub outlet: Outlet,
    /// When its recorder started. Its profiles get no time and no warnings from before then.
    pub since: u64,
}

/// The method of `StackRecorder` that is making a profile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProfileCall {
    Snapshot,
    Take,
    Stop,
}
