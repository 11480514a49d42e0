//! Work that must be done before the process exits, such as writing the end of a trace.
//!
//! `exit` runs no Rust destructors, so a handler is registered with `atexit`. The exiting thread
//! may hold any lock, the allocator's included, and its thread-locals are already destroyed. So it
//! does none of the work. It sets `is_exiting`, wakes the engine's thread, and waits until
//! `unfinished` is zero or the time is up. The engine's thread starts a thread for each task.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::background::OwnThread;
use crate::buffer::wake_collector;
use crate::os::{self, PerProcess, lock};

/// The longest that an exit is delayed. Service managers allow ten seconds or more for one.
pub(crate) const EXIT_LIMIT: Duration = Duration::from_secs(5);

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
    /// The address of the `os::local()` of the first thread that called `exit`.
    first_thread: AtomicUsize,
    /// When that first thread will stop waiting, or did stop, on the clock of `os::now`.
    wait_ends: AtomicU64,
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

/// The `atexit` handler. It allocates nothing, and waits for no lock of ours.
extern "C" fn wait_for_tasks() {
    let Some(exit) = EXIT.get_if_made() else { return };
    let caller = std::ptr::from_ref(os::local()).addr();
    let in_nanos = |time: Duration| time.as_nanos() as u64;
    let pause = || std::thread::sleep(Duration::from_millis(1));

    if exit.first_thread.load(SeqCst) == 0 && exit.unfinished.load(SeqCst) == 0 {
        return;
    }
    match exit.first_thread.compare_exchange(0, caller, SeqCst, SeqCst) {
        Ok(_) => {
            let deadline = os::now() + in_nanos(EXIT_LIMIT);
            exit.wait_ends.store(deadline, SeqCst);
            // Another thread may call `exit` during the wait, as by returning from `main`. With no
            // handler left to hold it up, it would end the process early and with its own status.
            os::run_at_exit(wait_for_tasks);
            exit.is_exiting.store(true, SeqCst);
            wake_collector();
            while exit.unfinished.load(SeqCst) > 0 && os::now() < deadline {
                pause();
            }
            exit.is_exiting.store(false, SeqCst);
            exit.wait_ends.store(os::now(), SeqCst);
        }
        // The first thread has come to the handler that it registered again above.
        Err(first) if first == caller => {}
        Err(_) => {
            let must_wait = || os::now() < exit.wait_ends.load(SeqCst) + in_nanos(HEAD_START);
            if must_wait() {
                os::run_at_exit(wait_for_tasks);
            }
            while must_wait() {
                pause();
            }
        }
    }
}
