//! The few words that the library keeps in each thread's own storage.

#[cfg_attr(
    all(
        target_os = "linux",
        any(target_arch = "aarch64", target_arch = "x86_64"),
        not(stack_recorder_portable)
    ),
    path = "linux/mod.rs"
)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "aarch64", target_arch = "x86_64"),
        not(stack_recorder_portable)
    )),
    path = "portable.rs"
)]
mod platform;

use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

pub(crate) use platform::forget_thread;
pub use platform::{local, local_without_call};

/// All zeros when a thread starts, and never destroyed, so it is there for a thread's first
/// instruction and its last destructor alike.
///
/// Only the thread itself touches it. The fields are atomics because its signal handlers do too.
#[derive(Debug)]
#[repr(C)]
pub struct Local {
    /// The sampler's generator. Zero until it is seeded.
    pub random: AtomicU64,
    /// This thread's buffers, once it has recorded.
    pub buffers: AtomicPtr<()>,
    /// The page with this thread's `LabelStack`, once it has entered any labels or operation.
    pub labels: AtomicPtr<()>,
    /// The cell of the innermost operation that the thread is inside.
    pub operation: AtomicPtr<AtomicUsize>,
    /// The address of the last block that the thread reported through the heap's hooks.
    pub reported_block: AtomicUsize,
    /// The list of the pthread locks that this thread holds, once `Contention` has seen it take one.
    pub held_locks: AtomicPtr<()>,
    /// How many of the sampler's signals the thread has taken.
    pub sampling_signals: AtomicU32,
    /// The thread is the profiler's own, so its stack stays out of every profile.
    pub own_thread: AtomicBool,
    /// The thread is running the profiler's code at the moment.
    pub in_profiler: AtomicBool,
    /// Not zero while the thread is inside an allocation that the heap's source has seen.
    pub in_allocator: AtomicU8,
    /// The way in which the last allocation that was not skipped reached that source.
    pub last_entry: AtomicU8,
    /// The thread's wait for a lock is being recorded, so a lock inside that one is not.
    pub in_lock_wait: AtomicBool,
}
