//! With `--itimer`, leaves the program its own use of `SIGALRM` and of the timer that sends it.
//!
//! A program that sets an alarm, or handles or ignores the signal, gets its way. Recording stops for
//! that call, and starts anew without `wall`. But for that, any context.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::{ITIMER_REAL, SIG_DFL, itimerval, sighandler_t};
use stack_recorder::expert::ProfilerScope;

use crate::keeper;

crate::next::real! {
    fn alarm(seconds: c_uint) -> c_uint;
    fn ualarm(microseconds: c_uint, interval: c_uint) -> c_uint;
    fn setitimer(which: c_int, new: *const itimerval, old: *mut itimerval) -> c_int;
    fn getitimer(which: c_int, time: *mut itimerval) -> c_int;
}

const MICROS_PER_SECOND: c_uint = 1_000_000;

/// `SIGALRM` has the sampler's handler. The sampler's calls come through [`handle`] too.
static IS_BORROWED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub fn is_borrowed() -> bool {
    IS_BORROWED.load(Relaxed)
}

/// The child of a `vfork` has no timer of ours, and its signals' actions are its own.
fn is_ours() -> bool {
    is_borrowed() && !keeper::is_parents()
}

/// Stops the timer if it is still ours, because the keeper was too slow to stop it. It would outlive
/// an `exec`, and kill the new program.
pub fn disarm() {
    if is_ours() {
        // SAFETY: zeros are a stopped timer, and the old one is not asked for.
        unsafe { real::setitimer(ITIMER_REAL, &std::mem::zeroed(), std::ptr::null_mut()) };
    }
}

/// A forked child inherits the sampler's handler, but not its timer.
pub fn after_fork() {
    if IS_BORROWED.swap(false, Relaxed) {
        // SAFETY: this is the action that the signal had before it was borrowed.
        unsafe { libc::signal(libc::SIGALRM, SIG_DFL) };
    }
}

/// Installs a handler for `SIGALRM`, unless the request is dropped.
pub fn handle<R>(handler: sighandler_t, install: impl FnOnce() -> R) -> Option<R> {
    if ProfilerScope::is_active() {
        IS_BORROWED.store(crate::next::is_ours(handler), Relaxed);
    } else if is_ours() {
        // The default action would be death at the next sample.
        return (handler != SIG_DFL).then(|| keeper::without(install));
    }
    Some(install())
}

#[unsafe(no_mangle)]
extern "C" fn alarm(seconds: c_uint) -> c_uint {
    // SAFETY: the program's call.
    let call = || unsafe { real::alarm(seconds) };
    match is_ours() {
        // The program has no alarm to cancel.
        true if seconds == 0 => 0,
        true => keeper::without(call),
        false => call(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn ualarm(microseconds: c_uint, interval: c_uint) -> c_uint {
    // SAFETY: the program's call.
    let call = || unsafe { real::ualarm(microseconds, interval) };
    match is_ours() {
        true if microseconds == 0 && interval < MICROS_PER_SECOND => 0,
        true => keeper::without(call),
        false => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn setitimer(which: c_int, new: *const itimerval, old: *mut itimerval) -> c_int {
    // SAFETY: the program's call.
    let call = || unsafe { real::setitimer(which, new, old) };
    if which != ITIMER_REAL || !is_ours() {
        return call();
    }
    // SAFETY: the program passes null or a readable timer. Linux takes null for a stopped one.
    if !unsafe { new.as_ref() }.is_none_or(is_cancellation) {
        return keeper::without(call);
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
    // SAFETY: the program's call. After a success `time` is writable, and zeros are no timer.
    unsafe {
        let status = real::getitimer(which, time);
        if status == 0 && which == ITIMER_REAL && is_ours() {
            time.write_bytes(0, 1);
        }
        status
    }
}
