//! What `linux/mod.rs` provides, for any system that the standard library runs on. These functions
//! may run in a global allocator or a thread-local's destructor, but not in a signal handler.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Does nothing, since there is no portable way to give pages back and keep their addresses.
///
/// # Safety
/// This version has no preconditions.
pub(crate) unsafe fn discard(_: NonNull<u8>, _: usize) {}

/// Sleeps while `word` holds `value`, for at most `longest`. It looks every 10 ms, because no
/// portable way to wake a thread is safe in an allocator.
pub(crate) fn wait_for_change(word: &AtomicU32, value: u32, longest: Duration) {
    let began = Instant::now();
    while word.load(Relaxed) == value && began.elapsed() < longest {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Does nothing, since [`wait_for_change`] looks by itself.
pub(crate) fn wake_all(_: &AtomicU32) {}

/// Nanoseconds on the monotonic clock. Never zero.
pub(crate) fn now() -> u64 {
    /// Leaves room for times that began before the first call.
    const ORIGIN: u64 = 1 << 50;
    static FIRST: OnceLock<Instant> = OnceLock::new();
    ORIGIN + FIRST.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

/// There is no portable clock that is coarser and quicker.
pub(crate) fn coarse_now() -> u64 {
    now()
}

/// There is no portable cycle counter, so this is the clock.
pub(crate) fn cycles() -> u64 {
    now()
}

pub(crate) fn cycles_are_steady() -> bool {
    false
}

pub(crate) fn current_cpu() -> Option<u32> {
    None
}

/// Does nothing, since there is no portable prefetch.
pub(crate) fn prefetch(_: *const u8) {}
