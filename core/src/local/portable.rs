//! Finds the calling thread's [`Local`] through the standard library. It is safe in a signal
//! handler only where the C library allocates thread-local storage in advance, as musl does.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use super::Local;

thread_local! {
    static LOCAL: Local = const {
        Local {
            random: AtomicU64::new(0),
            buffers: AtomicPtr::new(ptr::null_mut()),
            labels: AtomicPtr::new(ptr::null_mut()),
            operation: AtomicPtr::new(ptr::null_mut()),
            reported_block: AtomicUsize::new(0),
            held_locks: AtomicPtr::new(ptr::null_mut()),
            sampling_signals: AtomicU32::new(0),
            own_thread: AtomicBool::new(false),
            in_profiler: AtomicBool::new(false),
            in_allocator: AtomicU8::new(0),
            last_entry: AtomicU8::new(0),
            in_lock_wait: AtomicBool::new(false),
        }
    };
}

/// The calling thread's words. The reference must stay on this thread.
#[inline(always)]
pub fn local() -> &'static Local {
    // SAFETY: it has no destructor, so it lasts as long as the thread.
    LOCAL.with(|local| unsafe { &*ptr::from_ref(local) })
}

/// The same as [`local`].
#[inline(always)]
pub fn local_without_call() -> Option<&'static Local> {
    Some(local())
}

/// Has nothing to do, and so succeeds: a thread's storage ends with it.
pub fn forget_thread(_: u32) -> bool {
    true
}
