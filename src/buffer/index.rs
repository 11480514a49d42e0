//! A hash index over values in an arena, for one writer. Any context.

use std::ptr::NonNull;

use super::arena::{Arena, InArena};
use crate::os;

/// With part of the hash beside the pointer, neither a collision nor growing has to load the value,
/// which would be a cache miss. All bits are zero in an empty slot.
#[repr(C, packed(4))]
struct Slot<T> {
    hash: u32,
    value: Option<InArena<T>>,
}

impl<T> Clone for Slot<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Slot<T> {}

/// Open addressing with linear probing. Nothing is ever removed: tables are retired whole.
pub(super) struct Index<T> {
    /// In the arena, a power of two long, and never full.
    slots: NonNull<[Slot<T>]>,
    len: usize,
}

impl<T> Index<T> {
    pub fn new(arena: &Arena) -> Option<Self> {
        Some(Self { slots: arena.zeroed(16)?, len: 0 })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The slot of the value that `is_match` accepts, or else the empty slot where that value belongs.
    #[inline(always)]
    fn slot(&self, hash: u32, is_match: impl Fn(InArena<T>) -> bool) -> NonNull<Slot<T>> {
        let mut at = hash as usize;
        loop {
            // SAFETY: the length is a power of two, so the mask keeps the index below it. The arena
            // outlives its indexes.
            let (place, slot) = unsafe {
                let place = self.slots.cast::<Slot<T>>().add(at & (self.slots.len() - 1));
                (place, place.read())
            };
            let Slot { hash: its_hash, value } = slot;
            match value {
                Some(value) if its_hash != hash || !is_match(value) => at = at.wrapping_add(1),
                _ => return place,
            }
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_match: impl Fn(InArena<T>) -> bool) -> Option<InArena<T>> {
        // SAFETY: the slot is one of ours.
        unsafe { self.slot(hash as u32, is_match).read() }.value
    }

    /// Starts to load the slot where a search for this hash would begin.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        let first = self.slots.cast::<Slot<T>>().as_ptr();
        os::prefetch(first.wrapping_add(hash as usize & (self.slots.len() - 1)).cast());
    }

    /// Makes room for one more value. Each collision costs a mispredicted branch in the middle of a
    /// record, so small indexes are kept a quarter full; large ones, whose memory matters more, half.
    ///
    /// An index that cannot grow is filled further. Otherwise a row with labels, which may not use the
    /// last of the memory, could leave it unable to take the row that stands in for it.
    #[inline]
    pub fn reserve(&mut self, arena: &Arena) -> Option<()> {
        let (len, slots) = (self.len + 1, self.slots.len());
        let slots_per_value = if self.len < 4096 { 4 } else { 2 };
        (len * slots_per_value <= slots || self.grow(arena).is_some() || len <= slots / 8 * 7)
            .then_some(())
    }

    #[cold]
    fn grow(&mut self, arena: &Arena) -> Option<()> {
        let larger = arena.zeroed(self.slots.len() * 2)?;
        let old = std::mem::replace(&mut self.slots, larger);
        // SAFETY: both sets of slots are ours alone and in this arena, and the old ones are not used
        // again.
        unsafe {
            for &slot in old.as_ref().iter().filter(|slot| { slot.value }.is_some()) {
                self.slot(slot.hash, |_| false).write(slot);
            }
            arena.recycle(old);
        }
        Some(())
    }

    /// Adds a value that is not in the index. Call [`reserve`](Self::reserve) first.
    pub fn insert(&mut self, hash: u64, value: InArena<T>) {
        let hash = hash as u32;
        // SAFETY: the slot is one of ours.
        unsafe { self.slot(hash, |_| false).write(Slot { hash, value: Some(value) }) };
        self.len += 1;
    }

    /// Puts `new` in the place of `old`, which was added with this hash.
    pub fn replace(&mut self, hash: u64, old: InArena<T>, new: InArena<T>) {
        let hash = hash as u32;
        let slot = self.slot(hash, |value| value.as_ptr() == old.as_ptr());
        // SAFETY: the slot is one of ours.
        unsafe { slot.write(Slot { hash, value: Some(new) }) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::buffer::budget::Budget;

    #[test]
    fn an_index_that_cannot_grow_fills_up_and_still_finds_everything() {
        static BUDGET: Budget = Budget::new();
        BUDGET.set_limit(16 << 10);
        let arena = Arena::new(&BUDGET);
        let (mut index, value) = (Index::new(&arena).unwrap(), arena.put(0_u64).unwrap());
        while index.reserve(&arena).is_some() {
            index.insert(index.len() as u64 * 3, value);
        }
        assert_eq!(index.len(), index.slots.len() / 8 * 7);
        assert!((0..index.len() as u64).all(|number| index.find(number * 3, |_| true).is_some()));
        assert!(index.find(1, |_| true).is_none());
    }
}
