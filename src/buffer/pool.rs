//! A pool of equal-sized blocks, which any thread can take and give back in any context.
//!
//! A *slab* is up to 64 blocks. The pool's *directory* has one word for each slab, with a bit for
//! each free block. Taking and giving back are single atomic operations on that word, so there is
//! no free list to suffer from the ABA problem. A *run* is one slab, or several small ones, that
//! are mapped together and charged to the budget together.
//!
//! A run is never unmapped: `trim` only gives its pages back to the kernel. So a block stays
//! readable for ever, even through a stale number, and then holds zeros or another user's data.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};

use super::budget::Budget;
use crate::os;

/// The largest slab, and a multiple of every page size in use.
const SLAB: usize = 64 << 10;
/// Smaller slabs are mapped, charged and trimmed in runs of this many bytes.
const SMALLEST_RUN: usize = 8 << 10;
/// Unless its directory says otherwise, a pool holds up to 1 GiB or 2^20 blocks.
const SLABS: usize = 1 << 14;

/// A block's number in its pool: its slab, then its bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BlockId(pub u32);

pub(super) struct Slab {
    /// A bit for each free block.
    free: AtomicU64,
    start: AtomicPtr<u8>,
    /// The run that begins at this slab has been trimmed. It has no pages and no free blocks, and
    /// is not charged to the budget until `wake_run` uses it again.
    dormant: AtomicBool,
}

/// A pool's state. It is all zeros at first, so that a static one takes no room in the program's
/// file and only the part in use is resident.
pub(super) struct Directory<Slabs: ?Sized = [Slab; SLABS]> {
    /// How many slabs have been mapped.
    len: AtomicUsize,
    /// The slab to try first: where the last search ended.
    cursor: AtomicUsize,
    /// Blocks may have been given back since the last search that found none. Without this, a pool
    /// that only grows would be searched whole for each new slab.
    worth_searching: AtomicBool,
    /// How many runs are dormant.
    dormant: AtomicUsize,
    /// A power of two long.
    slabs: Slabs,
}

impl<const N: usize> Directory<[Slab; N]> {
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
            }; N],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Pool {
    pub directory: &'static Directory<[Slab]>,
    /// A power of two, from 16 bytes to a slab.
    pub block_size: usize,
    /// What the runs are charged to. `None` for no limit.
    pub budget: Option<&'static Budget>,
}

impl Pool {
    fn slab_size(&self) -> usize {
        SLAB.min(self.block_size * 64)
    }

    fn run_size(&self) -> usize {
        self.slab_size().max(SMALLEST_RUN)
    }

    fn slabs_in_run(&self) -> usize {
        self.run_size() / self.slab_size()
    }

