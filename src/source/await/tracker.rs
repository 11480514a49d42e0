//! What a [`Tracked`](crate::Tracked) future keeps from one poll to the next while `Await` is on.

use std::mem::ManuallyDrop;
use std::sync::{Arc, Weak};

use super::task::Task;
use super::waker::StableWaker;

/// The future's handle on its task. Dropping it ends the current wait, as when the future is
/// cancelled.
#[derive(Debug)]
pub(super) struct Tracker {
    pub task: ManuallyDrop<Arc<Task>>,
    /// The stable waker of the last poll. A strong reference would be a cycle: that waker keeps the
    /// executor's task alive, and the executor's task owns this tracker.
    pub stable: Weak<StableWaker>,
}

impl Tracker {
    pub fn new() -> Self {
        Self { task: ManuallyDrop::new(Task::acquire()), stable: Weak::new() }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::take(&mut self.task) }.release();
    }
}
