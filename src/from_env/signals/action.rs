//! Reads and sets what a signal does. Any context.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use libc::{SIG_DFL, sighandler_t};

use crate::background::ProfilerScope;
use crate::os::{self, FAULT_SIGNALS};

/// The signal's handler, `SIG_DFL` or `SIG_IGN`.
pub(super) fn current(number: c_int) -> sighandler_t {
    swap(number, None).sa_sigaction
}

/// Makes `new` the signal's handler if `expected` is.
pub(super) fn replace(number: c_int, expected: sighandler_t, new: sighandler_t) {
    if current(number) == expected {
        let previous = swap(number, Some(&with_handler(new)));
        if previous.sa_sigaction != expected {
            // Another thread has set an action since we looked.
            swap(number, Some(&previous));
        }
    }
}

/// Ends the process as if the signal had never had a handler. It returns in process 1, which the kernel
/// protects from that.
pub(super) fn die_by(number: c_int) {
    die_after_handler(number);
    unblock(number);
}

/// As [`die_by`], but not until the thread unblocks the signal, as it does when a handler returns.
pub(super) fn die_after_handler(number: c_int) {
    /// The ID of the process once it has reset the action, and its negative meanwhile.
    static RESET_BY: AtomicI32 = AtomicI32::new(0);

    // The handler and the watchdog both get here. A second engine answers the first reset by putting
    // its own handler back, and another reset would end the process before that has written its file.
    let process = std::process::id() as i32;
    let begin = |by: i32| (by.abs() != process).then_some(-process);
    if number == libc::SIGABRT {
        swap(number, Some(&with_handler(SIG_DFL)));
    } else if RESET_BY.fetch_update(SeqCst, SeqCst, begin).is_ok() {
        swap(number, Some(&with_handler(SIG_DFL)));
        RESET_BY.store(process, SeqCst);
    }
    // The wait has a limit because this may be a handler that has interrupted the reset.
    let deadline = os::now() + 100_000_000;
    while RESET_BY.load(SeqCst) == -process && os::now() < deadline {
        std::thread::yield_now();
    }
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(number) };
}

/// Lets the calling thread take this signal.
pub(super) fn unblock(number: c_int) {
    // SAFETY: zeros are a valid set, and the calls only write to it and read it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

pub(super) fn is_on_alternate_stack() -> bool {
    // SAFETY: zeros are a valid `stack_t`, and the call only writes to it.
    unsafe {
        let mut stack: libc::stack_t = mem::zeroed();
        libc::sigaltstack(ptr::null(), &mut stack) == 0 && stack.ss_flags & libc::SS_ONSTACK != 0
    }
}

/// The action with this handler. For `SIG_DFL` it is the one that a process starts with.
pub(super) fn with_handler(handler: sighandler_t) -> libc::sigaction {
    // SAFETY: zeros are an action with no flags and an empty mask.
    let mut action: libc::sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = handler;
    if handler != SIG_DFL {
        // Go's threads require every handler to use the alternate stack. That stack may be small, so
        // no other handler may run on top of ours.
        action.sa_flags = libc::SA_RESTART | libc::SA_ONSTACK;
        // SAFETY: the mask is a valid set.
        unsafe {
            libc::sigfillset(&mut action.sa_mask);
            for fault in FAULT_SIGNALS {
                libc::sigdelset(&mut action.sa_mask, fault);
            }
        }
    }
    action
}

/// Returns the signal's action, and installs `new` if it is given.
fn swap(number: c_int, new: Option<&libc::sigaction>) -> libc::sigaction {
    // This tells the hooks of `imports` that the call is ours.
    let _profiler = ProfilerScope::enter();
    let mut old = with_handler(SIG_DFL);
    // SAFETY: `old` is writable, and a new action has our handler, none, or the one that was there.
    unsafe { libc::sigaction(number, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}
