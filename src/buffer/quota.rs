//! Counts the blocks of holds, timed scopes and captured stacks against their kind, so that one kind
//! cannot take all of their share of the memory limit. Any context.

use std::sync::atomic::Ordering::Relaxed;

use super::budget;
use super::pool::{BlockId, Pool};
use crate::kind::{DynKind, KindInternals};

/// The bytes to count against a block's kind, if any. Any context.
///
/// Small blocks come and go with each keyed hold and timed scope. To save two atomic operations on
/// most of them, one block in 16 is charged for 16. That block is picked by a hash of its number,
/// so that kinds which take blocks in turns are charged evenly.
#[inline(always)]
fn charge_of(pool: Pool, block: BlockId) -> Option<usize> {
    if pool.block_size > 128 {
        return Some(pool.block_size);
    }
    (block.0.wrapping_mul(0x9e37_79b9) >> 28 == 15).then_some(pool.block_size * 16)
}

/// Takes a block from a pool that is charged to [`HOLDS`](budget::HOLDS), unless the kind has used up its part of
/// that share. Any context.
#[inline]
pub(super) fn take_for(kind: &DynKind, pool: Pool) -> Option<BlockId> {
    if budget::has_used_its_part(kind.holds().bytes.load(Relaxed)) {
        return None;
    }
    let block = pool.take()?;
    if let Some(bytes) = charge_of(pool, block) {
        kind.holds().bytes.fetch_add(bytes, Relaxed);
    }
    Some(block)
}

/// Any context.
///
/// # Safety
/// [`take_for`] gave the block for this kind and pool, and its user is done with it.
#[inline]
pub(super) unsafe fn give_back_for(kind: &DynKind, pool: Pool, block: BlockId) {
    if let Some(bytes) = charge_of(pool, block) {
        kind.holds().bytes.fetch_sub(bytes, Relaxed);
    }
    // SAFETY: `take_for` took the block from this pool, and the caller has finished with it.
    unsafe { pool.give_back(block) };
}
