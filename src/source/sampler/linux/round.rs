//! What every thread is told, and lent, during one pass over the threads.

use super::super::{ClientId, Job, Occasion};
use super::clients::Clients;
use super::nesting::NestingGuard;
use super::plan::Plan;
use super::procfs::Procfs;
use super::trouble::Troubles;

pub(super) struct Round<'a> {
    pub now: u64,
    /// The time of the round before.
    pub previous: u64,
    /// A sweep looks at every thread, records the waits so far, and checks on silent timers.
    pub is_sweep: bool,
    /// The thread that is waiting for the sampler to answer. But for that, it would be running.
    pub caller: Option<u32>,
    pub plan: Plan,
    pub signal: Option<i32>,
    pub is_itimer_lost: bool,
    /// The nanoseconds between the kernel's ticks.
    pub tick: u64,
    pub procfs: &'a mut Procfs,
    pub clients: &'a mut Clients,
    pub nesting: &'a mut NestingGuard,
    pub troubles: &'a mut Troubles,
}

/// A moment at which the time so far is divided from the time to come; see `clients`.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub job: Job,
    /// The client that is making a profile. There is none when a recorder is about to start.
    pub profile: Option<(ClientId, Occasion)>,
}

impl Cut {
    /// The client that keeps what it is given now. A snapshot only shows it.
    pub fn served(&self) -> Option<ClientId> {
        self.profile.filter(|&(_, occasion)| occasion != Occasion::Snapshot).map(|(id, _)| id)
    }
}
