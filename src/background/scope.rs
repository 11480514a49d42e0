//! Marks the profiler's own work, so that sources can leave it out. All of it may run in a signal
//! handler.

use std::sync::atomic::Ordering::Relaxed;

use crate::os;

/// Marks the calling thread as doing the profiler's work until it drops, so that a source such as
/// an allocator can leave that work out. Taking, writing and printing a profile are marked, and so
/// is an [`OwnThread`](super::OwnThread).
#[derive(Debug)]
#[must_use = "the mark ends as soon as this is dropped"]
pub struct ProfilerScope {
    was_active: bool,
    stays_on_thread: std::marker::PhantomData<*const ()>,
}

impl ProfilerScope {
    /// Marks the calling thread. Any context.
    #[inline]
    pub fn enter() -> Self {
        let was_active = Self::is_active();
        os::local().in_profiler.store(true, Relaxed);
        Self { was_active, stays_on_thread: std::marker::PhantomData }
    }

    /// Whether the calling thread is marked. Any context.
    #[inline]
    pub fn is_active() -> bool {
        os::local().in_profiler.load(Relaxed)
    }
}

impl Drop for ProfilerScope {
    #[inline]
    fn drop(&mut self) {
        os::local().in_profiler.store(self.was_active, Relaxed);
    }
}
