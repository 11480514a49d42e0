//! The heap's two kinds, and what each allocation and free does to them. Any context.
//!
//! A sampled allocation is added to [`ALLOCATIONS`] for good. It also gets a *hold* in [`LIVE`]:
//! values that count only until the block is freed. The hold's *key* is usually the block's
//! address.
//!
//! These stacks end inside the allocator. `Heap` declares both kinds `in_hook`, so symbolization
//! trims those frames.

use stack_recorder_core::engine::may_be_held;

use super::sizes;
use crate::expert::{self, ProfilerScope};
use crate::record::hold_keyed_and_hash_stack;
use crate::{Event, Kind, Unit};

pub(super) static ALLOCATIONS: Kind<2> =
    Kind::new("allocations", [("alloc_objects", Unit::Count), ("alloc_space", Unit::Bytes)]);

/// This kind is not sampled itself. It holds the values of the allocations that were sampled,
/// scaled up to stand for those that were not.
pub(super) static LIVE: Kind<2> =
    Kind::new("live_heap", [("inuse_objects", Unit::Count), ("inuse_space", Unit::Bytes)]);

/// Whether sampling skips this allocation. If it does not, the caller must call [`allocate`] next.
#[inline(always)]
pub(super) fn skips(size: usize) -> bool {
    expert::skips(&ALLOCATIONS, [1, size as i64])
}

/// Records an allocation that has been made already, if it is sampled.
#[inline(always)]
pub(super) fn allocated<'a>(key: u64, size: usize, type_name: impl FnOnce() -> Option<&'a str>) {
    if !skips(size) {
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

/// Runs and records an allocation that [`skips`] has not skipped. `run` allocates, and returns the
/// block's key, or `None` if it failed.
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

/// False if the block surely has no hold. The kind is tested first so that, while `Heap` is off, a
/// free does not touch the filter's cache lines.
#[inline(always)]
pub(super) fn may_be_live(key: u64) -> bool {
    LIVE.is_enabled() && may_be_held(key)
}

/// Releases the block's hold, if it has one.
#[inline(always)]
pub(super) fn freed(key: u64) {
    if LIVE.is_enabled() {
        LIVE.release(key);
    }
}

/// Whether a reallocation needs no record. If it does, the caller must call [`reallocate`] next.
#[inline(always)]
pub(super) fn skips_reallocation(key: u64, new_size: usize) -> bool {
    !may_be_live(key) && skips(new_size)
}

/// Runs and records a reallocation. `realloc` returns the block's new key, or `None` if it failed.
#[inline(always)]
pub(super) fn reallocate(
    key: u64,
    new_size: usize,
    type_name: Option<&str>,
    realloc: impl FnOnce() -> Option<u64>,
) {
    // Take the hold out first, because another thread may be given the old address before `realloc`
    // returns.
    let old = LIVE.take_hold(key);
    allocate(
        new_size,
        || type_name,
        || {
            let new_key = realloc();
            match new_key {
                Some(_) => drop(old),
                None => old.leave_under(key),
            }
            new_key
        },
    );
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
