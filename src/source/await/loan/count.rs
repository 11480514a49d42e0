//! A count of owners, and a value that exists only while some of them are wakers.
//!
//! | `Loan::owners` | Meaning |
//! |---|---|
//! | `TASK` | Not lent. Only the task can reach the point, and may lend it again or free it |
//! | `TASK + n * WAKER` | Lent, and `n` wakers are alive |
//! | `n * WAKER` | The task has let go. The last waker frees the point |
//!
//! Unlike an `Arc`, this lets the last waker take the value out while the task keeps the memory, and
//! lets the task lend it again with a plain store.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::shared::{AtomicUsize, UnsafeCell};

const TASK: usize = 1;
const WAKER: usize = 2;

pub struct Loan<T> {
    owners: AtomicUsize,
    /// Initialized while it is lent.
    value: UnsafeCell<MaybeUninit<T>>,
}

/// The task's side.
impl<T> Loan<T> {
    pub fn new() -> Self {
        Self { owners: AtomicUsize::new(TASK), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    #[inline(always)]
    pub fn is_lent(&self) -> bool {
        self.owners.load(Acquire) != TASK
    }

    /// Counts the first waker.
    ///
    /// # Safety
    /// It is not lent.
    #[inline(always)]
    pub unsafe fn lend(&self, value: T) {
        // SAFETY: it is not lent, so no waker can reach the cell, and the cell is empty.
        self.value.with_mut(|cell| _ = unsafe { (*cell).write(value) });
        self.owners.store(TASK + WAKER, Relaxed);
    }

    /// Gives up the task's share. Returns whether that left no owner.
    pub fn let_go(&self) -> bool {
        !self.is_lent() || self.owners.fetch_sub(TASK, AcqRel) == TASK
    }
}

/// The side of a live waker.
impl<T> Loan<T> {
    pub fn add_waker(&self) {
        if self.owners.fetch_add(WAKER, Relaxed) > isize::MAX as usize {
            std::process::abort();
        }
    }

    #[inline(always)]
    pub fn is_last_waker(&self) -> bool {
        self.owners.load(Acquire) / WAKER == 1
    }

    /// Gives up the caller's share, unless it is the last waker. Returns whether it did.
    #[inline(always)]
    pub fn leave_unless_last(&self) -> bool {
        let unless_last = |owners: usize| (owners / WAKER > 1).then(|| owners - WAKER);
        self.owners.fetch_update(Release, Acquire, unless_last).is_ok()
    }

    /// # Safety
    /// The caller has a waker's share.
    #[inline(always)]
    pub unsafe fn with_value(&self, read: impl FnOnce(&T)) {
        // SAFETY: the value is not taken out while the caller's waker lives.
        self.value.with(|cell| read(unsafe { (*cell).assume_init_ref() }));
    }

    /// Ends the loan. Returns the value, and whether no owner is left.
    ///
    /// # Safety
    /// The caller gives up the last waker's share.
    #[inline(always)]
    pub unsafe fn end(&self) -> (T, bool) {
        // SAFETY: no other waker can read the cell, and the task does not write it until `owners`
        // says that the loan is over.
        let value = self.value.with_mut(|cell| unsafe { (*cell).assume_init_read() });
        (value, self.owners.fetch_sub(WAKER, AcqRel) == WAKER)
    }
}
