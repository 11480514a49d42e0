//! Encodes samples as the packets of a trace, in memory. The caller takes the bytes and writes them.

mod input;
mod interned;
mod sums;
mod tracks;

use std::fmt;
use std::hash::BuildHasher;
use std::time::UNIX_EPOCH;

use foldhash::quality::FixedState;

pub use input::{Frames, Header, Kind, Origin, Process, Resolver, Sample, Thread};
use interned::{SeenMappings, Tables};
pub use sums::Edits;
use sums::Sums;
use tracks::{Span, Tracks};

use super::message::{self, Checkpoint, Extension, Packet, PerfSample};
use super::symbols::{Addresses, from_hex};
use super::{LEVEL, NO_THREAD, OLDEST_READER, SIGNATURE, STATE_CLEARED, SUMMED, VERSION};
use crate::profile::FrameRules;
use crate::profile::{Mapping, Timeline, path};

/// Encodes one recording as a Perfetto trace, which [`Reader`](crate::format::Reader) reads.
///
/// It does no I/O. Packets collect in [`output`](Self::output), which always ends on a whole packet.
/// A recording is samples, with a [`flush_tracks`](Self::flush_tracks) and a
/// [`checkpoint`](Self::checkpoint) now and then. It ends with the names of its
/// [addresses](Self::take_addresses) and a last checkpoint.
pub struct Writer {
    output: Vec<u8>,
    /// How many bytes `take_output` has given out.
    taken: u64,
    /// Set if samples are added up in place.
    sums: Option<Sums>,
    process_id: u32,
    /// The ID of the sequence that has every packet but the samples.
    main_sequence: u32,
    /// One for each kind, in the header's order.
    sequences: Vec<Sequence>,
    tracks: Tracks,
    program: Option<Mapping>,
    frame_rules: FrameRules,
    mappings: SeenMappings,
    table_limit: usize,
    /// The last sample, whose vector of values is used again.
    scratch: PerfSample,
}

/// Each kind has a sequence of packets to itself, because Perfetto names values by sequence.
struct Sequence {
    kind: Kind,
    id: u32,
    /// The position of the kind's first sample type among those of all kinds.
    first_column: usize,
    /// `None` before the kind's first sample, and after the tables were dropped to save memory. The
    /// next sample then starts the sequence afresh.
    tables: Option<Tables>,
}

impl Writer {
    /// Begins a recording. The tables of stacks and labels take about `table_limit` bytes at most.
    /// Beyond that the writer forgets some of them, and defines each again when it is next used.
    pub fn new(header: Header, table_limit: usize) -> Self {
        let since_1970 = header.start_date.duration_since(UNIX_EPOCH);
        let unix_time = since_1970.map_or(0, |time| time.as_nanos() as u64);
        let process_id = header.process.id;
        // Traces can be concatenated, so the IDs of sequences and tracks must differ between them.
        let seed = FixedState::default().hash_one((process_id, header.start, unix_time));
        // 27 bits take four bytes as a varint. Perfetto reserves the sequence IDs 0 and 1.
        let main_sequence = (seed as u32 >> 5) + 2;
        let mut writer = Self {
            output: SIGNATURE.to_vec(),
            taken: 0,
            sums: None,
            process_id,
            main_sequence,
            sequences: Vec::new(),
            tracks: Tracks::new(process_id, seed, main_sequence, header.start),
            program: header.program.clone(),
            frame_rules: header.frame_rules.iter().cloned().collect(),
            mappings: SeenMappings::default(),
            table_limit,
            scratch: PerfSample::default(),
        };
        writer.write_header(&header, unix_time);
        let mut first_column = 0;
        for (kind, id) in header.kinds.into_iter().zip(main_sequence + 1..) {
            let width = kind.sample_types.len();
            writer.tracks.add_counters(&kind, &mut writer.output);
            writer.sequences.push(Sequence { kind, id, first_column, tables: None });
            first_column += width;
        }
        writer
    }

    fn write_header(&mut self, header: &Header, unix_time: u64) {
        let describe = |kind: &Kind| {
            let types = kind.sample_types.iter().cloned();
            message::Kind {
                name: kind.name.clone(),
                sample_types: types
                    .map(|(name, unit)| message::SampleType { name, unit })
                    .collect(),
                timeline: (kind.timeline != Timeline::default())
                    .then(|| kind.timeline.clone().into()),
            }
        };
        let program = header.program.as_ref().map(|mapping| message::Program {
            path: path::to_bytes(&mapping.path),
            build_id: from_hex(&mapping.build_id),
            start: mapping.start,
            end: mapping.limit,
            file_offset: mapping.file_offset,
        });
        let program_path = program.as_ref().map_or(&[][..], |program| &program.path);
        let track = Some(self.tracks.process_track(&header.process, program_path));
        let recording = Some(message::Recording {
            version: VERSION,
            oldest_reader: OLDEST_READER,
            unix_time,
            kinds: header.kinds.iter().map(describe).collect(),
            default_sample_type: header.default_sample_type.clone(),
            thread_labels: header.thread_labels,
            program,
            frame_rules: self.frame_rules.declared().iter().map(ToString::to_string).collect(),
        });
        let packet = Packet {
            timestamp: Some(header.start),
            sequence: self.main_sequence,
            sequence_flags: STATE_CLEARED,
            track,
            extension: Some(Extension { recording, ..Extension::default() }),
            ..Packet::default()
        };
        packet.append_to(&mut self.output);
    }

