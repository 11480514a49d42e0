//! The heap's two kinds, and what each allocation and free does to them. Any context.
//!
//! A sampled allocation is added to [`ALLOCATIONS`] for good. It also gets a *hold* in [`LIVE`]:
//! values that count only until the block is freed. The hold's *key* is usually the block's
//! address.
//!
//! These stacks end inside the allocator. `Heap` declares both kinds `in_hook`, so symbolization
//! trims those frames.

use super::sizes;
use crate::expert::{self, ProfilerScope};
use crate::kind::KindInternals;
use crate::record::hold_keyed_and_hash_stack;
use crate::sampling::Rate;
use crate::{DynKind, Event, Kind, Unit};

pub(super) static ALLOCATIONS: Kind<2> =
    Kind::new("allocations", [("alloc_objects", Unit::Count), ("alloc_space", Unit::Bytes)]);

/// This kind is not sampled itself. It holds the values of the allocations that were sampled,
/// scaled up to stand for those that were not.
pub(super) static LIVE: Kind<2> =
    Kind::new("live_heap", [("inuse_objects", Unit::Count), ("inuse_space", Unit::Bytes)]);

/// The rate at which allocations are sampled.
#[inline(always)]
pub(super) fn rate() -> Rate {
    <&DynKind>::from(&ALLOCATIONS).gate().rate()
}

/// Records an allocation that has been made already, if it is sampled.
#[inline(always)]
pub(super) fn allocated<'a>(key: u64, size: usize, type_name: impl FnOnce() -> Option<&'a str>) {
    if !expert::skips(&ALLOCATIONS, [1, size as i64]) {
        allocated_slow(key, size, type_name);
        // A tail call would take the caller's frame off the stack.
        std::hint::black_box(());
    }
}

#[cold]
#[inline(never)]
fn allocated_slow<'a>(key: u64, size: usize, type_name: impl FnOnce() -> Option<&'a str>) {
    allocate(size, type_name, || Some(key));
}

/// Runs an allocation, and records it if it is sampled. `run` allocates, and returns the block's key,
/// or `None` if there is nothing to record.
#[inline(always)]
pub(super) fn allocate<'a>(
    size: usize,
    type_name: impl FnOnce() -> Option<&'a str>,
    run: impl FnOnce() -> Option<u64>,
) {
    // Finish the sampling decision first, because either closure may allocate, and so make
    // decisions of its own.
    if let (Some(event), Some(key)) = (ALLOCATIONS.sample([1, size as i64]), run()) {
        keep(event, key, size, type_name());
    }
}

/// Finishes the sampling draw of an allocation that must not be recorded. Left unfinished, the draw
/// would decide on the next one.
#[cold]
pub(super) fn ignore(size: usize) {
    rate().draw(&[1, size as i64]);
}

/// Whether there may be holds.
#[inline(always)]
pub(super) fn is_on() -> bool {
    LIVE.is_enabled()
}

/// Releases the block's hold, if it has one.
#[inline(always)]
pub(super) fn freed(key: u64) {
    if is_on() {
        LIVE.release(key);
    }
}

/// Runs a reallocation, and releases the old block's hold if it has succeeded.
#[inline(always)]
pub(super) fn resize<R>(
    key: u64,
    realloc: impl FnOnce() -> R,
    has_succeeded: impl FnOnce(&R) -> bool,
) -> R {
    // Take the hold out first, because another thread may be given the old address before `realloc`
    // returns.
    let old = LIVE.take_hold(key);
    let result = realloc();
    if !has_succeeded(&result) {
        old.leave_under(key);
    }
    result
}

/// Records a sampled allocation in both kinds, unless the profiler itself made it.
#[inline(never)]
fn keep(event: Event<'_>, key: u64, size: usize, type_name: Option<&str>) {
    if ProfilerScope::is_active() {
        return;
    }
    let labels = |bytes: usize| [("bytes", bytes.into()), ("type", type_name.unwrap_or("").into())];
    let label_count = if type_name.is_some() { 2 } else { 1 };
    let bytes = sizes::with_label(
        size,
        #[inline(always)]
        |bytes| {
            let live = LIVE.sample(event.values().try_into().ok()?)?;
            hold_keyed_and_hash_stack(&live.labels(&labels(bytes)[..label_count]), key)
        },
    );
    // A raw sample gets its true size back from the payload, by `Timeline::payload_label`.
    let true_size = (size as i64).to_le_bytes();
    let payload = if bytes == size { &[][..] } else { &true_size[..] };
    event.labels(&labels(bytes)[..label_count]).record_with(&payload);
}
