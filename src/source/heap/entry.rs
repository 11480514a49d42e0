//! What every way into an allocator does around the real call, so that a block is counted once.
//! Any context.
//!
//! Allocators are stacked: [`Allocator`](crate::Allocator) may wrap a pool that calls `malloc`, `new`
//! calls `malloc`, and a replacement `calloc` may do so too. Only the outermost call counts, since it
//! has the size that the program asked for. It marks the thread, in `Local::in_allocator`, whether or
//! not it is sampled, and a call that finds the mark makes no draw and passes straight on.
//!
//! The exception is an allocator that reports the very same block through
//! [`Heap::allocated`](crate::Heap::allocated). That report counts instead, since it has the type.
//!
//! Frees need no mark, because releasing an address twice does nothing.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use stack_recorder_core::engine::{self, Local, local, local_without_call};

use super::record;
use crate::sampling::Rate;

/// The way in which a call came. It is the value of the mark.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Entry {
    Allocator = 1,
    Malloc = 2,
    /// C++'s `new`, which may throw, and then does not come back to remove its mark. So the first
    /// `malloc` inside it takes the mark over, and removes it. The exception is allocated with one.
    New = 3,
}

/// Whether blocks from [`Entry::Malloc`] and [`Entry::New`] are recorded. It is set only while `free`
/// is hooked too, or they would look like leaks.
pub(super) static RECORDS_MALLOC: AtomicBool = AtomicBool::new(false);

/// Whether the program has reported a block itself, through a hook or an `Allocator`.
pub(super) static HAS_REPORTS: AtomicBool = AtomicBool::new(false);

/// What to do with a call.
pub(super) enum Decision {
    /// Make the real call, and nothing else.
    PassOn,
    /// Make it inside [`marked`].
    Skip(&'static Local),
    /// Call [`recorded`] next, which finishes the sampling draw.
    Undecided,
}

/// Decides on an allocation, without a call of any function.
#[inline(always)]
pub(super) fn decide(entry: Entry, size: usize) -> Decision {
    let rate = record::rate();
    if rate == Rate::OFF {
        return Decision::PassOn;
    }
    match local_without_call() {
        Some(local) if is_marked(local) => decide_nested(local, entry),
        Some(local) if rate.skips_in(local, &[1, size as i64]) => Decision::Skip(local),
        _ => Decision::Undecided,
    }
}

/// As [`decide`], for a caller that can make a skipped call without any hook seeing it. Such a call
/// needs no mark, so this does not look for one.
#[inline(always)]
pub(super) fn decide_unmarked(size: usize) -> Decision {
    let rate = record::rate();
    if rate == Rate::OFF {
        return Decision::PassOn;
    }
    match local_without_call() {
        Some(local) if rate.skips_in(local, &[1, size as i64]) => Decision::Skip(local),
        _ => Decision::Undecided,
    }
}

/// Decides on a reallocation. If it is undecided, call [`resized`] next.
#[inline(always)]
pub(super) fn decide_resize(entry: Entry, block: *mut u8, size: usize) -> Decision {
    if may_be_live(block) { Decision::Undecided } else { decide(entry, size) }
}

#[inline(always)]
pub(super) fn is_marked(local: &Local) -> bool {
    local.in_allocator.load(Relaxed) != 0
}

/// Decides on a call that comes while the thread is marked.
#[inline(always)]
fn decide_nested(local: &'static Local, entry: Entry) -> Decision {
    match entry == Entry::Malloc && local.in_allocator.load(Relaxed) == Entry::New as u8 {
        true => Decision::Skip(local),
        false => Decision::PassOn,
    }
}

/// Makes the real call, with the thread marked.
#[inline(always)]
pub(super) fn marked(local: &Local, entry: Entry, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    // The compiler believes that `malloc` reads none of our memory, so it needs the fences.
    local.in_allocator.store(entry as u8, Relaxed);
    compiler_fence(SeqCst);
    let block = call();
    compiler_fence(SeqCst);
    local.in_allocator.store(0, Relaxed);
    block
}

/// Makes an undecided allocation, and records it if it is sampled.
#[inline(always)]
pub(super) fn recorded(entry: Entry, size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    let local = local();
    if is_marked(local) {
        record::ignore(size);
        return match decide_nested(local, entry) {
            Decision::Skip(local) => marked(local, entry, call),
            _ => call(),
        };
    }
    local.last_entry.store(entry as u8, Relaxed);
    local.reported_block.store(0, Relaxed);
    let mut block = null_mut();
    record::allocate(
        size,
        || None,
        || {
            block = marked(local, entry, call);
            let is_ours = !block.is_null() && local.reported_block.load(Relaxed) != block.addr();
            (is_ours && is_wanted(entry)).then_some(key(block))
        },
    );
    block
}

#[inline(always)]
fn is_wanted(entry: Entry) -> bool {
    if entry == Entry::Allocator {
        note_report();
    }
    entry == Entry::Allocator || RECORDS_MALLOC.load(Relaxed)
}

/// Makes an undecided reallocation, which counts as a free and an allocation if it succeeds.
#[inline(always)]
pub(super) fn resized(
    entry: Entry,
    block: *mut u8,
    size: usize,
    call: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    recorded(entry, size, || record::resize(key(block), call, |new| !new.is_null()))
}

/// False if the block's free needs no record. The kind is tested first so that, while `Heap` is off, a
/// free does not touch the filter's cache lines.
#[inline(always)]
pub(super) fn may_be_live(block: *mut u8) -> bool {
    record::is_on() && may_be_held(block)
}

/// False if the block surely has no hold.
#[inline(always)]
pub(super) fn may_be_held(block: *mut u8) -> bool {
    engine::may_be_held(key(block))
}

/// Records a free. It must come before the real call, because another thread may be given the address
/// as soon as it is free.
#[inline(always)]
pub(super) fn freeing(block: *mut u8) {
    record::freed(key(block));
}

/// Notes that a hook has reported the block at this address.
#[inline(always)]
pub(super) fn reported(address: usize) {
    local().reported_block.store(address, Relaxed);
    note_report();
}

#[inline(always)]
fn note_report() {
    // A store each time would pass the cache line from one core to the next.
    if !HAS_REPORTS.load(Relaxed) {
        HAS_REPORTS.store(true, Relaxed);
    }
}

/// The key of a block's hold. All entries share one, so any of them may free another's block.
#[inline(always)]
fn key(block: *mut u8) -> u64 {
    block.addr() as u64
}
