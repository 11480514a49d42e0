//! Perfetto's tracks: one for each process and thread, some for the slices on each thread, and a
//! counter for the running total of each sample type. Our reader takes only the names of processes
//! and threads from them.

use foldhash::HashMap;

use super::input::{Kind, Process, Thread};
use super::interned::LabelSet;
use crate::format::perfetto::message::{self, Counter, Packet, Track, TrackEvent};
use crate::profile::saturate;

// The values of `TrackEvent::type`.
const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;

/// The most slices of one kind that show at once on one thread. Each span is compared with all of them.
const MAX_SLICE_TRACKS: usize = 64;
/// A slice is ended if nothing has continued it for this many nanoseconds.
const STALE_NANOS: u64 = 500_000_000;
/// A thread's slice tracks are forgotten after this long without a span, since the thread may be
/// gone. If it is not, it gets new tracks of the same name.
const FORGET_NANOS: u64 = 20 * STALE_NANOS;

/// A track whose slices do not overlap, because Perfetto pairs ends with beginnings by their nesting.
/// The slice tracks of one thread and kind have the same name, so Perfetto draws them as one.
struct SliceTrack {
    uuid: u64,
    /// When its latest span ended.
    end: u64,
    /// The [`Span::identity`] of the slice whose end has not been written, if there is one.
    open_slice: Option<u64>,
    /// Its latest span is still open, so the track is kept free for the next piece.
    is_reserved: bool,
}

/// A sample that is shown as a slice, as more of a slice, or without a duration as an instant.
pub(super) struct Span<'a> {
    /// The kind, after its position in the header.
    pub kind: (usize, &'a Kind),
    /// The IDs of the process and the thread.
    pub thread: (u32, u32),
    /// A hash of the stack and the labels. Only spans with the same identity are joined.
    pub identity: u64,
    pub labels: &'a LabelSet,
    pub end: u64,
    pub duration: u64,
    /// Another piece of the same span will follow.
    pub is_open: bool,
}

/// The running total of one sample type.
struct Total {
    uuid: u64,
    sum: i128,
    /// The last sum that the trace was given.
    written: i128,
}

pub(super) struct Tracks {
    sequence: u32,
    /// The ID of the header's process.
    process_id: u32,
    /// The UUID of the header's process. `thread_uuid` counts on from this.
    first_uuid: u64,
    /// All other tracks are numbered in order, above that process's threads. `None` before the first process.
    last_uuid: Option<u64>,
    /// When the recording began. No slice starts earlier.
    start: u64,
    /// By thread ID, the process ID and the name that the trace last gave the thread.
    thread_names: HashMap<u32, (u32, Box<str>)>,
    /// By the thread's UUID and the kind's position in the header.
    slice_tracks: HashMap<(u64, usize), Vec<SliceTrack>>,
    /// One for each sample type.
    totals: Vec<Total>,
}

impl Tracks {
    /// `seed` must differ between recordings, so that their traces can be concatenated.
    pub fn new(process_id: u32, seed: u64, sequence: u32, start: u64) -> Self {
        let (thread_names, slice_tracks, totals) = Default::default();
        let (first_uuid, last_uuid) = (seed >> 1 | 1, None);
        Self {
            sequence,
            process_id,
            first_uuid,
            last_uuid,
            start,
            thread_names,
            slice_tracks,
            totals,
        }
    }

    /// The track of a process, which is named after `program` if it has no command line.
    pub fn process_track(&mut self, process: &Process, program: &[u8]) -> Track {
        let path =
            String::from_utf8_lossy(process.command_line.first().map_or(program, |word| word));
        let name = path.rsplit('/').next().unwrap_or_default().into();
        let (pid, command_line) = (process.id as i32, process.command_line.clone());
        let process = Some(message::Process { pid, command_line, name });
        Track { uuid: next_uuid(self.first_uuid, &mut self.last_uuid), process, ..Track::default() }
    }

    /// Threads of different processes may have the same ID, as in two PID namespaces. So those of other
    /// processes than the header's get a range for each process, far above all the other tracks.
    fn thread_uuid(&self, (process_id, thread_id): (u32, u32)) -> u64 {
        let range =
            if process_id == self.process_id { 0 } else { (1 << 8) + u64::from(process_id) };
        self.first_uuid.wrapping_add(range << 32 | u64::from(thread_id))
    }

    /// Describes the thread, unless the trace already has it under this name.
    pub fn name_thread(&mut self, thread: &Thread<'_>, out: &mut Vec<u8>) {
        let known = self.thread_names.get(&thread.id);
        if known.is_some_and(|(id, name)| *id == thread.process_id && **name == *thread.name) {
            return;
        }
        self.thread_names.insert(thread.id, (thread.process_id, thread.name.into()));
        let (pid, tid) = (thread.process_id as i32, thread.id.into());
        let uuid = self.thread_uuid((thread.process_id, thread.id));
        let thread = Some(message::Thread { pid, tid, name: thread.name.into() });
        write_track(self.sequence, Track { uuid, thread, ..Track::default() }, out);
    }

    /// Forgets the names of all threads if they take more than about `limit` bytes. Each thread is
    /// then described again at its next sample.
    pub fn limit_thread_names(&mut self, limit: usize) {
        const BYTES_EACH: usize = 96;
        if self.thread_names.len() * BYTES_EACH > limit {
            self.thread_names = HashMap::default();
        }
    }

