//! Keeps the sampling signal out of what a program does to all signals at once.
//!
//! - Daemons, and children about to `exec`, set every signal back to its default action. Samples
//!   would be lost until the sampler's next round, and a real-time signal would kill.
//! - Libraries block every signal in their workers, whose running time would then have no stack.
//!
//! A program that handles or ignores this signal gets its way, and recording starts anew with
//! another. But for that, any context.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{SIG_DFL, sighandler_t, sigset_t};
use stack_recorder::expert::ProfilerScope;

use crate::keeper;

type Action = libc::sigaction;

crate::next::real! {
    fn sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int;
    fn signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t;
    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
}

/// The signal that has the sampler's handler, or zero. The sampler's calls come through here too.
static SAMPLING: AtomicI32 = AtomicI32::new(0);

/// Installs a handler, unless the request is dropped.
fn handle<R>(number: c_int, handler: sighandler_t, install: impl FnOnce() -> R) -> Option<R> {
    if number == libc::SIGALRM {
        return crate::itimer::handle(handler, install);
    }
    if crate::next::is_ours(handler) {
        SAMPLING.store(number, Relaxed);
    } else if number != 0 && number == SAMPLING.load(Relaxed) {
        if ProfilerScope::is_active() {
            SAMPLING.store(0, Relaxed);
        } else if keeper::is_parents() {
            // The action is this process's own, and no timer sends it the signal.
        } else if handler == SIG_DFL {
            return None;
        } else {
            // The sampler would move by itself, but the program might get a signal first.
            SAMPLING.store(0, Relaxed);
            return Some(keeper::without(install));
        }
    }
    Some(install())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(number: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the program's call, whose new action is null or readable.
    unsafe {
        let install = || real::sigaction(number, new, old);
        let status = new.as_ref().and_then(|new| handle(number, new.sa_sigaction, install));
        status.unwrap_or_else(|| real::sigaction(number, null(), old))
    }
}

macro_rules! handling {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(number: c_int, handler: sighandler_t) -> sighandler_t {
            // SAFETY: the program's call.
            handle(number, handler, || unsafe { real::$name(number, handler) }).unwrap_or(SIG_DFL)
        }
    )*};
}

// The second is what `signal` means in strict ISO C.
handling!(signal, __sysv_signal);

/// The set without the sampling signal, if it blocks that only along with all of its kind.
fn spare_sampling(how: c_int, set: &sigset_t) -> Option<sigset_t> {
    let sampling = SAMPLING.load(Relaxed);
    // SAFETY: the set is valid.
    let has = |number| unsafe { libc::sigismember(set, number) } == 1;
    let mut real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
    let is_wholesale = how != libc::SIG_UNBLOCK && sampling != 0 && real_time.all(has);
    (is_wholesale && !ProfilerScope::is_active()).then(|| {
        let mut spared = *set;
        // SAFETY: as above.
        unsafe { libc::sigdelset(&mut spared, sampling) };
        spared
    })
}

macro_rules! masking {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
            // SAFETY: the program's call, whose new set is null or readable.
            unsafe {
                let spared = new.as_ref().and_then(|new| spare_sampling(how, new));
                real::$name(how, spared.as_ref().map_or(new, |spared| spared), old)
            }
        }
    )*};
}

masking!(sigprocmask, pthread_sigmask);
