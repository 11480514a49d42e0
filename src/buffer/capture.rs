//! Makes a *site*, a counted copy of a stack with its thread and labels, or begins a hold, which is
//! added to a total called a *tally*. The stack's row keeps the site and the tally, so that all
//! captures and holds from one row share them, as long as they are in one operation. Any context.

use std::sync::atomic::Ordering::Relaxed;

use super::arena::InArena;
use super::holds::{self, CountedHold, TallyRef};
use super::lane::{Row, RowKey, Writer};
use super::operations::OperationCell;
use super::write::{is_own_stack, with_enough_stack, with_row};
use super::{Site, StackSource, budget};
use crate::kind::{DynKind, KindInternals, Loss, MAX_VALUES};
use crate::labels::OwnLabels;
use crate::os;

/// Makes a site of a stack, with `labels` on top of its own. `None` at the memory limit, while no
/// recorder runs, and for the profiler's own threads. A loss of labels is counted against `kind`.
///
/// # Safety
/// With [`StackSource::Here`], the registers are those of a live frame of the calling thread.
#[inline(never)]
pub(crate) unsafe fn capture(
    kind: &'static DynKind,
    source: StackSource<'_>,
    labels: OwnLabels<'_>,
) -> Option<Site> {
    let local = os::local();
    match source {
        StackSource::Site(site) if labels.list.is_empty() => Some(site.clone()),
        _ if is_own_stack(local, source) => None,
        // SAFETY: with `StackSource::Here`, the caller passes the registers of a live frame. `local` is
        // this thread's.
        _ => with_enough_stack(|| unsafe {
            with_row(
                local,
                kind,
                source,
                labels,
                #[inline(always)]
                |writer, row, key| capture_row(writer, row, key, source.operation(local)),
            )
        })?,
    }
}

#[inline(always)]
fn capture_row(
    writer: &mut Writer<'_>,
    row: InArena<Row>,
    key: &RowKey<'_>,
    operation: Option<&OperationCell>,
) -> Option<Site> {
    if has_room_for_site(row, key, operation) {
        return site_of(row, key, operation);
    }
    key.kind.losses().count(Loss::Labels);
    site_of(writer.row_without_labels(row, key)?, key, None)
}

/// Begins a hold at a stack, with `labels` on top of its own. `None` for the profiler's own
/// threads.
///
/// # Safety
/// With [`StackSource::Here`], the registers are those of a live frame of the calling thread.
#[inline(always)]
pub(crate) unsafe fn hold(
    kind: &'static DynKind,
    values: &[i64; MAX_VALUES],
    source: StackSource<'_>,
    labels: OwnLabels<'_>,
) -> Option<CountedHold> {
    let local = os::local();
    if is_own_stack(local, source) {
        return None;
    }
    // SAFETY: `local` is this thread's.
    let operation = unsafe { source.operation(local) };
    // SAFETY: with `StackSource::Here`, the caller passes the registers of a live frame.
    let counted = with_enough_stack(|| unsafe {
        with_row(
            local,
            kind,
            source,
            labels,
            #[inline(always)]
            // The hashes differ if there was no room for a row with the labels.
            |writer, row, key| match row.context_hash() == key.hash {
                true => hold_in_tally(&row, values, operation)
                    .or_else(|| hold_slow(writer, row, key, values, operation)),
                false => hold_slow(writer, row, key, values, operation),
            },
        )
    });
    counted.flatten().or_else(|| holds::hold_without_stack(kind, values))
}

/// Adds a hold to the row's tally. `None` if the row has no tally that accepts these values in this
/// operation.
#[inline(always)]
fn hold_in_tally(
    row: &Row,
    values: &[i64; MAX_VALUES],
    operation: Option<&OperationCell>,
) -> Option<CountedHold> {
    // SAFETY: the cell is the writer's, and nothing changes it during this borrow.
    let tally = unsafe { &*row.tally.as_ptr() }.as_ref()?;
    if tally.is_in(operation) { tally.hold(values) } else { None }
}

/// Begins a hold whose row needs a new tally, or has lost its labels.
#[cold]
#[inline(never)]
fn hold_slow(
    writer: &mut Writer<'_>,
    mut row: InArena<Row>,
    key: &RowKey<'_>,
    values: &[i64; MAX_VALUES],
    wanted: Option<&OperationCell>,
) -> Option<CountedHold> {
    let mut operation = wanted;
    if !has_room_for_site(row, key, operation) {
        (row, operation) = (writer.row_without_labels(row, key)?, None);
    }
    let counted = hold_in_tally(&row, values, operation).or_else(|| {
        let (site, previous) = (site_of(row, key, operation)?, row.tally.take());
        row.tally.set(TallyRef::new(row.kind, site, values, previous.as_ref()).or(previous));
        hold_in_tally(&row, values, operation)
    })?;
    if row.context_hash() != key.hash || operation.is_some() != wanted.is_some() {
        counted.mark_lost_labels();
    }
    Some(counted)
}

/// False if the row needs a new site with labels or an operation, and the memory that is left is kept
/// for stacks without.
#[inline(always)]
fn has_room_for_site(
    row: InArena<Row>,
    key: &RowKey<'_>,
    operation: Option<&OperationCell>,
) -> bool {
    // SAFETY: the cell is the writer's, and nothing changes it during this borrow.
    matches!(unsafe { &*row.site.as_ptr() }, Some(site) if site.is_in(operation))
        || (row.context_hash() == key.hash_without_labels && operation.is_none())
        || budget::has_room_for_labels(row.kind.holds().bytes.load(Relaxed))
}

/// The row's site in this operation, which is made on first use.
fn site_of(row: InArena<Row>, key: &RowKey<'_>, operation: Option<&OperationCell>) -> Option<Site> {
    let site = match row.site.take() {
        Some(site) if site.is_in(operation) => site,
        Some(site) => site.in_operation(operation)?,
        None => {
            let labels = row.context.as_deref().map_or(&[][..], |context| &context.labels);
            Site::for_kind(row.kind, *key.thread, row.stack_parts(), (labels, operation))?
        }
    };
    row.site.set(Some(site.clone()));
    Some(site)
}