    /// Adds a counter for each of the kind's sample types, at zero.
    pub fn add_counters(&mut self, kind: &Kind, out: &mut Vec<u8>) {
        for (name, unit) in &kind.sample_types {
            let counter = Some(match unit.as_str() {
                "nanoseconds" => Counter { unit: 1, ..Counter::default() },
                "count" => Counter { unit: 2, ..Counter::default() },
                "bytes" => Counter { unit: 3, ..Counter::default() },
                other => Counter { unit: 0, unit_name: other.into() },
            });
            let uuid = next_uuid(self.first_uuid, &mut self.last_uuid);
            let (parent, name) = (self.first_uuid, format!("total {name}").into());
            write_track(
                self.sequence,
                Track { uuid, parent, name, counter, ..Track::default() },
                out,
            );
            self.totals.push(Total { uuid, sum: 0, written: 0 });
            write_total(self.sequence, self.start, uuid, 0, out);
        }
    }

    /// `first_column` is the position of the kind's first sample type among those of all kinds.
    pub fn add_to_counters(&mut self, first_column: usize, values: &[i64]) {
        for (total, &value) in self.totals[first_column..].iter_mut().zip(values) {
            total.sum += i128::from(value);
        }
    }

    /// Shows a span as a new slice, or as more of the slice that it adjoins.
    pub fn add_span(&mut self, span: &Span<'_>, out: &mut Vec<u8>) {
        let Span { kind: (kind_index, kind), end, duration, is_open, .. } = *span;
        let (start, end) = (end.saturating_sub(duration).max(self.start), end.max(self.start));
        let sequence = self.sequence;
        let parent = self.thread_uuid(span.thread);
        let tracks = self.slice_tracks.entry((parent, kind_index)).or_default();
        let adjoins =
            |track: &SliceTrack| track.open_slice == Some(span.identity) && track.end == start;
        let continued = tracks.iter().position(adjoins).filter(|_| duration > 0);
        // An instant fits inside any slice.
        let is_free =
            |track: &SliceTrack| duration == 0 || (!track.is_reserved && track.end <= start);
        // Take the free track that ended last. One that ended earlier may yet get an adjoining span.
        let free = || {
            (0..tracks.len()).filter(|&at| is_free(&tracks[at])).max_by_key(|&at| tracks[at].end)
        };
        let index = match continued.or_else(free) {
            Some(index) => index,
            None if tracks.len() == MAX_SLICE_TRACKS => return,
            None => {
                let uuid = next_uuid(self.first_uuid, &mut self.last_uuid);
                let name = kind.name.as_str().into();
                write_track(sequence, Track { uuid, parent, name, ..Track::default() }, out);
                tracks.push(SliceTrack { uuid, end: 0, open_slice: None, is_reserved: false });
                tracks.len() - 1
            }
        };
        let track = &mut tracks[index];
        let titled = |r#type, track| TrackEvent {
            r#type,
            track,
            name: span.labels.title(kind),
            annotations: span.labels.labels.clone(),
            counter_value: None,
        };
        if duration == 0 {
            return write_event(sequence, end, titled(INSTANT, track.uuid), out);
        }
        if continued.is_none() {
            track.end_slice(sequence, out);
            write_event(sequence, start, titled(BEGIN, track.uuid), out);
        }
        (track.end, track.open_slice, track.is_reserved) = (end, Some(span.identity), is_open);
        if !is_open && !kind.timeline.joins_spans {
            track.end_slice(sequence, out);
        }
    }

    /// Writes the totals that have changed, and ends the stale slices. With `is_last` it ends all.
    pub fn flush(&mut self, time: u64, is_last: bool, out: &mut Vec<u8>) {
        for total in self.totals.iter_mut().filter(|total| total.sum != total.written) {
            total.written = total.sum;
            write_total(self.sequence, time, total.uuid, total.sum, out);
        }
        let age = |track: &SliceTrack| time.saturating_sub(track.end);
        self.slice_tracks.retain(|_, tracks| {
            for track in tracks.iter_mut().filter(|track| is_last || age(track) > STALE_NANOS) {
                track.end_slice(self.sequence, out);
            }
            tracks.iter().any(|track| age(track) < FORGET_NANOS)
        });
    }
}

impl SliceTrack {
    fn end_slice(&mut self, sequence: u32, out: &mut Vec<u8>) {
        self.is_reserved = false;
        if self.open_slice.take().is_some() {
            let event = TrackEvent { r#type: END, track: self.uuid, ..TrackEvent::default() };
            write_event(sequence, self.end, event, out);
        }
    }
}

/// The first call gives `first` itself. Later ones count up from above the range of thread IDs.
fn next_uuid(first: u64, last: &mut Option<u64>) -> u64 {
    let uuid = last.map_or(first, |last| last.max(first + (1 << 32)) + 1);
    *last.insert(uuid)
}

fn write_track(sequence: u32, track: Track, out: &mut Vec<u8>) {
    Packet { sequence, track: Some(track), ..Packet::default() }.append_to(out);
}

fn write_total(sequence: u32, time: u64, track: u64, sum: i128, out: &mut Vec<u8>) {
    let counter_value = Some(saturate(sum));
    let event = TrackEvent { r#type: COUNTER, track, counter_value, ..TrackEvent::default() };
    write_event(sequence, time, event, out);
}

fn write_event(sequence: u32, time: u64, event: TrackEvent, out: &mut Vec<u8>) {
    let (timestamp, track_event) = (Some(time), Some(event));
    Packet { sequence, timestamp, track_event, ..Packet::default() }.append_to(out);
}
