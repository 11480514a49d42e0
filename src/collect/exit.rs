//! Work that must be done before the process exits, such as writing the end of a trace.
//!
//! `exit` runs no Rust destructors, so a handler is registered with `atexit`. The exiting thread
//! may hold any lock, the allocator's included, and its thread-locals are already destroyed. So it
//! does none of the work. It sets `is_exiting`, wakes the engine's thread, and waits until
//! `unfinished` is zero or the time is up. The engine's thread starts a thread for each task.
//!
//! A process that ends without `exit`, by a signal or a panic, does the same through [`Ending`].

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::background::OwnThread;
use crate::buffer::wake_collector;
use crate::os::{self, PerProcess, lock};

/// The longest that an exit is delayed. Service managers allow ten seconds or more for one.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// The limit once a task has called [`allow_more_time`].
const EXTENDED_LIMIT: Duration = Duration::from_secs(30);

/// How long a second thread that calls `exit` waits after the tasks are done, so that the first
/// thread's exit status wins.
const HEAD_START: Duration = Duration::from_secs(1);

/// A forked child starts with no tasks, so it never writes what is its parent's.
static EXIT: PerProcess<Exit> = PerProcess::new();

#[derive(Default)]
struct Exit {
    /// The tasks that have not been started.
    waiting: Mutex<Vec<Arc<Task>>>,
    /// How many tasks have neither run nor been withdrawn.
    unfinished: AtomicUsize,
    is_exiting: AtomicBool,
    /// When the process first began to end, on the clock of `os::now`, or zero.
    began: AtomicU64,
    /// Whether a task has called `note_collected`, and whether one has called `allow_more_time`.
    has_collected: AtomicBool,
    is_extended: AtomicBool,
    /// The address of the `os::local()` of the first thread that called `exit`.
    first_thread: AtomicUsize,
    /// When that first thread stopped waiting, or zero if it still waits.
    wait_ended: AtomicU64,
    /// The same address for the first thread that is waiting to abort the process, or zero.
    aborting_thread: AtomicUsize,
}

struct Task {
    work: Box<dyn Fn() + Send + Sync>,
    is_finished: AtomicBool,
}

impl Task {
    fn run(&self) {
        (self.work)();
        self.finish();
    }

    fn finish(&self) {
        if !self.is_finished.swap(true, SeqCst) {
            EXIT.get().unfinished.fetch_sub(1, SeqCst);
        }
    }
}

/// A task that runs if the process exits while this exists and a recorder runs. An exit also waits
/// for this to be dropped, so keep it until the same work has been done in the ordinary way.
///
/// A forked child must forget an inherited one.
pub(crate) struct AtExit(Arc<Task>);

impl AtExit {
    pub fn new(work: impl Fn() + Send + Sync + 'static) -> Self {
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        if !IS_REGISTERED.swap(true, SeqCst) {
            Self::run_before_other_handlers();
        }
        let task = Arc::new(Task { work: Box::new(work), is_finished: AtomicBool::new(false) });
        EXIT.get().unfinished.fetch_add(1, SeqCst);
        lock(&EXIT.get().waiting).push(task.clone());
        Self(task)
    }

    /// Makes the tasks run before all the exit handlers that have been registered so far.
    pub fn run_before_other_handlers() {
        os::run_at_exit(wait_for_tasks);
    }
}

impl Drop for AtExit {
    fn drop(&mut self) {
        lock(&EXIT.get().waiting).retain(|task| !Arc::ptr_eq(task, &self.0));
        self.0.finish();
    }
}

/// Says that a task has saved its values, and so was not held up by a lock of the thread that waits.
/// It does nothing unless the process is ending.
pub(crate) fn note_collected() {
    let exit = EXIT.get();
    exit.has_collected.fetch_or(exit.is_exiting.load(SeqCst), SeqCst);
}

/// Raises the time limit, for slow work whose result cannot be had in any other way. It does nothing
/// unless the process is ending.
pub(crate) fn allow_more_time() {
    let exit = EXIT.get();
    exit.is_extended.fetch_or(exit.is_exiting.load(SeqCst), SeqCst);
}

/// How long the process may still last, if it is ending.
pub(crate) fn time_left() -> Option<Duration> {
    let exit = EXIT.get();
    let is_ending = exit.is_exiting.load(SeqCst) || exit.wait_ended.load(SeqCst) != 0;
    is_ending.then(|| Ending(exit).time_left())
}

