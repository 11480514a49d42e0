//! Which table of file descriptors a thread uses.
//!
//! A program may close any descriptor, or `dup2` to any number, at any moment. So the profiler opens
//! its files on threads that have left the program's table. Users' code, such as a filter or a
//! logger, never runs on those, because the program's descriptors mean nothing there.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::{OwnThread, Pool, ProfilerScope};
use crate::os;

/// Names a table. No name is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Table(u64);

thread_local! {
    // It has no destructor, so it can be read while a thread or the process ends.
    static CURRENT: Cell<Table> = const { Cell::new(Table::PROGRAM) };
}

static IS_REFUSED: AtomicBool = AtomicBool::new(!cfg!(target_os = "linux"));

impl Table {
    pub const PROGRAM: Self = Self(0);

    /// The calling thread's.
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
        // SAFETY: the caller's promise.
        let has_left = unsafe { os::leave_descriptor_table() };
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

/// Runs `work` on a thread that has the profiler's own table of file descriptors, and waits for it.
/// What `work` opens takes none of the program's numbers, the program cannot close it, and no child
/// process inherits it.
///
/// `work` must close all that it opens, and must use no descriptor from outside: not standard
/// output, and not a logger's. A mapping of a file may be kept. `/proc/self/fd` still lists the
/// program's descriptors, but `/proc/thread-self` describes the other thread.
///
/// A call costs two switches between threads, so put a loop inside it rather than around it. It may
/// start a thread, so do not call it from a signal handler, an allocator or a callback of
/// `dl_iterate_phdr`. If the caller [has such a table](OwnThread::has_own_descriptors) already, or
/// the system gives none, `work` runs on the calling thread.
pub(crate) fn with_own_descriptors<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let _profiler = ProfilerScope::enter();
    if OwnThread::has_own_descriptors() {
        return work();
    }
    let pool = Pool::get();
    match pool.table() {
        Some(_) => pool.run(|_| work()),
        None => work(),
    }
}
