//! Blocks of one size, which any thread can take and give back in any context.
//!
//! Blocks come in slabs, and a directory has one word for each slab with a bit for each free block.
//! Taking and giving are single operations on that word, so there is no list to suffer from ABA.
//! A slab's addresses stay readable for ever; only its pages are given back.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use super::budget::Budget;
use crate::os;

/// A multiple of every page size in use.
const SLAB: usize = 64 << 10;
/// A pool holds up to 1 GiB, or 2^20 of the smallest blocks.
const SLABS: usize = 1 << 14;

/// A block's number in its pool: its slab, then its bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockId(pub u32);

struct Slab {
    free: AtomicU64,
    start: AtomicPtr<u8>,
    /// It has no pages and no free blocks, and waits for someone to pay for it again.
    dormant: AtomicBool,
}

/// A pool's state. It is all zeros at first, so that a static one takes no room in the program's
/// file and only the part in use is resident.
pub(super) struct Directory {
    len: AtomicUsize,
    /// Where the last search ended.
    cursor: AtomicUsize,
    /// Blocks may have been given back since the last search that found none. Without this, a pool
    /// that only grows would be searched whole for each new slab.
    worth_searching: AtomicBool,
    dormant: AtomicUsize,
    slabs: [Slab; SLABS],
}

