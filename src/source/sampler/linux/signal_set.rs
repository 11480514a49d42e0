//! A set of signals, as the kernel stores it. Any context.

use std::ops::{BitOr, Sub};
use std::ptr;

/// The C library keeps this signal for itself, and lets no program block it. It blocks all signals
/// only for a moment, as while a thread starts.
pub(super) const RESERVED_SIGNAL: i32 = 32;

/// Signal 1 is the lowest bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct SignalSet(pub u64);

impl SignalSet {
    /// A fault that is raised while its signal is blocked kills the process, past any handler.
    pub const FAULTS: Self = Self::of(&crate::os::FAULT_SIGNALS);

    pub const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    /// The calling thread's mask.
    pub fn blocked_here() -> Self {
        let mut mask = Self::default();
        // SAFETY: the set is writable and has the kernel's size. Without a new one nothing changes.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, 0, ptr::null::<()>(), &mut mask, 8) };
        mask
    }

    pub fn has(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

impl BitOr for SignalSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for SignalSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
