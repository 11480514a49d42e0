//! Clocks, the current processor, futexes and page reclaim on Linux. Each function that may run in
//! any context says so.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

pub(crate) use arch::{cycles, prefetch};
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

/// Sleeps while `word` holds `value`, for at most `longest`. May return early.
pub(crate) fn wait_for_change(word: &AtomicU32, value: u32, longest: Duration) {
    let (tv_sec, tv_nsec) = (longest.as_secs() as _, longest.subsec_nanos().into());
    let timeout = libc::timespec { tv_sec, tv_nsec };
    let wait = (libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG) as usize;
    let arguments = [word.as_ptr() as _, wait, value as _, &raw const timeout as _, 0, 0];
    // SAFETY: the kernel only reads the word and the timeout.
    let _ = unsafe { system_call(libc::SYS_futex, arguments) };
}

/// Ends every [`wait_for_change`] on a word that has just been changed. Any context.
pub(crate) fn wake_all(word: &AtomicU32) {
    let wake = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as usize;
    // SAFETY: the kernel does not touch the word.
    let _ =
        unsafe { system_call(libc::SYS_futex, [word.as_ptr() as _, wake, i32::MAX as _, 0, 0, 0]) };
}

/// Nanoseconds on the monotonic clock. Any context.
#[inline]
pub(crate) fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

/// What [`now`] was at the kernel's last tick, which is quicker to read. Any context.
#[inline]
pub(crate) fn coarse_now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC_COARSE)
}

#[inline(always)]
fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. Both clocks always exist, so `errno` is left alone.
    unsafe { libc::clock_gettime(clock, &mut time) };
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
