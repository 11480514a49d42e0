//! Whether a thread can take our signal. One that blocks it must have no timer, or the program
//! would meet the signal later, in `sigwait` or `ppoll`.
//!
//! The mask alone does not tell: from entering `sigwait` until it runs again, a thread shows the
//! signals that it waits for as open.

use super::kernel;
use super::nesting::InHandler;
use super::procfs::Activity;
use super::round::Round;
use super::signal_set::RESERVED_SIGNAL;

/// More CPU time than it takes to return from a system call.
const BEYOND_DOUBT: u64 = 100_000;

#[derive(Clone, Copy, Default)]
pub(super) enum SignalMask {
    #[default]
    Open,
    Blocked,
    /// It was blocked, and then seemed open, after this many sleeps and this much CPU time.
    Unknown {
        sleeps: u64,
        clock: u64,
    },
}

impl SignalMask {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    /// Reads the thread's mask again. One that has been blocked must be proved open. Gives `false`
    /// if the thread is in a handler that hides its mask or must not be interrupted: ask again soon.
    pub fn update(&mut self, thread: u32, signal: i32, round: &mut Round<'_>) -> bool {
        let before = kernel::cpu_time(thread);
        let (Some(status), Some(clock)) = (round.procfs.status(thread), before) else {
            return true;
        };
        match round.nesting.handler_behind(status.blocked_signals) {
            _ if status.is_masked_by_us() => return false,
            Some(InHandler::Unguarded) => return false,
            Some(InHandler::Guarded) => return true,
            None => {}
        }
        let activity = round.procfs.activity(thread);
        let is_blocked = (status.blocks(signal) && !status.blocks(RESERVED_SIGNAL))
            || matches!(activity, Ok(Activity::Blocked { call: libc::SYS_rt_sigtimedwait, .. }));
        let waits_elsewhere = || {
            matches!(activity, Ok(Activity::Blocked { .. })) && kernel::cpu_time(thread) == before
        };
        *self = match *self {
            _ if is_blocked => Self::Blocked,
            Self::Open => Self::Open,
            _ if status.blocks(signal) => Self::Blocked,
            _ if waits_elsewhere() => Self::Open,
            Self::Unknown { sleeps, clock: then }
                if sleeps == status.switches.sleeps && clock > then + BEYOND_DOUBT =>
            {
                Self::Open
            }
            _ => Self::Unknown { sleeps: status.switches.sleeps, clock },
        };
        true
    }
}
