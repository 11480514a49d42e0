//! The clock of one tracked future, and the list by which a profile finds those that are pending.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use super::AWAIT;
use super::waker::Steady;
use crate::Stack;
use crate::expert::{PerProcess, ProfilerScope, now};

/// Enough that threads which start tasks at once seldom meet.
const LISTS: usize = 16;

/// This many polls in a row, each with a wake by a clone of the waker. One alone may be another
/// thread's doing.
const RESTLESS: u8 = 2;

type Lists = [Mutex<Vec<Weak<Task>>>; LISTS];

static TASKS: PerProcess<Lists> = PerProcess::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records the time so far of every pending task.
pub(super) fn flush_all() {
    for list in TASKS.get() {
        let mut list = lock(list);
        list.retain(|task| task.upgrade().inspect(|task| lock(&task.clock).charge()).is_some());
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
        self.task.begin_poll();
    }
}

#[derive(Debug)]
pub(super) struct Task {
    clock: Mutex<Clock>,
    /// Those of the process that made it.
    lists: &'static Lists,
}

#[derive(Debug, Default)]
struct Clock {
    /// Up to when the task has been charged. `None` unless it is pending.
    since: Option<u64>,
    /// The stack of the waker that woke it, or until then of the first that this poll cloned.
    stack: Option<Stack>,
    is_woken: bool,
    /// Whether a clone of the waker was woken during this poll, and in how many just before it.
    has_woken_itself: bool,
    self_wakes: u8,
    /// Under a steady waker, which a future need not clone again: the stack of the last wait.
    earlier_stack: Option<Stack>,
}

impl Clock {
    fn wake(&mut self, by: Option<&Stack>) {
        if !self.is_woken {
            self.stack = by.cloned().or(self.stack.take());
            self.charge();
            self.is_woken = true;
        }
    }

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
    fn new() -> Self {
        Self { clock: Mutex::default(), lists: TASKS.get() }
    }

    /// `None` in a forked child, if a thread of the parent's had the lock.
    fn lock(&self) -> Option<MutexGuard<'_, Clock>> {
        match self.clock.try_lock() {
            Ok(clock) => Some(clock),
            Err(_) => std::ptr::eq(self.lists, TASKS.get()).then(|| lock(&self.clock)),
        }
    }

    /// Ends a wait. Gives whether the task keeps waking itself.
    pub fn begin_poll(&self) -> bool {
        let Some(mut clock) = self.lock() else { return true };
        clock.charge();
        let self_wakes =
            if clock.has_woken_itself { clock.self_wakes.saturating_add(1) } else { 0 };
        let is_restless = self_wakes >= RESTLESS;
        let earlier_stack = clock.stack.take().filter(|_| is_restless);
        *clock = Clock { self_wakes, earlier_stack, ..Clock::default() };
        is_restless
    }

    pub fn waker_cloned(&self, at: &Stack) {
        if let Some(mut clock) = self.lock() {
            clock.stack.get_or_insert_with(|| at.clone());
        }
    }

    /// The poll has given `Pending`. If it cloned no waker, the wrapper's own stack must do.
    pub fn suspend(&self) {
        let Some(mut clock) = self.lock() else { return };
        if clock.stack.is_none() {
            // Not in a closure, whose frames would be in the stack.
            clock.stack = match clock.earlier_stack.take() {
                None => Some(Stack::capture()),
                earlier => earlier,
            };
        }
        clock.since = Some(now());
    }

    /// The future has used the poll's own waker, so the task is scheduled as soon as the poll ends.
    pub fn yielded(&self, at: &Stack) {
        if let Some(mut clock) = self.lock() {
            clock.wake(Some(at));
        }
    }

    /// By a clone of the waker, and where that was made, if it knows. This too may come during a poll.
    pub fn woken(&self, by: Option<&Stack>) {
        if let Some(mut clock) = self.lock() {
            clock.has_woken_itself |= clock.since.is_none();
            clock.wake(by);
        }
    }
}
