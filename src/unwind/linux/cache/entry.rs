//! A frame and its rule: two words that are replaced together, without a lock. Any context.
//!
//! A writer claims the entry by swapping `frame` for `BUSY`. It then counts the write in the table's
//! one `Version`, stores `rule`, and stores the new `frame`. A reader loads the version, `frame`,
//! `rule` and the version again, and takes a change of version for a miss.
//!
//! Loading `frame` twice would not do. While the reader is preempted, its frame may be evicted and
//! come back, and the rule that it loaded in between is then another frame's.
//!
//! Nobody waits, so a writer that is interrupted, or lost in a fork, costs one entry.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicU64;
use crate::unwind::Frame;

/// The `frame` of an unused entry. Its `rule` is zero, `Rule::NONE`, so a lookup of address zero
/// rightly finds no module and no caller.
pub const EMPTY: u64 = 0;
/// The `frame` of an entry that is being written: an address that no code has, in no module.
const BUSY: u64 = Frame::ADDRESS_MASK;

/// Counts the writes to all of a table's entries. They are rare, so its cache line stays shared.
#[repr(align(128))]
pub struct Version(pub AtomicU64);

impl Version {
    #[inline(always)]
    pub fn begin(&self) -> u64 {
        // Acquire: if a write is counted here, the next load of its entry sees that writer's claim.
        self.0.load(Acquire)
    }

    #[inline(always)]
    pub fn is_still(&self, before: u64) -> bool {
        self.0.load(Relaxed) == before
    }
}

pub struct Entry {
    pub frame: AtomicU64,
    pub rule: AtomicU64,
}

impl Entry {
    /// The frame and the rule, if they are for `address`.
    #[inline]
    pub fn get(&self, address: usize, version: &Version) -> Option<(u64, u64)> {
        let before = version.begin();
        let found = self.get_unconfirmed(address);
        if version.is_still(before) { found } else { None }
    }

    /// As [`get`](Self::get), but the rule may be another frame's unless the version is the same
    /// before and after. Several reads can share one such check.
    #[inline(always)]
    pub fn get_unconfirmed(&self, address: usize) -> Option<(u64, u64)> {
        let frame = self.frame.load(Acquire);
        // Acquire: if this is a later writer's rule, `is_still` sees that writer's count.
        let rule = self.rule.load(Acquire);
        if frame & Frame::ADDRESS_MASK == address as u64 { Some((frame, rule)) } else { None }
    }

    /// Stores a frame and its rule, unless the entry's frame has stopped being `old`.
    pub fn replace(&self, old: u64, (frame, rule): (u64, u64), version: &Version) {
        if old != BUSY && self.frame.compare_exchange(old, BUSY, Acquire, Relaxed).is_ok() {
            version.0.fetch_add(1, Release);
            self.rule.store(rule, Release);
            self.frame.store(frame, Release);
        }
    }
}
