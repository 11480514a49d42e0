//! Finds holds by their kind and key.
//!
//! A *hold* is a set of values that count until they are released, and its *tally* is the total
//! that counts them. A keyed hold has an *entry* in place of a guard. The entry holds the key, the
//! tally's address, and those of the hold's values that the tally does not know, its *summed*
//! values. Entries stay readable for ever, so a stale entry number is safe to read.
//!
//! An allocator asks about every block that it frees, and nearly none of them is held. So a
//! counting filter answers first, with one load.
//!
//! Behind the filter are hash tables of growing size. A key has one bucket in each table, and sits
//! in the first of those buckets that had room. A slot in a bucket is zero, or holds the high half
//! of the key's hash and the entry's number plus one. Nothing ever moves, so one compare-and-swap
//! claims or clears a slot, and there are no tombstones. The thread that clears a slot owns its
//! entry.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::shared::{AtomicU64, ENTRIES, INDEX};
use super::tally::{CountedHold, HoldTally};
use crate::hash;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};

/// The words of an entry that come before its values.
const KEY_AND_TALLY: usize = 2;

/// Changes the key's counter in the filter. A counter that has reached its maximum stays there,
/// since the true count is then unknown. Any context.
#[inline]
fn count(key: u64, change: i8) {
    let add = |count: u8| (count < u8::MAX).then_some(count.saturating_add_signed(change));
    let _ = INDEX.filter(key).fetch_update(Relaxed, Relaxed, add);
}

/// Any context.
fn hash_of(kind: &DynKind, key: u64) -> u64 {
    hash::mix(hash::mix(key, ptr::from_ref(kind).addr() as u64), key)
}

/// Keeps a hold under a key. If there is no room it is ended, and counted as untracked.
/// Any context.
pub(crate) fn insert(counted: CountedHold, values: &[i64; MAX_VALUES], key: u64) {
    let kind = counted.kind();
    let Some(number) = ENTRIES.take(kind, KEY_AND_TALLY + counted.summed_count()) else {
        kind.holds().untracked.fetch_add(1, Relaxed);
        return counted.release(values);
    };
    let [key_word, tally_word, room @ ..] = ENTRIES.words(number) else { return };
    for (at, word) in counted.summed().zip(room) {
        word.store(values[at] as u64, Relaxed);
    }
    key_word.store(key, Relaxed);
    tally_word.store(ptr::from_ref(counted.into_tally()).expose_provenance() as u64, Relaxed);

    let hash = hash_of(kind, key);
    let filled = hash >> 32 << 32 | u64::from(number + 1);
    // The filter is updated before the slot, so that it never hides a key that is there.
    count(key, 1);
    let mut table = 0;
    while let Some(bucket) = INDEX.bucket_or_new(table, hash) {
        for slot in bucket {
            if slot.load(Relaxed) == 0 && slot.compare_exchange(0, filled, Release, Relaxed).is_ok()
            {
                return;
            }
        }
        table += 1;
    }
    kind.holds().untracked.fetch_add(1, Relaxed);
    // SAFETY: the entry was filled and counted above, and no slot has it.
    unsafe { end(number) };
}

/// Ends the hold under this key, if there is one. Any context.
#[inline(always)]
pub(crate) fn remove(kind: &DynKind, key: u64) {
    if INDEX.filter(key).load(Relaxed) != 0 {
        remove_unfiltered(kind, key);
    }
}

/// As [`remove`], for a caller that has asked the filter already. Any context.
#[inline(never)]
pub(crate) fn remove_unfiltered(kind: &DynKind, key: u64) {
    if let Some(number) = find_and_clear(kind, key) {
        // SAFETY: `insert` filled the entry, and clearing its slot made it ours.
        unsafe { end(number) };
    }
}

/// Takes the hold under this key, if there is one, and writes its summed values. Any context.
#[inline]
pub(crate) fn take(
    kind: &DynKind,
    key: u64,
    values: &mut [i64; MAX_VALUES],
) -> Option<CountedHold> {
    let number = find_and_clear(kind, key)?;
    // SAFETY: `insert` filled the entry, and clearing its slot made it ours.
    unsafe { take_entry(number, values) }
}

/// Clears the key's slot, and gives the entry's number. Any context.
#[inline(always)]
fn find_and_clear(kind: &DynKind, key: u64) -> Option<u32> {
    let (hash, mut table) = (hash_of(kind, key), 0);
    loop {
        for slot in INDEX.bucket(table, hash)? {
            if slot.load(Relaxed) >> 32 == hash >> 32
                && let Some(number) = clear(slot, kind, Some(key))
            {
                return Some(number);
            }
        }
        table += 1;
    }
}

/// The tally that an entry's second word names. Any context.
fn tally_in(word: &AtomicU64) -> Option<&'static HoldTally> {
    // SAFETY: the word is zero or a tally's address, and tallies stay readable for ever.
    unsafe { ptr::with_exposed_provenance::<HoldTally>(word.load(Relaxed) as usize).as_ref() }
}

/// Clears a slot if its hold is of this kind and key, and gives the entry's number. A `key` of
/// `None` matches any. Any context.
#[inline]
fn clear(slot: &AtomicU64, kind: &DynKind, key: Option<u64>) -> Option<u32> {
    let filled = slot.load(Acquire);
    let number = (filled as u32).checked_sub(1)?;
    // Another thread may clear the slot and reuse the entry meanwhile. Then the swap fails.
    let [key_word, tally_word, ..] = ENTRIES.words(number) else { return None };
    let is_match =
        key.is_none_or(|key| key_word.load(Relaxed) == key) && tally_in(tally_word)?.is_of(kind);
    (is_match && slot.compare_exchange(filled, 0, Acquire, Relaxed).is_ok()).then_some(number)
}

/// Frees an entry and gives its hold. Writes the summed values. Any context.
///
/// # Safety
/// The entry is filled and counted in the filter, and is the caller's alone.
#[inline(always)]
unsafe fn take_entry(number: u32, values: &mut [i64; MAX_VALUES]) -> Option<CountedHold> {
    let [key_word, tally_word, room @ ..] = ENTRIES.words(number) else { return None };
    // SAFETY: the caller owns the entry, whose tally `insert` stored from `into_tally`.
    let counted = unsafe { CountedHold::from_tally(tally_in(tally_word)?) };
    let (key, kind) = (key_word.load(Relaxed), counted.kind());
    for (at, word) in counted.summed().zip(room) {
        values[at] = word.load(Relaxed) as i64;
    }
    count(key, -1);
    // SAFETY: the caller owns the entry, and `insert` took it for this kind.
    unsafe { ENTRIES.give_back(kind, number) };
    Some(counted)
}

/// Frees an entry and ends its hold. Any context.
///
/// # Safety
/// The entry is filled and counted in the filter, and is the caller's alone.
#[inline]
unsafe fn end(number: u32) {
    let mut values = [0; MAX_VALUES];
    // SAFETY: the caller guarantees that the entry is filled, counted and its own.
    if let Some(counted) = unsafe { take_entry(number, &mut values) } {
        counted.release(&values);
    }
}

/// Ends all of a kind's keyed holds. For the collector.
pub(super) fn remove_all(kind: &DynKind) {
    for number in INDEX.slots().filter_map(|slot| clear(slot, kind, None)) {
        // SAFETY: `insert` filled the entry, and clearing its slot made it ours.
        unsafe { end(number) };
    }
}
