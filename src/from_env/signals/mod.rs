//! Runs the exit tasks before `SIGTERM`, `SIGINT` or `SIGABRT` ends the process, and then lets the
//! signal end it. `action`, `handler` and `imports` may run in a signal handler.
//!
//! Our handler stands in for the default action, so it is installed only where that was the action. It
//! does none of the work, since the thread that it interrupts may hold any lock:
//!
//! | The handler finds | It does |
//! |---|---|
//! | That a later handler has called it, as signal-hook's does | Nothing: the program handles the signal |
//! | No guard, as in a forked child | Dies at once |
//! | That this is process 1, which the default action leaves alive | Has the watchdog save the files, and returns |
//! | A second Ctrl-C | Dies at once |
//! | Anything else | Starts the tasks, holds its thread until they end, and dies |
//!
//! If the tasks get nowhere, they probably need a lock of the held thread's, such as the allocator's.
//! The handler then returns, and the *watchdog* thread ends the process when the tasks or their time
//! have run out. From the signal on, that thread allocates nothing. If the program reaches `exit` or
//! drops the guard first, it dies by the signal there.
//!
//! `imports` hides the handler from the program, where imports can be rebound. `last_thread` and
//! `teardown` are about the other ways in which a C program ends.

mod action;
mod handler;
mod imports;
mod last_thread;
mod teardown;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use crate::Error;
use crate::background::OwnThread;
use crate::collect::exit::Ending;
use crate::os::{self, ForkHook, PerProcess, lock};
use crate::rebind::Rebinding;
use handler::{SIGNALS, STATE};

/// The watchdog is woken when there is work, so this only has to fit in a `timespec`.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// The watchdog, while any guard exists. The lock is held while handlers are installed or removed.
static WATCHDOG: PerProcess<Mutex<Option<OwnThread>>> = PerProcess::new();

/// One entry for each guard.
static SAVERS: PerProcess<Mutex<Vec<Weak<Saver>>>> = PerProcess::new();

type Saver = OnceLock<Box<dyn Fn() + Send + Sync>>;

/// Keeps the handlers installed. A forked child must forget an inherited one.
pub(super) struct Signals {
    saver: Arc<Saver>,
    _rebinding: Option<Rebinding>,
}

impl Signals {
    pub fn watch(rebinds: bool) -> Result<Self, Error> {
        static IN_FORKED_CHILD: ForkHook = ForkHook::new(handler::release_all);
        let (state, mut watchdog) = (STATE.get(), lock(WATCHDOG.get()));
        if watchdog.is_none() {
            state.is_watching.store(true, SeqCst);
            let spawned = OwnThread::spawn("stackrec-signal", run_watchdog);
            *watchdog = Some(spawned.inspect_err(|_| state.is_watching.store(false, SeqCst))?);
            IN_FORKED_CHILD.install();
            if !state.has_exit_handler.swap(true, SeqCst) {
                os::run_at_exit(handler::die_if_signalled);
            }
        }
        last_thread::watch_caller();
        teardown::watch_return_from_main();
        let _rebinding = rebinds.then(|| Rebinding::start(&imports::IMPORTS));
        SIGNALS.into_iter().for_each(handler::claim);
        let saver = Arc::default();
        lock(SAVERS.get()).push(Arc::downgrade(&saver));
        Ok(Self { saver, _rebinding })
    }

    /// Has `save` called after each signal that cannot end this process, because it is process 1 of a
    /// container. `SIGKILL` usually follows.
    pub fn save_if_immune(&self, save: impl Fn() + Send + Sync + 'static) {
        let _ = self.saver.set(Box::new(save));
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let (state, mut watchdog) = (STATE.get(), lock(WATCHDOG.get()));
        let mut savers = lock(SAVERS.get());
        savers.retain(|saver| saver.as_ptr() != Arc::as_ptr(&self.saver));
        let is_last = savers.is_empty();
        drop(savers);
        if is_last {
            // A handler that sets `fatal_signal` after the check below sees this, and does not count
            // on the watchdog.
            state.is_watching.store(false, SeqCst);
            handler::release_all();
            state.wake_watchdog();
        }
        handler::die_if_signalled();
        if let Some(thread) = watchdog.take_if(|_| is_last) {
            let _ = thread.join();
        }
    }
}

fn run_watchdog() {
    let (state, mut is_exiting) = (STATE.get(), false);
    loop {
        let seen = state.changes.load(SeqCst);
        if let number @ 1.. = state.fatal_signal.load(SeqCst) {
            // The held thread has every signal blocked, and may be the program's only one.
            action::unblock(libc::SIGINT);
            if let Some(ending) = Ending::begin() {
                ending.wait();
            }
            // The handler of `SIGABRT` never returns, and a core dump should show its thread.
            if number != libc::SIGABRT {
                action::die_by(number);
            }
            return;
        }
        if !state.is_watching.load(SeqCst) {
            return;
        }
        if state.wants_save.swap(false, SeqCst) {
            let savers = Vec::from_iter(lock(SAVERS.get()).iter().filter_map(Weak::upgrade));
            savers.iter().filter_map(|saver| saver.get()).for_each(|save| save());
        }
        let must_poll = state.has_caller_ended.load(SeqCst) && !is_exiting;
        is_exiting |= must_poll && last_thread::exit_if_alone();
        let sleep = if must_poll { last_thread::POLL_INTERVAL } else { LONGEST_SLEEP };
        os::wait_for_change(&state.changes, seen, sleep);
    }
}
