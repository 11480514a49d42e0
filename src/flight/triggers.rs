//! Dumps for slow operations and panics. The thread that notices one only leaves a request, and the
//! flight recorder's own thread writes the file.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use stack_recorder_profile::internal::human_value;

use super::FlightRecorder;
use super::dump::Dumper;
use super::folder::Folder;
use crate::Error;
use crate::background::{OwnThread, ProfilerScope};
use crate::buffer::operations::{Name, open_operations};
use crate::collect::exit::AtExit;
use crate::os::{self, PerProcess, lock};

/// An operation that is still running triggers a dump once it is this many nanoseconds past the limit. If
/// it ends sooner, the dump has all of it.
const GRACE: u64 = 1_000_000_000;

/// How often the thread looks for such operations.
const SCAN_INTERVAL: Duration = Duration::from_millis(500);

/// The pause before a dump. A lock's holder records just after it unlocks, and the sampler finds the end of
/// a wait in its next round.
const SETTLE: Duration = Duration::from_millis(25);

/// The lowest limit of any flight recorder, in nanoseconds.
static LOWEST_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);
static RUNNING: PerProcess<Mutex<Vec<Arc<Shared>>>> = PerProcess::new();

#[derive(Clone, Copy)]
enum Trigger {
    Slow,
    Panic,
}

/// Both arrays are indexed by [`Trigger`].
#[derive(Default)]
struct Requests {
    /// Why a dump is wanted.
    reasons: [Option<String>; 2],
    latest: [Option<Instant>; 2],
    is_stopped: bool,
}

struct Shared {
    /// In nanoseconds.
    limit: u64,
    on_panic: bool,
    min_interval: Duration,
    dumper: Arc<Dumper>,
    /// Locked from when a request is taken until its dump is written, so that an exit waits for that.
    folder: Mutex<Folder>,
    requests: Mutex<Requests>,
    changed: Condvar,
}

/// Call it when an operation has ended.
#[inline(always)]
pub(crate) fn note_operation(name: &Name, latency: u64) {
    if latency >= LOWEST_LIMIT.load(Relaxed) {
        note_slow_operation(name, latency);
    }
}

#[cold]
fn note_slow_operation(name: &Name, latency: u64) {
    let _profiler = ProfilerScope::enter();
    for shared in lock(RUNNING.get()).iter().filter(|shared| latency >= shared.limit) {
        shared.request(Trigger::Slow, || slow_reason(name, "took", latency));
    }
}

fn slow_reason(name: &Name, verb: &str, nanoseconds: u64) -> String {
    let time = human_value(nanoseconds as i64, "nanoseconds");
    format!("dumped because the operation {:?} {verb} {time}", name.text)
}

/// Adds the hook, once. It is never removed, since the program may have put its own on top.
fn watch_panics() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    // A panicking thread may not change the hook.
    if thread::panicking() || IS_INSTALLED.swap(true, Relaxed) {
        return;
    }
    // If the panic aborts, that hook runs inside this one, and waits for the dump.
    crate::from_env::panic_hook::install();
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        // The profiler's own code may have panicked while it held one of these locks.
        if !ProfilerScope::is_active() {
            let _profiler = ProfilerScope::enter();
            // The message is left out, since it may hold what should not be passed around.
            let place = info.location().map(|place| format!(" at {place}")).unwrap_or_default();
            for shared in lock(RUNNING.get()).iter().filter(|shared| shared.on_panic) {
                shared.request(Trigger::Panic, || format!("dumped because of a panic{place}"));
            }
        }
        previous(info);
    }));
}

impl Shared {
    fn request(&self, trigger: Trigger, reason: impl FnOnce() -> String) {
        let mut requests = lock(&self.requests);
        let latest = &mut requests.latest[trigger as usize];
        if latest.is_none_or(|latest| latest.elapsed() >= self.min_interval) {
            *latest = Some(Instant::now());
            requests.reasons[trigger as usize].get_or_insert_with(reason);
            self.changed.notify_all();
        }
    }

