//! The memory limit, in shares, so that a flood of one kind of data cannot starve the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

/// Stacks, labels and running sums in the threads' tables.
pub(crate) static TABLES: Budget = Budget::new();
/// Holds, timed scopes and captured stacks.
pub(crate) static HOLDS: Budget = Budget::new();
/// Individual records on their way to the collector.
pub(crate) static LOGS: Budget = Budget::new();

/// Divides the limit. What is left over is for the recorder and its interpreter.
pub(super) fn set_limit(limit: usize) {
    for (budget, sixteenths) in [(&TABLES, 6), (&HOLDS, 3), (&LOGS, 2)] {
        budget.set_limit(limit / 16 * sixteenths);
    }
}

/// The part of the limit for what a recorder has collected.
pub(crate) fn recorder_share(limit: usize) -> usize {
    limit / 16 * 4
}

/// The part of the recorder's share that a trace takes, for its queue and its tables.
pub(crate) fn trace_share(limit: usize) -> usize {
    limit / 16 * 2
}

/// The part of the limit for the records that wait for an interpreter.
pub(crate) fn interpreter_share(limit: usize) -> usize {
    limit / 16
}

/// Whether so little of `limit` is left that it is kept for stacks, and new labels get none.
/// Any context.
pub(crate) fn is_too_full_for_labels(used: usize, limit: usize) -> bool {
    used > limit - limit / 8
}

/// One share of the limit. Any context.
pub(crate) struct Budget {
    limit: AtomicUsize,
    /// Signed, because a forked child may give back what its parent was charged for.
    used: AtomicIsize,
}

impl Budget {
    pub const fn new() -> Self {
        Self { limit: AtomicUsize::new(0), used: AtomicIsize::new(0) }
    }

    pub(super) fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    /// Takes `bytes` from the share, if it has them.
    pub(super) fn charge(&self, bytes: usize) -> bool {
        let add = |used: isize| {
            let used = used.max(0) as usize + bytes;
            (used <= self.limit()).then_some(used as isize)
        };
        self.used.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes as isize, Relaxed);
    }

    pub(super) fn forget(&self) {
        self.used.store(0, Relaxed);
    }

    /// From here on, the collector retires tables and writers make no shortcuts.
    pub(super) fn is_half_used(&self) -> bool {
        self.used() > self.limit() / 2
    }

    pub(super) fn is_too_full_for_labels(&self) -> bool {
        is_too_full_for_labels(self.used(), self.limit())
    }
}
