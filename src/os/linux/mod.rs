//! Clocks, the current processor and page reclaim on Linux. Any context, except for
//! `cycles_are_steady`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::ptr::NonNull;

pub(crate) use arch::cycles;
use stack_recorder_core::engine::os::system_call;

/// Gives back the pages of what [`map`](super::map) gave, but keeps the addresses readable. Any context.
///
/// # Safety
/// The range came from `map`, and nothing relies on its contents, which may turn into zeros.
pub(crate) unsafe fn discard(start: NonNull<u8>, len: usize) {
    let advice = libc::MADV_DONTNEED as usize;
    // SAFETY: the caller owns the range, and no longer needs its contents.
    let _ = unsafe { system_call(libc::SYS_madvise, [start.as_ptr() as _, len, advice, 0, 0, 0]) };
}

/// Nanoseconds on the monotonic clock. Any context.
#[inline]
pub(crate) fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. This clock always exists, so `errno` is left alone.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The processor that the caller is running on. Any context.
#[inline]
pub(crate) fn current_cpu() -> Option<u32> {
    let _errno = super::KeptErrno::new();
    // SAFETY: `sched_getcpu` has no arguments.
    u32::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Whether [`cycles`] runs at one rate and agrees between processors. The kernel checks exactly
/// that before it keeps its own time by the counter.
pub(crate) fn cycles_are_steady() -> bool {
    std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|name| name.trim_ascii() == arch::CLOCK_SOURCE)
}
