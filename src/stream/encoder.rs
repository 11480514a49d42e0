//! Turns one recorder's samples into the bytes of a trace, in memory.

use std::time::{SystemTime, UNIX_EPOCH};

use super::interned::{SeenFrames, Tables, extension};
use super::queue::WrittenHolds;
use super::tracks::{Piece, Tracks};
use crate::buffer::Moment;
use crate::collect::Key;
use crate::format::perfetto::message::{self, Checkpoint, Extension, Packet, PerfSample};
use crate::format::perfetto::{Addresses, MARKERS, NO_THREAD, SIGNATURE, STATE_CLEARED, VERSION};
use crate::hash;
use crate::kind::{DynKind, KindInternals};
use crate::os::Thread;
use crate::unwind::modules;

/// What a trace says about its recorder and process.
#[derive(Default)]
pub(crate) struct Header {
    pub kinds: Vec<&'static DynKind>,
    pub default_sample_type: String,
    pub thread_labels: bool,
    pub command_line: Vec<Vec<u8>>,
    /// What an earlier trace has said is held, and this one does not say again.
    pub written_holds: WrittenHolds,
}

/// A sample's particulars.
pub(super) struct Detail<'a> {
    pub moment: Moment,
    pub payload: &'a [u8],
    /// As in `sample_flags`.
    pub flags: u32,
}

/// A kind has a sequence to itself, because that is where Perfetto looks for the names of values.
struct Sequence {
    kind: &'static DynKind,
    id: u32,
    /// The position of its first sample type among all.
    first_column: usize,
    /// `None` until the trace has been told to start it afresh.
    tables: Option<Tables>,
}

pub(super) struct Encoder {
    /// Whole packets that have not been taken yet.
    pub out: Vec<u8>,
    pid: u32,
    /// The sequence of all that is not a sample.
    sequence: u32,
    sequences: Vec<Sequence>,
    tracks: Tracks,
    seen: SeenFrames,
    /// Beyond this much, what was interned is forgotten, and defined again when it is next used.
    table_limit: usize,
    /// Kept for its vector.
    sample: PerfSample,
}