    #[inline]
    fn slab_of(&self, block: BlockId) -> &'static Slab {
        let slabs = &self.directory.slabs;
        &slabs[(block.0 as usize >> 6) & (slabs.len() - 1)]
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
        let start = self.slab_of(block).start.load(Acquire);
        start.wrapping_add((block.0 as usize & 63) * self.block_size)
    }

    /// Takes a block, which holds zeros or what its last user left. `None` at the memory limit.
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
        let block = match self.take_nearby().or_else(|| self.search()) {
            Some(block) => block,
            None => self.add_run()?,
        };
        self.directory.cursor.store(block.0 as usize >> 6, Relaxed);
        Some(block)
    }

    fn take_nearby(&self) -> Option<BlockId> {
        self.rest_of_run(self.directory.cursor.load(Relaxed)).find_map(|slab| self.take_from(slab))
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

    fn add_run(&self) -> Option<BlockId> {
        if self.budget.is_some_and(|budget| !budget.charge(self.run_size())) {
            return None;
        }
        let Some(first) = self.wake_run().or_else(|| self.list_run(os::map(self.run_size())?))
        else {
            self.refund_run();
            return None;
        };
        Some(self.open_run(first))
    }

    /// Takes the first block of the run that begins at slab `first`, and marks the rest as free.
    fn open_run(&self, first: usize) -> BlockId {
        let Directory { slabs, cursor, worth_searching, .. } = self.directory;
        slabs[first].free.store(self.all_free() & !1, Release);
        let rest = &slabs[first + 1..first + self.slabs_in_run()];
        rest.iter().for_each(|slab| slab.free.store(self.all_free(), Release));
        // If two threads add runs at once, the cursor ends up on only one of them. A search must
        // then be able to find the other.
        if self.run_has_room(cursor.swap(first, Relaxed)) {
            worth_searching.store(true, Release);
        }
        BlockId((first as u32) << 6)
    }

    /// The numbers of this slab and the later ones of its run.
    fn rest_of_run(&self, slab: usize) -> Range<usize> {
        slab..(slab + 1).next_multiple_of(self.slabs_in_run())
    }

    fn run_has_room(&self, slab: usize) -> bool {
        self.directory.slabs[self.rest_of_run(slab)].iter().any(|slab| slab.free.load(Relaxed) != 0)
    }

    /// Takes a dormant run back into use, and gives the number of its first slab.
    fn wake_run(&self) -> Option<usize> {
        self.directory.dormant.fetch_update(Acquire, Relaxed, |count| count.checked_sub(1)).ok()?;
        let wake = |slab: &Slab| slab.dormant.load(Relaxed) && slab.dormant.swap(false, Acquire);
        let run = self.slabs().iter().step_by(self.slabs_in_run()).position(wake)?;
        Some(run * self.slabs_in_run())
    }

    /// Puts a fresh mapping in the directory, and gives the number of its first slab.
    fn list_run(&self, start: NonNull<u8>) -> Option<usize> {
        let Directory { slabs, len, .. } = self.directory;
        let next = |len| (len < slabs.len()).then_some(len + self.slabs_in_run());
        let Ok(first) = len.fetch_update(AcqRel, Relaxed, next) else {
            // SAFETY: nobody has seen the mapping.
            unsafe { os::unmap(start, self.run_size()) };
            return None;
        };
        for (at, slab) in slabs[self.rest_of_run(first)].iter().enumerate() {
            slab.start.store(start.as_ptr().wrapping_add(at * self.slab_size()), Release);
        }
        Some(first)
    }

    fn refund_run(&self) {
        if let Some(budget) = self.budget {
            budget.refund(self.run_size());
        }
    }

    /// # Safety
    /// The block came from [`take`](Self::take), and its user is done with it.
    #[inline]
    pub unsafe fn give_back(&self, block: BlockId) {
        self.slab_of(block).free.fetch_or(1 << (block.0 & 63), AcqRel);
        if !self.directory.worth_searching.load(Relaxed) {
            self.directory.worth_searching.store(true, Release);
        }
    }

    /// The blocks that are taken, and perhaps a few that hold only zeros. For the collector.
    pub fn taken(self) -> impl Iterator<Item = BlockId> {
        let in_use =
            |slab: &Slab| !slab.start.load(Acquire).is_null() && !slab.dormant.load(Relaxed);
        let slabs = self.slabs().iter().zip(0..).filter(move |(slab, _)| in_use(slab));
        slabs.flat_map(move |(slab, number)| {
            let taken = self.all_free() & !slab.free.load(Acquire);
            (0..64)
                .filter(move |bit| taken >> bit & 1 != 0)
                .map(move |bit| BlockId(number << 6 | bit))
        })
    }

    /// Gives the pages of empty runs back to the kernel. For the collector.
    pub fn trim(&self) {
        let all_free = self.all_free();
        // Closing a slab takes all of its blocks at once, so that no other thread can.
        let close =
            |slab: &&Slab| slab.free.compare_exchange(all_free, 0, Acquire, Relaxed).is_ok();
        for run in self.slabs().chunks(self.slabs_in_run()) {
            if run.iter().any(|slab| slab.free.load(Relaxed) != all_free) {
                continue;
            }
            let closed = run.iter().take_while(close).count();
            if closed < run.len() {
                // Another thread has just taken a block from this run, so reopen the slabs that
                // were closed.
                run[..closed].iter().for_each(|slab| slab.free.store(all_free, Release));
                self.directory.worth_searching.store(true, Release);
            } else if let Some(start) = NonNull::new(run[0].start.load(Acquire)) {
                // SAFETY: every block was free, and now none can be taken.
                unsafe { os::discard(start, self.run_size()) };
                self.refund_run();
                run[0].dormant.store(true, Release);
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
        static DIRECTORIES: [Directory; 2] = [const { Directory::new() }; 2];
        static BUDGETS: [Budget; 2] = [const { Budget::new() }; 2];
        for (at, block_size) in [128, 32].into_iter().enumerate() {
            BUDGETS[at].set_limit(4 * SMALLEST_RUN);
            check(Pool { directory: &DIRECTORIES[at], block_size, budget: Some(&BUDGETS[at]) });
        }
    }

    fn check(pool: Pool) {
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
        assert_eq!(std::iter::from_fn(|| pool.take()).count(), 4 * SMALLEST_RUN / pool.block_size);
    }
}
