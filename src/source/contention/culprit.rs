//! The stack that last released a lock while threads waited. Any context.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::Stack;

const EMPTY: u8 = 0;
const BUSY: u8 = 1;
const FULL: u8 = 2;

/// A place for one stack that nobody ever waits for. Zeros are an empty one.
pub(super) struct Culprit {
    state: AtomicU8,
    is_asked_for: AtomicBool,
    stack: UnsafeCell<MaybeUninit<Stack>>,
}

// SAFETY: only the thread that set `BUSY` touches the stack, and a stack may change threads.
unsafe impl Sync for Culprit {}

impl Culprit {
    pub const fn new() -> Self {
        Self {
            state: AtomicU8::new(EMPTY),
            is_asked_for: AtomicBool::new(false),
            stack: UnsafeCell::new(MaybeUninit::zeroed()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.load(SeqCst) == EMPTY
    }

    /// Asks the next holder to leave its stack, however little it owes.
    pub fn ask(&self) {
        self.is_asked_for.store(true, Relaxed);
    }

    /// Whether a waiter has asked since the last call.
    pub fn was_asked(&self) -> bool {
        self.is_asked_for.load(Relaxed) && self.is_asked_for.swap(false, Relaxed)
    }

    /// Shows the place to `visit`, unless another thread is at it.
    pub fn with<R>(&self, visit: impl FnOnce(&mut Option<Stack>) -> R) -> Option<R> {
        let mut stack = match self.state.swap(BUSY, SeqCst) {
            BUSY => return None,
            EMPTY => None,
            // SAFETY: we set `BUSY`, and `FULL` says that a stack was left.
            _ => Some(unsafe { (*self.stack.get()).assume_init_read() }),
        };
        let result = visit(&mut stack);
        let state = if stack.is_some() { FULL } else { EMPTY };
        if let Some(stack) = stack {
            // SAFETY: the state is still our `BUSY`.
            unsafe { (*self.stack.get()).write(stack) };
        }
        self.state.store(state, SeqCst);
        Some(result)
    }
}

impl Drop for Culprit {
    #[inline]
    fn drop(&mut self) {
        if *self.state.get_mut() == FULL {
            // SAFETY: `FULL` says that a stack was left.
            unsafe { self.stack.get_mut().assume_init_drop() };
        }
    }
}

impl fmt::Debug for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Culprit").field("state", &self.state.load(Relaxed)).finish()
    }
}
