//! What only Perfetto's display needs: tracks for the process, its threads, their spans, and each
//! sample type's running total.

use foldhash::HashMap;

use super::interned::LabelSet;
use crate::buffer::Moment;
use crate::format::perfetto::message::{self, Counter, Packet, Track, TrackEvent};
use crate::kind::{DynKind, Unit};
use crate::os::Thread;
use crate::profile::saturate;

const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;

/// Spans of one kind that can show at once on one thread. Finding a lane takes a look at each.
const MAX_LANES: usize = 64;
/// A span that could go on has ended if no piece came for this many nanoseconds.
const STALE: u64 = 500_000_000;

/// The kinds whose sources record a wait in pieces, without knowing which is the last.
const IN_PIECES: [&str; 2] = ["wall", "await"];

/// A track whose slices do not overlap, since Perfetto pairs ends with beginnings by nesting. It
/// draws the lanes of one thread and kind as one track, because they have one name.
struct Lane {
    uuid: u64,
    /// Of its latest piece.
    end: u64,
    /// What the slice is of, if its end has not been written.
    open: Option<u64>,
    /// Its scope was still open, so another piece will come.
    is_reserved: bool,
}

/// A piece of a span, or an instant.
pub(super) struct Piece<'a> {
    pub kind: &'static DynKind,
    pub thread: u32,
    /// Stands for its stack and labels.
    pub identity: u64,
    pub labels: &'a LabelSet,
    pub moment: Moment,
}

struct Total {
    uuid: u64,
    sum: i128,
    written: i128,
}

pub(super) struct Tracks {
    pid: u32,
    sequence: u32,
    /// The process's track. A thread's is this plus its ID, and the others count on from there.
    process: u64,
    last_uuid: u64,
    start: u64,
    threads: HashMap<u32, Thread>,
    /// By thread and kind.
    lanes: HashMap<(u32, &'static str), Vec<Lane>>,
    /// For each sample type.
    totals: Vec<Total>,
}

impl Tracks {
    /// `seed` must differ between recordings, so that their traces can be joined.
    pub fn new(pid: u32, seed: u64, sequence: u32, start: u64) -> Self {
        let process = seed >> 1 | 1;
        let (threads, lanes, totals) = Default::default();
        Self {
            pid,
            sequence,
            process,
            last_uuid: process + (1 << 32),
            start,
            threads,
            lanes,
            totals,
        }
    }

    pub fn process(&self, command_line: &[Vec<u8>], name: &str) -> Track {
        let (pid, command_line) = (self.pid as i32, command_line.to_vec());
        let process = Some(message::Process { pid, command_line, name: name.into() });
        Track { uuid: self.process, process, ..Track::default() }
    }

    /// Names the thread, unless that is the name that it was last given.
    pub fn name_thread(&mut self, thread: Thread, out: &mut Vec<u8>) {
        if self.threads.insert(thread.id(), thread) != Some(thread) {
            let (pid, tid) = (self.pid as i32, thread.id().into());
            let uuid = self.process + u64::from(thread.id());
            let thread = Some(message::Thread { pid, tid, name: thread.name().into() });
            self.describe(Track { uuid, thread, ..Track::default() }, out);
        }
    }

    /// About how much memory [`forget_threads`](Self::forget_threads) would save.
    pub fn thread_bytes(&self) -> usize {
        self.threads.len() * 2 * size_of::<(u32, Thread)>()
    }

    pub fn forget_threads(&mut self) {
        self.threads = HashMap::default();
    }

    pub fn add_totals(&mut self, kind: &DynKind, out: &mut Vec<u8>) {
        for &(name, unit) in kind.sample_types() {
            let counter = Some(match unit {
                Unit::Nanoseconds => Counter { unit: 1, ..Counter::default() },
                Unit::Count => Counter { unit: 2, ..Counter::default() },
                Unit::Bytes => Counter { unit: 3, ..Counter::default() },
                other => Counter { unit: 0, unit_name: other.name().into() },
            });
            self.last_uuid += 1;
            let (uuid, parent, name) =
                (self.last_uuid, self.process, format!("total {name}").into());
            self.describe(Track { uuid, parent, name, counter, ..Track::default() }, out);
            self.totals.push(Total { uuid, sum: 0, written: 0 });
            write_total(self.sequence, self.start, (uuid, 0), out);
        }
    }

