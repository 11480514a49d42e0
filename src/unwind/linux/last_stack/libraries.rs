//! The libraries on a thread's last stack that could be unloaded. Any context.
//!
//! Another library can be loaded at the same address and leave the same words on the stack. So these
//! are checked at every walk, even where no frame has changed.

use super::array;
use super::changes::Step;
use crate::unwind::platform::unloadable;
use crate::unwind::{Frame, ModuleId};

/// Up to four libraries on a stack that could be unloaded, from its leaf on.
#[derive(Clone, Copy)]
pub(crate) struct LibraryList([Option<ModuleId>; 4]);

impl LibraryList {
    /// Whether each is still the one at its address.
    ///
    /// # Safety
    ///
    /// The calling thread's stack has all the words that the walk which found these libraries read.
    #[inline(always)]
    pub unsafe fn are_loaded(self) -> bool {
        // SAFETY: with the same words a walk would come to these modules in this order, from a live
        // frame.
        self.0[0].is_none()
            || unsafe { unloadable::find_unloaded(self.0.into_iter(), true) }.is_none()
    }
}

/// Frames that follow each other in one library.
#[derive(Clone, Copy)]
struct Run {
    /// The outermost of them, and its number, counted from the root.
    frame: Frame,
    number: usize,
}

pub(super) struct Libraries<'a> {
    /// The first `len`, from the root.
    runs: &'a mut [Run],
    len: usize,
}

impl<'a> Libraries<'a> {
    pub fn bytes(frames: usize) -> usize {
        frames * size_of::<Run>()
    }

    pub fn new(frames: usize, room: &mut &'a mut [u64]) -> Option<Self> {
        // SAFETY: a run is two words, of any value.
        Some(Self { runs: unsafe { array(frames, room) }?, len: 0 })
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `None` if they are too many.
    pub fn list(&self) -> Option<LibraryList> {
        let mut list = [None; 4];
        for module in self.modules() {
            *list.iter_mut().find(|entry| entry.is_none() || **entry == module)? = module;
        }
        Some(LibraryList(list))
    }

    /// The module of each run, from the leaf on.
    fn modules(&self) -> impl Iterator<Item = Option<ModuleId>> {
        self.runs[..self.len].iter().rev().map(|run| run.frame.module())
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Follows the stack, which now has `steps` inside its outer `unchanged` frames, and says
    /// whether each of its libraries is still loaded.
    ///
    /// # Safety
    ///
    /// The stack is that of a walk from a live frame of the calling thread, which did not fail.
    #[inline(never)]
    pub unsafe fn update(&mut self, unchanged: usize, steps: &[Step]) -> bool {
        while self.len > 0 && self.runs[self.len - 1].number > unchanged {
            self.len -= 1;
        }
        let mut last = self.runs[..self.len].last().and_then(|run| run.frame.module());
        for (number, step) in (unchanged + 1..).zip(steps.iter().rev()) {
            if step.frame.module() != last && step.rule.is_unloadable() {
                self.runs[self.len] = Run { frame: step.frame, number };
                (self.len, last) = (self.len + 1, step.frame.module());
            }
        }
        // SAFETY: these are all the modules of such a walk that could be unloaded, from its leaf on.
        unsafe { unloadable::find_unloaded(self.modules(), true) }.is_none()
    }
}
