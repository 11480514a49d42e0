//! A hash index over values in an arena, for one writer. Any context.

use std::cell::Cell;

use super::arena::{Arena, InArena};

/// A value that can tell its hash again when the index grows.
pub(super) trait Hashed {
    fn hash(&self) -> u64;
}

type Slot<T> = Cell<Option<InArena<T>>>;

/// Open addressing with linear probing. Nothing is ever removed: tables are retired whole.
pub(super) struct Index<T> {
    /// A power of two long, and never full.
    slots: InArena<[Slot<T>]>,
    len: usize,
}

impl<T: Hashed> Index<T> {
    pub fn new(arena: &Arena) -> Option<Self> {
        Some(Self { slots: arena.repeat(16, Slot::default)?, len: 0 })
    }

    /// The slot of the value that `is_match` accepts, or else the empty slot where that value belongs.
    #[inline(always)]
    fn slot(slots: &[Slot<T>], hash: u64, is_match: impl Fn(&T) -> bool) -> &Slot<T> {
        let mut at = hash as usize;
        loop {
            // SAFETY: the length is a power of two, so the mask keeps the index below it.
            let slot = unsafe { slots.get_unchecked(at & (slots.len() - 1)) };
            match slot.get() {
                Some(value) if !is_match(&value) => at = at.wrapping_add(1),
                _ => return slot,
            }
        }
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, is_match: impl Fn(&T) -> bool) -> Option<InArena<T>> {
        Self::slot(&self.slots, hash, is_match).get()
    }

    /// Makes room for one more value. Each collision costs a cache miss and a mispredicted branch
    /// in the middle of a record, so small indexes are kept a quarter full; large ones, whose memory
    /// matters more, half.
    pub fn reserve(&mut self, arena: &Arena) -> Option<()> {
        let slots_per_value = if self.len < 16_384 { 4 } else { 2 };
        if (self.len + 1) * slots_per_value > self.slots.len() {
            let larger = arena.repeat(self.slots.len() * 2, Slot::default)?;
            for slot in self.slots.iter() {
                if let Some(value) = slot.get() {
                    Self::slot(&larger, value.hash(), |_| false).set(Some(value));
                }
            }
            self.slots = larger;
        }
        Some(())
    }

    /// Adds a value, in place of the one that `is_match` accepts if there is one. Call
    /// [`reserve`](Self::reserve) first.
    pub fn insert(&mut self, value: InArena<T>, is_match: impl Fn(&T) -> bool) {
        let replaced = Self::slot(&self.slots, value.hash(), is_match).replace(Some(value));
        self.len += usize::from(replaced.is_none());
    }
}
