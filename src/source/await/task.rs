//! One tracked future, and the list by which a profile finds those that are pending.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::clock::Clock;
use super::waker::Steady;
use crate::expert::{PerProcess, ProfilerScope};

/// Enough that threads which start tasks at once seldom meet.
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
        list.retain(|task| task.upgrade().inspect(|task| lock(&task.clock).flush()).is_some());
        list.shrink_to_fit();
    }
}

/// The future's own handle on its task. Dropping it ends a wait, as cancelling the future does.
#[derive(Debug)]
pub(super) struct Tracker {
    pub task: Arc<Task>,
    /// Weak, or it would keep the executor's task alive, which owns this.
    pub steady: Weak<Steady>,
}

impl Tracker {
    pub fn new() -> Self {
        let _profiler = ProfilerScope::enter();
        let task = Arc::new(Task::new());
        let mut list = lock(&task.lists[Arc::as_ptr(&task).addr() / size_of::<Task>() % LISTS]);
        if list.len() == list.capacity() {
            list.retain(|task| task.strong_count() > 0);
            // As much room again, so that the sweeps cost a constant for each task.
            let living = list.len();
            list.reserve(living);
        }
        list.push(Arc::downgrade(&task));
        drop(list);
        Self { task, steady: Weak::new() }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        if let Some(mut clock) = self.task.clock() {
            clock.finish();
        }
    }
}

pub(super) struct Task {
    clock: Mutex<Clock>,
    /// Those of the process that made it.
    lists: &'static Lists,
}

impl Task {
    fn new() -> Self {
        Self { clock: Mutex::default(), lists: TASKS.get() }
    }

    /// Locks the clock. `None` in a forked child, if a thread of the parent's had the lock.
    ///
    /// No waker may be woken or dropped under this lock, since ours take it too.
    pub fn clock(&self) -> Option<MutexGuard<'_, Clock>> {
        match self.clock.try_lock() {
            Ok(clock) => Some(clock),
            Err(_) => std::ptr::eq(self.lists, TASKS.get()).then(|| lock(&self.clock)),
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
