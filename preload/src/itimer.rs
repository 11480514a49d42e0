//! With `--itimer`, leaves the program its own use of `SIGALRM` and of the timer that sends it.
//!
//! A program that sets an alarm, or handles or ignores the signal, takes them over. Recording stops
//! for that call, and restarts without `wall`. Any context, except for that restart.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{ITIMER_REAL, SIG_DFL, itimerval, sighandler_t};
use stack_recorder::expert::ProfilerScope;

use crate::session_thread;

crate::next::real! {
    fn alarm(seconds: c_uint) -> c_uint;
    fn ualarm(microseconds: c_uint, interval: c_uint) -> c_uint;
    fn setitimer(which: c_int, new: *const itimerval, old: *mut itimerval) -> c_int;
    fn getitimer(which: c_int, time: *mut itimerval) -> c_int;
}

const MICROS_PER_SECOND: c_uint = 1_000_000;

/// Whether `SIGALRM` has the sampler's handler. The sampler's calls come through [`set_action`] too.
static IS_IN_USE: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_in_use() -> bool {
    IS_IN_USE.load(Relaxed)
}

/// Whether the sampler has this process's timer. The child of a `vfork` has no timer of ours, and
/// its signals' actions are its own.
fn sampler_has_timer() -> bool {
    is_in_use() && !session_thread::is_in_other_process()
}

/// Stops the timer if it is still ours, because the session thread was too slow to stop it. It would
/// outlive an `exec`, and kill the new program.
pub fn disarm() {
    if sampler_has_timer() {
        // SAFETY: zeros are a stopped timer, and the old one is not asked for.
        unsafe { real::setitimer(ITIMER_REAL, &std::mem::zeroed(), std::ptr::null_mut()) };
    }
}

/// A forked child inherits the sampler's handler, but not its timer.
pub fn after_fork() {
    if IS_IN_USE.swap(false, Relaxed) {
        // SAFETY: this is the action that the signal had before the sampler took it.
        unsafe { libc::signal(libc::SIGALRM, SIG_DFL) };
    }
}

/// Calls `install` to set the action for `SIGALRM`. Returns `None` if the request is ignored.
pub fn set_action<R>(handler: sighandler_t, install: impl FnOnce() -> R) -> Option<R> {
    if ProfilerScope::is_active() {
        IS_IN_USE.store(crate::next::is_in_this_library(handler), Relaxed);
    } else if sampler_has_timer() {
        // With the default action, the next sample would kill the process.
        return (handler != SIG_DFL).then(|| session_thread::while_stopped(install));
    }
    Some(install())
}

#[unsafe(no_mangle)]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    // SAFETY: the program's arguments are passed on unchanged.
    let call = || unsafe { real::alarm(seconds) };
    match sampler_has_timer() {
        // The program has no alarm to cancel.
        true if seconds == 0 => 0,
        true => session_thread::while_stopped(call),
        false => call(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ualarm(microseconds: c_uint, interval: c_uint) -> c_uint {
    // SAFETY: the program's arguments are passed on unchanged.
    let call = || unsafe { real::ualarm(microseconds, interval) };
    match sampler_has_timer() {
        true if microseconds == 0 && interval < MICROS_PER_SECOND => 0,
        true => session_thread::while_stopped(call),
        false => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setitimer(which: c_int, new: *const itimerval, old: *mut itimerval) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged.
    let call = || unsafe { real::setitimer(which, new, old) };
    if which != ITIMER_REAL || !sampler_has_timer() {
        return call();
    }
    // SAFETY: the program passes null or a readable timer. Linux takes null for a stopped one.
    if !unsafe { new.as_ref() }.is_none_or(is_cancellation) {
        return session_thread::while_stopped(call);
    }
    if !old.is_null() {
        // SAFETY: the program passes a writable timer. It had none running, which zeros say.
        unsafe { old.write_bytes(0, 1) };
    }
    0
}

/// Whether this stops the timer, and the kernel would not refuse it.
fn is_cancellation(timer: &itimerval) -> bool {
    let (value, interval) = (timer.it_value, timer.it_interval);
    (value.tv_sec, value.tv_usec) == (0, 0)
        && interval.tv_sec >= 0
        && (0..MICROS_PER_SECOND.into()).contains(&interval.tv_usec)
}

/// A program that saves the timer and restores it later must not be given ours.
#[unsafe(no_mangle)]
unsafe extern "C" fn getitimer(which: c_int, time: *mut itimerval) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged. After a success `time` is writable,
    // and zeros are no timer.
    unsafe {
        let status = real::getitimer(which, time);
        if status == 0 && which == ITIMER_REAL && sampler_has_timer() {
            time.write_bytes(0, 1);
        }
        status
    }
}
