//! Begins and ends an [`Operation`](crate::Operation). A new name allocates, and an operation that is
//! unusually slow takes a lock, so this is not for signal handlers.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::{BegunOperation, OPERATIONS, OpenOperation, RawOperation};

use crate::background::ProfilerScope;
use crate::buffer::operations::{Filed, Name, OperationCell, OperationRef, Outcome, SpareCell};
use crate::buffer::{self, NewRecord, StackSource};
use crate::kind::{DynKind, KindInternals, Loss};
use crate::{clock, flight, os, source};

thread_local! {
    /// The cell of the thread's last operation, if no sample referred to it. Using it again saves half of
    /// an operation's atomic instructions.
    static SPARE: Cell<Option<SpareCell>> = const { Cell::new(None) };
    /// The C library allocates to note `SPARE`'s destructor, and that block is not the program's.
    static SET_UP: () = {
        let _profiler = ProfilerScope::enter();
        let _ = SPARE.try_with(|_| ());
    };
}

#[inline(always)]
fn replace_spare(spare: Option<SpareCell>) -> Option<SpareCell> {
    SET_UP.with(|()| SPARE.try_with(|last| last.replace(spare)).ok().flatten())
}

pub(super) fn begin(name: &str, place: &mut Option<OpenOperation>) {
    let (name, spare, start) = (Name::of(name), replace_spare(None), clock::now());
    // SAFETY: the `Local` is this thread's, and the new cell takes a reference of its own. Only the
    // installed engine is called.
    unsafe {
        let cell = OperationRef::operation(name, start, OperationCell::current(os::local()), spare);
        let (cell, name) = (cell.map(OperationRef::into_raw), NonNull::from(name).cast());
        *place = Some(OpenOperation::new(BegunOperation { cell, name, start }));
    }
}

/// # Safety
/// [`begin`] made the cell.
pub(super) unsafe fn set_id(cell: &RawOperation, id: &str) {
    // SAFETY: the cell is this engine's, and the copy of the handle is never dropped.
    ManuallyDrop::new(unsafe { OperationRef::from_raw(ptr::read(cell)) }).set_id(id);
}

/// Counts the operation. Its labels are known by now, so the record goes straight to a row, and no
/// flood of operations can fill a log.
///
/// # Safety
/// [`begin`] began it.
pub(super) unsafe fn end(BegunOperation { cell, name, start }: BegunOperation, is_finished: bool) {
    // SAFETY: `begin` made both handles, and names are never freed.
    let (cell, name) =
        unsafe { (cell.map(|it| OperationRef::from_raw(it)), name.cast::<Name>().as_ref()) };
    let end = clock::now().max(start);
    let (kind, latency): (&DynKind, _) = ((&OPERATIONS).into(), end - start);
    let outcome = if is_finished { Outcome::Finished } else { Outcome::Cancelled };
    if kind.is_enabled() && latency > name.slowest_above.load(Relaxed) {
        source::offer_slowest(name, (start, latency), outcome, cell.as_deref());
    }
    let shared = match cell.map(OperationRef::into_spare) {
        Some(Ok(spare)) => {
            replace_spare(Some(spare));
            None
        }
        Some(Err(shared)) => Some(shared),
        None => {
            kind.losses().count(Loss::Labels);
            None
        }
    };
    let is_observed = shared.as_ref().is_some_and(|cell| cell.close(end, is_finished));
    if !kind.is_enabled() {
        return;
    }
    let (filed, values) = (Filed::new(name, latency, outcome), [1, latency as i64]);
    let mut record = NewRecord::new(kind, &values, StackSource::Operation(&filed));
    record.span = Some((end, latency));
    // A recorder needs the cell if it has shown the operation, or to find the outer one's latency.
    record.cell = shared.as_deref().filter(|cell| is_observed || cell.outer().is_some());
    // SAFETY: the source is not `StackSource::Here`, so it has no registers to trust.
    let is_logged = unsafe { buffer::write(&record) };
    if let Some(cell) = record.cell.filter(|_| is_observed && !is_logged) {
        cell.note_unlogged();
    }
    flight::note_operation(name, latency);
}
