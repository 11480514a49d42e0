//! The memory limit, divided into shares so that a flood of one kind of data cannot starve the
//! others. Any context.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

/// Stacks, labels and running sums in the threads' tables.
pub(crate) static TABLES: Budget = Budget::new();
/// Holds, timed scopes, operations and captured stacks.
pub(crate) static HOLDS: Budget = Budget::new();
/// Individual records on their way to the collector.
pub(crate) static LOGS: Budget = Budget::new();

/// Divides the limit. What is left over is for the recorder.
pub(super) fn set_limit(limit: usize) {
    for (budget, parts) in [(&TABLES, 11), (&HOLDS, 7), (&LOGS, 4)] {
        budget.set_limit(limit / 32 * parts);
    }
}

/// The part of the limit for what a recorder has collected.
pub(crate) fn recorder_share(limit: usize) -> usize {
    limit / 32 * 10
}

/// The part of the recorder's share that a trace takes, for its queue and its tables.
pub(crate) fn trace_share(limit: usize) -> usize {
    limit / 32 * 3
}

/// The part of the recorder's share for the records that wait for an interpreter.
pub(crate) fn interpreter_share(limit: usize) -> usize {
    limit / 16
}

/// The part of the recorder's share for the samples of operations that have not ended.
pub(crate) fn pending_share(limit: usize) -> usize {
    limit / 32
}

/// The part of the recorder's share for the holds at its peak.
pub(crate) fn peak_share(limit: usize) -> usize {
    limit / 16
}

/// The limit of which the recorder's share is this many bytes.
pub(crate) fn limit_for_share(bytes: usize) -> usize {
    bytes / 10 * 32
}

/// Whether the last eighth of `limit` has been reached. That part is kept for stacks, so new labels
/// get none of it. Any context.
pub(crate) fn is_too_full_for_labels(used: usize, limit: usize) -> bool {
    used > limit - limit / 8
}

/// A kind may use this many times what is still free of [`HOLDS`]. A single kind can thus take four
/// fifths of the share, and a second kind four fifths of what is left.
const MAX_RATIO_TO_FREE: usize = 4;

/// Whether a kind that uses `bytes` of [`HOLDS`] may have no more. Any context.
#[inline]
pub(super) fn has_used_its_part(bytes: usize) -> bool {
    bytes / MAX_RATIO_TO_FREE > HOLDS.free()
}

/// Whether a kind that uses `bytes` of [`HOLDS`] may make a site with labels. The last of the
/// kind's part is kept for stacks without labels. Any context.
pub(super) fn has_room_for_labels(bytes: usize) -> bool {
    bytes / (MAX_RATIO_TO_FREE - 1) <= HOLDS.free()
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

    #[inline]
    pub(super) fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    #[inline]
    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed).max(0) as usize
    }

    #[inline]
    pub(super) fn free(&self) -> usize {
        self.limit().saturating_sub(self.used())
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

    /// Forgets all charges. For a forked child, which abandons its parent's buffers.
    pub(super) fn forget(&self) {
        self.used.store(0, Relaxed);
    }

    /// Whether a little over half of the share is used. The collector then retires tables.
    pub(super) fn is_tight(&self) -> bool {
        self.would_be_tight(0)
    }

    pub(super) fn would_be_tight(&self, more_bytes: usize) -> bool {
        self.used() + more_bytes > self.limit() / 16 * 9
    }

    pub(super) fn is_too_full_for_labels(&self) -> bool {
        is_too_full_for_labels(self.used(), self.limit())
    }
}