/// The wait for the tasks of a process that is about to end. All threads share one time limit, which
/// runs from the first call of `begin`. Any context, except that `wait` blocks.
#[derive(Clone, Copy)]
pub(crate) struct Ending(&'static Exit);

impl Ending {
    /// Has the tasks started. `None` if this process has never had one.
    pub fn begin() -> Option<Self> {
        let exit = EXIT.get_if_made()?;
        let _ = exit.began.compare_exchange(0, os::now(), SeqCst, SeqCst);
        exit.is_exiting.store(true, SeqCst);
        wake_collector();
        Some(Self(exit))
    }

    pub fn elapsed(self) -> Duration {
        Duration::from_nanos(os::now().saturating_sub(self.0.began.load(SeqCst)))
    }

    fn time_left(self) -> Duration {
        let limit = if self.0.is_extended.load(SeqCst) { EXTENDED_LIMIT } else { EXIT_LIMIT };
        limit.saturating_sub(self.elapsed())
    }

    /// Whether any task has called [`note_collected`].
    #[cfg_attr(not(unix), expect(dead_code, reason = "it is for signal handlers"))]
    pub fn has_collected(self) -> bool {
        self.0.has_collected.load(SeqCst)
    }

    /// Waits until the tasks are done or the time is up.
    pub fn wait(self) {
        self.wait_unless(|| false);
    }

    /// As [`wait`](Self::wait), for a thread that aborts the process next. Without us it would have done
    /// so at once, so no other thread may end the process meanwhile: see [`give_way_to_abort`].
    pub fn wait_to_abort(self) {
        let _ = self.0.aborting_thread.compare_exchange(0, calling_thread(), SeqCst, SeqCst);
        self.wait();
    }

    /// As [`wait`](Self::wait), but returns false as soon as `gives_up` returns true.
    pub fn wait_unless(self, gives_up: impl Fn() -> bool) -> bool {
        while self.0.unfinished.load(SeqCst) > 0 && !self.time_left().is_zero() {
            if gives_up() {
                return false;
            }
            pause();
        }
        true
    }
}

/// Never returns if another thread is about to abort the process.
pub(crate) fn give_way_to_abort() {
    let aborting = EXIT.get_if_made().map_or(0, |exit| exit.aborting_thread.load(SeqCst));
    if aborting != 0 && aborting != calling_thread() {
        loop {
            pause();
        }
    }
}

fn calling_thread() -> usize {
    std::ptr::from_ref(os::local()).addr()
}

fn pause() {
    std::thread::sleep(Duration::from_millis(1));
}

/// Starts the tasks if the process is exiting. The engine's thread calls this each time that it wakes.
pub(super) fn start_tasks_if_exiting() {
    let exit = EXIT.get();
    if exit.is_exiting.load(SeqCst) {
        let tasks = std::mem::take(&mut *lock(&exit.waiting));
        for task in tasks {
            let shared = task.clone();
            if OwnThread::spawn("stackrec-exit", move || shared.run()).is_err() {
                task.run();
            }
        }
    }
}

/// The `atexit` handler, which an exiting thread may also call earlier. It allocates nothing, and waits
/// for no lock of ours.
pub(crate) extern "C" fn wait_for_tasks() {
    let Some(exit) = EXIT.get_if_made() else { return };
    let caller = calling_thread();
    give_way_to_abort();

    if exit.first_thread.load(SeqCst) == 0 && exit.unfinished.load(SeqCst) == 0 {
        return;
    }
    match exit.first_thread.compare_exchange(0, caller, SeqCst, SeqCst) {
        Ok(_) => {
            // Another thread may call `exit` during the wait, as by returning from `main`. With no
            // handler left to hold it up, it would end the process early and with its own status.
            os::run_at_exit(wait_for_tasks);
            if let Some(ending) = Ending::begin() {
                ending.wait();
            }
            exit.is_exiting.store(false, SeqCst);
            exit.wait_ended.store(os::now(), SeqCst);
        }
        // The first thread has come to the handler that it registered again above.
        Err(first) if first == caller => {}
        Err(_) => {
            let must_wait = || match exit.wait_ended.load(SeqCst) {
                0 => true,
                ended => os::now() < ended + HEAD_START.as_nanos() as u64,
            };
            if must_wait() {
                os::run_at_exit(wait_for_tasks);
            }
            while must_wait() {
                pause();
            }
        }
    }
}
