//! The handles through which this crate holds the engine's state of an operation. Those of
//! [`RawOperation`] may be used in any context.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicUsize, fence};

use super::OPERATIONS;
use crate::table::table;

/// One counted reference to an operation's cell. The count is the cell's first word. The engine never
/// unmaps a cell, and the count of a free one is zero.
#[derive(Debug)]
#[repr(transparent)]
pub struct RawOperation(NonNull<AtomicUsize>);

// SAFETY: the engine promises that a cell may be used and freed on any thread.
unsafe impl Send for RawOperation {}
// SAFETY: a shared reference changes only the atomic count.
unsafe impl Sync for RawOperation {}

impl RawOperation {
    /// Takes over one reference.
    ///
    /// # Safety
    /// The installed engine made the cell, and the caller owns one of its references.
    #[inline(always)]
    pub unsafe fn new(cell: NonNull<AtomicUsize>) -> Self {
        Self(cell)
    }

    /// A new reference, unless the cell is free. It may have passed to another operation by now.
    ///
    /// # Safety
    /// This is or once was a cell of the installed engine.
    pub unsafe fn pin(cell: NonNull<AtomicUsize>) -> Option<Self> {
        let add = |references| (references > 0).then_some(references + 1);
        // SAFETY: the cell's memory stays mapped.
        unsafe { cell.as_ref() }.fetch_update(Acquire, Relaxed, add).ok().map(|_| Self(cell))
    }

    /// The address of the cell.
    #[inline(always)]
    pub fn as_ptr(&self) -> NonNull<AtomicUsize> {
        self.0
    }

    #[inline(always)]
    fn count(&self) -> &AtomicUsize {
        // SAFETY: the cell's memory stays mapped.
        unsafe { self.0.as_ref() }
    }
}

impl Clone for RawOperation {
    #[inline]
    fn clone(&self) -> Self {
        self.count().fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl Drop for RawOperation {
    #[inline]
    fn drop(&mut self) {
        if self.count().fetch_sub(1, Release) == 1 {
            // Other threads' reads of the cell must be over before it is freed.
            fence(Acquire);
            // SAFETY: the installed engine made the cell, and that was its last reference.
            unsafe { (table().free_operation)(self.0) };
        }
    }
}

/// What the engine gives for an operation that has begun.
#[derive(Debug)]
pub struct BegunOperation {
    /// `None` at the memory limit. The operation is then counted, but labels no samples.
    pub cell: Option<RawOperation>,
    /// The engine's handle for the name, which lasts for ever.
    pub name: NonNull<()>,
    /// When it began, in the engine's nanoseconds.
    pub start: u64,
}

/// An operation that belongs to no thread. Dropping it cancels it.
#[derive(Debug)]
pub struct OpenOperation(BegunOperation);

// SAFETY: the name is immutable and lasts for ever, and an operation may end on any thread.
unsafe impl Send for OpenOperation {}
// SAFETY: a shared reference reaches only the cell's atomics.
unsafe impl Sync for OpenOperation {}

impl OpenOperation {
    /// Begins an operation inside the calling thread's. `None` while no recorder wants operations.
    #[inline]
    pub fn begin(name: &str) -> Option<Self> {
        let mut open = None;
        if OPERATIONS.is_enabled() {
            (table().begin_operation)(name, &mut open);
        }
        open
    }

    /// # Safety
    /// The installed engine has begun the operation.
    #[inline(always)]
    pub unsafe fn new(begun: BegunOperation) -> Self {
        Self(begun)
    }

    /// The cell that a thread enters to work on this operation.
    #[inline]
    pub fn cell(&self) -> Option<&RawOperation> {
        self.0.cell.as_ref()
    }

    /// As [`Operation::with_id`](crate::Operation::with_id).
    pub fn set_id(&self, id: &str) {
        if let Some(cell) = self.cell() {
            // SAFETY: the installed engine made the cell.
            unsafe { (table().set_operation_id)(cell, id) }
        }
    }

    /// Ends the operation, as finished or as cancelled.
    #[inline]
    pub fn end(self, is_finished: bool) {
        std::mem::ManuallyDrop::new(self).end_in_place(is_finished);
    }

    #[inline]
    fn end_in_place(&mut self, is_finished: bool) {
        let begun = BegunOperation { cell: self.0.cell.take(), ..self.0 };
        // SAFETY: the installed engine began it, and only `end` or `drop` ends it, which consume it.
        unsafe { (table().end_operation)(begun, is_finished) }
    }
}

impl Drop for OpenOperation {
    fn drop(&mut self) {
        self.end_in_place(false);
    }
}
