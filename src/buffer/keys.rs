//! Finds holds by their kind and key.
//!
//! An allocator asks about every block that it frees, and nearly none is held. So a counting filter
//! answers first, with one load. Behind it are hash tables of growing size: a key has one bucket in
//! each, and sits in the first of those that had room. Nothing ever moves, so a slot is claimed and
//! cleared by one compare-and-swap, and there are no tombstones.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64};

use super::holds::{self, Held};
use crate::kind::DynKind;
use crate::{hash, os};

/// A heap of 1 GiB sampled each 512 KiB has 2,048 keys, so 3% of other keys get past the filter.
const FILTER_BITS: u32 = 16;
static FILTER: [AtomicU8; 1 << FILTER_BITS] = [const { AtomicU8::new(0) }; 1 << FILTER_BITS];

/// A slot is zero, or the high half of the key's hash with the hold's number plus one.
type Bucket = [AtomicU64; 16];

/// The last of these has twice as many slots as there can be holds.
const TABLES: usize = 5;
static STARTS: [AtomicPtr<Bucket>; TABLES] = [const { AtomicPtr::new(ptr::null_mut()) }; TABLES];

const fn buckets_in(table: usize) -> usize {
    512 << (2 * table)
}

/// Neighbouring blocks, which tend to be freed together, share a cache line of the filter. Only the
/// mebibyte that they are in is hashed. Any context.
#[inline(always)]
fn filter(key: u64) -> &'static AtomicU8 {
    let region = (key >> (FILTER_BITS + 4)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &FILTER[((region >> (64 - FILTER_BITS)) ^ (key >> 4)) as usize % FILTER.len()]
}

/// A count that has reached the top stays there, since it no longer knows how many it stands for.
/// Any context.
fn count(key: u64, change: i8) {
    let add = |count: u8| (count < u8::MAX).then_some(count.saturating_add_signed(change));
    let _ = filter(key).fetch_update(Relaxed, Relaxed, add);
}

/// Any context.
fn table(number: usize) -> Option<&'static [Bucket]> {
    let start = NonNull::new(STARTS.get(number)?.load(Acquire))?;
    // SAFETY: `add_table` mapped this many buckets, and they are never unmapped.
    Some(unsafe { NonNull::slice_from_raw_parts(start, buckets_in(number)).as_ref() })
}

/// The tables are outside the limit: they are never given back, so a charge for them would follow
/// every later recorder. Their size is bounded by that of the holds. Any context.
#[cold]
fn add_table(number: usize) -> Option<&'static [Bucket]> {
    let len = buckets_in(number) * size_of::<Bucket>();
    let start = os::map(len)?;
    let fresh = start.as_ptr().cast();
    if STARTS[number].compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
        // SAFETY: nobody has seen the mapping.
        unsafe { os::unmap(start, len) };
    }
    table(number)
}

/// Any context.
fn hash_of(kind: &DynKind, key: u64) -> u64 {
    hash::mix(hash::mix(key, ptr::from_ref(kind).addr() as u64), key)
}

/// Keeps a hold under a key. If there is no room it is dropped, and the answer is false.
/// Any context.
pub(crate) fn insert(held: Held, key: u64) -> bool {
    let hash = hash_of(held.opening().kind, key);
    let number = held.into_number(key);
    let entry = hash >> 32 << 32 | u64::from(number + 1);
    // First, so that the filter never hides a key that is there.
    count(key, 1);
    for size in 0..TABLES {
        let Some(table) = table(size).or_else(|| add_table(size)) else { break };
        for slot in &table[hash as usize % buckets_in(size)] {
            if slot.load(Relaxed) == 0 && slot.compare_exchange(0, entry, Release, Relaxed).is_ok()
            {
                return true;
            }
        }
    }
    count(key, -1);
    // SAFETY: the number was made above, and no slot has it.
    drop(unsafe { Held::from_number(number) });
    false
}

/// Ends the hold under this key, if there is one. Any context.
#[inline(always)]
pub(crate) fn remove(kind: &DynKind, key: u64) {
    if filter(key).load(Relaxed) != 0 {
        remove_slow(kind, key);
    }
}

#[cold]
#[inline(never)]
fn remove_slow(kind: &DynKind, key: u64) {
    drop(take_slow(kind, key));
}

/// Takes out the hold under this key, if there is one. Any context.
#[inline(always)]
pub(crate) fn take(kind: &DynKind, key: u64) -> Option<Held> {
    if filter(key).load(Relaxed) != 0 { take_slow(kind, key) } else { None }
}

#[cold]
fn take_slow(kind: &DynKind, key: u64) -> Option<Held> {
    let hash = hash_of(kind, key);
    for size in 0..TABLES {
        for slot in &table(size)?[hash as usize % buckets_in(size)] {
            if slot.load(Relaxed) >> 32 == hash >> 32
                && let Some(held) = clear(slot, kind, Some(key))
            {
                return Some(held);
            }
        }
    }
    None
}

/// Takes out the hold in this slot, if it is of this kind and key. Any context.
fn clear(slot: &AtomicU64, kind: &DynKind, key: Option<u64>) -> Option<Held> {
    let entry = slot.load(Acquire);
    let number = (entry as u32).checked_sub(1)?;
    let cleared = holds::is_keyed(number, kind, key)
        && slot.compare_exchange(entry, 0, Acquire, Relaxed).is_ok();
    cleared.then(|| {
        count(holds::key_of(number), -1);
        // SAFETY: `insert` made the number, and clearing its slot made us the one to pick it up.
        unsafe { Held::from_number(number) }
    })
}

/// Ends all of a kind's keyed holds. For the collector.
pub(crate) fn remove_all(kind: &DynKind) {
    for slot in (0..TABLES).map_while(table).flatten().flatten() {
        clear(slot, kind, None);
    }
}
