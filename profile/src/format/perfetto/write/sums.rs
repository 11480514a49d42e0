//! A trace without times, whose size does not grow with its length.
//!
//! It has one sample for each kind, stack, set of labels and thread. The values of that sample have a
//! fixed width, and later samples are added to them where they are in the file. The checkpoints are
//! overwritten likewise. The result is an ordinary trace at every moment, so a process that is killed
//! needs no recovery, and one that has lost its access to the folder needs no second file.
//!
//! The kernel copies a write a page at a time, and a fatal signal can end it only between pages. So
//! nothing that crosses the end of a page is ever changed: it is left, and written again further on.

use std::hash::BuildHasher;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use prost::Message;
use prost::encoding::bytes;

use super::input::{Origin, Sample};
use crate::format::perfetto::PACKET_FIELD;
use crate::format::perfetto::message::{EXTENSION_FIELD, Packet, SIGNED_VALUES_FIELD};

/// The smallest page of any system.
const PAGE_BYTES: u64 = 4096;
/// The most that is read, changed and written back at once.
const RUN_BYTES: u64 = 64 << 10;
/// The longest varint. Shorter ones are padded to it, as protobuf allows.
const VALUE_BYTES: usize = 10;

/// A hash of what identifies a sum. It is long enough that no two sums will share one.
pub(super) type SumKey = [u64; 2];

/// Where in the trace the sums and the checkpoints are.
pub(super) struct Sums {
    hashers: [RandomState; 2],
    /// Where the values of each sum begin.
    offsets: HashMap<SumKey, u64>,
    memory_limit: usize,
    /// The latest checkpoint without warnings, and the latest with them.
    checkpoints: [Range<u64>; 2],
    pub edits: Edits,
}

impl Sums {
    pub fn new(memory_limit: usize) -> Self {
        let (hashers, offsets, checkpoints, edits) = Default::default();
        Self { hashers, offsets, memory_limit, checkpoints, edits }
    }

    pub fn key(&self, sample: &Sample<'_>) -> SumKey {
        let thread = sample.thread.map(|thread| (thread.process_id, thread.id, thread.name));
        let is_level = matches!(sample.origin, Origin::LevelChange);
        let identity = (sample.kind, is_level, thread, sample.stack, sample.labels);
        self.hashers.each_ref().map(|hasher| hasher.hash_one(identity))
    }

    /// Adds to a sum, or returns false if the trace does not have it yet.
    pub fn add(&mut self, key: SumKey, values: &[i64]) -> bool {
        let Some(&offset) = self.offsets.get(&key) else { return false };
        let additions = (offset..).step_by(VALUE_BYTES).zip(values.iter().copied());
        self.edits.additions.extend(additions.filter(|&(_, value)| value != 0));
        true
    }

    /// Appends the packet of a new sum to `out`, which begins at `out_offset` in the trace.
    pub fn append(
        &mut self,
        (key, values): (SumKey, &[i64]),
        packet: &Packet,
        (out, out_offset): (&mut Vec<u8>, u64),
    ) {
        // A message that occurs twice is merged, so a second extension puts the values at the very end.
        let padded: Vec<u8> = values.iter().copied().flat_map(encode_value).collect();
        let (mut extension, mut content) = (Vec::new(), packet.encode_to_vec());
        bytes::encode(SIGNED_VALUES_FIELD, &padded, &mut extension);
        bytes::encode(EXTENSION_FIELD, &extension, &mut content);
        bytes::encode(PACKET_FIELD, &content, out);

        let end = out_offset + out.len() as u64;
        let place = end - padded.len() as u64..end;
        if is_in_one_page(&place) {
            // A full table doubles, and has 8 slots and 8 control bytes for every 7 entries.
            let doubled = self.offsets.len() * 2 * (size_of::<(SumKey, u64)>() + 1) * 8 / 7;
            if self.offsets.len() == self.offsets.capacity() && doubled > self.memory_limit {
                self.offsets.clear();
            }
            self.offsets.insert(key, place.start);
        }
    }

