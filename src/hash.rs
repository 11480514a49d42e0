//! Hashing that may run in any context.

use std::hash::{BuildHasher, Hash, Hasher};

pub(crate) use stack_recorder_core::engine::mix;

/// A new hasher. Its seed is an address, so it differs from run to run wherever addresses are
/// randomized, with nothing to initialize. Any context.
#[inline]
pub(crate) fn hasher() -> impl Hasher {
    static SEED: u8 = 0;
    foldhash::quality::FixedState::with_seed(&raw const SEED as u64).build_hasher()
}

/// Hashes one value with a [`hasher`]. Any context.
#[inline]
pub(crate) fn of(value: impl Hash) -> u64 {
    let mut hasher = hasher();
    value.hash(&mut hasher);
    hasher.finish()
}
