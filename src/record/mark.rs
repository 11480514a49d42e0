//! A note of who is running, for a stack that will be captured after a tail call.

use std::marker::PhantomData;

use super::Stack;
use crate::buffer::Site;
use crate::unwind::Mark;

/// Keeps a function in the stack of a hook that it reaches by a tail call.
///
/// An optimizing compiler turns a call at the end of a function into a jump. If that call is an
/// unlock, the stack inside it no longer has the function that held the lock. A hook on the lock
/// [`set`](Self::set)s a mark, which takes a few nanoseconds, and the hook on the unlock gets the
/// whole stack from [`capture`](Self::capture).
///
/// A mark stays on its thread. Zeros are a new one, so it can be kept in thread-local storage. On
/// other systems than Linux it changes nothing.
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
        // SAFETY: this type is neither `Send` nor `Sync`.
        unsafe { self.mark.set() }
    }

    /// As [`Stack::capture`], but with the function put back that was running when the mark was set,
    /// if it has since left by a tail call. Any context.
    #[inline(always)]
    pub fn capture(&self) -> Stack {
        self.restore(Stack::capture())
    }

    #[inline(never)]
    fn restore(&self, stack: Stack) -> Stack {
        let restored = stack.0.as_ref().and_then(|site| {
            // SAFETY: as in `set`.
            let (index, lost) = unsafe { self.mark.lost_caller(site.frames()) }?;
            let (inner, outer) = site.frames().split_at(index);
            Site::from_parts(site.thread(), &[inner, &[lost], outer], site.labels())
        });
        restored.map_or(stack, |site| Stack(Some(site)))
    }
}

impl Default for StackMark {
    fn default() -> Self {
        Self::new()
    }
}
