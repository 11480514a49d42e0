//! The values of the `state` label. Any context.

use libc::*;

/// On a processor, or preempted.
pub const RUNNING: &str = "running";
/// In a page fault, or in a call that has no name here.
pub const BLOCKED: &str = "blocked";
/// The sampler could not tell.
pub const UNKNOWN: &str = "unknown";

/// Pairs the number of each system call with the state of a thread that is blocked in it.
macro_rules! calls {
    ($(#[$cfg:meta] { $($number:tt $name:literal,)* })*) => {
        &[$($(#[$cfg] ($number, concat!("blocked in ", $name)),)*)*]
    };
}

/// The system calls that can wait for long, the commonest first. Those of aarch64 are given as
/// numbers, because the `libc` crate does not have them for every C library.
#[rustfmt::skip]
const CALLS: &[(c_long, &str)] = calls![
    #[cfg(target_os = "linux")] {
        SYS_futex "futex", SYS_epoll_pwait "epoll_pwait", SYS_clock_nanosleep "clock_nanosleep",
        SYS_read "read", SYS_recvfrom "recvfrom", SYS_ppoll "ppoll", SYS_pselect6 "pselect6",
        SYS_nanosleep "nanosleep", SYS_epoll_pwait2 "epoll_pwait2", SYS_futex_waitv "futex_waitv",
        SYS_accept "accept", SYS_accept4 "accept4", SYS_connect "connect", SYS_recvmsg "recvmsg",
        SYS_recvmmsg "recvmmsg", SYS_sendto "sendto", SYS_sendmsg "sendmsg",
        SYS_sendmmsg "sendmmsg", SYS_readv "readv", SYS_pread64 "pread64", SYS_preadv "preadv",
        SYS_preadv2 "preadv2", SYS_write "write", SYS_writev "writev", SYS_pwrite64 "pwrite64",
        SYS_pwritev "pwritev", SYS_pwritev2 "pwritev2", SYS_splice "splice", SYS_tee "tee",
        SYS_vmsplice "vmsplice", SYS_copy_file_range "copy_file_range",
        SYS_io_uring_enter "io_uring_enter", SYS_io_getevents "io_getevents",
        SYS_io_submit "io_submit", SYS_ioctl "ioctl", SYS_fsync "fsync", SYS_fdatasync "fdatasync",
        SYS_sync "sync", SYS_syncfs "syncfs", SYS_msync "msync", SYS_fallocate "fallocate",
        SYS_ftruncate "ftruncate", SYS_flock "flock", SYS_fcntl "fcntl", SYS_openat "openat",
        SYS_openat2 "openat2", SYS_close "close", SYS_statx "statx", SYS_newfstatat "newfstatat",
        SYS_fstat "fstat", SYS_lseek "lseek", SYS_getdents64 "getdents64", SYS_mkdirat "mkdirat",
        SYS_unlinkat "unlinkat", SYS_renameat2 "renameat2", SYS_readlinkat "readlinkat",
        SYS_mmap "mmap", SYS_munmap "munmap", SYS_mremap "mremap", SYS_mprotect "mprotect",
        SYS_madvise "madvise", SYS_mlock "mlock", SYS_brk "brk", SYS_membarrier "membarrier",
        SYS_clone "clone", SYS_clone3 "clone3", SYS_execve "execve", SYS_wait4 "wait4",
        SYS_waitid "waitid", SYS_getrandom "getrandom", SYS_rt_sigtimedwait "rt_sigtimedwait",
        SYS_rt_sigsuspend "rt_sigsuspend", SYS_semop "semop", SYS_semtimedop "semtimedop",
        SYS_msgrcv "msgrcv", SYS_msgsnd "msgsnd", SYS_mq_timedreceive "mq_timedreceive",
        SYS_mq_timedsend "mq_timedsend", SYS_restart_syscall "restart_syscall",
    }
    #[cfg(target_arch = "x86_64")] {
        SYS_epoll_wait "epoll_wait", SYS_poll "poll", SYS_select "select", SYS_pause "pause",
        SYS_open "open", SYS_stat "stat", SYS_lstat "lstat", SYS_mkdir "mkdir", SYS_rmdir "rmdir",
        SYS_rename "rename", SYS_renameat "renameat", SYS_unlink "unlink", SYS_sendfile "sendfile",
        SYS_sync_file_range "sync_file_range", SYS_fork "fork", SYS_vfork "vfork",
    }
    #[cfg(target_arch = "aarch64")] {
        38 "renameat", 71 "sendfile", 84 "sync_file_range",
    }
];

/// The state of a thread that is blocked in the call with this number.
pub fn blocked_in(call: c_long) -> &'static str {
    for &(number, state) in CALLS {
        if number == call {
            return state;
        }
    }
    BLOCKED
}

/// The state of a thread that is blocked in the call with this name, if that is a known one.
pub fn blocked_in_named(call: &str) -> Option<&'static str> {
    let mut states = CALLS.iter().map(|&(_, state)| state);
    states.find(|state| state.strip_prefix("blocked in ") == Some(call))
}