    /// Writes a checkpoint over the previous one of its sort if it has the same size. Otherwise
    /// appends it to `out`, which begins at `out_offset` in the trace.
    pub fn checkpoint(
        &mut self,
        (packet, has_warnings): (&Packet, bool),
        (out, out_offset): (&mut Vec<u8>, u64),
    ) {
        let place = &mut self.checkpoints[usize::from(has_warnings)];
        let mut encoded = Vec::new();
        packet.append_to(&mut encoded);
        if place.end - place.start == encoded.len() as u64 && is_in_one_page(place) {
            return self.edits.replacements.push((place.start, encoded));
        }
        let start = out_offset + out.len() as u64;
        *place = start..start + encoded.len() as u64;
        out.append(&mut encoded);
    }

    /// Appends the checkpoint that says that the recording is whole, which nothing will overwrite. That
    /// is true only after the edits, so the packet's last byte, which is `is_last`, is set by one more.
    pub fn last_checkpoint(&mut self, packet: &Packet, (out, out_offset): (&mut Vec<u8>, u64)) {
        packet.append_to(out);
        let at = out.len() - 1;
        let is_last = std::mem::take(&mut out[at]);
        self.edits.replacements.push((out_offset + at as u64, vec![is_last]));
    }
}

fn is_in_one_page(place: &Range<u64>) -> bool {
    place.start % PAGE_BYTES + (place.end - place.start) <= PAGE_BYTES
}

/// Changes to the bytes that a [`Writer`](super::Writer) of sums has already given out.
#[derive(Debug, Default)]
pub struct Edits {
    /// The offset of a value, and what to add to it.
    additions: Vec<(u64, i64)>,
    /// In the order in which they must be made.
    replacements: Vec<(u64, Vec<u8>)>,
}

impl Edits {
    /// About how much memory these take. Zero if there are none.
    pub fn bytes(&self) -> usize {
        let replaced = self.replacements.iter().map(|(_, bytes)| bytes.len());
        size_of_val(&self.additions[..]) + replaced.sum::<usize>()
    }

    /// Makes the changes in a file that holds all of the writer's output, and goes back to its end.
    ///
    /// # Errors
    /// If the file fails.
    pub fn apply(mut self, mut file: impl Read + Write + Seek) -> io::Result<()> {
        if self.bytes() == 0 {
            return Ok(());
        }
        self.additions.sort_unstable();
        let mut bytes = Vec::new();
        let is_near = |a: &(u64, i64), b: &(u64, i64)| {
            b.0 - a.0 <= PAGE_BYTES && a.0 / RUN_BYTES == b.0 / RUN_BYTES
        };
        for run in self.additions.chunk_by(is_near) {
            let (first, last) = (run[0].0, run[run.len() - 1].0);
            bytes.resize((last - first) as usize + VALUE_BYTES, 0);
            file.seek(SeekFrom::Start(first))?;
            file.read_exact(&mut bytes)?;
            for &(offset, addend) in run {
                let value = &mut bytes[(offset - first) as usize..][..VALUE_BYTES];
                value.copy_from_slice(&encode_value(decode_value(value).saturating_add(addend)));
            }
            file.seek(SeekFrom::Start(first))?;
            file.write_all(&bytes)?;
        }
        for (offset, bytes) in self.replacements {
            file.seek(SeekFrom::Start(offset))?;
            file.write_all(&bytes)?;
        }
        file.seek(SeekFrom::End(0)).map(drop)
    }
}

/// As a padded `sint64`.
fn encode_value(value: i64) -> [u8; VALUE_BYTES] {
    let zigzag = (value << 1 ^ value >> 63) as u64;
    let more = |at| if at + 1 < VALUE_BYTES { 0x80 } else { 0 };
    std::array::from_fn(|at| (zigzag >> (7 * at)) as u8 & 0x7f | more(at))
}

fn decode_value(bytes: &[u8]) -> i64 {
    let zigzag = bytes.iter().rev().fold(0, |high: u64, byte| high << 7 | u64::from(byte & 0x7f));
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}
