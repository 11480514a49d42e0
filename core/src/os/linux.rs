//! Linux on x86-64 and AArch64. These calls go straight to the kernel, past any wrapper that an
//! allocator or a sanitizer has put around them. Any context.

use std::ffi::{c_int, c_long};
use std::ptr::{self, NonNull};

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn __errno_location() -> *mut c_int;
}

const fn number(x86_64: c_long, aarch64: c_long) -> c_long {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const SYS_GETTID: c_long = number(186, 178);
const SYS_MADVISE: c_long = number(28, 233);
const SYS_MMAP: c_long = number(9, 222);
const SYS_MUNMAP: c_long = number(11, 215);
const SYS_PRCTL: c_long = number(157, 167);
const SYS_TGKILL: c_long = number(234, 131);

const ESRCH: c_int = 3;
const MADV_NOHUGEPAGE: usize = 15;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const PR_GET_NAME: usize = 16;
const PROT_READ_WRITE: usize = 3;

/// Makes a system call and gives its result or its error number. It keeps `errno`. Any context.
///
/// # Safety
/// The arguments are what that system call requires.
pub unsafe fn system_call(number: c_long, a: [usize; 6]) -> Result<usize, i32> {
    // SAFETY: `errno` is this thread's own, and the caller vouches for the arguments.
    unsafe {
        let errno = __errno_location();
        let saved = *errno;
        let result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
        let error = ptr::replace(errno, saved);
        if result == -1 { Err(error) } else { Ok(result as usize) }
    }
}

/// Maps zeroed memory, which becomes resident only as it is touched. Any context.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    let arguments = [0, len, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX, 0];
    // SAFETY: a new anonymous mapping, and advice on it, touch nothing that exists.
    unsafe {
        let start = system_call(SYS_MMAP, arguments).ok()?;
        // Neighbouring mappings merge, and a huge page would make 2 MiB resident at first touch.
        let _ = system_call(SYS_MADVISE, [start, len, MADV_NOHUGEPAGE, 0, 0, 0]);
        NonNull::new(start as *mut u8)
    }
}

/// Gives back what [`map`] gave. Any context.
///
/// # Safety
/// The memory came from [`map`] with this length, and nothing uses it afterwards.
pub unsafe fn unmap(start: NonNull<u8>, len: usize) {
    // SAFETY: the caller owns the mapping and is done with it.
    let _ = unsafe { system_call(SYS_MUNMAP, [start.as_ptr() as _, len, 0, 0, 0, 0]) };
}

/// The kernel's ID for the calling thread. Any context.
pub fn thread_id() -> u32 {
    // SAFETY: `gettid` has no arguments and no effects.
    unsafe { system_call(SYS_GETTID, [0; 6]) }.unwrap_or(0) as u32
}

/// The calling thread's name, padded with zeros. Any context.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    let _ = unsafe { system_call(SYS_PRCTL, [PR_GET_NAME, name.as_mut_ptr() as _, 0, 0, 0, 0]) };
    name
}

/// Whether the kernel is sure that this process has no such thread. Any context.
pub fn thread_is_gone(id: u32) -> bool {
    let arguments = [std::process::id() as usize, id as usize, 0, 0, 0, 0];
    // SAFETY: signal 0 is never delivered.
    unsafe { system_call(SYS_TGKILL, arguments) == Err(ESRCH) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checked at compile time, so that `cargo check --tests` covers a target that cannot be run.
    const _: () = {
        assert!(SYS_GETTID == libc::SYS_gettid && SYS_MADVISE == libc::SYS_madvise);
        assert!(SYS_MMAP == libc::SYS_mmap && SYS_MUNMAP == libc::SYS_munmap);
        assert!(SYS_PRCTL == libc::SYS_prctl && SYS_TGKILL == libc::SYS_tgkill);
        assert!(ESRCH == libc::ESRCH && PR_GET_NAME == libc::PR_GET_NAME as usize);
        assert!(MADV_NOHUGEPAGE == libc::MADV_NOHUGEPAGE as usize);
        assert!(MAP_PRIVATE_ANONYMOUS == (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as usize);
        assert!(PROT_READ_WRITE == (libc::PROT_READ | libc::PROT_WRITE) as usize);
    };

    #[test]
    fn only_a_thread_that_does_not_exist_is_gone() {
        assert!(!thread_is_gone(thread_id()));
        // Above the kernel's greatest ID, 2^22.
        assert!(thread_is_gone(1 << 23));
    }
}
