//! A pool for blocks that come and go with every request. It is split into shards, so that threads
//! seldom share the word from which they take one. Any context, except what says otherwise.

use std::marker::PhantomData;
use std::ptr;

use super::budget::Budget;
use super::pool::{BlockId, Directory, Pool, Slab};
use crate::os;

const SHARD_BITS: u32 = 4;
const SHARDS: usize = 1 << SHARD_BITS;
/// The slabs of a shard, which then holds 2^18 blocks. A thread whose own is full uses the next.
const SLAB_BITS: u32 = 12;
const BLOCK_BITS: u32 = SLAB_BITS + 6;

/// What a [`ShardedPool`] holds.
///
/// # Safety
/// Zeros are a valid value, and so is whatever a block's last user left in it. The size is a power
/// of two, from 16 bytes to 1 KiB.
pub(crate) unsafe trait Pooled: Sync + 'static {
    /// What the blocks are charged to. `None` for no limit.
    fn budget() -> Option<&'static Budget>;
}

/// A block's shard, and then its number there.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub u32);

/// Like any [`Pool`], it never unmaps a block.
pub(crate) struct ShardedPool<T>([Directory<[Slab; 1 << SLAB_BITS]>; SHARDS], PhantomData<T>);

impl<T: Pooled> ShardedPool<T> {
    pub const fn new() -> Self {
        const { assert!(size_of::<T>().is_power_of_two()) };
        Self([const { Directory::new() }; SHARDS], PhantomData)
    }

    #[inline(always)]
    fn shard(&'static self, shard: usize) -> Pool {
        Pool { directory: &self.0[shard % SHARDS], block_size: size_of::<T>(), budget: T::budget() }
    }

    #[inline(always)]
    fn block(pool: Pool, block: BlockId) -> &'static T {
        // SAFETY: the pool has given this block at some time, so it is mapped for ever. It is aligned to
        // its size, and `Pooled` makes its bytes a valid value.
        unsafe { &*pool.address(block).cast() }
    }

    /// `None` at the memory limit.
    #[inline(always)]
    pub fn take(&'static self) -> Option<(Place, &'static T)> {
        let thread = ptr::from_ref(os::local()).addr() as u64;
        let home = (thread.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARD_BITS)) as usize;
        self.take_from(home).or_else(|| self.take_elsewhere(home))
    }

    #[inline(always)]
    fn take_from(&'static self, shard: usize) -> Option<(Place, &'static T)> {
        let pool = self.shard(shard);
        let block = pool.take()?;
        Some((Place((shard as u32) << BLOCK_BITS | block.0), Self::block(pool, block)))
    }

    #[cold]
    fn take_elsewhere(&'static self, home: usize) -> Option<(Place, &'static T)> {
        (1..SHARDS).find_map(|step| self.take_from((home + step) % SHARDS))
    }

    /// # Safety
    /// [`take`](Self::take) gave the place, and its user is done with it.
    #[inline(always)]
    pub unsafe fn give_back(&'static self, Place(place): Place) {
        let block = BlockId(place & ((1 << BLOCK_BITS) - 1));
        // SAFETY: the block came from this shard, and the caller has finished with it.
        unsafe { self.shard((place >> BLOCK_BITS) as usize).give_back(block) };
    }

    /// The blocks that are taken, and perhaps a few that are not.
    pub fn taken(&'static self) -> impl Iterator<Item = &'static T> {
        let pools = (0..SHARDS).map(|shard| self.shard(shard));
        pools.flat_map(|pool| pool.taken().map(move |block| Self::block(pool, block)))
    }

    /// Gives the pages of unused blocks back to the kernel. For one thread at a time.
    pub fn trim(&'static self) {
        (0..SHARDS).for_each(|shard| self.shard(shard).trim());
    }
}
