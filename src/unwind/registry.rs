//! A list that only grows, and so gives each module an id for the life of the process. It is read
//! in any context, without a lock.

use std::num::NonZeroU16;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU16};

use super::ModuleId;

pub(super) struct Registry<T: 'static> {
    last: AtomicU16,
    /// By id. Only the pages in use are resident.
    entries: [AtomicPtr<T>; 1 << 16],
}

impl<T: Sync> Registry<T> {
    pub const fn new() -> Self {
        Self { last: AtomicU16::new(0), entries: [const { AtomicPtr::new(null_mut()) }; 1 << 16] }
    }

    /// Adds an entry, unless the ids have run out. Callers take turns. Ordinary context.
    pub fn add(&self, entry: impl FnOnce(ModuleId) -> T) -> Option<ModuleId> {
        // Zero means no module, and the last id belongs to `Frame::TRUNCATED`.
        let next =
            NonZeroU16::new(self.last.load(Acquire) + 1).filter(|&id| id < NonZeroU16::MAX)?;
        let entry = Box::into_raw(Box::new(entry(ModuleId(next))));
        self.entries[usize::from(next.get())].store(entry, Release);
        self.last.store(next.get(), Release);
        Some(ModuleId(next))
    }

    #[inline]
    pub fn get(&self, id: ModuleId) -> Option<&'static T> {
        // SAFETY: an entry is null or a leaked box, which was filled before it was stored.
        unsafe { self.entries[id.0.get() as usize].load(Acquire).as_ref() }
    }

    /// The latest entry that `accept` takes.
    pub fn find(&self, mut accept: impl FnMut(&'static T) -> bool) -> Option<&'static T> {
        let mut id = self.last.load(Acquire);
        loop {
            let entry = self.get(ModuleId(NonZeroU16::new(id)?))?;
            if accept(entry) {
                return Some(entry);
            }
            id -= 1;
        }
    }

    /// The earliest entry's id.
    pub fn first(&self) -> Option<ModuleId> {
        (self.last.load(Acquire) > 0).then_some(ModuleId(NonZeroU16::MIN))
    }
}