impl Encoder {
    /// Begins the trace.
    pub fn new(header: &Header, (start, date): (u64, SystemTime), table_limit: usize) -> Self {
        let pid = std::process::id();
        let unix_time = date.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64);
        let seed = hash::mix(hash::mix(pid.into(), start), unix_time);
        // Unlike those of any trace that this one is joined to, and in four bytes.
        let sequence = (seed as u32 >> 5) + 2;
        let mut first_column = 0;
        let sequences = header.kinds.iter().zip(sequence + 1..).map(|(&kind, id)| {
            first_column += kind.width();
            Sequence { kind, id, first_column: first_column - kind.width(), tables: None }
        });
        let mut encoder = Self {
            out: SIGNATURE.to_vec(),
            pid,
            sequence,
            sequences: sequences.collect(),
            tracks: Tracks::new(pid, seed, sequence, start),
            seen: SeenFrames::default(),
            table_limit,
            sample: PerfSample::default(),
        };
        encoder.write_header(header, start, unix_time);
        encoder
    }

    fn write_header(&mut self, header: &Header, start: u64, unix_time: u64) {
        let describe = |kind: &&DynKind| {
            let types = kind.sample_types().iter().map(|&(name, unit)| message::SampleType {
                name: name.into(),
                unit: unit.name().into(),
            });
            message::Kind { name: kind.name().into(), sample_types: types.collect() }
        };
        let program = modules::main_program().and_then(modules::get).map(|at| message::Program {
            path: at.path_bytes().into(),
            build_id: at.build_id.clone(),
            start: at.start,
            end: at.limit,
            file_offset: at.file_offset,
        });
        let path = header.command_line.first().map(|first| String::from_utf8_lossy(first));
        let path = path
            .or(program.as_ref().map(|at| String::from_utf8_lossy(&at.path)))
            .unwrap_or_default();
        let name = path.rsplit('/').next().unwrap_or_default();
        let track = Some(self.tracks.process(&header.command_line, name));
        let recording = Some(message::Recording {
            version: VERSION,
            oldest_reader: 1,
            unix_time,
            kinds: header.kinds.iter().map(describe).collect(),
            default_sample_type: header.default_sample_type.clone(),
            thread_labels: header.thread_labels,
            program,
        });
        let packet = Packet {
            timestamp: Some(start),
            sequence: self.sequence,
            sequence_flags: STATE_CLEARED,
            track,
            extension: Some(Extension { recording, ..Extension::default() }),
            ..Packet::default()
        };
        packet.append_to(&mut self.out);
        header.kinds.iter().for_each(|kind| self.tracks.add_totals(kind, &mut self.out));
    }

    pub fn add(&mut self, key: &Key<'_>, values: &[i64], detail: &Detail<'_>) {
        let Some(index) = self.sequences.iter().position(|of| of.kind.is(key.kind)) else { return };
        let Sequence { kind, id, first_column, ref mut tables } = self.sequences[index];
        let tables = tables.get_or_insert_with(|| begin_sequence(kind, id, index, &mut self.out));
        self.tracks.count(first_column, values);

        let Detail { moment, payload, mut flags } = *detail;
        let mut sample = std::mem::take(&mut self.sample);
        (sample.pid, sample.tid, sample.cpu) = (self.pid, key.thread.id(), moment.cpu);
        if key.thread == Thread::UNKNOWN {
            (sample.tid, flags) = (self.pid, flags | NO_THREAD);
        } else {
            self.tracks.name_thread(key.thread, &mut self.out);
        }
        let mut packet = Packet { timestamp: Some(moment.end), sequence: id, ..Packet::default() };
        sample.follower_counts.clear();
        if values.iter().all(|&value| value >= 0) {
            sample.timebase_count = values.first().map(|&value| value as u64);
            sample.follower_counts.extend(values.iter().skip(1).map(|&value| value as u64));
        } else {
            sample.timebase_count = None;
            extension(&mut packet).signed_values = values.to_vec();
        }
        packet.sample = Some(sample);
        if flags != 0 || moment.duration > 0 {
            let extension = extension(&mut packet);
            (extension.sample_flags, extension.duration) = (flags, moment.duration);
        }
        if !payload.is_empty() {
            tables.refer_to_payload(payload, &mut packet);
        }
        let bytes = tables.bytes;
        let labels = tables.refer_to((key.frames, key.labels), &mut self.seen, &mut packet);
        packet.append_to(&mut self.out);
        self.sample = packet.sample.unwrap_or_default();

        // The last piece of a marked span may have no length either, but it has no count.
        let is_marker = || kind.name() == MARKERS.0 && values.first() != Some(&0);
        // Each branch of a task's wait has its slice from the first value, `await_branches`.
        let is_drawn_already = || values.first() == Some(&0) && kind.name() == "await";
        if flags == 0 && (moment.duration > 0 || is_marker()) && !is_drawn_already() {
            let (thread, identity) = (key.thread.id(), hash::of((key.frames, key.labels)));
            let piece = Piece { kind, thread, identity, labels: tables.label_set(labels), moment };
            self.tracks.add_piece(&piece, &mut self.out);
        }
        if tables.bytes > bytes {
            self.limit_tables();
        }
    }

    /// Adds values that an earlier trace has to the running totals that viewers show.
    pub fn add_to_totals(&mut self, kind: &DynKind, values: &[i64]) {
        if let Some(sequence) = self.sequences.iter().find(|of| of.kind.is(kind)) {
            self.tracks.count(sequence.first_column, values);
        }
    }

    fn limit_tables(&mut self) {
        let tables = self.sequences.iter().flat_map(|sequence| &sequence.tables);
        if tables.map(|tables| tables.bytes).sum::<usize>() > self.table_limit {
            let size = |sequence: &&mut Sequence| sequence.tables.as_ref().map(|of| of.bytes);
            if let Some(largest) = self.sequences.iter_mut().max_by_key(size) {
                largest.tables = None;
            }
        }
    }

    /// Brings the display up to `time`. After the `last`, no span is left open.
    pub fn flush_tracks(&mut self, time: u64, last: bool) {
        self.tracks.flush(time, last, &mut self.out);
        if self.tracks.thread_bytes() > self.table_limit / 8 {
            self.tracks.forget_threads();
        }
    }

    pub fn checkpoint(&mut self, time: u64, checkpoint: Checkpoint) {
        let extension = Some(Extension { checkpoint: Some(checkpoint), ..Extension::default() });
        Packet { timestamp: Some(time), sequence: self.sequence, extension, ..Packet::default() }
            .append_to(&mut self.out);
    }

    pub fn take_addresses(&mut self) -> Addresses {
        std::mem::take(&mut self.seen).into_addresses()
    }
}

fn begin_sequence(kind: &DynKind, id: u32, index: usize, out: &mut Vec<u8>) -> Tables {
    let mut names = kind.sample_types().iter().map(|&(name, _)| name.to_owned());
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