    fn serve_requests(&self) {
        let folder = lock(&self.folder);
        let reasons = std::mem::take(&mut lock(&self.requests).reasons);
        for (trigger, reason) in ["slow", "panic"].into_iter().zip(reasons) {
            if let Some(Err(error)) =
                reason.map(|reason| folder.add(&self.dumper, trigger, &reason))
            {
                *lock(&self.dumper.failure) =
                    Some(format!("a dump of the flight recorder failed: {error}"));
            }
        }
    }

    /// Requests a dump if an operation has passed its limit and grace between the two times, so that one
    /// which hangs for ever does not fill the folder.
    fn look_for_hung(&self, (from, now): (u64, u64)) {
        let allowed = self.limit.saturating_add(GRACE);
        let is_new = |start: u64| (from..now).contains(&start.saturating_add(allowed));
        if let Some((cell, name)) = open_operations().find(|(cell, _)| is_new(cell.start())) {
            self.request(Trigger::Slow, || slow_reason(name, "has run for", now - cell.start()));
        }
    }

    /// The body of the thread.
    fn run(&self) {
        let has_limit = self.limit != u64::MAX;
        let pause = if has_limit { SCAN_INTERVAL } else { Duration::MAX };
        let mut scanned = 0;
        loop {
            let is_idle = |it: &mut Requests| !it.is_stopped && it.reasons == [None, None];
            let waited = self.changed.wait_timeout_while(lock(&self.requests), pause, is_idle);
            let (requests, _) = waited.unwrap_or_else(PoisonError::into_inner);
            let (is_stopped, is_wanted) = (requests.is_stopped, requests.reasons != [None, None]);
            drop(requests);
            if is_wanted {
                thread::sleep(SETTLE);
                self.serve_requests();
            }
            if is_stopped {
                return;
            }
            if has_limit {
                let now = os::now();
                self.look_for_hung((std::mem::replace(&mut scanned, now), now));
            }
        }
    }
}

/// The triggers of one flight recorder. Dropping this waits for the dumps that have been requested.
pub(super) struct Triggers {
    shared: Arc<Shared>,
    thread: Option<OwnThread>,
    _at_exit: AtExit,
}

fn change_running(change: impl FnOnce(&mut Vec<Arc<Shared>>)) {
    let mut running = lock(RUNNING.get());
    change(&mut running);
    LOWEST_LIMIT
        .store(running.iter().map(|shared| shared.limit).min().unwrap_or(u64::MAX), Relaxed);
}

impl Triggers {
    pub fn start(
        settings: &FlightRecorder,
        dumper: Arc<Dumper>,
        folder: Folder,
    ) -> Result<Self, Error> {
        let limit = settings.slower_than.and_then(|limit| limit.as_nanos().try_into().ok());
        let shared = Arc::new(Shared {
            limit: limit.unwrap_or(u64::MAX),
            on_panic: settings.on_panic,
            min_interval: settings.min_interval,
            dumper,
            folder: Mutex::new(folder),
            requests: Mutex::default(),
            changed: Condvar::new(),
        });
        let [running, exiting] = [shared.clone(), shared.clone()];
        let thread = Some(OwnThread::spawn("stackrec-flight", move || running.run())?);
        if settings.on_panic {
            watch_panics();
        }
        change_running(|running| running.push(shared.clone()));
        Ok(Self { shared, thread, _at_exit: AtExit::new(move || exiting.serve_requests()) })
    }
}

impl Drop for Triggers {
    fn drop(&mut self) {
        change_running(|running| running.retain(|other| !Arc::ptr_eq(other, &self.shared)));
        lock(&self.shared.requests).is_stopped = true;
        self.shared.changed.notify_all();
        let _ = self.thread.take().map(OwnThread::join);
    }
}
