//! The path of one record: claim a lane, find the row, add the values. Any context.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;

use super::arena::InArena;
use super::budget::TABLES;
use super::lane::{Row, Wanted, Writer};
use super::threads::{self, ThreadLane};
use super::{Place, Record};
use crate::kind::{DynKind, KindInternals};
use crate::labels::{self, LabelStack, OwnLabels, encoding};
use crate::os;
use crate::unwind::{self, Origin, Registers, StackBounds};

/// The commonest record: the caller's stack, and nothing but values. It is [`record`] with all the
/// choices made at compile time.
///
/// # Safety
/// The registers are those of a live frame of the calling thread.
#[inline(always)]
pub(crate) unsafe fn record_here(kind: &'static DynKind, values: &[i64], at: &Registers) {
    // SAFETY: the caller's promise.
    let work = || unsafe { write(&Record::new(kind, values, Place::Here(at))) };
    if with_enough_stack(work).is_none() && !is_own_stack(Place::Here(at)) {
        kind.losses().add(values, 0);
    }
}

/// # Safety
/// The place is what [`Place`] says that it is.
#[inline(never)]
pub(crate) unsafe fn record(record: &Record<'_>) {
    // SAFETY: the caller's promise.
    if with_enough_stack(|| unsafe { write(record) }).is_none() && !is_own_stack(record.place) {
        record.kind.losses().add(record.values, 0);
    }
}

/// Unoptimized, a record needs more stack than a signal handler may have. So such a build borrows
/// one, at the cost of two system calls, and gives `None` if none can be mapped.
#[inline(always)]
pub(super) fn with_enough_stack<R>(work: impl Fn() -> R) -> Option<R> {
    if cfg!(unoptimized) {
        let mut outcome = None;
        // Only a payload can panic, and that must reach its caller as it does in other builds.
        unwind::on_borrowed_stack(&mut |_| outcome = Some(catch_unwind(AssertUnwindSafe(&work))));
        return Some(outcome?.unwrap_or_else(|panic| resume_unwind(panic)));
    }
    Some(work())
}

#[inline(always)]
unsafe fn write(record: &Record<'_>) {
    if is_own_stack(record.place) {
        return;
    }
    // SAFETY: the caller's promise.
    let written = unsafe {
        with_row(
            record.kind,
            record.place,
            record.labels,
            #[inline(always)]
            |writer, row, _| {
                writer.add(row, record);
                Some(())
            },
        )
    };
    if written.is_none() {
        record.kind.losses().add(record.values, 0);
    }
}

#[inline(always)]
pub(super) fn is_own_stack(place: Place<'_>) -> bool {
    os::local().own_thread.load(Relaxed) && matches!(place, Place::Here(_) | Place::Interrupted(_))
}

/// Runs `then` on the place's row, in the first lane that is free.
#[inline(always)]
pub(super) unsafe fn with_row<R>(
    kind: &'static DynKind,
    place: Place<'_>,
    own_labels: OwnLabels<'_>,
    then: impl FnOnce(&mut Writer<'_>, InArena<Row>, &Wanted<'_>) -> Option<R>,
) -> Option<R> {
    let buffers = threads::current()?;
    let mut lanes = &buffers.lanes[..];
    let (claim, ThreadLane { naming, bounds, .. }) = loop {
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
            let (thread, hash_without_labels, hash) = match place {
                Place::Site(site) => (site.thread_ref(), site.thread_hash(), site.context_hash()),
                _ => {
                    // SAFETY: the lane is claimed.
                    let (thread, hash) = unsafe { naming.current(&buffers.thread) };
                    (
                        thread,
                        *hash,
                        hash.wrapping_add(LabelStack::current().map_or(0, LabelStack::hash)),
                    )
                }
            };
            let hash = labels::hash_with(hash, own_labels);
            let labels = &|out: &mut dyn FnMut(u64)| spell_labels(place, own_labels, out);
            let wanted = Wanted { kind, thread, hash, hash_without_labels, labels };
            // SAFETY: the caller's promise.
            let row = unsafe { find_row(writer, bounds, place, &wanted) }?;
            then(writer, row, &wanted)
        },
    )
}

#[inline(always)]
unsafe fn find_row(
    writer: &mut Writer<'_>,
    bounds: &Cell<StackBounds>,
    place: Place<'_>,
    wanted: &Wanted<'_>,
) -> Option<InArena<Row>> {
    match place {
        // SAFETY: the caller's promise, and the bounds came with the lane.
        Place::Here(registers) => unsafe { writer.row_here(registers, bounds, wanted) },
        // SAFETY: as above.
        Place::Interrupted(registers) => unsafe {
            writer.row_by_walk(registers, Origin::Interrupted, bounds, wanted)
        },
        Place::Site(site) => writer.row_of(site.words(), site.stack_hash(), wanted),
        Place::Lost => None,
    }
}

fn spell_labels(place: Place<'_>, own_labels: OwnLabels<'_>, out: &mut dyn FnMut(u64)) {
    if let Place::Site(site) = place {
        site.labels().iter().for_each(|&word| out(word));
    } else if let Some(stack) = LabelStack::current() {
        stack.words().iter().for_each(|word| out(word.load(Relaxed)));
    }
    for &(key, value) in own_labels.list {
        if own_labels.is_static {
            // `hash_with` counts the others, but does not read these.
            encoding::count_if_oversized(key, value);
        }
        encoding::write_label(key, value, out);
    }
}
