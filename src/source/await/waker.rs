//! The wakers that a tracked future is polled with. They capture the stack at which they are cloned,
//! report each wake and drop to the task, and pass wakes on to the executor's waker.
//!
//! | Waker | What it is |
//! |---|---|
//! | [`PollWaker`] | The waker that a poll is given. It lives on the polling thread's stack |
//! | [`BranchWaker`] | A clone of that, which a pending future keeps |
//! | [`StableWaker`] | Replaces `PollWaker` for a task that keeps waking itself; see `self_wake` |
//!
//! `will_wake` is always false between a `BranchWaker` and a `PollWaker`. So even a future that keeps
//! its old waker when it can takes a new one at each poll, and gives us its current stack.
//!
//! Only the clones that futures hold own a clone of the executor's waker. So a task lives exactly as
//! long as it would if it were not tracked.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

use super::branches::CloneId;
use super::task::Task;
use crate::Stack;
use crate::expert::ProfilerScope;

/// The data behind the waker of one poll.
struct PollWaker<'a> {
    task: &'a Arc<Task>,
    executor: &'a Waker,
}

/// Futures get only a reference to this waker, so they never consume or drop it.
static POLL_VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake_by_ref, wake_by_ref, |_| {});

/// Whether this is the waker that an enclosing `Tracked` has given to its poll.
pub(super) fn is_ours(waker: &Waker) -> bool {
    std::ptr::eq(waker.vtable(), &POLL_VTABLE) || std::ptr::eq(waker.vtable(), &STABLE_VTABLE)
}

/// Calls `poll` with a waker that reports its clones and wakes to `task`, and passes wakes on to
/// `executor`. If `stable` is given, the waker is the same as in the previous poll. The caller
/// keeps `stable` between polls.
#[inline]
pub(super) fn with_waker<R>(
    task: &Arc<Task>,
    executor: &Waker,
    stable: Option<&mut Weak<StableWaker>>,
    poll: impl FnOnce(&Waker) -> R,
) -> R {
    let poll_waker = PollWaker { task, executor };
    poll(&match stable {
        Some(last) => StableWaker::waker(last, &poll_waker),
        // SAFETY: the functions of `POLL_VTABLE` take a `PollWaker`, which is `Sync` and outlives
        // this waker. The clones do not point at it.
        None => unsafe { Waker::new((&raw const poll_waker).cast(), &POLL_VTABLE) },
    })
}

