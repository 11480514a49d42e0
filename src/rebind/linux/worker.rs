//! The thread that rebinds the libraries which `dlopen` has loaded. It runs while any import has users.
//!
//! It is a thread of its own because it may wait for the loader's lock for ever. Others ask it for a
//! pass, and wait with a limit. It also makes a pass at intervals, for the libraries and the lazily
//! resolved slots that nobody tells it of.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::pass::{ATTEMPTS, Slots};
use super::{SLOTS, loader_lock, loads};
use crate::Error;
use crate::background::OwnThread;
use crate::os::{self, lock};
use crate::rebind::Gap;
use crate::unwind::modules;

/// The same as the collector's.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// While nothing suggests a change, only one poll in this many makes a pass. That one finds a library
/// that was closed and opened again, at the same address, by a call that no hook saw.
const QUIET_POLLS: u32 = 20;
/// How long a start or a stop waits for a worker that is slow, but not stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Counts the requests for a pass.
static REQUESTED: AtomicU32 = AtomicU32::new(0);
/// What `REQUESTED` was when the last finished pass began.
static FINISHED: AtomicU32 = AtomicU32::new(0);
/// Changes only while `SLOTS` is locked.
static IS_RUNNING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Worker {
    thread: Option<Result<OwnThread, Error>>,
}

impl Worker {
    /// Starts the thread unless it runs. With `needs_pass`, also waits for a pass.
    pub fn keep_running(&mut self, slots: MutexGuard<'_, Slots>, needs_pass: bool) {
        if !IS_RUNNING.load(SeqCst) {
            let thread = OwnThread::spawn("stackrec-rebind", run);
            IS_RUNNING.store(thread.is_ok(), SeqCst);
            self.thread = Some(thread);
        }
        drop(slots);
        if needs_pass {
            wait_for_pass(LONGEST_WAIT);
        }
    }

    /// Has the thread restore the slots and end, now that no import has users. If it is stuck, it
    /// does so when it gets the lock, unless a new start has found a use for it by then.
    pub fn stop(&mut self, slots: MutexGuard<'_, Slots>) {
        drop(slots);
        request();
        wait_until(LONGEST_WAIT, |_| false);
        if !IS_RUNNING.load(SeqCst)
            && let Some(Ok(thread)) = self.thread.take()
        {
            // A panic has been printed.
            let _ = thread.join();
        }
    }

    pub fn gap(&self) -> Option<Gap> {
        let cause = match &self.thread {
            Some(Err(error)) => error.to_string(),
            _ if loader_lock::is_stuck() => "a thread stays inside `dl_iterate_phdr`".into(),
            _ => return None,
        };
        let cause = format!("libraries that `dlopen` loaded are not rebound, since {cause}");
        Some(Gap { cause, is_total: false })
    }
}

/// Asks for a pass, and waits until it is done, for at most `longest`. Any context.
pub fn wait_for_pass(longest: Duration) {
    let ticket = request();
    wait_until(longest, |finished| finished.wrapping_sub(ticket) as i32 >= 0);
}

/// Any context.
fn request() -> u32 {
    let ticket = REQUESTED.fetch_add(1, SeqCst).wrapping_add(1);
    os::wake_all(&REQUESTED);
    ticket
}

/// Waits until `is_done` accepts the value of `FINISHED`, or the thread has ended or is stuck. Any
/// context.
fn wait_until(longest: Duration, is_done: impl Fn(u32) -> bool) {
    let deadline = os::now() + longest.as_nanos() as u64;
    loop {
        let finished = FINISHED.load(SeqCst);
        let is_working = IS_RUNNING.load(SeqCst) && !loader_lock::is_stuck();
        if is_done(finished) || !is_working || os::now() >= deadline {
            return;
        }
        os::wait_for_change(&FINISHED, finished, Duration::from_millis(10));
    }
}

fn run() {
    let mut ticket = FINISHED.load(SeqCst);
    let (mut last_signs, mut quiet_polls) = (None, 0_u32);
    loop {
        os::wait_for_change(&REQUESTED, ticket, POLL_INTERVAL);
        ticket = REQUESTED.load(SeqCst);
        let mut slots = lock(SLOTS.get());
        // The collector keeps the count of scans up to date.
        let signs = Some((ticket, loads::OPENS.load(SeqCst), modules::scan_count()));
        let is_quiet = std::mem::replace(&mut last_signs, signs) == signs && slots.is_settled();
        quiet_polls = if is_quiet { quiet_polls.wrapping_add(1) } else { 0 };
        if quiet_polls > 1 && quiet_polls % QUIET_POLLS != 0 && loads::is_watching() {
            continue;
        }
        let was_watching = loads::is_watching();
        for _ in 0..ATTEMPTS {
            let mut edits = slots.pass();
            if edits.is_empty() {
                break;
            }
            drop(slots);
            loader_lock::apply(&mut edits);
            slots = lock(SLOTS.get());
            if slots.note_outcomes(&edits) {
                break;
            }
        }
        let is_last = !was_watching && !loads::is_watching();
        IS_RUNNING.store(!is_last, SeqCst);
        FINISHED.store(ticket, SeqCst);
        drop(slots);
        os::wake_all(&FINISHED);
        if is_last {
            return;
        }
    }
}

/// Any context.
pub fn after_fork_in_child() {
    IS_RUNNING.store(false, SeqCst);
}
