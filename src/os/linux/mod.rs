//! Linux. Calls that may run while recording go straight to the kernel, past any wrapper that an
//! allocator or a sanitizer has put around them.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::ptr::{self, NonNull};

pub(crate) use arch::cycles;

/// Makes a system call and gives its result or its error number. Any context.
///
/// # Safety
/// As for the call itself.
unsafe fn system_call(number: libc::c_long, a: [usize; 6]) -> Result<usize, i32> {
    // SAFETY: `errno` is this thread's own, and the caller answers for the call.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = libc::syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
        let error = ptr::replace(errno, saved);
        if result == -1 { Err(error) } else { Ok(result as usize) }
    }
}

/// Maps zeroed memory, which becomes resident only as it is touched. Any context.
pub(crate) fn map(len: usize) -> Option<NonNull<u8>> {
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize;
    // SAFETY: a new anonymous mapping, and advice on it, touch nothing that exists.
    unsafe {
        let start = system_call(libc::SYS_mmap, [0, len, access, flags, usize::MAX, 0]).ok()?;
        // Neighbouring mappings merge, and a huge page would make 2 MiB resident at first touch.
        let _ = system_call(libc::SYS_madvise, [start, len, libc::MADV_NOHUGEPAGE as _, 0, 0, 0]);
        NonNull::new(start as *mut u8)
    }
}

/// Gives back what [`map`] gave. Any context.
///
/// # Safety
/// Nothing uses the memory afterwards.
pub(crate) unsafe fn unmap(start: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise.
    let _ = unsafe { system_call(libc::SYS_munmap, [start.as_ptr() as _, len, 0, 0, 0, 0]) };
}

/// Gives back the pages of what [`map`] gave, but keeps the addresses readable. Any context.
///
/// # Safety
/// The contents may turn into zeros.
pub(crate) unsafe fn discard(start: NonNull<u8>, len: usize) {
    let advice = libc::MADV_DONTNEED as usize;
    // SAFETY: the caller's promise.
    let _ = unsafe { system_call(libc::SYS_madvise, [start.as_ptr() as _, len, advice, 0, 0, 0]) };
}

/// Any context.
pub(crate) fn thread_id() -> u32 {
    // SAFETY: `gettid` has no arguments and no effects.
    unsafe { system_call(libc::SYS_gettid, [0; 6]) }.unwrap_or(0) as u32
}

/// The calling thread's name, padded with zeros. Any context.
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    let arguments = [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize, 0, 0, 0, 0];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { system_call(libc::SYS_prctl, arguments) };
    name
}

/// Whether the kernel is sure that this process has no such thread. Any context.
pub(crate) fn thread_is_gone(id: u32) -> bool {
    let arguments = [std::process::id() as usize, id as usize, 0, 0, 0, 0];
    // SAFETY: signal 0 is never delivered.
    unsafe { system_call(libc::SYS_tgkill, arguments) == Err(libc::ESRCH) }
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
    // SAFETY: `errno` is this thread's own, and `sched_getcpu` has no arguments.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let cpu = libc::sched_getcpu();
        *errno = saved;
        u32::try_from(cpu).ok()
    }
}

/// Whether [`cycles`] runs at one rate and agrees between processors. The kernel checks exactly
/// that before it keeps its own time by the counter.
pub(crate) fn cycles_are_steady() -> bool {
    std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|name| name.trim_ascii() == arch::CLOCK_SOURCE)
}
