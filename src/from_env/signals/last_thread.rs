//! Ends a process whose `main` has called `pthread_exit`. Not for a signal handler.
//!
//! The C library calls `exit` on the last thread to end. Our threads run until the guard drops, and
//! such a program never drops it. So once the thread that called `from_env` has ended, the watchdog
//! looks for the others, and calls `exit` when they are gone.

use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::handler::STATE;
use crate::background::{OwnThread, with_own_descriptors};

/// By how much the end of such a process is delayed.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Sets `State::has_caller_ended` when the calling thread ends. A `thread_local!` would not do, since
/// glibc drops none of those for the main thread.
pub(super) fn watch_caller() {
    extern "C" fn at_end(_: *mut c_void) {
        if let Some(state) = STATE.get_if_made() {
            state.has_caller_ended.store(true, SeqCst);
            state.wake_watchdog();
        }
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let key = KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: `key` is writable, and `at_end` stays loaded since the watchdog was started.
        (unsafe { libc::pthread_key_create(&mut key, Some(at_end)) } == 0).then_some(key)
    });
    if let Some(key) = *key {
        // SAFETY: the key is never deleted, and its value only has to differ from null.
        unsafe { libc::pthread_setspecific(key, ptr::dangling()) };
    }
}

/// Calls `exit` if only our threads are left, and returns whether it did. That runs on a new thread,
/// since the program's exit handlers may drop the guard, which joins the watchdog.
pub(super) fn exit_if_alone() -> bool {
    with_own_descriptors(OwnThread::are_alone)
        && OwnThread::spawn("stackrec-last", || std::process::exit(0)).is_ok()
}
