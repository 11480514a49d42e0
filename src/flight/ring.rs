//! The samples of the last seconds, within a limit on bytes.
//!
//! The ring is a queue of *segments*. Each has its own table of stacks and labels, so that dropping the
//! oldest frees all that it needed. Only the newest is written, so a dump shares the others without a copy.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use prost::Message;

use crate::buffer::{CollectedSample, Individual, Moment, budget};
use crate::collect::{DataLoss, LevelSet, Settings, TraceSink};
use crate::kind::{DynKind, KindInternals};
use crate::os::{self, Thread, lock};
use crate::profile::table::{Lists, Rows};
use crate::sampling::Chance;
use crate::stream::Header;

/// A segment has at most this part of the window, and of the bytes.
const SEGMENTS: u64 = 16;

/// What most samples of a segment share. The numbers are in `Header::kinds` and in `Segment::words`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    kind: usize,
    thread: Thread,
    frames: u32,
    labels: u32,
}

/// One sample, which takes about 25 bytes when it is encoded.
#[derive(Message)]
struct Entry {
    #[prost(uint32, tag = "1")]
    key: u32,
    /// Its end, in nanoseconds after the segment's `opened`. `None` for a sum.
    #[prost(sint64, optional, tag = "2")]
    end: Option<i64>,
    #[prost(uint64, tag = "3")]
    duration: u64,
    #[prost(sint64, repeated, tag = "4")]
    values: Vec<i64>,
    #[prost(uint32, optional, tag = "5")]
    cpu: Option<u32>,
    #[prost(bool, tag = "6")]
    is_open: bool,
    #[prost(bytes = "vec", tag = "7")]
    payload: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Segment {
    /// When its first sample came, on the monotonic clock. No sample of an earlier segment ends later.
    opened: u64,
    words: Lists<u64>,
    keys: Rows<Key>,
    table_bytes: usize,
    entries: Vec<u8>,
}

impl Segment {
    fn opened_now() -> Self {
        Self { opened: os::now(), ..Self::default() }
    }

    fn bytes(&self) -> usize {
        self.table_bytes + self.entries.capacity()
    }

    /// `entry` is room that is used again for each sample.
    fn add(&mut self, kind: usize, sample: &CollectedSample<'_>, entry: &mut Entry) {
        // The tables and their indexes double as they grow.
        let [frames, labels] = [sample.frames, sample.labels].map(|words| {
            let (known, id) = (self.words.len(), self.words.intern(words));
            self.table_bytes += if id < known { 0 } else { 2 * (size_of_val(words) + 16) };
            id
        });
        let known = self.keys.len();
        entry.key = self.keys.intern(Key { kind, thread: sample.thread, frames, labels });
        self.table_bytes += if entry.key < known { 0 } else { 2 * (size_of::<Key>() + 8) };

        let moment = sample.individual.and_then(|individual| individual.moment);
        entry.end = moment.map(|moment| moment.end.wrapping_sub(self.opened) as i64);
        (entry.duration, entry.cpu, entry.is_open) =
            moment.map_or((0, None, false), |it| (it.duration, it.cpu, it.is_open));
        sample.values.clone_into(&mut entry.values);
        sample.individual.map_or(&[][..], |it| it.payload).clone_into(&mut entry.payload);
        // A vector has room for any message.
        let _ = entry.encode_length_delimited(&mut self.entries);
    }

    /// A sum is given as an instant at the time when the segment was opened.
    pub fn for_each(&self, header: &Header, mut visit: impl FnMut(&CollectedSample<'_>)) {
        let (mut rest, mut entry) = (&self.entries[..], Entry::default());
        while !rest.is_empty() && entry.merge_length_delimited(&mut rest).is_ok() {
            let Key { kind, thread, frames, labels } = *self.keys.get(entry.key);
            let Entry { duration, cpu, is_open, ref payload, .. } = entry;
            let end = self.opened.wrapping_add_signed(entry.end.unwrap_or(0));
            let moment = Some(Moment { end, duration, cpu, is_open });
            visit(&CollectedSample {
                frames: self.words.get(frames),
                labels: self.words.get(labels),
                thread,
                individual: Some(Individual { moment, chance: Chance::CERTAIN, payload }),
                ..CollectedSample::at(None, header.kinds[kind].0, &entry.values)
            });
            entry.clear();
        }
    }
}

/// The ring at one moment.
pub(super) struct Contents {
    /// From when the segments have every sample, on the monotonic clock, and the date of that time.
    pub start: (u64, SystemTime),
    /// Whether samples of the window were dropped for lack of room.
    pub is_cut_short: bool,
    pub segments: Vec<Arc<Segment>>,
    /// The states of the holds and of the running operations.
    pub levels: [Segment; 3],
    pub losses: Vec<(&'static DynKind, DataLoss, u64)>,
}

#[derive(Default)]
struct State {
    /// When the recorder began, or when the segment after the last dropped one was opened.
    complete_from: u64,
    /// Whether that one was dropped for lack of room.
    was_full: bool,
    began: u64,
    closed: VecDeque<Arc<Segment>>,
    closed_bytes: usize,
    newest: Segment,
    entry: Entry,
    /// `Some` while a dump collects them.
    levels: Option<Levels>,
    /// Each with the time of its latest count.
    losses: Vec<(&'static DynKind, DataLoss, u64, u64)>,
}

/// Both are indexed by `LevelSet`. A profile may report a set meanwhile too, so the latest state counts.
#[derive(Default)]
struct Levels {
    next: [Segment; 3],
    complete: [Segment; 3],
}

pub(crate) struct Ring {
    /// In nanoseconds.
    window: u64,
    byte_limit: usize,
    pub(super) header: Header,
    pub(super) settings: Settings,
    state: Mutex<State>,
}

impl Ring {
    pub(super) fn new(window: Duration, header: Header, settings: Settings) -> Self {
        let window = window.as_nanos().try_into().unwrap_or(u64::MAX);
        let byte_limit = budget::trace_share(settings.memory_limit);
        Self { window, byte_limit, header, settings, state: Mutex::default() }
    }

