//! The kernel's CPU clocks for the threads of this process. Functions that say "Any context" run in
//! signal handlers.

use libc::clockid_t;
use nix::time::{ClockId, clock_getres};

/// The ID of a thread's CPU clock, as `pthread_getcpuclockid` computes it: the thread's ID
/// inverted, above three bits that select a per-thread clock and the scheduler's exact count.
/// Any context.
pub(super) fn clock_of(thread: u32) -> clockid_t {
    (!(thread as clockid_t) << 3) | 0b110
}

/// The nanoseconds on a clock, or `None` if its thread is gone. Any context, if the caller saves
/// and restores `errno`.
pub(super) fn read_clock(clock: clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then_some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The CPU time of a thread, or `None` if this process has no such thread.
pub(super) fn cpu_time(thread: u32) -> Option<u64> {
    read_clock(clock_of(thread))
}

/// The CPU time of the calling thread, which is the sampler's.
pub(super) fn sampler_cpu_time() -> u64 {
    read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0)
}

/// The CPU time of the process, ended threads included.
pub(super) fn process_cpu_time() -> u64 {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0)
}

/// The nanoseconds between the kernel's ticks, at which it checks CPU timers.
pub(super) fn tick() -> u64 {
    // The coarse clock advances once in each tick.
    let resolution = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE);
    // Linux ticks at 100 to 1,000 Hz. An emulator may claim anything.
    resolution.map_or(0, |time| time.tv_nsec() as u64).clamp(1_000_000, 10_000_000)
}
