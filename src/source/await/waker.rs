//! A waker whose clones remember where they were made.
//!
//! A clone never equals the waker that a poll is given, so a future that keeps its old waker when
//! `will_wake` allows takes a new one, with the present stack. Each clone holds one clone of the
//! executor's waker and nothing else does, so a task lives exactly as long as it would unwrapped.
//!
//! Some futures, such as async-io's, wake the waker that they replace. Given a new one at each
//! poll, such a task would never come to rest. So one that keeps waking itself gets a [`Steady`] one:
//! see `restless`.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

use super::branches::CloneId;
use super::task::Task;
use crate::Stack;
use crate::expert::ProfilerScope;

/// What the waker of one poll points at.
struct Lent<'a> {
    task: &'a Arc<Task>,
    executor: &'a Waker,
}

/// Only a reference to the waker is given out, so it is never consumed or dropped by others.
static LENT: RawWakerVTable = RawWakerVTable::new(clone, wake_by_ref, wake_by_ref, |_| {});

pub(super) fn is_ours(waker: &Waker) -> bool {
    std::ptr::eq(waker.vtable(), &LENT) || std::ptr::eq(waker.vtable(), &STEADY)
}

/// Calls `poll` with a waker that tells the task of its clones and wakes, and passes them on. With
/// `steady`, which is kept from poll to poll, it is the same waker as last time.
#[inline]
pub(super) fn with_capturing<R>(
    task: &Arc<Task>,
    executor: &Waker,
    steady: Option<&mut Weak<Steady>>,
    poll: impl FnOnce(&Waker) -> R,
) -> R {
    let lent = Lent { task, executor };
    poll(&match steady {
        Some(last) => Steady::waker(last, &lent),
        // SAFETY: the functions of `LENT` take a `Lent`, which is `Sync` and outlives this waker.
        // The clones do not point at it.
        None => unsafe { Waker::new((&raw const lent).cast(), &LENT) },
    })
}

/// # Safety
/// For this and `wake_by_ref`, the pointer is to a live [`Lent`].
#[inline(never)]
unsafe fn clone(lent: *const ()) -> RawWaker {
    // SAFETY: the caller's promise.
    let Lent { task, executor } = *unsafe { &*lent.cast::<Lent<'_>>() };
    let stack = Stack::capture();
    let id = task.clock().map(|mut clock| clock.waker_cloned(stack));
    Leaf::raw_waker(task, executor, id)
}

unsafe fn wake_by_ref(lent: *const ()) {
    // SAFETY: the caller's promise.
    let Lent { task, executor } = *unsafe { &*lent.cast::<Lent<'_>>() };
    let stack = Stack::capture();
    if let Some(mut clock) = task.clock() {
        clock.yielded(stack);
    }
    executor.wake_by_ref();
}

/// The clone that a pending future keeps. Its own clones share it.
struct Leaf {
    task: Arc<Task>,
    /// `None` if the task has nothing more to learn of this clone.
    id: Option<CloneId>,
    executor: Waker,
}

impl Leaf {
    fn raw_waker(task: &Arc<Task>, executor: &Waker, id: Option<CloneId>) -> RawWaker {
        let leaf = Self { task: task.clone(), id, executor: executor.clone() };
        let _profiler = ProfilerScope::enter();
        let waker = ManuallyDrop::new(Waker::from(Arc::new(leaf)));
        RawWaker::new(waker.data(), waker.vtable())
    }
}

impl Wake for Leaf {
    /// Reports the wake and the end of the clone at once, and before the task can be polled again.
    fn wake(self: Arc<Self>) {
        let mut leaf = match Arc::try_unwrap(self) {
            Ok(last) => last,
            Err(shared) => return shared.wake_by_ref(),
        };
        if let (Some(id), Some(mut clock)) = (leaf.id.take(), leaf.task.clock()) {
            clock.woken(id);
            clock.waker_gone(id);
        }
        leaf.executor.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if let (Some(id), Some(mut clock)) = (self.id, self.task.clock()) {
            clock.woken(id);
        }
        self.executor.wake_by_ref();
    }
}

impl Drop for Leaf {
    fn drop(&mut self) {
        if let Some(id) = self.id
            && let Some(mut clock) = self.task.clock()
        {
            clock.waker_gone(id);
        }
    }
}

/// A waker whose clones may equal it. It cannot tell which of those wakes it.
pub(super) struct Steady {
    task: Arc<Task>,
    executor: Waker,
}

/// Its pointers come from [`Arc::into_raw`], and each waker owns one count.
static STEADY: RawWakerVTable =
    RawWakerVTable::new(Steady::clone, Steady::wake, Steady::wake_by_ref, Steady::release);

impl Steady {
    #[cold]
    fn waker(last: &mut Weak<Self>, &Lent { task, executor }: &Lent<'_>) -> Waker {
        let kept = last.upgrade().filter(|steady| steady.executor.will_wake(executor));
        let steady = kept.unwrap_or_else(|| {
            let steady = Self { task: task.clone(), executor: executor.clone() };
            let _profiler = ProfilerScope::enter();
            Arc::new(steady)
        });
        *last = Arc::downgrade(&steady);
        // SAFETY: the pointer is what `STEADY` takes, and `Steady` is `Send` and `Sync`.
        unsafe { Waker::new(Arc::into_raw(steady).cast(), &STEADY) }
    }

    /// # Safety
    /// For this and the functions below, the pointer is that of a live waker with [`STEADY`].
    #[inline(never)]
    unsafe fn clone(steady: *const ()) -> RawWaker {
        // SAFETY: the caller's promise.
        let Self { task, executor } = unsafe { &*steady.cast::<Self>() };
        let stack = Stack::capture();
        let id = task.clock().and_then(|mut clock| clock.steady_waker_cloned(stack));
        if id.is_some() {
            return Leaf::raw_waker(task, executor, id);
        }
        // SAFETY: the caller's promise.
        unsafe { Arc::increment_strong_count(steady.cast::<Self>()) };
        RawWaker::new(steady, &STEADY)
    }

    unsafe fn wake(steady: *const ()) {
        // SAFETY: the caller's promise, and the waker is consumed.
        unsafe {
            Self::wake_by_ref(steady);
            Self::release(steady);
        }
    }

    unsafe fn wake_by_ref(steady: *const ()) {
        // SAFETY: the caller's promise.
        let Self { task, executor } = unsafe { &*steady.cast::<Self>() };
        if let Some(mut clock) = task.clock() {
            clock.woken_by_steady();
        }
        executor.wake_by_ref();
    }

    unsafe fn release(steady: *const ()) {
        // SAFETY: the caller's promise, and the waker is consumed.
        unsafe { Arc::decrement_strong_count(steady.cast::<Self>()) }
    }
}
