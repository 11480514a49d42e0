//! The operations that a thread is inside. Any context.
//!
//! Only the thread itself and its signal handlers change its list, and a handler leaves the list as it
//! found it. The list holds no references: whoever enters a cell keeps one until it has left. The
//! innermost cell is also in `Local::operation`, where a record finds it with one load.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};

use super::raw::RawOperation;
use crate::labels::stack::Page;
use crate::local::local;

/// Operations that nest deeper than this are counted, but their samples go to the last that fits.
const MAX_DEPTH: usize = 16;

/// Zeros are an empty list. The places from `len` on are null.
#[derive(Debug)]
pub(crate) struct Entered {
    len: AtomicUsize,
    cells: [AtomicPtr<AtomicUsize>; MAX_DEPTH],
}

impl Entered {
    #[inline]
    fn innermost(&self) -> *mut AtomicUsize {
        let last = self.cells.get(self.len.load(Acquire).wrapping_sub(1));
        last.map_or(ptr::null_mut(), |cell| cell.load(Acquire))
    }

    /// A copy of the list, for [`restore`](Self::restore).
    pub fn save(&self) -> [*mut AtomicUsize; MAX_DEPTH] {
        self.cells.each_ref().map(|cell| cell.load(Relaxed))
    }

    /// Replaces the list, for a page that has a new owner.
    pub fn restore(&self, cells: &[*mut AtomicUsize]) {
        let mut given = cells.iter().copied();
        self.cells.iter().for_each(|to| to.store(given.next().unwrap_or(ptr::null_mut()), Relaxed));
        self.len.store(cells.iter().take_while(|cell| !cell.is_null()).count(), Release);
    }

    /// A reference to the innermost operation, for any thread.
    pub fn pin_innermost(&self) -> Option<RawOperation> {
        let cell = NonNull::new(self.innermost())?;
        // SAFETY: only cells are entered.
        let pinned = unsafe { RawOperation::pin(cell) }?;
        // The cell may have passed to another operation meanwhile.
        (self.innermost() == cell.as_ptr()).then_some(pinned)
    }
}

/// Makes this the calling thread's innermost operation. False if there is no room, or if the thread is
/// inside it already, since it must then not hide the operations that are nested in it.
///
/// # Safety
/// After true, the caller keeps a reference to the cell until it has called [`leave`] on this thread.
#[inline]
pub(crate) unsafe fn enter(cell: &RawOperation) -> bool {
    let Some(Page { operations: list, .. }) = Page::current_or_new() else { return false };
    let (len, cell) = (list.len.load(Relaxed), cell.as_ptr().as_ptr());
    let Some((used, [place, ..])) = list.cells.split_at_checked(len) else { return false };
    if used.iter().any(|other| other.load(Relaxed) == cell) {
        return false;
    }
    // The place is claimed before it is filled, or a signal handler could take it too.
    list.len.store(len + 1, Release);
    compiler_fence(SeqCst);
    place.store(cell, Release);
    local().operation.store(cell, Release);
    true
}

/// Undoes an [`enter`] that gave true. Others that were entered since stay entered.
#[inline]
pub(crate) fn leave(cell: &RawOperation) {
    let local = local();
    let Some(Page { operations: list, .. }) = Page::of(local) else { return };
    let Some(used) = list.cells.get(..list.len.load(Relaxed)) else { return };
    let is_it = |place: &AtomicPtr<AtomicUsize>| place.load(Relaxed) == cell.as_ptr().as_ptr();
    let Some(at) = used.iter().rposition(is_it) else { return };
    for (index, place) in used.iter().enumerate().skip(at) {
        place
            .store(used.get(index + 1).map_or(ptr::null_mut(), |next| next.load(Relaxed)), Release);
    }
    list.len.store(used.len() - 1, Release);
    compiler_fence(SeqCst);
    local.operation.store(list.innermost(), Release);
}

/// A reference to the calling thread's innermost operation.
#[inline]
pub(crate) fn current() -> Option<RawOperation> {
    // SAFETY: only cells are entered.
    NonNull::new(local().operation.load(Relaxed))
        .and_then(|cell| unsafe { RawOperation::pin(cell) })
}

/// Keeps the calling thread inside an operation, with a reference of its own. Its owner must not be `Send`.
#[derive(Debug)]
pub(crate) struct OperationScope(ManuallyDrop<RawOperation>);

impl OperationScope {
    /// `None` where [`enter`] gives false.
    #[inline(never)]
    pub fn enter(cell: &RawOperation) -> Option<Self> {
        // SAFETY: the scope leaves the cell before its reference drops.
        unsafe { enter(cell) }.then(|| Self(ManuallyDrop::new(cell.clone())))
    }

    pub fn is_innermost(&self) -> bool {
        local().operation.load(Relaxed) == self.0.as_ptr().as_ptr()
    }
}

impl Drop for OperationScope {
    #[inline]
    fn drop(&mut self) {
        /// It takes the reference by value, so that the scope's owner can stay in registers.
        #[inline(never)]
        fn leave_and_drop(cell: RawOperation) {
            leave(&cell);
        }
        // SAFETY: the field is not used again.
        leave_and_drop(unsafe { ManuallyDrop::take(&mut self.0) });
    }
}
