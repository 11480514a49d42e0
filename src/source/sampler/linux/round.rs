//! The context of one pass over the threads, whether for a *round*, which is the periodic pass, or
//! for a recorder's request. Only the sampler's thread uses it.

use super::super::client::{ClientId, ProfileCall, SourceType};
use super::clients::Clients;
use super::nesting::NestingGuard;
use super::plan::Plan;
use super::procfs::Procfs;
use super::warnings::ProblemLog;

/// The current time and plan, and the parts of the sampler that polling a thread needs.
pub(super) struct Round<'a> {
    /// When this pass began, in nanoseconds on the monotonic clock.
    pub now: u64,
    /// When the previous round began.
    pub previous: u64,
    /// Whether this is a *full* round, which comes at least every 200 ms. It polls every thread
    /// but the `sleepers`, records their waits so far, and checks the timers that have not fired.
    pub is_full: bool,
    /// The thread that is waiting for the sampler's answer. It counts as running, since only the
    /// profiler makes it wait.
    pub caller: Option<u32>,
    pub plan: Plan,
    /// The signal that CPU timers send, if we have one.
    pub signal: Option<i32>,
    /// True if we do not hold the interval timer. Where the plan wants it, the program has taken it
    /// over.
    pub is_itimer_lost: bool,
    /// The nanoseconds between the kernel's ticks.
    pub tick: u64,
    pub procfs: &'a mut Procfs,
    pub clients: &'a mut Clients,
    pub nesting: &'a mut NestingGuard,
    pub problems: &'a mut ProblemLog,
}

impl Round<'_> {
    /// The latest time for which the next round can be scheduled.
    pub fn latest_next(&self) -> u64 {
        self.now + self.plan.round_interval().unwrap_or(0) * 3 / 2
    }
}

/// A moment at which a recorder starts or makes a profile. The `clients` module explains what
/// happens to the time before it.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    /// The type of the clients that the checkpoint is for.
    pub source: SourceType,
    /// The client that is making a profile, or `None` if a recorder is about to start.
    pub profile: Option<(ClientId, ProfileCall)>,
}

impl Checkpoint {
    /// The client that gets its time up to the checkpoint for good, by `take` or `stop`. A snapshot
    /// only shows that time.
    pub fn served(&self) -> Option<ClientId> {
        self.profile.filter(|&(_, call)| call != ProfileCall::Snapshot).map(|(id, _)| id)
    }
}
