//! Tracks which descriptor table each thread has. Not for a signal handler.
//!
//! A program may close any descriptor, or `dup2` to any number, at any moment. So the profiler opens
//! its files on threads that have left the program's table. Users' code, such as a filter or a
//! logger, never runs on those, because the program's descriptors mean nothing there.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::os;

/// Identifies a descriptor table. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DescriptorTable(u64);

thread_local! {
    // This has no destructor, so it can be read while a thread or the process exits.
    static CURRENT: Cell<DescriptorTable> = const { Cell::new(DescriptorTable::PROGRAM) };
}

/// Whether the system refused the latest attempt to get a table. Only Linux has private tables.
static IS_REFUSED: AtomicBool = AtomicBool::new(!cfg!(target_os = "linux"));

impl DescriptorTable {
    /// The table that the program's threads share.
    pub const PROGRAM: Self = Self(0);

    /// The calling thread's table.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Notes that the calling thread, which has just started, shares this table with its parent.
    pub fn inherit(self) {
        CURRENT.set(self);
    }

    /// Moves the calling thread to an empty table, if the system allows.
    ///
    /// # Safety
    /// Nothing on this thread uses a descriptor that was opened before the call.
    pub unsafe fn leave() {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // SAFETY: the caller promises that this thread uses none of the descriptors that it loses.
        let has_left = unsafe { os::unshare_descriptor_table() };
        IS_REFUSED.store(!has_left, Relaxed);
        if has_left {
            CURRENT.set(Self(NEXT.fetch_add(1, Relaxed)));
        }
    }

    /// Whether the last attempt to leave a table failed, so that a thread need not be started to
    /// find that out again.
    pub fn are_refused() -> bool {
        IS_REFUSED.load(Relaxed)
    }
}
