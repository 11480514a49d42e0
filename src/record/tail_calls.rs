//! Puts functions back into a stack that they have left by a tail call. Any context.

use std::marker::PhantomData;

use super::StackInternals;
use crate::Stack;
use crate::unwind::{self, Frame, Mark};

/// How many frames from the leaf are checked: the profiler's own, and a few wrappers of a lock.
const CHECKED_FRAMES: usize = if cfg!(unoptimized) { 16 } else { 8 };

/// Finds the functions near the leaf that a caller's call instruction names but the stack lacks,
/// and gives the stack with them put back. `None` if no function is missing.
#[inline(never)]
pub(crate) fn with_tail_callers(stack: &Stack) -> Option<Stack> {
    let frames = stack.site()?.frames();
    let mut restored: Option<Stack> = None;
    // Going toward the leaf, an insertion does not move the indices that are still to come.
    for index in (1..frames.len().min(CHECKED_FRAMES)).rev() {
        if let Some(skipped) = unwind::skipped_between(frames[index - 1], frames[index]) {
            restored = with_frame(restored.as_ref().unwrap_or(stack), index, skipped);
        }
    }
    restored
}

/// A copy of the stack with `frame` inserted at `index`, counted from the leaf.
fn with_frame(stack: &Stack, index: usize, frame: Frame) -> Option<Stack> {
    let site = stack.site()?;
    let (inner, outer) = site.words().split_at(site.words().len() - site.frames().len() + index);
    let site = site.derive(&[inner, &[frame.to_bits()], outer], site.labels())?;
    Some(Stack::from_site(Some(site)))
}

/// Keeps a function in the stack of a hook that it reaches by a tail call.
///
/// An optimizing compiler turns a call at the end of a function into a jump. If that call is an
/// unlock, the stack inside it no longer has the function that held the lock. A hook on the lock
/// [`set`](Self::set)s a mark, which takes a few nanoseconds, and the hook on the unlock gets the
/// whole stack from [`capture`](Self::capture).
///
/// A mark stays on its thread. Zeroed memory is a valid mark that is not set, so one can be kept in
/// thread-local storage. On systems other than Linux it changes nothing.
#[derive(Debug)]
pub struct StackMark {
    mark: Mark,
    stays_on_thread: PhantomData<*const ()>,
}

impl StackMark {
    /// A mark that is not set. Any context.
    pub const fn new() -> Self {
        Self { mark: Mark::new(), stays_on_thread: PhantomData }
    }

    /// Notes the callers of the function that calls this. Any context.
    #[inline(always)]
    pub fn set(&self) {
        // SAFETY: this type is neither `Send` nor `Sync`, so only this thread uses the mark.
        unsafe { self.mark.set() }
    }

    /// As [`set`](Self::set), for a hook that knows its caller's registers. Any context.
    ///
    /// # Safety
    /// `pc` is the hook's return address, and the others are what the caller will have then.
    #[cfg(tuned)]
    #[inline(always)]
    pub(crate) unsafe fn set_in_caller(&self, pc: usize, sp: usize, fp: usize) {
        // SAFETY: only this thread uses the mark, and the registers are of a live frame.
        unsafe { self.mark.set_at(pc - 1, sp, fp) }
    }

    /// As [`Stack::capture`], but with the function put back that was running when the mark was set,
    /// if it has since left by a tail call. Any context.
    #[inline(always)]
    pub fn capture(&self) -> Stack {
        let stack = Stack::capture();
        self.with_lost_caller(&stack, None).unwrap_or(stack)
    }

    /// The stack with the marked function put back, if it is missing. For a mark that was set in the
    /// caller, `hook` is an address in the hook that the stack was captured in. Any context.
    #[inline(never)]
    pub(crate) fn with_lost_caller(&self, stack: &Stack, hook: Option<usize>) -> Option<Stack> {
        // SAFETY: this type is neither `Send` nor `Sync`, so the mark was set on this thread.
        let (index, frame) = unsafe { self.mark.lost_caller(stack.site()?.frames(), hook) }?;
        with_frame(stack, index, frame)
    }

    /// Any context.
    #[cfg(tuned)]
    pub(crate) fn swap(&self, other: &Self) {
        self.mark.swap(&other.mark);
    }
}

impl Default for StackMark {
    fn default() -> Self {
        Self::new()
    }
}
