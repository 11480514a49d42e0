//! The state of one tracked future, and the list through which a recorder finds all of them.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::state::TaskState;
use crate::expert::{PerProcess, ProfilerScope};

/// The list of tasks is split into this many shards, so that threads which start tasks at the same
/// time seldom contend.
const LISTS: usize = 16;

type Lists = [Mutex<Vec<Weak<Task>>>; LISTS];

static TASKS: PerProcess<Lists> = PerProcess::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records the time so far of every pending task.
pub(super) fn flush_all() {
    let _profiler = ProfilerScope::enter();
    for list in TASKS.get() {
        let mut list = lock(list);
        list.retain(|task| task.upgrade().inspect(|task| lock(&task.state).flush()).is_some());
        list.shrink_to_fit();
    }
}

/// What a tracked future shares with its wakers.
pub(super) struct Task {
    state: Mutex<TaskState>,
    /// The lists of the process that made this task. A forked child has different ones.
    lists: &'static Lists,
}

impl Task {
    /// Makes a task, and adds it to the list that [`flush_all`] visits.
    pub fn register() -> Arc<Self> {
        let _profiler = ProfilerScope::enter();
        let task = Arc::new(Self { state: Mutex::default(), lists: TASKS.get() });
        let mut list = lock(&task.lists[Arc::as_ptr(&task).addr() / size_of::<Task>() % LISTS]);
        if list.len() == list.capacity() {
            list.retain(|task| task.strong_count() > 0);
            // Leave as much free room as there are live tasks, so that the cost of removing dead
            // ones is constant for each new task.
            let live = list.len();
            list.reserve(live);
        }
        list.push(Arc::downgrade(&task));
        drop(list);
        task
    }

    /// Locks the task's state. Returns `None` if the task is from before a `fork` and is locked:
    /// one of the parent's threads may have held the lock, which would then never be released.
    ///
    /// No waker may be woken or dropped under this lock, because our wakers take it too.
    pub fn state(&self) -> Option<MutexGuard<'_, TaskState>> {
        match self.state.try_lock() {
            Ok(state) => Some(state),
            Err(_) => std::ptr::eq(self.lists, TASKS.get()).then(|| lock(&self.state)),
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
