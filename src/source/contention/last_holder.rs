//! The stack of the last thread that released a lock while others waited. The time from that
//! release until the next thread has the lock is recorded at this stack. Any context.

use std::cell::UnsafeCell;
use std::fmt;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::Stack;

/// The values of `LastHolder::state`. While it is `BUSY`, one thread is inside
/// [`LastHolder::with`].
const EMPTY: u8 = 0;
const BUSY: u8 = 1;
const FULL: u8 = 2;

/// A cell for one stack. A thread that finds the cell busy skips it, and never waits. All zeros are
/// an empty cell.
pub(super) struct LastHolder {
    state: AtomicU8,
    is_requested: AtomicBool,
    stack: UnsafeCell<MaybeUninit<Stack>>,
}

// SAFETY: only the thread that set `BUSY` touches the stack, and a stack may change threads.
unsafe impl Sync for LastHolder {}

impl LastHolder {
    pub const fn new() -> Self {
        Self {
            state: AtomicU8::new(EMPTY),
            is_requested: AtomicBool::new(false),
            stack: UnsafeCell::new(MaybeUninit::zeroed()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.state.load(SeqCst) == EMPTY
    }

    /// Asks the next holder to store its stack, however little delay it has caused.
    pub fn request(&self) {
        self.is_requested.store(true, Relaxed);
    }

    /// Whether a waiter has called [`request`](Self::request) since the last call of this.
    pub fn take_request(&self) -> bool {
        self.is_requested.load(Relaxed) && self.is_requested.swap(false, Relaxed)
    }

    /// Lets `visit` read or change the stack. Returns `None` if another thread is using the cell.
    pub fn with<R>(&self, visit: impl FnOnce(&mut Option<Stack>) -> R) -> Option<R> {
        let mut stack = match self.state.swap(BUSY, SeqCst) {
            BUSY => return None,
            EMPTY => None,
            // SAFETY: this thread set `BUSY`, and the state was `FULL`, so the cell holds a stack.
            _ => Some(unsafe { (*self.stack.get()).assume_init_read() }),
        };
        let result = visit(&mut stack);
        let state = if stack.is_some() { FULL } else { EMPTY };
        if let Some(stack) = stack {
            // SAFETY: the state is still the `BUSY` that this thread set, so no other thread uses
            // the cell.
            unsafe { (*self.stack.get()).write(stack) };
        }
        self.state.store(state, SeqCst);
        Some(result)
    }
}

impl Drop for LastHolder {
    #[inline]
    fn drop(&mut self) {
        if *self.state.get_mut() == FULL {
            // SAFETY: the state is `FULL`, so the cell holds a stack.
            unsafe { self.stack.get_mut().assume_init_drop() };
        }
    }
}

impl fmt::Debug for LastHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LastHolder").field("state", &self.state.load(Relaxed)).finish()
    }
}
