//! A waker whose clones remember where they were made.
//!
//! A clone never equals the waker that a poll is given, so a future that keeps its old waker when
//! `will_wake` allows takes a new one, with the present stack. Each clone holds one clone of the
//! executor's waker and nothing else does, so a task lives exactly as long as it would unwrapped.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Wake, Waker};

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
    std::ptr::eq(waker.vtable(), &LENT)
}

/// Calls `poll` with a waker that tells the task of its clones and wakes, and passes them on.
#[inline]
pub(super) fn with_capturing<R>(
    task: &Arc<Task>,
    executor: &Waker,
    poll: impl FnOnce(&Waker) -> R,
) -> R {
    let lent = Lent { task, executor };
    // SAFETY: the functions of `LENT` take a `Lent`, which is `Sync` and outlives this waker. The
    // clones do not point at it.
    poll(&unsafe { Waker::new((&raw const lent).cast(), &LENT) })
}

/// # Safety
/// For this and `wake_by_ref`, the pointer is to a live [`Lent`].
unsafe fn clone(lent: *const ()) -> RawWaker {
    // SAFETY: the caller's promise.
    let Lent { task, executor } = *unsafe { &*lent.cast::<Lent<'_>>() };
    let stack = Stack::capture();
    task.waker_cloned(&stack);
    let leaf = Leaf { task: task.clone(), stack, executor: executor.clone() };
    let _profiler = ProfilerScope::enter();
    let waker = ManuallyDrop::new(Waker::from(Arc::new(leaf)));
    RawWaker::new(waker.data(), waker.vtable())
}

unsafe fn wake_by_ref(lent: *const ()) {
    // SAFETY: the caller's promise.
    let Lent { task, executor } = *unsafe { &*lent.cast::<Lent<'_>>() };
    task.woken(&Stack::capture());
    executor.wake_by_ref();
}

/// The clone that a pending future keeps.
struct Leaf {
    task: Arc<Task>,
    stack: Stack,
    executor: Waker,
}

impl Wake for Leaf {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.task.woken(&self.stack);
        self.executor.wake_by_ref();
    }
}
