//! The pools, the index, the atomics and the clock that holds and timers use. They are gathered
//! here so that `model` can replace them with loom's. Everything may run in any context, except
//! what says that it is for the collector.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
pub(super) use std::sync::atomic::fence;
pub(super) use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::atomic::{AtomicPtr, AtomicU8};
pub(super) use std::thread::yield_now;

use super::peak::Watch;
use super::tally::HoldTally;
use super::timers::Scope;
use crate::buffer::budget::HOLDS;
pub(super) use crate::buffer::cell::UnsafeCell;
use crate::buffer::pool::{BlockId, Directory, Pool, Slab};
use crate::buffer::quota;
use crate::kind::DynKind;
use crate::os;
pub(super) use crate::os::now;

static TALLY_DIRECTORY: Directory = Directory::new();
static SCOPE_DIRECTORY: Directory = Directory::new();

// SAFETY: zeros are a free tally.
pub(super) static TALLIES: Blocks<HoldTally> = unsafe { Blocks::new(&TALLY_DIRECTORY) };
// SAFETY: zeros are a free scope.
pub(super) static SCOPES: Blocks<Scope> = unsafe { Blocks::new(&SCOPE_DIRECTORY) };
pub(super) const ENTRIES: Entries = Entries;
pub(super) const INDEX: KeyIndex = KeyIndex;

/// The address of the kind whose peak is watched, or zero. Every hold reads it, so it is apart from
/// [`WATCH`].
pub(super) static WATCHED: AtomicUsize = AtomicUsize::new(0);
// SAFETY: it has only atomic integers.
pub(super) static WATCH: Watch = unsafe { std::mem::zeroed() };

/// Gives the pages of empty slabs back to the kernel. For the collector.
pub(in crate::buffer) fn trim() {
    let entries = (0..Entries::SIZES).map(Entries::pool);
    entries.chain([TALLIES.0, SCOPES.0]).for_each(|pool| pool.trim());
}

/// A pool of `T`s, each of which is charged to a kind.
pub(super) struct Blocks<T>(Pool, PhantomData<fn() -> T>);

impl<T: 'static> Blocks<T> {
    /// # Safety
    /// Zeros are a valid `T`, and the directory is no other pool's.
    const unsafe fn new(directory: &'static Directory) -> Self {
        const { assert!(size_of::<T>() <= 128 && align_of::<T>() <= 128) };
        Self(Pool { directory, block_size: 128, budget: Some(&HOLDS) }, PhantomData)
    }

    /// `None` at the memory limit.
    #[inline]
    pub fn take(&self, kind: &DynKind) -> Option<BlockId> {
        quota::take_for(kind, self.0)
    }

    /// A block that [`take`](Self::take) gave at some time.
    #[inline]
    pub fn get(&self, block: BlockId) -> &'static T {
        // SAFETY: the pool's blocks are aligned, large enough and readable for ever, and hold zeros
        // or a `T`.
        unsafe { &*self.0.address(block).cast() }
    }

    /// # Safety
    /// The block was taken for this kind, and its user is done with it.
    #[inline]
    pub unsafe fn give_back(&self, kind: &DynKind, block: BlockId) {
        // SAFETY: the caller took the block for this kind from this pool, and has finished with it.
        unsafe { quota::give_back_for(kind, self.0, block) }
    }

    /// The blocks that are taken, and perhaps a few that hold only zeros. For the collector.
    pub fn taken(&self) -> impl Iterator<Item = BlockId> + use<T> {
        self.0.taken()
    }
}

/// The entries of keyed holds, in a pool for each size. An entry's number is its block's, followed
/// by two bits for its size.
pub(super) struct Entries;

impl Entries {
    /// The sizes are 2, 4, 8 and 16 words.
    const SIZES: usize = 4;

    /// The pool of entries of `2 << size` words.
    #[inline]
    fn pool(size: usize) -> Pool {
        /// Each has room for 2^23 entries.
        static DIRECTORIES: [Directory<[Slab; 1 << 17]>; Entries::SIZES] =
            [const { Directory::new() }; Entries::SIZES];
        let size = size % Self::SIZES;
        Pool { directory: &DIRECTORIES[size], block_size: 16 << size, budget: Some(&HOLDS) }
    }

