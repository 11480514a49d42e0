//! Hashing that may run in any context.

use std::hash::{BuildHasher, Hash};

pub(crate) use stack_recorder_core::engine::mix;

/// Hashes a value. The seed is an address, so it differs from run to run wherever addresses are
/// randomized, with nothing to initialize. Any context.
#[inline]
pub(crate) fn of(value: impl Hash) -> u64 {
    static SEED: u8 = 0;
    foldhash::quality::FixedState::with_seed(&raw const SEED as u64).hash_one(value)
}
