//! The clock of one tracked future, and the list by which a profile finds those that are pending.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::AWAIT;
use crate::Stack;
use crate::expert::{PerProcess, ProfilerScope, now};

/// Enough that threads which start tasks at once seldom meet.
const LISTS: usize = 16;

static TASKS: PerProcess<[Mutex<Vec<Weak<Task>>>; LISTS]> = PerProcess::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records the time so far of every pending task.
pub(super) fn flush_all() {
    for list in TASKS.get() {
        let mut list = lock(list);
        list.retain(|task| task.upgrade().inspect(|task| lock(&task.0).charge()).is_some());
        list.shrink_to_fit();
    }
}

/// The future's own handle on its task. Dropping it ends a wait, as cancelling the future does.
#[derive(Debug)]
pub(super) struct Tracker(Arc<Task>);

impl Tracker {
    pub fn new() -> Self {
        let _profiler = ProfilerScope::enter();
        let task = Arc::<Task>::default();
        let mut list = lock(&TASKS.get()[Arc::as_ptr(&task).addr() / size_of::<Task>() % LISTS]);
        if list.len() == list.capacity() {
            list.retain(|task| task.strong_count() > 0);
            // As much room again, so that the sweeps cost a constant for each task.
            let living = list.len();
            list.reserve(living);
        }
        list.push(Arc::downgrade(&task));
        Self(task)
    }

    pub fn task(&self) -> &Arc<Task> {
        &self.0
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.0.begin_poll();
    }
}

#[derive(Debug, Default)]
pub(super) struct Task(Mutex<Clock>);

#[derive(Debug, Default)]
struct Clock {
    /// Up to when the task has been charged. `None` unless it is pending.
    since: Option<u64>,
    /// The stack of the waker that woke it, or until then of the first that this poll cloned.
    stack: Option<Stack>,
    is_woken: bool,
}

impl Clock {
    fn charge(&mut self) {
        let (Some(since), Some(stack)) = (&mut self.since, &self.stack) else { return };
        let end = now();
        let time = end.saturating_sub(std::mem::replace(since, end));
        if let Some(event) = AWAIT.sample([time as i64]) {
            let labels = [("state", if self.is_woken { "scheduled" } else { "waiting" }.into())];
            event.at(stack).labels(&labels).lasting(Duration::from_nanos(time)).ended(end).record();
        }
    }
}

impl Task {
    pub fn begin_poll(&self) {
        let mut clock = lock(&self.0);
        clock.charge();
        *clock = Clock::default();
    }

    pub fn waker_cloned(&self, at: &Stack) {
        lock(&self.0).stack.get_or_insert_with(|| at.clone());
    }

    /// The poll has given `Pending`. If it cloned no waker, the wrapper's own stack must do.
    pub fn suspend(&self) {
        let mut clock = lock(&self.0);
        if clock.stack.is_none() {
            clock.stack = Some(Stack::capture());
        }
        clock.since = Some(now());
    }

    /// This may come during a poll, and then the task is scheduled as soon as that ends.
    pub fn woken(&self, by: &Stack) {
        let mut clock = lock(&self.0);
        if !clock.is_woken {
            clock.stack = Some(by.clone());
            clock.charge();
            clock.is_woken = true;
        }
    }
}
