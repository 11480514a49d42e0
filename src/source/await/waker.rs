//! The wakers that a tracked future is polled with. They find the stack at which they are cloned,
//! and pass wakes on to the executor's waker.
//!
//! | Waker | What it is |
//! |---|---|
//! | [`PollWaker`] | The waker that a poll is given. It lives on the polling thread's stack |
//! | A point's (see `point`) | A clone of that, which a pending future keeps |
//! | [`StableWaker`] | Replaces `PollWaker` for a task that keeps waking itself; see `self_wake` |
//!
//! `will_wake` is always false between a point's waker and a `PollWaker`. So even a future that keeps
//! its old waker when it can takes a new one at each poll, and gives us its current stack.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::delay;
use super::point::PointRef;
use super::state::TaskState;
use super::status::{STABLE, UNNUMBERED};
use super::task::Task;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::unwind::Registers;

/// The data behind the waker of one poll.
struct PollWaker<'a> {
    task: &'a Arc<Task>,
    executor: &'a Waker,
}

/// Futures get only a reference to this waker, so they never consume or drop it.
static POLL_VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake_by_ref, wake_by_ref, |_| {});

/// Whether this is the waker that an enclosing `Tracked` has given to its poll.
#[inline(always)]
pub(super) fn is_ours(waker: &Waker) -> bool {
    std::ptr::eq(waker.vtable(), &POLL_VTABLE) || std::ptr::eq(waker.vtable(), &STABLE_VTABLE)
}

/// Calls `poll` with a waker that reports its clones and wakes to `task`, and passes wakes on to
/// `executor`. If `stable` is given, the waker is the same as in the previous poll. The caller
/// keeps `stable` between polls.
#[inline(always)]
pub(super) fn with_waker<R>(
    task: &Arc<Task>,
    executor: &Waker,
    stable: Option<&mut Weak<StableWaker>>,
    poll: impl FnOnce(&Waker) -> R,
) -> R {
    let poll_waker = PollWaker { task, executor };
    let stable = stable.map(|last| StableWaker::waker(last, &poll_waker));
    // SAFETY: the functions of `POLL_VTABLE` take a `PollWaker`, which is `Sync` and outlives this
    // waker. The clones do not point at it.
    let usual =
        ManuallyDrop::new(unsafe { Waker::new((&raw const poll_waker).cast(), &POLL_VTABLE) });
    poll(stable.as_ref().unwrap_or(&usual))
}

/// A point that has the stack of the function that this is inlined into, and is not lent.
#[inline(always)]
fn point_here(task: &Task, state: &mut TaskState) -> PointRef {
    let regs = Registers::here();
    // SAFETY: the registers are this frame's.
    unsafe {
        match state.known_point(&regs) {
            Some(point) => point,
            None => state.point_at(Stack::capture(), &{ regs }, |stack| task.new_totals(stack)),
        }
    }
}

/// Adds a branch to the current poll, and gives its waker.
///
/// # Safety
/// The point is not lent.
#[inline(always)]
unsafe fn new_branch(state: &mut TaskState, point: PointRef, executor: Waker) -> RawWaker {
    // SAFETY: the caller passes a point that is not lent.
    let waker = unsafe { point.lend(executor) };
    state.waker_cloned(point);
    waker
}

/// Makes the waker of a point that has the caller's stack.
///
/// # Safety
/// The pointer is to a live [`PollWaker`].
#[inline(never)]
unsafe fn clone(poll_waker: *const ()) -> RawWaker {
    // SAFETY: the caller passes a pointer to a live `PollWaker`.
    let PollWaker { task, executor } = *unsafe { &*poll_waker.cast::<PollWaker<'_>>() };
    let executor = executor.clone();
    // SAFETY: no future or waker runs below.
    let Some(state) = (unsafe { task.state_in_poll() }) else {
        return task.foreign_clone(Stack::capture(), executor);
    };
    let point = point_here(task, state);
    // SAFETY: `point_here` gives a point that is not lent.
    unsafe { new_branch(state, point, executor) }
}

/// Reports that a future has woken its own task during the poll, as one does to yield.
///
/// # Safety
/// The pointer is to a live [`PollWaker`].
unsafe fn wake_by_ref(poll_waker: *const ()) {
    // SAFETY: the caller passes a pointer to a live `PollWaker`.
    let PollWaker { task, executor } = *unsafe { &*poll_waker.cast::<PollWaker<'_>>() };
    // SAFETY: the state is not used once the executor's waker runs.
    match unsafe { task.state_in_poll() } {
        Some(state) => {
            let point = point_here(task, state);
            state.yielded(point);
        }
        None => _ = task.status.note_wake(UNNUMBERED),
    }
    executor.wake_by_ref();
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

    /// Makes a point's waker, or another reference to this waker if the caller's stack needs
    /// that.
    ///
    /// # Safety
    /// For each function of [`STABLE_VTABLE`], the pointer is the data of a live waker with that
    /// table.
    #[inline(never)]
    unsafe fn clone(stable: *const ()) -> RawWaker {
        // SAFETY: the pointer is a live waker's, which keeps the `Arc` alive.
        let Self { task, executor } = unsafe { &*stable.cast::<Self>() };
        let (stack, executor) = (Stack::capture(), executor.clone());
        // SAFETY: no future or waker runs while the state is used.
        if let Some(state) = unsafe { task.state_in_poll() }
            && !state.stable_waker_cloned(&stack)
        {
            // SAFETY: the point is new.
            return unsafe {
                new_branch(state, PointRef::new(stack, &task.status, None), executor)
            };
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
        if let Some(time) = task.status.note_wake(STABLE) {
            delay::note_wake(&task.status, None, time);
        }
        executor.wake_by_ref();
    }

    unsafe fn release(stable: *const ()) {
        // SAFETY: the pointer is a live waker's, and the caller gives up that waker's strong count.
        unsafe { Arc::decrement_strong_count(stable.cast::<Self>()) }
    }
}
