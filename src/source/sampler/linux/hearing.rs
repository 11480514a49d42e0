//! Whether a thread can take our signal. One that blocks it must have no timer, or the program
//! would meet the signal later, in `sigwait` or `ppoll`.
//!
//! The mask alone does not tell: from entering `sigwait` until it runs again, a thread shows the
//! signals that it waits for as open.

use super::kernel::{self, Activity, RESERVED_SIGNAL, Status};

/// More CPU time than it takes to return from a system call.
const BEYOND_DOUBT: u64 = 100_000;

#[derive(Clone, Copy, Default)]
pub(super) enum Hearing {
    #[default]
    Good,
    Deaf,
    /// It was deaf, and then seemed not to be, after this many sleeps and this much CPU time.
    Doubtful {
        sleeps: u64,
        clock: u64,
    },
}

impl Hearing {
    pub fn is_good(&self) -> bool {
        matches!(self, Self::Good)
    }

    /// Looks again. A thread that has been deaf must prove that it no longer is. Gives `false` if
    /// our own mask was in the way, so that the question stays open.
    pub fn test(&mut self, thread: u32, signal: i32) -> bool {
        let before = kernel::cpu_time(thread);
        let (Some(status), Some(clock)) = (Status::of(thread), before) else { return true };
        if status.is_masked_by_us() {
            return false;
        }
        let activity = kernel::activity(thread);
        let is_deaf = (status.blocks(signal) && !status.blocks(RESERVED_SIGNAL))
            || matches!(activity, Ok(Activity::Blocked { call: libc::SYS_rt_sigtimedwait, .. }));
        let waits_elsewhere = || {
            matches!(activity, Ok(Activity::Blocked { .. })) && kernel::cpu_time(thread) == before
        };
        *self = match *self {
            _ if is_deaf => Self::Deaf,
            Self::Good => Self::Good,
            _ if status.blocks(signal) => Self::Deaf,
            _ if waits_elsewhere() => Self::Good,
            Self::Doubtful { sleeps, clock: then }
                if sleeps == status.sleeps && clock > then + BEYOND_DOUBT =>
            {
                Self::Good
            }
            _ => Self::Doubtful { sleeps: status.sleeps, clock },
        };
        true
    }
}
