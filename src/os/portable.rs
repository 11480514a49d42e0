//! Any system that the standard library runs on. Here "any context" covers a global allocator and a
//! thread-local's destructor, but not a signal handler.

use std::ptr::NonNull;
use std::sync::OnceLock;
use std::time::Instant;

/// There is no portable way to give pages back and keep their addresses, so they wait for reuse.
///
/// # Safety
/// None is needed here.
pub(crate) unsafe fn discard(_: NonNull<u8>, _: usize) {}

/// Nanoseconds on the monotonic clock. Never zero.
pub(crate) fn now() -> u64 {
    /// Leaves room for times that began before the first call.
    const ORIGIN: u64 = 1 << 50;
    static FIRST: OnceLock<Instant> = OnceLock::new();
    ORIGIN + FIRST.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

pub(crate) fn cycles() -> u64 {
    now()
}

pub(crate) fn cycles_are_steady() -> bool {
    false
}

pub(crate) fn current_cpu() -> Option<u32> {
    None
}
