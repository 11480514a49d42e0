//! Perfetto traces. [`Writer`] encodes one from plain data, and [`Reader`](super::Reader) reads it.
//!
//! `proto/trace.proto` in the repository describes every field. This file has the constants on which
//! the writer and the reader agree.

mod message;
mod read;
mod symbols;
mod write;

pub(super) use read::{Options, copy, is_foreign, is_ours, read};
pub use symbols::Addresses;
#[doc(hidden)]
pub use write::Edits;
pub use write::{Frames, Header, Kind, Origin, Process, Resolver, Sample, Thread, Writer};

/// The version of the format that is written, and the newest that is read in full.
const VERSION: u32 = 2;

/// The oldest version whose reader gets the right sums from what is written.
const OLDEST_READER: u32 = 1;

/// The first packet of every recording: an extension that holds only the producer's name.
const SIGNATURE: &[u8] = b"\x0a\x13\xc2\x7f\x10\x62\x0estack-recorder";

/// A trace is a message in which this field repeats, once for each packet.
const PACKET_FIELD: u32 = 1;

/// In a packet's `sequence_flags`: the sequence forgets what it has interned.
const STATE_CLEARED: u32 = 1;

/// In `sample_flags`: the sum of records whose times are not known.
const SUMMED: u32 = 1;
/// In `sample_flags`: a change in what is held.
const LEVEL: u32 = 2;
/// In `sample_flags`: the thread is not known.
const NO_THREAD: u32 = 4;
