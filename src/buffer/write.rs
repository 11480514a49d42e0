//! The path of one record: claim a lane, find the row, add the values. Any context.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::arena::InArena;
use super::blocks::StackKey;
use super::budget::TABLES;
use super::lane::{Row, RowKey, Writer};
use super::operations::Filed;
use super::threads::{self, ThreadLane};
use super::{NewRecord, RecordLabels, StackSource};
use crate::kind::{DynKind, KindInternals};
use crate::labels::{self, LabelStack, OwnLabels};
use crate::os::{self, Local};
use crate::unwind::{self, Origin, StackBounds};

/// [`write()`] as a call, for the records that need no copy of it inlined.
///
/// # Safety
/// With [`StackSource::Here`], the registers are those of a live frame of the calling thread.
#[inline(never)]
pub(crate) unsafe fn record(record: &NewRecord<'_>) {
    // SAFETY: with `StackSource::Here`, the caller passes the registers of a live frame.
    unsafe { write(record) };
}

/// Adds a record to its row. If that fails for any reason (no stack, no free lane, no memory), the
/// values go to their kind's counters, which the collector reports under `[lost]`. Says whether the record
/// went to a log.
///
/// # Safety
/// As for [`record`].
#[inline(always)]
pub(crate) unsafe fn write(record: &NewRecord<'_>) -> bool {
    let local = os::local();
    if is_own_stack(local, record.source) {
        return false;
    }
    let written = with_enough_stack(
        #[inline(always)]
        // SAFETY: with `StackSource::Here`, the caller passes the registers of a live frame. `local`
        // is this thread's.
        || unsafe {
            with_row(
                local,
                record.kind,
                record.source,
                record.labels,
                #[inline(always)]
                |writer, row, _| {
                    let cell = match record.cell {
                        None => record.source.operation(local),
                        given => given,
                    };
                    Some(writer.add(row, record, cell))
                },
            )
        },
    );
    let Some(Some(is_logged)) = written else {
        record.kind.losses().add(record.values, 0);
        return false;
    };
    is_logged
}

/// Unoptimized, a record needs more stack than a signal handler may have. So such a build runs
/// `work` on a scratch stack, at the cost of two system calls, and gives `None` if none can be mapped.
#[inline(always)]
pub(super) fn with_enough_stack<R>(work: impl Fn() -> R) -> Option<R> {
    if cfg!(unoptimized) {
        let mut outcome = None;
        // Only a payload can panic, and that must reach its caller as it does in other builds.
        unwind::on_scratch_stack(&mut |_| outcome = Some(catch_unwind(AssertUnwindSafe(&work))));
        return Some(outcome?.unwrap_or_else(|panic| resume_unwind(panic)));
    }
    Some(work())
}

/// Whether this is the stack of one of the profiler's own threads, which stay out of every profile.
#[inline(always)]
pub(super) fn is_own_stack(local: &Local, source: StackSource<'_>) -> bool {
    local.own_thread.load(Relaxed)
        && matches!(source, StackSource::Here(_) | StackSource::Interrupted(_))
}

/// Claims the first free lane, finds the row for this kind, stack and labels, and runs `then` on it.
/// `None` if there is no stack, no free lane or no memory.
///
/// # Safety
/// As for [`record`], and `local` is the calling thread's. It is passed in because a plugin needs a
/// call to find it.
#[inline(always)]
pub(super) unsafe fn with_row<R>(
    local: &Local,
    kind: &'static DynKind,
    source: StackSource<'_>,
    own_labels: OwnLabels<'_>,
    then: impl FnOnce(&mut Writer<'_>, InArena<Row>, &RowKey<'_>) -> Option<R>,
) -> Option<R> {
    // SAFETY: `local` is the calling thread's.
    let buffers = unsafe { threads::of(local) }?;
    let mut lanes = &buffers.lanes[..];
    let (claim, ThreadLane { name, bounds, .. }) = loop {
        let [next, rest @ ..] = lanes else { return None };
        match next.lane.claim() {
            Some(claim) => break (claim, next),
            None => lanes = rest,
        }
    };
    claim.write(
        (super::depth, &TABLES),
        #[inline(always)]
        |writer| {
            let (thread, hash_without_labels, hash) = match source {
                StackSource::Site(site) => {
                    (site.thread_ref(), site.thread_hash(), site.context_hash())
                }
                _ => {
                    // SAFETY: the lane is claimed.
                    let (thread, hash) = unsafe { name.current(&buffers.thread) };
                    (
                        thread,
                        *hash,
                        hash.wrapping_add(LabelStack::of(local).map_or(0, LabelStack::hash)),
                    )
                }
            };
            let ended = if let StackSource::Operation(it) = source { Some(it) } else { None };
            let hash = match ended {
                Some(operation) => operation.hash_with(hash),
                None => labels::hash_with(hash, own_labels),
            };
            let site = if let StackSource::Site(site) = source { Some(site) } else { None };
            let labels = RecordLabels { site, ended, own: own_labels };
            let key = RowKey { kind, thread, hash, hash_without_labels, labels };
            // SAFETY: `bounds` are the claimed lane's, and the caller vouches for the registers.
            let row = unsafe { find_row(writer, bounds, source, &key) }?;
            then(writer, row, &key)
        },
    )
}

/// # Safety
/// As for [`record`], and `bounds` are those of the writer's lane.
#[inline(always)]
unsafe fn find_row(
    writer: &mut Writer<'_>,
    bounds: &Cell<StackBounds>,
    source: StackSource<'_>,
    key: &RowKey<'_>,
) -> Option<InArena<Row>> {
    match source {
        // SAFETY: the caller passes live registers and this lane's bounds.
        StackSource::Here(registers) => unsafe { writer.row_here(registers, bounds, key) },
        // SAFETY: the bounds are this lane's, and interrupted registers are not trusted.
        StackSource::Interrupted(registers) => unsafe {
            writer.row_by_walk(registers, Origin::Interrupted, bounds, key)
        },
        StackSource::Site(site) => {
            writer.row(&StackKey::hashed(site.words(), site.stack_hash()), key)
        }
        StackSource::Operation(&Filed { name, .. }) => {
            writer.row(&StackKey::hashed(&name.stack, name.stack_hash), key)
        }
        StackSource::Lost => None,
    }
}
