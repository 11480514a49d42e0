//! Hashing of a few words, which may run in any context.

use std::hash::{Hash, Hasher};

/// Mixes two words into one. Any context.
#[inline(always)]
pub fn mix(a: u64, b: u64) -> u64 {
    // The constants are the first hexadecimal digits of pi. They keep zero, the commonest input,
    // from wiping out the other factor.
    let product =
        ((a ^ 0x243f_6a88_85a3_08d3) as u128).wrapping_mul((b ^ 0x1319_8a2e_0370_7344) as u128);
    product as u64 ^ (product >> 64) as u64
}

/// Hashes a value with [`mix`], a word at a time. The seed is an address, so it differs from run to
/// run wherever addresses are randomized, with nothing to initialize. Any context.
#[inline]
pub(crate) fn of(value: impl Hash) -> u64 {
    let mut hasher = Mixer(0);
    value.hash(&mut hasher);
    hasher.finish()
}

struct Mixer(u64);

impl Hasher for Mixer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        static SEED: u8 = 0;
        for chunk in bytes.chunks(8) {
            let word = match chunk.try_into() {
                Ok(whole) => u64::from_le_bytes(whole),
                Err(_) => chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            // One value of `mix`'s second argument gives zero, and would wipe out the words before
            // it. The seed keeps that value from being known in advance.
            self.0 = mix(self.0, word ^ &raw const SEED as u64);
        }
    }

    #[inline]
    fn finish(&self) -> u64 {
        mix(self.0, 0)
    }
}