/// Makes a [`BranchWaker`] with the caller's stack.
///
/// # Safety
/// The pointer is to a live [`PollWaker`].
#[inline(never)]
unsafe fn clone(poll_waker: *const ()) -> RawWaker {
    // SAFETY: the caller passes a pointer to a live `PollWaker`.
    let PollWaker { task, executor } = *unsafe { &*poll_waker.cast::<PollWaker<'_>>() };
    let stack = Stack::capture();
    let id = task.state().map(|mut state| state.waker_cloned(stack));
    BranchWaker::raw_waker(task, executor, id)
}

/// Reports that a future has woken its own task during the poll, as one does to yield.
///
/// # Safety
/// The pointer is to a live [`PollWaker`].
unsafe fn wake_by_ref(poll_waker: *const ()) {
    // SAFETY: the caller passes a pointer to a live `PollWaker`.
    let PollWaker { task, executor } = *unsafe { &*poll_waker.cast::<PollWaker<'_>>() };
    let stack = Stack::capture();
    if let Some(mut state) = task.state() {
        state.yielded(stack);
    }
    executor.wake_by_ref();
}

/// The clone that a pending future keeps. It is one *branch*: one of the things that the task waits
/// for. Further clones of it share this value, and are the same branch.
struct BranchWaker {
    task: Arc<Task>,
    /// `None` once the clone's end has been reported, or if the task never registered it.
    id: Option<CloneId>,
    executor: Waker,
}

impl BranchWaker {
    fn raw_waker(task: &Arc<Task>, executor: &Waker, id: Option<CloneId>) -> RawWaker {
        let branch = Self { task: task.clone(), id, executor: executor.clone() };
        let _profiler = ProfilerScope::enter();
        let waker = ManuallyDrop::new(Waker::from(Arc::new(branch)));
        RawWaker::new(waker.data(), waker.vtable())
    }
}

impl Wake for BranchWaker {
    /// Reports both the wake and the end of the clone under one lock, before the task can be polled
    /// again.
    fn wake(self: Arc<Self>) {
        let mut branch = match Arc::try_unwrap(self) {
            Ok(last) => last,
            Err(shared) => return shared.wake_by_ref(),
        };
        if let (Some(id), Some(mut state)) = (branch.id.take(), branch.task.state()) {
            state.woken(id);
            state.waker_dropped(id);
        }
        branch.executor.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let (Some(id), Some(mut state)) = (self.id, self.task.state()) {
            state.woken(id);
        }
        self.executor.wake_by_ref();
    }
}

impl Drop for BranchWaker {
    fn drop(&mut self) {
        if let Some(id) = self.id
            && let Some(mut state) = self.task.state()
        {
            state.waker_dropped(id);
        }
    }
}

/// A waker that stays the same from poll to poll, and whose clones may be equal to it by
/// `will_wake`. It cannot tell which of those clones has woken the task.
pub(super) struct StableWaker {
    task: Arc<Task>,
    executor: Waker,
}

/// The data pointer comes from [`Arc::into_raw`], and each waker owns one strong count.
static STABLE_VTABLE: RawWakerVTable = RawWakerVTable::new(
    StableWaker::clone,
    StableWaker::wake,
    StableWaker::wake_by_ref,
    StableWaker::release,
);

impl StableWaker {
    /// Returns the waker of the `last` poll, if that is alive and the executor's waker is the same.
    /// Otherwise makes a new one.
    #[cold]
    fn waker(last: &mut Weak<Self>, &PollWaker { task, executor }: &PollWaker<'_>) -> Waker {
        let kept = last.upgrade().filter(|stable| stable.executor.will_wake(executor));
        let stable = kept.unwrap_or_else(|| {
            let stable = Self { task: task.clone(), executor: executor.clone() };
            let _profiler = ProfilerScope::enter();
            Arc::new(stable)
        });
        *last = Arc::downgrade(&stable);
        // SAFETY: the pointer is from `Arc::into_raw`, as `STABLE_VTABLE` requires, and
        // `StableWaker` is `Send` and `Sync`.
        unsafe { Waker::new(Arc::into_raw(stable).cast(), &STABLE_VTABLE) }
    }

    /// Makes a [`BranchWaker`], or another reference to this waker if the caller's stack needs
    /// that.
    ///
    /// # Safety
    /// For each function of [`STABLE_VTABLE`], the pointer is the data of a live waker with that
    /// table.
    #[inline(never)]
    unsafe fn clone(stable: *const ()) -> RawWaker {
        // SAFETY: the pointer is a live waker's, which keeps the `Arc` alive.
        let Self { task, executor } = unsafe { &*stable.cast::<Self>() };
        let stack = Stack::capture();
        let id = task.state().and_then(|mut state| state.stable_waker_cloned(stack));
        if id.is_some() {
            return BranchWaker::raw_waker(task, executor, id);
        }
        // SAFETY: the pointer is a live waker's, which keeps the `Arc` alive.
        unsafe { Arc::increment_strong_count(stable.cast::<Self>()) };
        RawWaker::new(stable, &STABLE_VTABLE)
    }

    unsafe fn wake(stable: *const ()) {
        // SAFETY: the pointer is a live waker's, and the caller gives up that waker's strong count.
        unsafe {
            Self::wake_by_ref(stable);
            Self::release(stable);
        }
    }

    unsafe fn wake_by_ref(stable: *const ()) {
        // SAFETY: the pointer is a live waker's, which keeps the `Arc` alive.
        let Self { task, executor } = unsafe { &*stable.cast::<Self>() };
        if let Some(mut state) = task.state() {
            state.woken_by_stable();
        }
        executor.wake_by_ref();
    }

    unsafe fn release(stable: *const ()) {
        // SAFETY: the pointer is a live waker's, and the caller gives up that waker's strong count.
        unsafe { Arc::decrement_strong_count(stable.cast::<Self>()) }
    }
}
