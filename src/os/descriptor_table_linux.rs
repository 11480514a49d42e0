//! Gives a thread a table of file descriptors of its own, which Linux alone can do. Not for signal
//! handlers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{c_long, syscall};

/// Without `/proc`, every number up to the limit on open files is closed, but no more than this
/// many: some containers set a limit of a billion.
const MAX_DESCRIPTORS: libc::rlim_t = 1 << 20;

/// Moves the calling thread to a new, empty table, which the threads that it starts will share.
/// Returns false, and changes nothing, if the kernel or a sandbox does not allow that.
///
/// The kernel makes the table as a copy of the old one. Closing the copies does not release the
/// program's `fcntl` locks, because those belong to the table that took them.
///
/// # Safety
/// Nothing on this thread uses a descriptor that was opened before the call.
pub(crate) unsafe fn unshare_descriptor_table() -> bool {
    // These calls go straight to the kernel. A sanitizer that wraps `close` would believe that the
    // program's descriptors had been closed.
    // SAFETY: descriptors are closed only in a table that this thread alone has, and the caller
    // promises that nothing here needs them.
    unsafe {
        if syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) != 0 {
            // Linux before 5.9 has no `close_range`.
            if syscall(libc::SYS_unshare, libc::CLONE_FILES) != 0 {
                return false;
            }
            // Makes room to list the others, if the table is full.
            syscall(libc::SYS_close, 0);
            for number in open_descriptors() {
                syscall(libc::SYS_close, number);
            }
        }
        // Numbers 0 to 2 all become the reading end of a pipe, so that a stray message for standard
        // error cannot land in one of our files.
        let mut ends = [0; 2];
        if syscall(libc::SYS_pipe2, ends.as_mut_ptr(), libc::O_CLOEXEC) == 0 {
            syscall(libc::SYS_dup3, 0, 1, libc::O_CLOEXEC);
            syscall(libc::SYS_dup3, 0, 2, libc::O_CLOEXEC);
            // Once threads share a table, the kernel takes about 15 ms to enlarge it. So it gets room
            // now for the high numbers that our files are moved to.
            syscall(libc::SYS_close, syscall(libc::SYS_fcntl, 0, libc::F_DUPFD_CLOEXEC, 512));
        }
    }
    if cfg!(target_env = "gnu") {
        make_malloc_read_overcommit_setting();
    }
    true
}

/// The first time that glibc's `malloc` shrinks a thread's heap, it opens
/// `/proc/sys/vm/overcommit_memory`. That could be on one of our threads that share the program's
/// table, where it would take one of the program's numbers. So this provokes it once, in our table.
fn make_malloc_read_overcommit_setting() {
    /// Each block is too small to get a mapping of its own, and together they are more than a heap
    /// keeps unused by default.
    const BLOCK_BYTES: usize = 100 << 10;
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Relaxed) {
        // SAFETY: each block is freed once, and never used.
        unsafe {
            let blocks = std::hint::black_box([(); 4].map(|()| libc::malloc(BLOCK_BYTES)));
            blocks.into_iter().for_each(|block| libc::free(block));
        }
    }
}

/// Every number that may be open in the calling thread's table.
fn open_descriptors() -> Box<dyn Iterator<Item = c_long>> {
    if let Ok(entries) = std::fs::read_dir("/proc/thread-self/fd") {
        let numbers = entries.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
        // Collected first, so that the listing's own descriptor is not closed under it.
        return Box::new(numbers.collect::<Vec<_>>().into_iter());
    }
    let mut limit = libc::rlimit { rlim_cur: MAX_DESCRIPTORS, rlim_max: MAX_DESCRIPTORS };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    Box::new(0..limit.rlim_max.min(MAX_DESCRIPTORS) as c_long)
}
