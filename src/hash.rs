//! Hashing that may run in any context.

use std::hash::{BuildHasher, Hash};

/// Mixes two words into one. Any context.
#[inline(always)]
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    // The constants are the first hexadecimal digits of pi. They keep zero, the commonest input,
    // from wiping out the other factor.
    let product =
        ((a ^ 0x243f_6a88_85a3_08d3) as u128).wrapping_mul((b ^ 0x1319_8a2e_0370_7344) as u128);
    product as u64 ^ (product >> 64) as u64
}

/// Hashes a value. The seed is an address, so it differs from run to run wherever addresses are
/// randomized, with nothing to initialize. Any context.
#[inline]
pub(crate) fn of(value: impl Hash) -> u64 {
    static SEED: u8 = 0;
    foldhash::quality::FixedState::with_seed(&raw const SEED as u64).hash_one(value)
}
