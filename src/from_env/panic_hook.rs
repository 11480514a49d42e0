//! Runs the exit tasks when a panic is about to abort the process. Not for a signal handler.
//!
//! A panic that unwinds needs no hook: it is caught, or it drops the guard, or it ends in `exit`. One
//! that aborts is also seen by `signals`, as `SIGABRT`. Each covers a gap of the other: the program may
//! replace this hook, or it may handle `SIGABRT` itself, and Windows has no such signal.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use crate::collect::exit::Ending;

/// Adds the hook, once, in a program that is built with `panic = "abort"`. It is never removed, since
/// the program may have put a hook of its own on top.
pub(crate) fn install() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    // A panicking thread may not change the hook.
    if cfg!(panic = "unwind") || thread::panicking() || IS_INSTALLED.swap(true, Relaxed) {
        return;
    }
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        previous(info);
        if let Some(ending) = Ending::begin() {
            ending.wait_to_abort();
        }
    }));
}
