//! A list that only grows, and so gives each module an ID for the life of the process. It is read
//! and added to in any context, without a lock.

use std::num::NonZeroU16;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use super::ModuleId;

pub(super) struct Registry<T: 'static> {
    /// The highest ID in use. Every entry up to this ID is non-null.
    last: AtomicU16,
    /// Indexed by ID. Only the pages in use are resident.
    entries: [AtomicPtr<T>; 1 << 16],
}

impl<T: Sync> Registry<T> {
    pub const fn new() -> Self {
        Self { last: AtomicU16::new(0), entries: [const { AtomicPtr::new(null_mut()) }; 1 << 16] }
    }

    /// Gives the entry that `is_same` accepts. If there is none, adds the one that `make` gives,
    /// unless the IDs have run out. `make` is called again if another thread takes the ID first.
    pub fn add(
        &self,
        is_same: impl Fn(&T) -> bool,
        mut make: impl FnMut(ModuleId) -> Option<&'static T>,
    ) -> Option<&'static T> {
        loop {
            let last = self.last.load(Acquire);
            if let Some(found) = self.find(&is_same) {
                return Some(found);
            }
            let next = NonZeroU16::new(last + 1).filter(|id| id.get() <= ModuleId::LAST)?;
            let entry = make(ModuleId(next))?;
            let slot = &self.entries[usize::from(next.get())];
            let taken =
                slot.compare_exchange(null_mut(), from_ref(entry).cast_mut(), AcqRel, Acquire);
            // The loser of the exchange also advances `last`. It may be a signal handler that has
            // interrupted the winner, and would otherwise loop for ever.
            self.last.fetch_max(next.get(), Release);
            if taken.is_ok() {
                return Some(entry);
            }
        }
    }

    /// Whether the ids have run out.
    #[cfg(tuned)]
    pub fn is_full(&self) -> bool {
        self.last.load(Acquire) == ModuleId::LAST
    }

    #[inline]
    pub fn get(&self, id: ModuleId) -> Option<&'static T> {
        // SAFETY: an entry is null, or was a `&'static T` when it was stored.
        unsafe { self.entries[id.0.get() as usize].load(Acquire).as_ref() }
    }

    /// The newest entry for which `accept` is true.
    pub fn find(&self, mut accept: impl FnMut(&'static T) -> bool) -> Option<&'static T> {
        // This is a plain loop because it may run on a signal stack, and iterators take too much of
        // that in a debug build.
        let mut id = self.last.load(Acquire);
        loop {
            let entry = self.get(ModuleId(NonZeroU16::new(id)?))?;
            if accept(entry) {
                return Some(entry);
            }
            id -= 1;
        }
    }

    #[cfg(tuned)]
    pub fn newest_first(&self) -> impl Iterator<Item = &'static T> {
        let ids = (0..self.last.load(Acquire)).rev();
        ids.map_while(|below| self.get(ModuleId(NonZeroU16::new(below + 1)?)))
    }

    /// The entries in order, without the first `skipped`.
    #[cfg(tuned)]
    pub fn after(&self, skipped: usize) -> impl Iterator<Item = &'static T> {
        let ids = (1..=self.last.load(Acquire)).skip(skipped);
        ids.filter_map(|id| self.get(ModuleId(NonZeroU16::new(id)?)))
    }

    /// The earliest entry's id.
    pub fn first(&self) -> Option<ModuleId> {
        (self.last.load(Acquire) > 0).then_some(ModuleId(NonZeroU16::MIN))
    }
}

#[cfg(all(test, tuned))]
mod tests {
    use super::*;

    #[test]
    fn it_is_full_exactly_when_nothing_can_be_added() {
        static REGISTRY: Registry<u8> = Registry::new();
        let add = || REGISTRY.add(|_| false, |_| Some(&7));
        REGISTRY.last.store(ModuleId::LAST - 1, Release);
        assert_eq!((REGISTRY.is_full(), add()), (false, Some(&7)));
        assert_eq!((REGISTRY.is_full(), add()), (true, None));
    }
}