impl Directory {
    pub const fn new() -> Self {
        Self {
            len: AtomicUsize::new(0),
            cursor: AtomicUsize::new(0),
            worth_searching: AtomicBool::new(false),
            dormant: AtomicUsize::new(0),
            slabs: [const {
                Slab {
                    free: AtomicU64::new(0),
                    start: AtomicPtr::new(ptr::null_mut()),
                    dormant: AtomicBool::new(false),
                }
            }; SLABS],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pool {
    pub directory: &'static Directory,
    /// A power of two, from 128 bytes to a slab.
    pub block_size: usize,
    pub budget: Option<&'static Budget>,
}

impl Pool {
    fn slab_size(&self) -> usize {
        SLAB.min(self.block_size * 64)
    }

    fn all_free(&self) -> u64 {
        u64::MAX >> (64 - self.slab_size() / self.block_size)
    }

    fn slabs(&self) -> &'static [Slab] {
        &self.directory.slabs[..self.directory.len.load(Acquire)]
    }

    /// The address of a block that [`take`](Self::take) gave at some time.
    #[inline]
    pub fn address(&self, block: BlockId) -> *mut u8 {
        let start = self.directory.slabs[(block.0 as usize >> 6) % SLABS].start.load(Acquire);
        start.wrapping_add((block.0 as usize & 63) * self.block_size)
    }

    /// A block that holds zeros, or what its last user left.
    #[inline]
    pub fn take(&self) -> Option<BlockId> {
        self.take_from(self.directory.cursor.load(Relaxed)).or_else(|| self.take_slow())
    }

    #[inline]
    fn take_from(&self, slab: usize) -> Option<BlockId> {
        let word = &self.directory.slabs.get(slab)?.free;
        let mut free = word.load(Relaxed);
        while free != 0 {
            match word.compare_exchange_weak(free, free & (free - 1), Acquire, Relaxed) {
                Ok(_) => return Some(BlockId((slab as u32) << 6 | free.trailing_zeros())),
                Err(now) => free = now,
            }
        }
        None
    }

    #[cold]
    fn take_slow(&self) -> Option<BlockId> {
        let block = self.search().or_else(|| self.add_slab())?;
        self.directory.cursor.store(block.0 as usize >> 6, Relaxed);
        Some(block)
    }

    fn search(&self) -> Option<BlockId> {
        let Directory { worth_searching, cursor, .. } = self.directory;
        // The flag is cleared before the search, so a block given back during it sets it again.
        if !worth_searching.load(Relaxed) || !worth_searching.swap(false, AcqRel) {
            return None;
        }
        let (first, len) = (cursor.load(Relaxed), self.slabs().len());
        for step in 0..len {
            if let Some(block) = self.take_from((first + step) % len) {
                worth_searching.store(true, Release);
                return Some(block);
            }
        }
        None
    }

    fn add_slab(&self) -> Option<BlockId> {
        if self.budget.is_some_and(|budget| !budget.charge(self.slab_size())) {
            return None;
        }
        let Some(slab) = self.wake_slab().or_else(|| self.map_slab()) else {
            self.refund_slab();
            return None;
        };
        self.directory.slabs[slab].free.store(self.all_free() & !1, Release);
        // Another thread that adds a slab now leaves the cursor on only one of the two.
        if self.directory.slabs[self.directory.cursor.swap(slab, Relaxed)].free.load(Relaxed) != 0 {
            self.directory.worth_searching.store(true, Release);
        }
        Some(BlockId((slab as u32) << 6))
    }

    fn wake_slab(&self) -> Option<usize> {
        self.directory.dormant.fetch_update(Acquire, Relaxed, |count| count.checked_sub(1)).ok()?;
        let wake = |slab: &Slab| slab.dormant.load(Relaxed) && slab.dormant.swap(false, Acquire);
        self.slabs().iter().position(wake)
    }

    fn map_slab(&self) -> Option<usize> {
        let start = os::map(self.slab_size())?;
        let next = |len| (len < SLABS).then_some(len + 1);
        let Ok(slab) = self.directory.len.fetch_update(AcqRel, Relaxed, next) else {
            // SAFETY: nobody has seen the mapping.
            unsafe { os::unmap(start, self.slab_size()) };
            return None;
        };
        self.directory.slabs[slab].start.store(start.as_ptr(), Release);
        Some(slab)
    }

    fn refund_slab(&self) {
        if let Some(budget) = self.budget {
            budget.refund(self.slab_size());
        }
    }

    /// # Safety
    /// The block came from [`take`](Self::take), and its user is done with it.
    #[inline]
    pub unsafe fn give_back(&self, block: BlockId) {
        let slab = &self.directory.slabs[(block.0 as usize >> 6) % SLABS];
        slab.free.fetch_or(1 << (block.0 & 63), AcqRel);
        if !self.directory.worth_searching.load(Relaxed) {
            self.directory.worth_searching.store(true, Release);
        }
    }

    /// The blocks that are taken, and perhaps a few that hold only zeros. For the collector.
    pub fn taken(&self) -> impl Iterator<Item = BlockId> {
        let in_use =
            |slab: &Slab| !slab.start.load(Acquire).is_null() && !slab.dormant.load(Relaxed);
        let slabs = self.slabs().iter().zip(0..).filter(move |(slab, _)| in_use(slab));
        slabs.flat_map(|(slab, number)| {
            let taken = self.all_free() & !slab.free.load(Acquire);
            (0..64)
                .filter(move |bit| taken >> bit & 1 != 0)
                .map(move |bit| BlockId(number << 6 | bit))
        })
    }

    /// Gives the pages of empty slabs back to the kernel. For the collector.
    pub fn trim(&self) {
        for slab in self.slabs() {
            if slab.free.load(Relaxed) == self.all_free()
                && slab.free.compare_exchange(self.all_free(), 0, Acquire, Relaxed).is_ok()
                && let Some(start) = NonNull::new(slab.start.load(Acquire))
            {
                // SAFETY: every block was free, and now none can be taken.
                unsafe { os::discard(start, self.slab_size()) };
                self.refund_slab();
                slab.dormant.store(true, Release);
                self.directory.dormant.fetch_add(1, Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_exclusive_within_the_budget_and_come_back() {
        static DIRECTORY: Directory = Directory::new();
        static BUDGET: Budget = Budget::new();
        BUDGET.set_limit(4 * 64 * 128);
        let pool = Pool { directory: &DIRECTORY, block_size: 128, budget: Some(&BUDGET) };
        // SAFETY: a block is aligned, and readable for ever.
        let word = |block| unsafe { &*pool.address(block).cast::<AtomicUsize>() };
        std::thread::scope(|scope| {
            for me in 1..=4 {
                scope.spawn(move || {
                    for _ in 0..500 {
                        let blocks: Vec<_> = (0..100).filter_map(|_| pool.take()).collect();
                        blocks
                            .iter()
                            .for_each(|&block| assert_eq!(word(block).swap(me, Relaxed), 0));
                        pool.trim();
                        for block in blocks {
                            assert_eq!(word(block).swap(0, Relaxed), me);
                            // SAFETY: it was taken above.
                            unsafe { pool.give_back(block) };
                        }
                    }
                });
            }
        });
        pool.trim();
        assert_eq!(std::iter::from_fn(|| pool.take()).count(), 4 * 64);
    }
}
