//! A stack captured now, to be charged later. Any context.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use super::from_caller;
use crate::Thread;
use crate::table::{RawStack, STACK_DEPTH, table};

/// A call stack, with the thread that it was on and that thread's labels.
///
/// It is one counted pointer, so it is cheap to clone and send, and may be made and dropped in any
/// context. One that was captured while no recorder ran, or at the memory limit, is empty, and what
/// is recorded at it goes to `[lost]`.
///
/// ```
/// # use stack_recorder_core::{Kind, Stack, Unit};
/// static QUEUED: Kind<1> = Kind::new("queued", [("queued", Unit::Nanoseconds)]);
///
/// let (submitter, since) = (Stack::capture(), std::time::Instant::now());
/// std::thread::spawn(move || QUEUED.record_at(&submitter, [since.elapsed().as_nanos() as i64]));
/// ```
#[derive(Clone, Default)]
pub struct Stack(pub(crate) Option<RawStack>);

impl Stack {
    /// The caller's stack. Any context.
    #[inline(always)]
    pub fn capture() -> Self {
        if STACK_DEPTH.load(Relaxed) == 0 {
            return Self(None);
        }
        // SAFETY: `from_caller` keeps the frame of these registers alive.
        Self(from_caller(|caller| unsafe { (table().capture)(caller) }))
    }

    /// The thread that it was on, unless it is empty. Any context.
    #[inline]
    pub fn thread(&self) -> Option<Thread> {
        // SAFETY: the installed engine made the stack.
        self.0.as_ref().map(|raw| unsafe { (table().stack_thread)(raw) })
    }
}

/// Equal stacks have the same frames, on the same thread under the same name, inside the same
/// labels. Any context.
impl PartialEq for Stack {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            // SAFETY: the installed engine made both stacks.
            (Some(one), Some(other)) => unsafe { (table().stacks_equal)(one, other) },
            (one, other) => one.is_none() && other.is_none(),
        }
    }
}

impl Eq for Stack {}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("thread", &self.thread()).finish_non_exhaustive()
    }
}

/// Wraps the engine's handle, or makes an empty stack. Any context.
#[inline(always)]
pub fn stack_from_raw(raw: Option<RawStack>) -> Stack {
    Stack(raw)
}

/// The engine's handle, unless the stack is empty. Any context.
#[inline(always)]
pub fn stack_as_raw(stack: &Stack) -> Option<&RawStack> {
    stack.0.as_ref()
}
