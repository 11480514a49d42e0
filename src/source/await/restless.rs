//! Notices a task that keeps waking itself because it is given a new waker at each poll.
//!
//! Some futures, such as async-io's sockets, wake the waker that they replace. Such a task would
//! never come to rest. So it gets a steady waker, which equals its clones and so is not replaced.
//! Clones that are equal cannot be told apart when they wake or are dropped. So only the places whose
//! wakers woke the task during a poll get such clones, and all others get their own as usual.

use super::branches::frames;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::unwind::Frame;

/// After this many polls in a row, each with a wake by a clone of the waker, the waker is steady. One
/// alone may be another thread's doing.
const STEADY_AFTER: u8 = 2;
/// After this many, every clone is steady, so that the task comes to rest whatever its stacks are.
const ALL_STEADY_AFTER: u8 = 6;
/// The most stacks that are kept in each list. Each is searched at every clone.
const MOST_STACKS: usize = 32;

#[derive(Default)]
pub(super) struct Restlessness {
    /// Whether a clone of the waker was woken during this poll, and in how many just before it.
    has_woken_itself: bool,
    self_wakes: u8,
    /// Where those clones were made.
    causes: Vec<Stack>,
    /// Where the clones of the steady waker were made, since the last time that it had none.
    pub steady_clones: Vec<Stack>,
}

/// The code that asked for a clone. The leaf is our own function, and an unoptimized build has
/// `Waker::clone` next.
fn cloner(stack: &Stack) -> Option<&[Frame]> {
    frames(stack).get(1..3)
}

fn remember(list: &mut Vec<Stack>, stack: Stack) {
    if list.len() < MOST_STACKS && !list.iter().any(|known| frames(known) == frames(&stack)) {
        let _profiler = (list.len() == list.capacity()).then(ProfilerScope::enter);
        list.push(stack);
    }
}

impl Restlessness {
    pub fn begin_poll(&mut self) {
        if std::mem::take(&mut self.has_woken_itself) {
            self.self_wakes = self.self_wakes.saturating_add(1);
        } else {
            self.self_wakes = 0;
            self.causes.clear();
        }
    }

    /// Whether the present poll gets the steady waker.
    pub fn is_steady(&self) -> bool {
        self.self_wakes >= STEADY_AFTER
    }

    /// A clone was woken during a poll. Its stack is not always known.
    pub fn woken_in_poll(&mut self, by: Option<&Stack>) {
        self.has_woken_itself = true;
        by.into_iter().for_each(|stack| remember(&mut self.causes, stack.clone()));
    }

    /// Whether a clone of the steady waker that is made here must be steady too.
    pub fn needs_steady(&self, at: &Stack) -> bool {
        self.self_wakes >= ALL_STEADY_AFTER
            || self.causes.iter().any(|cause| cloner(cause) == cloner(at))
    }

    pub fn add_steady_clone(&mut self, at: Stack) {
        remember(&mut self.steady_clones, at);
    }
}
