//! Detects a task that keeps waking itself because it is given a new waker at each poll.
//!
//! Some futures, such as async-io's sockets, wake the waker that they replace. With a new waker at
//! each poll, such a task would be polled forever. So it gets a *stable* waker, which is equal to
//! its clones by `will_wake`, and which the future therefore does not replace.
//!
//! Equal clones cannot be told apart when they wake the task or are dropped. So only the call sites
//! whose wakers woke the task during a poll get them. Every other site gets a clone of its own, as
//! usual.

use super::branches::frames;
use crate::Stack;
use crate::expert::ProfilerScope;
use crate::unwind::Frame;

/// The task gets the stable waker after this many polls in a row during which a clone woke it. A
/// single such wake may have come from another thread.
const STABLE_AFTER: u8 = 2;
/// After this many such polls every clone is stable, so that the task stops spinning even if its
/// call sites cannot be identified.
const ALL_STABLE_AFTER: u8 = 6;
/// The most stacks in each of the lists, which are searched at every clone.
const MAX_STACKS: usize = 32;

#[derive(Default)]
pub(super) struct SelfWakeDetector {
    /// Whether a clone has woken the task during this poll.
    has_woken_itself: bool,
    /// During how many polls in a row before this one that happened.
    self_wakes: u8,
    /// Where those clones were made.
    causes: Vec<Stack>,
    /// Where the stable waker has been cloned since it last had no clones.
    pub stable_clones: Vec<Stack>,
}

/// The frames that identify the code which cloned the waker. Frame 0 is our own `clone`. Two frames
/// are taken, because in an unoptimized build frame 1 is `Waker::clone`.
fn call_site(stack: &Stack) -> Option<&[Frame]> {
    frames(stack).get(1..3)
}

fn remember(list: &mut Vec<Stack>, stack: &Stack) {
    if list.len() < MAX_STACKS && !list.iter().any(|known| frames(known) == frames(stack)) {
        let _profiler = (list.len() == list.capacity()).then(ProfilerScope::enter);
        list.push(stack.clone());
    }
}

impl SelfWakeDetector {
    /// Forgets a future that has ended.
    #[inline]
    pub fn restart(&mut self) {
        if self.has_woken_itself || !self.is_idle() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    pub fn begin_poll(&mut self) {
        if std::mem::take(&mut self.has_woken_itself) {
            self.self_wakes = self.self_wakes.saturating_add(1);
        } else if self.self_wakes != 0 {
            self.self_wakes = 0;
            self.causes.clear();
        }
    }

    /// Whether the last poll did not wake the task, and the stable waker has no clones.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.self_wakes == 0 && self.stable_clones.is_empty()
    }

    /// Whether the current poll gets the stable waker.
    #[inline(always)]
    pub fn is_stable(&self) -> bool {
        self.self_wakes >= STABLE_AFTER
    }

    /// Notes that clones have woken the task during a poll. `by` is where they were cloned, as far
    /// as that is known.
    pub fn woken_in_poll<'a>(&mut self, by: impl Iterator<Item = &'a Stack>) {
        self.has_woken_itself = true;
        by.for_each(|stack| remember(&mut self.causes, stack));
    }

    /// Whether a clone that is made `at` this stack must be equal to the stable waker.
    pub fn needs_stable(&self, at: &Stack) -> bool {
        self.self_wakes >= ALL_STABLE_AFTER
            || self.causes.iter().any(|cause| call_site(cause) == call_site(at))
    }

    pub fn add_stable_clone(&mut self, at: &Stack) {
        remember(&mut self.stable_clones, at);
    }
}
