//! Reads a trace, ours or another producer's, one packet at a time.
//!
//! `packets` splits the input, and `decoder` follows the recordings in it.
//! `migrate` brings an old header up to date, `sequence` resolves interned IDs, `modules` collects
//! mappings and symbols, and `totals` sums the samples into a profile.

mod decoder;
mod migrate;
mod modules;
mod options;
mod packets;
mod sequence;
mod totals;

pub(in crate::format) use decoder::{copy, read};
pub(in crate::format) use options::Options;
pub(in crate::format) use packets::{is_foreign, is_ours};
