//! Hooks that make our handler look like the default action to the program. Any context.
//!
//! Programs act on the action that they find. `ctrlc::try_set_handler` fails unless it is the default,
//! and Python then leaves `SIGINT` alone. Others call the handler that they found, and raise the signal
//! again only if there was none. So the program is never shown our handler, and when it asks for the
//! default action, it gets our handler back.

use std::ffi::c_int;
use std::mem::transmute;
use std::sync::atomic::Ordering::SeqCst;

use libc::{SIG_DFL, SIG_ERR, SIGABRT, sighandler_t};

use super::handler::{self, SIGNALS, State};
use super::{action, teardown};
use crate::background::ProfilerScope;
use crate::rebind::{Import, hooks};

pub(super) static IMPORTS: [&Import; 5] =
    [&SIGACTION, &SIGNAL, &ISO_SIGNAL, &ABORT, &teardown::EXIT];

static SIGACTION: Import = Import::new("sigaction", hooks!(sigaction_hook));
static SIGNAL: Import = Import::new("signal", hooks!(signal_hook));
/// What `signal` means in strict ISO C.
static ISO_SIGNAL: Import = Import::new("__sysv_signal", hooks!(iso_signal_hook));
static ABORT: Import = Import::new("abort", hooks!(abort_hook));

type Action = libc::sigaction;

/// Whether the call is the program's, and is about a signal that may have our handler.
fn concerns_us(number: c_int) -> bool {
    SIGNALS.contains(&number) && !ProfilerScope::is_active()
}

fn after_setting(number: c_int, new: sighandler_t) {
    // Once we have had a fatal signal, the caller may be another engine that wants to die by it.
    let awaits_signal = |state: &State| state.fatal_signal.load(SeqCst) == 0;
    if new == SIG_DFL && State::if_watching().is_some_and(awaits_signal) {
        handler::claim(number);
    }
}

unsafe extern "C" fn sigaction_hook<const COPY: usize>(
    number: c_int,
    new: *const Action,
    old: *mut Action,
) -> c_int {
    type Next = unsafe extern "C" fn(c_int, *const Action, *mut Action) -> c_int;
    // SAFETY: `next` is the function that the caller's slot held, and gets the caller's arguments. The
    // C library reads `new` and writes `old` itself, so each is null or valid. They may be the same.
    unsafe {
        let next = transmute::<*const (), Next>(SIGACTION.next(COPY));
        if !concerns_us(number) {
            return next(number, new, old);
        }
        let wanted = new.as_ref().map(|new| new.sa_sigaction);
        let status = next(number, new, old);
        if status == 0 {
            if !old.is_null() && (*old).sa_sigaction == handler::address() {
                old.write(action::with_handler(SIG_DFL));
            }
            wanted.into_iter().for_each(|wanted| after_setting(number, wanted));
        }
        status
    }
}

unsafe extern "C" fn signal_hook<const COPY: usize>(
    number: c_int,
    new: sighandler_t,
) -> sighandler_t {
    // SAFETY: `next` is the function that the caller's slot held, and gets the caller's arguments.
    unsafe { set_handler(SIGNAL.next(COPY), number, new) }
}

unsafe extern "C" fn iso_signal_hook<const COPY: usize>(
    number: c_int,
    new: sighandler_t,
) -> sighandler_t {
    // SAFETY: `next` is the function that the caller's slot held, and gets the caller's arguments.
    unsafe { set_handler(ISO_SIGNAL.next(COPY), number, new) }
}

/// # Safety
/// `next` is a function like `signal`, and may be called with these arguments.
unsafe fn set_handler(next: *const (), number: c_int, new: sighandler_t) -> sighandler_t {
    type Next = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;
    // SAFETY: the caller promises both the type and the arguments.
    let old = unsafe { transmute::<*const (), Next>(next)(number, new) };
    if old == SIG_ERR || !concerns_us(number) {
        return old;
    }
    after_setting(number, new);
    if old == handler::address() { SIG_DFL } else { old }
}

/// Rust reports a stack overflow from a handler on a small alternate stack, and aborts there. If the
/// kernel's frame for `SIGABRT` did not fit on top, the process would die by `SIGSEGV` instead. A plain
/// call of our handler needs no such frame.
extern "C" fn abort_hook<const COPY: usize>() -> ! {
    if action::is_on_alternate_stack() && State::if_watching().is_some() {
        handler::on_signal(SIGABRT);
    }
    // SAFETY: `next` is the `abort` that the caller's slot held.
    unsafe { transmute::<*const (), extern "C" fn() -> !>(ABORT.next(COPY))() }
}
