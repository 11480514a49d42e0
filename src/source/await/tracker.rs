//! What a tracked future keeps from one poll to the next, and how each poll goes.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use stack_recorder_core::engine::{PollFn, RawTracker, TypeName};

use super::blocking::PollTimer;
use super::record::is_tracking;
use super::relay::{self, RelayOwner};
use super::task::Task;
use super::waker::{self, StableWaker};

/// The future's handle on its task. Dropping it ends the current wait, as when the future is
/// cancelled.
#[derive(Debug)]
struct TaskOwner {
    task: ManuallyDrop<Arc<Task>>,
    /// The stable waker of the last poll. A strong reference would be a cycle: that waker keeps the
    /// executor's task alive, and the executor's task owns this.
    stable: Weak<StableWaker>,
}

impl TaskOwner {
    fn new() -> Self {
        Self { task: ManuallyDrop::new(Task::acquire()), stable: Weak::new() }
    }
}

impl Drop for TaskOwner {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.task) }.release();
    }
}

/// It has a task while a recorder has `Await` or `Tasks`, and otherwise a relay while the process
/// serves profiles. Either stays until the next poll.
#[derive(Debug, Default)]
pub(super) struct Tracker {
    task: Option<TaskOwner>,
    relay: Option<RelayOwner>,
}

impl Tracker {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.task.is_none() && self.relay.is_none()
    }

    /// Calls `poll` once. It is always inlined, so that the future's frames follow the caller's.
    #[inline(always)]
    pub fn poll<T>(
        &mut self,
        type_name: TypeName,
        context: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let executor = context.waker();
        let is_nested = waker::is_ours(executor) || relay::is_ours(executor);
        if is_nested || !is_tracking() {
            self.task = None;
            let lent = match !is_nested && relay::is_wanted() {
                true => relay::lend(&mut self.relay, type_name, executor),
                false => None,
            };
            let result = match &lent {
                Some(waker) => poll(&mut Context::from_waker(waker)),
                None => poll(context),
            };
            match &self.relay {
                Some(relay) if lent.is_some() && result.is_pending() => relay.begin_wait(),
                _ => self.relay = None,
            }
            return result;
        }
        let earlier = self.relay.as_ref().and_then(RelayOwner::hand_over);
        let TaskOwner { task, stable } = self.task.get_or_insert_with(TaskOwner::new);
        let Some(mut locked) = task.lock() else { return poll(context) };
        let kept = locked.begin_poll().then_some(&mut *stable);
        let timer = PollTimer::start(&task.status, locked.state().since());
        let result =
            waker::with_waker(task, executor, kept, |waker| poll(&mut Context::from_waker(waker)));
        if result.is_pending() {
            locked.end_poll();
            locked.state().suspend(|| stable.strong_count() > 0);
            timer.stop(|| locked.state().since());
        } else {
            locked.finish();
            timer.stop(crate::clock::now);
        }
        if let (Some(wait), Some(relay)) = (earlier, &self.relay) {
            relay.finish(wait, result.is_pending().then(|| locked.state()));
        }
        drop(locked);
        self.relay = None;
        result
    }
}

const _: () = {
    const fn fits<T: Send + Sync>() -> bool {
        size_of::<T>() <= size_of::<[usize; 3]>() && align_of::<T>() <= align_of::<usize>()
    }
    assert!(fits::<Tracker>());
};

/// Polls the future of an [`Operation::track`](crate::Operation::track).
///
/// # Safety
/// The tracker is empty, or this function has filled it.
pub(crate) unsafe fn poll_task(
    raw: &mut RawTracker,
    type_name: TypeName,
    context: &mut Context<'_>,
    poll: PollFn<'_>,
) {
    let tracker = raw.room.as_mut_ptr().cast::<Tracker>();
    // SAFETY: the size and the alignment are asserted above, and the room is filled before it is used.
    let tracker = unsafe {
        if !std::mem::replace(&mut raw.is_filled, true) {
            tracker.write(Tracker::default());
        }
        &mut *tracker
    };
    let _ = tracker.poll(type_name, context, poll);
    raw.is_filled = !tracker.is_empty();
}

/// # Safety
/// [`poll_task`] has filled the tracker, which is not used again.
pub(crate) unsafe fn drop_tracker(raw: &mut RawTracker) {
    // SAFETY: the room has a `Tracker`, which is dropped only this once.
    unsafe { raw.room.as_mut_ptr().cast::<Tracker>().drop_in_place() };
}