    /// Runs `work` on the pool of this size. Only the low two bits count, so an entry's number will
    /// do for `size`. The two common sizes get a branch each, so that the processor can guess the
    /// pool and need not wait for the loads that lead to the size.
    #[inline(always)]
    fn with_pool<R>(size: u32, work: impl Fn(Pool) -> R) -> R {
        match size as usize % Self::SIZES {
            0 => work(Self::pool(0)),
            1 => work(Self::pool(1)),
            size => work(Self::pool(size)),
        }
    }

    /// An entry of at least this many words, from 2 to 16. `None` at the memory limit.
    #[inline]
    pub fn take(&self, kind: &DynKind, words: usize) -> Option<u32> {
        let size = (words - 1).checked_ilog2()?;
        Self::with_pool(
            size,
            #[inline(always)]
            |pool| Some(quota::take_for(kind, pool)?.0 << 2 | (pool.block_size / 16).ilog2()),
        )
    }

    /// An entry that [`take`](Self::take) gave at some time.
    #[inline]
    pub fn words(&self, number: u32) -> &'static [AtomicU64] {
        Self::with_pool(
            number,
            #[inline(always)]
            |pool| {
                let start = pool.address(BlockId(number >> 2)).cast();
                // SAFETY: the pool's blocks are aligned, this long, and readable for ever.
                unsafe { std::slice::from_raw_parts(start, pool.block_size / 8) }
            },
        )
    }

    /// # Safety
    /// The entry was taken for this kind, and its user is done with it.
    #[inline]
    pub unsafe fn give_back(&self, kind: &DynKind, number: u32) {
        let block = BlockId(number >> 2);
        Self::with_pool(
            number,
            #[inline(always)]
            |pool| {
                // SAFETY: the caller took the entry for this kind, and its number says which pool
                // it is from.
                unsafe { quota::give_back_for(kind, pool, block) }
            },
        );
    }
}

/// The filter and the hash tables by which entries are found.
pub(super) struct KeyIndex;

type Bucket = [AtomicU64; 16];

/// How many hash tables there can be. The last has as many slots as there can be entries.
const TABLES: usize = 7;
static STARTS: [AtomicPtr<Bucket>; TABLES] = [const { AtomicPtr::new(ptr::null_mut()) }; TABLES];

impl KeyIndex {
    #[inline(always)]
    pub fn filter(&self, key: u64) -> &'static AtomicU8 {
        stack_recorder_core::engine::key_filter(key)
    }

    /// The hash's bucket in a table. `None` if there is no such table yet.
    #[inline]
    pub fn bucket(&self, table: usize, hash: u64) -> Option<&'static Bucket> {
        buckets(table)?.get(hash as usize % buckets_in(table))
    }

    /// As [`bucket`](Self::bucket), but adds the table if it can.
    #[inline]
    pub fn bucket_or_new(&self, table: usize, hash: u64) -> Option<&'static Bucket> {
        self.bucket(table, hash)
            .or_else(|| add_table(table).and_then(|()| self.bucket(table, hash)))
    }

    pub fn slots(&self) -> impl Iterator<Item = &'static AtomicU64> + use<> {
        (0..TABLES).map_while(buckets).flatten().flatten()
    }
}

const fn buckets_in(table: usize) -> usize {
    512 << (2 * table)
}

#[inline]
fn buckets(table: usize) -> Option<&'static [Bucket]> {
    let start = NonNull::new(STARTS.get(table)?.load(Acquire))?;
    // SAFETY: `add_table` mapped this many buckets, and they are never unmapped.
    Some(unsafe { NonNull::slice_from_raw_parts(start, buckets_in(table)).as_ref() })
}

/// Maps a hash table. These are outside the memory limit: they are never given back, so a charge
/// for them would follow every later recorder. Their size is bounded by that of the entries.
#[cold]
fn add_table(table: usize) -> Option<()> {
    let (link, len) = (STARTS.get(table)?, buckets_in(table) * size_of::<Bucket>());
    let start = os::map(len)?;
    if link.compare_exchange(ptr::null_mut(), start.as_ptr().cast(), AcqRel, Acquire).is_err() {
        // SAFETY: nobody has seen the mapping.
        unsafe { os::unmap(start, len) };
    }
    Some(())
}
