//! Perfetto traces, as in `proto/trace.proto`: what the writer in `stream` and the reader agree on,
//! and the reader.
//!
//! A trace is read a packet at a time. `packets` cuts the stream up, `read` follows the recordings
//! in it, `sequence` resolves interned IDs, and `tally` sums the samples into a profile.

#[allow(missing_docs, reason = "proto/trace.proto documents each field")]
pub mod message;
mod modules;
mod options;
mod packets;
mod read;
mod sequence;
mod symbols;
mod tally;

use prost::Message;

pub(super) use options::Options;
pub(super) use packets::{is_foreign, is_ours};
pub(super) use read::read;
pub use symbols::Addresses;

/// The version of the format that is written, and the newest that is understood in full.
pub const VERSION: u32 = 1;

/// The first packet of every recording: an extension that holds only the producer's name.
pub const SIGNATURE: &[u8] = b"\x0a\x13\xc2\x7f\x10\x62\x0estack-recorder";

/// In a packet's `sequence_flags`.
pub const STATE_CLEARED: u32 = 1;

/// In `sample_flags`: the sum of records whose moments are not known.
pub const SUMMED: u32 = 1;
/// In `sample_flags`: a change in what is held.
pub const LEVEL: u32 = 2;
/// In `sample_flags`: the thread is not known.
pub const NO_THREAD: u32 = 4;

/// The kind whose samples are markers, and the label that names each.
pub const MARKERS: (&str, &str) = ("markers", "marker");

/// The labels that tell a sample's process.
pub(super) const PROCESS_ID: &str = "process_id";
pub(super) const PROCESS_NAME: &str = "process_name";

/// What a timeline calls a span or an instant of this kind, whose labels `text` looks up.
pub fn span_title<'a>(kind: &str, text: impl Fn(&str) -> Option<&'a str>) -> String {
    match (text(MARKERS.1).filter(|_| kind == MARKERS.0), text("state")) {
        (Some(marker), _) => marker.into(),
        (None, Some(state)) => format!("{kind}: {state}"),
        (None, None) => kind.into(),
    }
}

impl message::Packet {
    /// Adds this to a trace.
    pub fn append_to(&self, trace: &mut Vec<u8>) {
        trace.push(packets::TAG);
        self.encode_length_delimited(trace).expect("a vector has room for anything");
    }
}

fn text(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}
