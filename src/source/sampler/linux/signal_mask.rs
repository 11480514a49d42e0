//! Whether a thread can take our signal. Only the sampler's thread runs this.
//!
//! A thread that blocks the signal must have no timer, or the program would receive the signal
//! later, in `sigwait` or `ppoll`. The mask in `/proc` is not enough to decide: from entering
//! `sigwait` until it runs again, a thread shows the signals that it waits for as unblocked.

use super::activity::Activity;
use super::kernel;
use super::nesting::InHandler;
use super::round::Round;
use super::signal_set::RESERVED_SIGNAL;

/// More nanoseconds of CPU time than it takes to return from a system call.
const SYSCALL_RETURN_NANOS: u64 = 100_000;

#[derive(Clone, Copy, Default)]
pub(super) enum SignalMask {
    #[default]
    Open,
    Blocked,
    /// The signal was blocked and now seems open, but the thread may be just leaving `sigwait`. The
    /// fields are its count of voluntary context switches and its CPU time when that was seen.
    Unknown {
        sleeps: u64,
        clock: u64,
    },
}

impl SignalMask {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Open)
    }

    /// Reads the thread's mask again. A signal that was blocked counts as open only once the thread
    /// is known to be outside `sigwait`.
    ///
    /// Returns `false` if the thread is in a handler that hides its mask or must not be
    /// interrupted. The caller should then try again soon.
    pub fn update(&mut self, thread: u32, signal: i32, round: &mut Round<'_>) -> bool {
        let before = kernel::cpu_time(thread);
        let (Some(status), Some(clock)) = (round.procfs.status(thread), before) else {
            return true;
        };
        match round.nesting.handler_for_mask(status.blocked_signals) {
            _ if status.is_masked_by_us() => return false,
            Some(InHandler::Unguarded) => return false,
            Some(InHandler::Guarded) => return true,
            None => {}
        }
        let activity = round.procfs.activity(thread);
        // A mask that has `RESERVED_SIGNAL` is not the program's: the C library is blocking all
        // signals for a moment, as while a thread starts.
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
                if sleeps == status.switches.sleeps && clock > then + SYSCALL_RETURN_NANOS =>
            {
                Self::Open
            }
            _ => Self::Unknown { sleeps: status.switches.sleeps, clock },
        };
        true
    }
}
