//! Begins and ends an [`Operation`](crate::Operation). A new name allocates, and an operation that is
//! unusually slow takes a lock, so this is not for signal handlers.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::{BegunOperation, OPERATIONS, RawOperation};

use crate::buffer::operations::{Filed, Name, OperationCell, OperationRef, Outcome};
use crate::buffer::{self, NewRecord, StackSource};
use crate::kind::{DynKind, KindInternals, Loss};
use crate::{clock, flight, os, source};

pub(super) fn begin(name: &str) -> Option<BegunOperation> {
    let (name, start) = (Name::of(name), clock::now());
    // SAFETY: the `Local` is this thread's, and the new cell takes a reference of its own.
    let cell = OperationRef::operation(name, start, unsafe { OperationCell::current(os::local()) });
    let cell = cell.map(OperationRef::into_raw);
    Some(BegunOperation { cell, name: NonNull::from(name).cast(), start })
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
    let is_observed = cell.as_ref().is_some_and(|cell| cell.close(end, is_finished));
    let (kind, latency): (&DynKind, _) = ((&OPERATIONS).into(), end - start);
    if !kind.is_enabled() {
        return;
    }
    if cell.is_none() {
        kind.losses().count(Loss::Labels);
    }
    let outcome = if is_finished { Outcome::Finished } else { Outcome::Cancelled };
    let (filed, values) = (Filed::new(name, latency, outcome), [1, latency as i64]);
    let mut record = NewRecord::new(kind, &values, StackSource::Operation(&filed));
    record.span = Some((end, latency));
    // A recorder needs the cell if it has shown the operation, or to find the outer one's latency.
    record.cell = cell.as_deref().filter(|cell| is_observed || cell.outer().is_some());
    // SAFETY: the source is not `StackSource::Here`, so it has no registers to trust.
    let is_logged = unsafe { buffer::write(&record) };
    if let Some(cell) = record.cell.filter(|_| is_observed && !is_logged) {
        cell.note_unlogged();
    }

    if latency > name.slowest_above.load(Relaxed) {
        source::offer_slowest(name, (start, latency), outcome, cell.as_deref());
    }
    flight::note_operation(name, latency);
}
