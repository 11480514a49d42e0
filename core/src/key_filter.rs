//! A counting filter over the keys of holds. An allocator asks about every block that it frees, and
//! nearly none is held, so the filter answers inline, with one load. Any context.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A heap of 1 GiB sampled each 512 KiB has 2,048 keys, so 3% of other keys get past the filter.
const BITS: u32 = 16;
static COUNTS: [AtomicU8; 1 << BITS] = [const { AtomicU8::new(0) }; 1 << BITS];

/// The count that the engine keeps above zero while anything is held under this key. Any context.
///
/// Neighbouring blocks, which tend to be freed together, share a cache line of the filter: only the
/// mebibyte that they are in is hashed, and each 16 bytes of it have a count.
#[inline(always)]
pub fn key_filter(key: u64) -> &'static AtomicU8 {
    let region = (key >> (BITS + 4)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &COUNTS[((region >> (64 - BITS)) ^ (key >> 4)) as usize % COUNTS.len()]
}

/// False if no kind holds anything under this key. Any context.
#[inline(always)]
pub(crate) fn may_be_held(key: u64) -> bool {
    key_filter(key).load(Relaxed) != 0
}
