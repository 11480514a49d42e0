//! Keeps the sampling signal out of what a program does to all signals at once.
//!
//! - Daemons, and children about to `exec`, set every signal back to its default action. Samples
//!   would be lost until the sampler's next round, and a real-time signal would kill.
//! - Libraries block every signal in their workers, whose running time would then have no stack.
//!
//! A program that handles or ignores this signal takes it over, and recording restarts with
//! another. Any context, except for that restart.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SIG_DFL, sighandler_t, sigset_t};
use stack_recorder::expert::ProfilerScope;

use crate::session_thread;

type Action = libc::sigaction;

crate::next::real! {
    fn sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
}

/// The signal that has the sampler's handler, or zero. The sampler's calls come through here too.
static SAMPLING_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// Calls `install` to set a signal's action. Returns `None` if the request is ignored.
fn set_action<R>(number: c_int, handler: sighandler_t, install: impl FnOnce() -> R) -> Option<R> {
    if number == libc::SIGALRM {
        return crate::itimer::set_action(handler, install);
    }
    if crate::next::is_in_this_library(handler) {
        SAMPLING_SIGNAL.store(number, Relaxed);
    } else if number != 0 && number == SAMPLING_SIGNAL.load(Relaxed) {
        if ProfilerScope::is_active() {
            SAMPLING_SIGNAL.store(0, Relaxed);
        } else if session_thread::is_in_other_process() {
            // The action is this process's own, and no timer sends it the signal.
        } else if handler == SIG_DFL {
            return None;
        } else {
            // The sampler would move to another signal by itself, but the program might get a
            // sample first.
            SAMPLING_SIGNAL.store(0, Relaxed);
            return Some(session_thread::while_stopped(install));
        }
    }
    Some(install())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the program's call, whose new action is null or readable.
    unsafe {
        let install = || real::sigaction(number, new, old);
        let status = new.as_ref().and_then(|new| set_action(number, new.sa_sigaction, install));
        status.unwrap_or_else(|| real::sigaction(number, null(), old))
    }
}

macro_rules! action_hooks {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the program's arguments are passed on unchanged.
            set_action(number, handler, || unsafe { real::$name(number, handler) }).unwrap_or(SIG_DFL)
        }
    )*};
}

// `__sysv_signal` is what `signal` means in strict ISO C.
action_hooks!(signal, __sysv_signal);

/// A copy of the set without the sampling signal, if the program is blocking all real-time signals
/// and so does not mean that one in particular.
fn without_sampling_signal(how: c_int, set: &sigset_t) -> Option<sigset_t> {
    let sampling = SAMPLING_SIGNAL.load(Relaxed);
    // SAFETY: the set is valid.
    let has = |number| unsafe { libc::sigismember(set, number) } == 1;
    let mut real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
    let blocks_all = how != libc::SIG_UNBLOCK && sampling != 0 && real_time.all(has);
    (blocks_all && !ProfilerScope::is_active()).then(|| {
        let mut reduced = *set;
        // SAFETY: the copy is a valid set.
        unsafe { libc::sigdelset(&mut reduced, sampling) };
        reduced
    })
}

macro_rules! mask_hooks {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the program's call, whose new set is null or readable.
            unsafe {
                let reduced = new.as_ref().and_then(|new| without_sampling_signal(how, new));
                real::$name(how, reduced.as_ref().map_or(new, |reduced| reduced), old)
            }
        }
    )*};
}

mask_hooks!(sigprocmask, pthread_sigmask);