    /// `first` is the position of the kind's first sample type.
    pub fn count(&mut self, first: usize, values: &[i64]) {
        for (total, &value) in self.totals[first..].iter_mut().zip(values) {
            total.sum += i128::from(value);
        }
    }

    /// Shows a piece as a slice, or as more of the slice that it adjoins.
    pub fn add_piece(&mut self, piece: &Piece<'_>, out: &mut Vec<u8>) {
        let Moment { end, duration, goes_on, .. } = piece.moment;
        let (start, end) = (end.saturating_sub(duration).max(self.start), end.max(self.start));
        let (sequence, name) = (self.sequence, piece.kind.name());
        let lanes = self.lanes.entry((piece.thread, name)).or_default();
        let is_continued = |lane: &Lane| lane.open == Some(piece.identity) && lane.end == start;
        let continued = lanes.iter().position(is_continued).filter(|_| duration > 0);
        // An instant fits inside any slice.
        let is_free = |lane: &Lane| duration == 0 || (!lane.is_reserved && lane.end <= start);
        // The one that ended last, so as to leave alone those whose next piece is still to come.
        let free =
            || (0..lanes.len()).filter(|&at| is_free(&lanes[at])).max_by_key(|&at| lanes[at].end);
        let index = match continued.or_else(free) {
            Some(index) => index,
            None if lanes.len() == MAX_LANES => return,
            None => {
                self.last_uuid += 1;
                let (uuid, parent) = (self.last_uuid, self.process + u64::from(piece.thread));
                let track = Some(Track { uuid, parent, name: name.into(), ..Track::default() });
                Packet { sequence, track, ..Packet::default() }.append_to(out);
                lanes.push(Lane { uuid, end: 0, open: None, is_reserved: false });
                lanes.len() - 1
            }
        };
        let lane = &mut lanes[index];
        let titled = |r#type, track| TrackEvent {
            r#type,
            track,
            name: piece.labels.title(name),
            annotations: piece.labels.labels.clone(),
            counter_value: None,
        };
        if duration == 0 {
            return write_event(sequence, end, titled(INSTANT, lane.uuid), out);
        }
        if continued.is_none() {
            lane.close(sequence, out);
            write_event(sequence, start, titled(BEGIN, lane.uuid), out);
        }
        (lane.end, lane.open, lane.is_reserved) = (end, Some(piece.identity), goes_on);
        if !goes_on && !IN_PIECES.contains(&name) {
            lane.close(sequence, out);
        }
    }

    /// Writes the totals, and ends the slices that nothing has continued, or at the `last`, all.
    pub fn flush(&mut self, time: u64, last: bool, out: &mut Vec<u8>) {
        for total in self.totals.iter_mut().filter(|total| total.sum != total.written) {
            total.written = total.sum;
            write_total(self.sequence, time, (total.uuid, total.sum), out);
        }
        let age = |lane: &Lane| time.saturating_sub(lane.end);
        self.lanes.retain(|_, lanes| {
            for lane in lanes.iter_mut().filter(|lane| last || age(lane) > STALE) {
                lane.close(self.sequence, out);
            }
            // The thread may be gone. If it is not, it gets new lanes of the same name.
            lanes.iter().any(|lane| age(lane) < 20 * STALE)
        });
    }

    fn describe(&self, track: Track, out: &mut Vec<u8>) {
        Packet { sequence: self.sequence, track: Some(track), ..Packet::default() }.append_to(out);
    }
}

impl Lane {
    fn close(&mut self, sequence: u32, out: &mut Vec<u8>) {
        self.is_reserved = false;
        if self.open.take().is_some() {
            let event = TrackEvent { r#type: END, track: self.uuid, ..TrackEvent::default() };
            write_event(sequence, self.end, event, out);
        }
    }
}

fn write_total(sequence: u32, time: u64, (track, sum): (u64, i128), out: &mut Vec<u8>) {
    let counter_value = Some(saturate(sum));
    let event = TrackEvent { r#type: COUNTER, track, counter_value, ..TrackEvent::default() };
    write_event(sequence, time, event, out);
}

fn write_event(sequence: u32, time: u64, event: TrackEvent, out: &mut Vec<u8>) {
    let (timestamp, track_event) = (Some(time), Some(event));
    Packet { sequence, timestamp, track_event, ..Packet::default() }.append_to(out);
}