    /// The packets that the caller has not taken yet.
    #[inline]
    pub fn output(&self) -> &[u8] {
        &self.output
    }

    /// The same, for the caller to take, or to append packets to.
    #[inline]
    pub fn output_mut(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    /// From now on keeps no times, and adds up samples in place. The index of the sums takes at most
    /// `memory_limit` bytes. Beyond that it is emptied, and each sum is begun again further on.
    /// The output must be taken with [`take_output`](Self::take_output) alone.
    #[doc(hidden)]
    pub fn sum_in_place(&mut self, memory_limit: usize) {
        self.sums = Some(Sums::new(memory_limit));
    }

    /// The size of what [`take_output`](Self::take_output) would give.
    #[doc(hidden)]
    #[inline]
    pub fn pending_bytes(&self) -> usize {
        self.output.len() + self.sums.as_ref().map_or(0, |sums| sums.edits.bytes())
    }

    /// Swaps the output for the empty `packets`. Once those are in the file, the edits are to be made.
    #[doc(hidden)]
    pub fn take_output(&mut self, packets: &mut Vec<u8>) -> Edits {
        self.taken += self.output.len() as u64;
        std::mem::swap(&mut self.output, packets);
        self.sums.as_mut().map(|sums| std::mem::take(&mut sums.edits)).unwrap_or_default()
    }

    /// Names a process other than the header's. Call it before that process's first sample.
    pub fn add_process(&mut self, process: &Process) {
        let track = Some(self.tracks.process_track(process, &[]));
        Packet { sequence: self.main_sequence, track, ..Packet::default() }
            .append_to(&mut self.output);
    }

    /// Adds a sample. Those of one thread should come in the order of their times.
    ///
    /// # Panics
    /// If the header has no such kind.
    pub fn add_sample(&mut self, sample: &Sample<'_>, resolver: &mut dyn Resolver) {
        let mut new_sum = None;
        if let Some(sums) = &mut self.sums {
            let key = sums.key(sample);
            if sums.add(key, sample.values) {
                return;
            }
            new_sum = Some((sums, key));
        }
        let out = &mut self.output;
        let Sequence { kind, id, first_column, tables } = &mut self.sequences[sample.kind];
        let tables = tables.get_or_insert_with(|| begin_sequence(kind, *id, sample.kind, out));

        let (mut flags, duration, is_open, cpu, payload) = match sample.origin {
            Origin::Event { duration, is_open, cpu, payload } if new_sum.is_none() => {
                (0, duration, is_open, cpu, payload)
            }
            Origin::Event { .. } | Origin::Sum => (SUMMED, 0, false, None, &[][..]),
            Origin::LevelChange => (LEVEL, 0, false, None, &[][..]),
        };
        let mut packet = Packet { timestamp: Some(sample.end), sequence: *id, ..Packet::default() };
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.cpu = cpu;
        if let Some(thread) = &sample.thread {
            (encoded.pid, encoded.tid) = (thread.process_id, thread.id);
            self.tracks.name_thread(thread, out);
        } else {
            (encoded.pid, encoded.tid) = (self.process_id, self.process_id);
            flags |= NO_THREAD;
        }
        encoded.follower_counts.clear();
        if new_sum.is_some() {
            encoded.timebase_count = None;
        } else if sample.values.iter().all(|&value| value >= 0) {
            encoded.timebase_count = sample.values.first().map(|&value| value as u64);
            encoded.follower_counts.extend(sample.values.iter().skip(1).map(|&value| value as u64));
        } else {
            encoded.timebase_count = None;
            packet.extension_mut().signed_values = sample.values.to_vec();
        }
        if flags != 0 || duration > 0 {
            let extension = packet.extension_mut();
            (extension.sample_flags, extension.duration) = (flags, duration);
        }
        if !payload.is_empty() {
            tables.intern_payload(payload, &mut packet);
        }
        let bytes_before = tables.bytes;
        let label_set =
            tables.intern_labels(sample.labels, resolver, &mut self.mappings, &mut packet);
        encoded.callstack =
            tables.intern_stack(sample.stack, resolver, &mut self.mappings, &mut packet);
        packet.sample = Some(encoded);
        if let Some((sums, key)) = new_sum {
            sums.append((key, sample.values), &packet, (out, self.taken));
        } else {
            packet.append_to(out);
            self.tracks.add_to_counters(*first_column, sample.values);
        }
        self.scratch = packet.sample.unwrap_or_default();

        if flags == 0 && has_slice(kind, sample.values, duration) {
            let span = Span {
                kind: (sample.kind, kind),
                thread: (self.scratch.pid, self.scratch.tid),
                identity: FixedState::default().hash_one((sample.stack, sample.labels)),
                labels: tables.label_set(label_set),
                end: sample.end,
                duration,
                is_open,
            };
            self.tracks.add_span(&span, out);
        }
        if tables.bytes > bytes_before {
            self.limit_tables();
        }
    }

    /// Adds values that are in an earlier trace to the running totals that Perfetto shows.
    ///
    /// # Panics
    /// If the header has no such kind.
    pub fn add_to_totals(&mut self, kind: usize, values: &[i64]) {
        self.tracks.add_to_counters(self.sequences[kind].first_column, values);
    }

    /// Drops the largest sequence's tables if all of them together are over the limit.
    fn limit_tables(&mut self) {
        let tables = self.sequences.iter().flat_map(|sequence| &sequence.tables);
        if tables.map(|tables| tables.bytes).sum::<usize>() > self.table_limit {
            let size = |sequence: &&mut Sequence| sequence.tables.as_ref().map(|of| of.bytes);
            if let Some(largest) = self.sequences.iter_mut().max_by_key(size) {
                largest.tables = None;
            }
        }
    }

    /// Brings Perfetto's running totals up to `time`, and ends the slices that nothing has continued
    /// for a while. With `is_last` it ends them all.
    pub fn flush_tracks(&mut self, time: u64, is_last: bool) {
        self.tracks.flush(time, is_last, &mut self.output);
        self.tracks.limit_thread_names(self.table_limit / 8);
    }

    /// Says which of the header's kinds have no totals, because their sources cannot see what they
    /// measure, and why. It replaces what an earlier call said.
    pub fn set_unseen(&mut self, kinds: &[usize], warnings: Vec<String>) {
        let mut packet = Packet { sequence: self.main_sequence, ..Packet::default() };
        let kinds = kinds.iter().map(|&kind| kind as u32).collect();
        packet.extension_mut().unseen = Some(message::Unseen { kinds, warnings });
        packet.append_to(&mut self.output);
    }

    /// Says that everything recorded before `time` is in the trace. Any `warnings` replace those of
    /// earlier checkpoints. A reader takes a recording without an `is_last` checkpoint for killed.
    pub fn checkpoint(&mut self, time: u64, warnings: Vec<String>, is_last: bool) {
        let mut packet =
            Packet { timestamp: Some(time), sequence: self.main_sequence, ..Packet::default() };
        let has_warnings = !warnings.is_empty();
        packet.extension_mut().checkpoint = Some(Checkpoint { warnings, is_last });
        match &mut self.sums {
            Some(sums) if is_last => sums.last_checkpoint(&packet, (&mut self.output, self.taken)),
            Some(sums) => sums.checkpoint((&packet, has_warnings), (&mut self.output, self.taken)),
            None => packet.append_to(&mut self.output),
        }
    }

    /// The addresses that have come up in stacks since the last call. Looking up their names is
    /// slow, so it is a separate step that does not need the writer.
    pub fn take_addresses(&mut self) -> Addresses {
        let by_mapping = self.mappings.take_addresses(self.program.clone());
        Addresses { by_mapping, frame_rules: self.frame_rules.clone(), ..Addresses::default() }
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("output_bytes", &self.output.len()).finish_non_exhaustive()
    }
}

/// Whether Perfetto shows an event as a slice or an instant, beside its stack.
fn has_slice(kind: &Kind, values: &[i64], duration: u64) -> bool {
    match values.first() {
        Some(0) => duration > 0 && !kind.timeline.has_provisional_spans,
        _ => duration > 0 || kind.timeline.is_markers,
    }
}

/// Writes the packet that clears a sequence and names its values. `index` is the kind's position in
/// the header.
fn begin_sequence(kind: &Kind, id: u32, index: usize, out: &mut Vec<u8>) -> Tables {
    let mut names = kind.sample_types.iter().map(|(name, _)| name.clone());
    let timebase = names.next().map(|name| message::Timebase { name });
    let followers = names.map(|name| message::Follower { name }).collect();
    let packet = Packet {
        sequence: id,
        sequence_flags: STATE_CLEARED,
        defaults: Some(message::Defaults {
            counters: Some(message::Counters { timebase, followers }),
        }),
        extension: Some(Extension { kind: Some(index as u32), ..Extension::default() }),
        ..Packet::default()
    };
    packet.append_to(out);
    Tables::default()
}
