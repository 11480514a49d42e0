//! What waits to be written, within a limit. While the output is behind, samples are summed instead
//! of queued, so a slow disk costs their moments and never their values.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use super::encoder::{Detail, Encoder, Header};
use crate::buffer::{Individual, Moment, Sample, budget};
use crate::collect::{Key, LevelSet, Settings, Shortfall, Store};
use crate::format::perfetto::message::Checkpoint;
use crate::format::perfetto::{LEVEL, SUMMED};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::{self, lock};
use crate::profile::saturate;

/// The most warnings of sources that a trace keeps. One that counts something is new each time.
const MAX_NOTES: usize = 64;

/// One [`LevelSet`]. The trace has the changes from each state to the next.
struct Levels {
    /// The state that the trace's changes add up to.
    written: Store,
    /// A later one, and its time, for which there was no room yet.
    due: Option<(Store, u64)>,
    next: Store,
}

/// The state of [`LevelSet::Held`] at the end of a trace, for the next trace to start from.
#[derive(Clone, Default)]
pub(crate) struct WrittenHolds(Arc<Mutex<Option<Store>>>);

impl fmt::Debug for WrittenHolds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WrittenHolds").finish_non_exhaustive()
    }
}

pub(super) struct Queue {
    pub encoder: Encoder,
    /// Bytes that the writer has taken and still holds.
    pub in_flight: usize,
    byte_limit: usize,
    /// The samples for which there was no room.
    backlog: Store,
    levels: [Levels; 2],
    written_holds: WrittenHolds,
    /// Has no sums, only the count of each shortfall since the start.
    shortfalls: Store,
    notes: Vec<String>,
    written_warnings: Vec<String>,
}

impl Queue {
    pub fn new(header: &Header, settings: Settings, start: (u64, SystemTime)) -> Self {
        let share = budget::trace_share(settings.memory_limit);
        let store = |part: usize| {
            let memory_limit = settings.memory_limit / part;
            Store::new(Settings { memory_limit, thread_labels: true, raw_samples: 0, ..settings })
        };
        let mut queue = Self {
            encoder: Encoder::new(header, start, share / 4),
            in_flight: 0,
            byte_limit: (share / 2).max(64 << 10),
            backlog: store(8),
            levels: [(); 2].map(|()| Levels { written: store(2), due: None, next: store(2) }),
            shortfalls: store(8),
            notes: Vec::new(),
            written_warnings: Vec::new(),
            written_holds: header.written_holds.clone(),
        };
        if let Some(earlier) = lock(&header.written_holds.0).take() {
            for (key, sums) in earlier.sums.iter() {
                let values = Vec::from_iter(sums.iter().copied().map(saturate));
                queue.encoder.add_to_totals(key.kind, &values);
            }
            queue.levels[LevelSet::Held as usize].written = earlier;
        }
        queue
    }

    /// The writer is woken for this much, without waiting for a flush.
    pub fn batch_bytes(&self) -> usize {
        (self.byte_limit / 4).min(256 << 10)
    }

    pub fn has_room(&self) -> bool {
        self.encoder.out.len() + self.in_flight < self.byte_limit
    }

    pub fn add(&mut self, sample: &Sample<'_>) {
        if !self.has_room() {
            self.shortfalls.count(sample.kind, Shortfall::SlowTrace, 1);
            return self.backlog.add(sample);
        }
        let detail = match sample.individual {
            Some(Individual { moment: Some(moment), payload, .. }) => {
                Detail { moment, payload, flags: 0 }
            }
            _ => at(os::now(), SUMMED),
        };
        let Sample { kind, frames, thread, labels, values, .. } = *sample;
        let key = Key { kind, frames, labels, thread };
        self.encoder.add(&key, values, &detail);
    }

    pub fn count(&mut self, kind: &DynKind, shortfall: Shortfall, count: u64) {
        self.shortfalls.count(kind, shortfall, count);
    }

    pub fn add_level(&mut self, set: LevelSet, sample: &Sample<'_>) {
        self.levels[set as usize].next.add(sample);
    }

    pub fn count_held(&mut self, kind: &DynKind, shortfall: Shortfall, count: u64) {
        self.levels[LevelSet::Held as usize].next.count(kind, shortfall, count);
    }

    pub fn end_levels(&mut self, set: LevelSet, time: u64) {
        let levels = &mut self.levels[set as usize];
        levels.due = Some((levels.next.take(time), time));
    }

    pub fn note(&mut self, warnings: &[String]) {
        for warning in warnings {
            if self.notes.len() < MAX_NOTES && !self.notes.contains(warning) {
                self.notes.push(warning.clone());
            }
        }
    }

    /// What the trace lacks that the recorder's profiles have.
    pub fn own_warnings(&self) -> impl Iterator<Item = String> {
        self.shortfalls.warnings_of(|shortfall| shortfall == Shortfall::SlowTrace)
    }

    /// Queues all that was put off, whether or not there is room. That is bounded too.
    pub fn flush(&mut self, time: u64, last: bool) {
        let backlog = self.backlog.take(time);
        self.shortfalls.count_as(&backlog);
        for (key, sums) in backlog.sums.iter() {
            add_sums(&mut self.encoder, &key, sums.iter().copied(), &at(time, SUMMED));
        }
        for levels in &mut self.levels {
            let Some((state, time)) = levels.due.take() else { continue };
            let (before, after, detail) = (&levels.written.sums, &state.sums, at(time, LEVEL));
            for (key, sums) in before.iter().filter(|(key, _)| after.get(key).is_none()) {
                add_sums(&mut self.encoder, &key, sums.iter().map(|sum| -sum), &detail);
            }
            for (key, sums) in after.iter() {
                let earlier = before.get(&key).unwrap_or(&[0; MAX_VALUES]);
                let changes = sums.iter().zip(earlier).map(|(sum, earlier)| sum - earlier);
                add_sums(&mut self.encoder, &key, changes, &detail);
            }
            levels.written = state;
        }
        self.encoder.flush_tracks(time, last);
        self.checkpoint(time, false);
    }

    pub fn checkpoint(&mut self, time: u64, is_last: bool) {
        let stores = self.levels.iter().map(|levels| &levels.written).chain([&self.shortfalls]);
        let mut warnings: Vec<_> = stores.flat_map(Store::warnings).collect();
        warnings.extend(self.shortfalls.label_warning());
        warnings.extend_from_slice(&self.notes);
        if warnings == self.written_warnings {
            warnings.clear();
        } else {
            self.written_warnings.clone_from(&warnings);
        }
        self.encoder.checkpoint(time, Checkpoint { warnings, is_last });
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let written = self.levels[LevelSet::Held as usize].written.take(os::now());
        *lock(&self.written_holds.0) = Some(written);
    }
}

fn at(end: u64, flags: u32) -> Detail<'static> {
    Detail { moment: Moment { end, duration: 0, cpu: None, goes_on: false }, payload: &[], flags }
}

fn add_sums(to: &mut Encoder, key: &Key<'_>, sums: impl Iterator<Item = i128>, at: &Detail<'_>) {
    let mut values = [0; MAX_VALUES];
    values.iter_mut().zip(sums).for_each(|(value, sum)| *value = saturate(sum));
    if values != [0; MAX_VALUES] {
        to.add(key, &values[..key.kind.width()], at);
    }
}