    fn kind_index(&self, kind: &DynKind) -> Option<usize> {
        self.header.kinds.iter().position(|(known, _)| known.is(kind))
    }

    /// Closes the newest segment, and drops those that are too many, or too old for a dump that ends at
    /// `dump_end`.
    fn rotate(&self, state: &mut State, dump_end: u64) {
        let mut full = std::mem::replace(&mut state.newest, Segment::opened_now());
        full.entries.shrink_to_fit();
        full.words.drop_index();
        full.keys.drop_index();
        state.closed_bytes += full.bytes();
        state.closed.push_back(Arc::new(full));
        let (now, room) = (state.newest.opened, self.byte_limit - self.byte_limit / 8);
        while let Some(oldest) = state.closed.front() {
            let end = state.closed.get(1).map_or(now, |next| next.opened);
            let is_wanted = end > dump_end.saturating_sub(self.window);
            if state.closed_bytes <= room && is_wanted {
                break;
            }
            state.was_full = is_wanted;
            (state.closed_bytes, state.complete_from) = (state.closed_bytes - oldest.bytes(), end);
            state.closed.pop_front();
        }
    }

    /// Has the ring take the levels that are reported from now until [`contents`](Self::contents).
    pub(super) fn collect_levels(&self) {
        lock(&self.state).levels = Some(Levels::default());
    }

    pub(super) fn contents(&self, end: u64) -> Contents {
        let state = &mut *lock(&self.state);
        self.rotate(state, end);
        let wanted = end.saturating_sub(self.window).max(state.began);
        let start = wanted.max(state.complete_from).min(end);
        let date = SystemTime::now() - Duration::from_nanos(os::now() - start);
        let losses = state.losses.iter().filter(|&&(.., latest)| latest >= start);
        Contents {
            start: (start, date),
            is_cut_short: start > wanted && state.was_full,
            segments: state.closed.iter().cloned().collect(),
            levels: state.levels.take().unwrap_or_default().complete,
            losses: losses.map(|&(kind, loss, count, _)| (kind, loss, count)).collect(),
        }
    }
}

impl TraceSink for Ring {
    fn has_times(&self) -> bool {
        true
    }

    fn begin(&self, (start, _): (u64, SystemTime)) {
        let newest = Segment { opened: start, ..Segment::default() };
        *lock(&self.state) =
            State { began: start, complete_from: start, newest, ..State::default() };
    }

    fn add(&self, sample: &CollectedSample<'_>) {
        let (Some(kind), state) = (self.kind_index(sample.kind), &mut *lock(&self.state)) else {
            return;
        };
        let end = sample.individual.and_then(|it| it.moment).map_or_else(os::now, |it| it.end);
        if end.saturating_sub(state.newest.opened) > self.window / SEGMENTS
            || state.newest.bytes() > self.byte_limit / SEGMENTS as usize
        {
            self.rotate(state, state.newest.opened);
        }
        state.newest.add(kind, sample, &mut state.entry);
    }

    fn count(&self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        let (losses, now) = (&mut lock(&self.state).losses, os::now());
        losses.retain(|&(.., latest)| latest >= now.saturating_sub(self.window));
        match losses.iter_mut().find(|(its_kind, its, ..)| its_kind.is(kind) && *its == loss) {
            Some((.., total, latest)) => (*total, *latest) = (*total + count, now),
            None => losses.push((kind, loss, count, now)),
        }
    }

    fn add_level(&self, set: LevelSet, sample: &CollectedSample<'_>) {
        let State { levels, entry, .. } = &mut *lock(&self.state);
        if let (Some(levels), Some(kind)) = (levels, self.kind_index(sample.kind))
            && !matches!(set, LevelSet::Drafted)
        {
            levels.next[set as usize].add(kind, sample, entry);
        }
    }

    fn count_held(&self, _: &DynKind, _: DataLoss, _: u64) {}

    fn end_levels(&self, set: LevelSet, _: u64) {
        if let Some(levels) = &mut lock(&self.state).levels {
            levels.complete[set as usize] = std::mem::take(&mut levels.next[set as usize]);
        }
    }
}
