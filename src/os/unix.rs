//! Forks and signals, on any Unix.

use std::mem::MaybeUninit;
use std::ptr;

pub(crate) fn run_in_forked_children(hook: extern "C" fn()) {
    // SAFETY: the hook is a function of this module, and libc forgets it when that is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(hook)) };
}

/// Runs `spawn` so that a thread it starts takes none of the host's signals.
pub(crate) fn with_signals_blocked<R>(spawn: impl FnOnce() -> R) -> R {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that `pthread_sigmask` gave.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let (mut blocked, mut before) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
    // SAFETY: both sets are writable, and zeros are a valid set.
    let _restore = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        // A fault while its signal is blocked kills the process past the host's crash handler.
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    spawn()
}
