//! The handler, and the state that it shares with the watchdog. All of it may run in a signal handler,
//! though it may wait there for the exit tasks.

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Duration;

use libc::{SIG_DFL, SIGABRT, SIGINT, SIGTERM, sighandler_t};

use super::action;
use crate::collect::exit::Ending;
use crate::os::{self, PerProcess};

pub(super) const SIGNALS: [c_int; 3] = [SIGTERM, SIGINT, SIGABRT];

/// If no task has collected its values after this long, the interrupted thread is taken to hold a lock
/// that they need. Collecting usually takes a few milliseconds.
const STUCK_AFTER: Duration = Duration::from_millis(500);

/// A `SIGINT` that comes sooner than this after the first signal is not a second Ctrl-C. `timeout`, for
/// one, signals both its child and its process group.
const ECHO_TIME: Duration = Duration::from_millis(200);

pub(super) static STATE: PerProcess<State> = PerProcess::new();

#[derive(Default)]
pub(super) struct State {
    /// Whether any guard exists.
    pub is_watching: AtomicBool,
    /// The signal by which the process is to die, or zero.
    pub fatal_signal: AtomicI32,
    /// Whether process 1 has had a signal since it last saved its files.
    pub wants_save: AtomicBool,
    /// Whether a thread that called `from_env` has ended.
    pub has_caller_ended: AtomicBool,
    /// Counts the changes to the fields above. The watchdog sleeps on it.
    pub changes: AtomicU32,
    /// Whether `die_if_signalled` is registered with `atexit`.
    pub has_exit_handler: AtomicBool,
}

impl State {
    /// This process's state, if it has a guard.
    pub fn if_watching() -> Option<&'static Self> {
        STATE.get_if_made().filter(|state| state.is_watching.load(SeqCst))
    }

    pub fn wake_watchdog(&self) {
        self.changes.fetch_add(1, SeqCst);
        os::wake_all(&self.changes);
    }
}

/// The address of our handler.
pub(super) fn address() -> sighandler_t {
    on_signal as extern "C" fn(c_int) as sighandler_t
}

/// Installs our handler, unless the program handles or ignores the signal.
pub(super) fn claim(number: c_int) {
    action::replace(number, SIG_DFL, address());
}

/// Removes our handler wherever it is still installed.
pub(super) extern "C" fn release_all() {
    SIGNALS.into_iter().for_each(|number| action::replace(number, address(), SIG_DFL));
}

/// If a signal has come that is to end the process, waits for the exit tasks and dies by it.
pub(super) extern "C" fn die_if_signalled() {
    if let Some(number @ 1..) = STATE.get_if_made().map(|state| state.fatal_signal.load(SeqCst)) {
        if let Some(ending) = Ending::begin() {
            ending.wait();
        }
        action::die_by(number);
    }
}

/// It must never be inlined or copied, since its address tells whether it is installed.
#[inline(never)]
pub(super) extern "C" fn on_signal(number: c_int) {
    let installed = action::current(number);
    let Some(state) = State::if_watching() else {
        // With `SIG_DFL`, the last guard has dropped since the kernel chose this handler.
        if installed == address() || installed == SIG_DFL {
            action::die_by(number);
        }
        return;
    };
    if installed != address() {
        // The program has a handler of its own, which calls the one that it found.
        return;
    }
    if number != SIGABRT && std::process::id() == 1 {
        state.wants_save.store(true, SeqCst);
        return state.wake_watchdog();
    }

    let earlier = state.fatal_signal.compare_exchange(0, number, SeqCst, SeqCst).err();
    state.wake_watchdog();
    if let Some(ending) = Ending::begin() {
        let is_second_ctrl_c =
            earlier.is_some() && number == SIGINT && ending.elapsed() > ECHO_TIME;
        // `abort` would end the process as soon as the handler returned.
        let must_return = || {
            let is_stuck = !ending.has_collected() && ending.elapsed() > STUCK_AFTER;
            let is_ours = os::local().own_thread.load(Relaxed);
            number != SIGABRT && (is_stuck || is_ours) && state.is_watching.load(SeqCst)
        };
        if !is_second_ctrl_c && !ending.wait_unless(must_return) {
            return;
        }
    }
    match earlier.unwrap_or(number) {
        // A second engine's handler may take the signal next, and an alternate stack may have no room
        // for it on top of ours. The watchdog ends the process if this thread keeps the signal blocked.
        fatal if number != SIGABRT && action::is_on_alternate_stack() => {
            action::die_after_handler(fatal);
        }
        fatal => action::die_by(fatal),
    }
}
