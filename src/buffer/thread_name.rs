//! Notices that a thread has a new name, so that its later records go to rows of their own.
//! Any context.
//!
//! Only a system call can tell a thread its name, and that costs as much as ten records. So each of
//! the thread's lanes counts its records, and checks the name for only a few of them. The collector
//! sets the count back to zero at a fixed interval, whether or not a profile is being taken. A
//! thread that records little therefore checks every time.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::site::hash_thread;
use crate::os::{self, Thread};

/// Nanoseconds between two restarts of the count.
pub(super) const INTERVAL: u64 = 50_000_000;
/// This many records after each restart all check the name. That takes a few microseconds of each
/// interval.
const FIRST: u32 = 16;
/// After those, one record in this many checks, which adds about a quarter of a nanosecond to a
/// record.
const EVERY: u32 = 2048;

/// One lane's knowledge of its thread's name.
pub(super) struct NameCache {
    /// The records since the last restart. The writer and the collector both use plain stores, so
    /// the writer's may overwrite a restart. The next restart makes up for that.
    records: AtomicU32,
    /// The thread as it was last seen, and a hash of that. Belongs to whoever has claimed the lane.
    known: UnsafeCell<(Thread, u64)>,
}

impl NameCache {
    pub fn new() -> Self {
        Self { records: AtomicU32::new(0), known: UnsafeCell::new((Thread::UNKNOWN, 0)) }
    }

    /// Counts a record, and gives the calling thread and its hash. The hash is zero while the
    /// thread's ID and name equal `first`, which they were at its first record.
    ///
    /// # Safety
    /// The caller has claimed the lane, and does not call this again while it uses the result.
    #[inline(always)]
    pub unsafe fn current(&self, first: &Thread) -> &(Thread, u64) {
        let records = self.records.load(Relaxed);
        self.records.store(records.wrapping_add(1), Relaxed);
        // SAFETY: the caller has claimed the lane, so no other reference to `known` exists.
        let known = unsafe { &mut *self.known.get() };
        if records < FIRST || records.is_multiple_of(EVERY) {
            check_name(known, first, records);
        }
        known
    }

    /// Makes the next records check the name. For the collector.
    pub fn restart(&self) {
        if self.records.load(Relaxed) != 0 {
            self.records.store(0, Relaxed);
        }
    }
}

#[cold]
#[inline(never)]
fn check_name(known: &mut (Thread, u64), first: &Thread, records: u32) {
    // The ID changes only if the child of a `vfork` has recorded on this thread's storage.
    let id = if records == 0 { os::thread_id() } else { known.0.id() };
    let thread = Thread::new(id, os::thread_name());
    *known = (thread, if thread == *first { 0 } else { hash_thread(thread) });
}
