//! A counting filter over the keys of holds. An allocator asks about every block that it frees, and
//! nearly none is held, so the filter answers inline, with one load. Any context.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

/// A heap of 1 GiB sampled each 512 KiB has 2,048 keys, so 3% of other keys get past the filter.
const BITS: u32 = 16;
static COUNTS: [AtomicU8; 1 << BITS] = [const { AtomicU8::new(0) }; 1 << BITS];

/// Counts for each byte of address, in units of 2^-48: the golden ratio divided by 24, or one count
/// for about 15 bytes. No power of two is near a multiple of that, so aligned blocks spread out.
const COUNTS_PER_BYTE: u64 = 0x1142_4fbd_0ff9;

/// The count that the engine keeps above zero while anything is held under this key. Any context.
///
/// The index grows in proportion to the key, and wraps around. So neighbouring blocks, which tend to
/// be freed together, share a cache line of the filter.
#[inline(always)]
pub fn key_filter(key: u64) -> &'static AtomicU8 {
    &COUNTS[(key.wrapping_mul(COUNTS_PER_BYTE) >> (64 - BITS)) as usize]
}

/// False if no kind holds anything under this key. Any context.
#[inline(always)]
pub fn may_be_held(key: u64) -> bool {
    key_filter(key).load(Relaxed) != 0
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn blocks_of_any_alignment_spread_over_the_counts() {
        for shift in 4..=32 {
            let keys = (0..2048).map(|block| 0x7000_0000_0010 + (block << shift));
            let counts = HashSet::<_>::from_iter(keys.map(|key| key_filter(key).as_ptr()));
            assert!(counts.len() > 1024, "{} counts at a stride of 2^{shift}", counts.len());
        }
    }
}
