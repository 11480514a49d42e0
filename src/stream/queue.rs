//! The bytes that wait to be written, within a limit. While the output is behind, samples are
//! summed instead of queued, so a slow disk loses their times but never their values.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use stack_recorder_profile::format::perfetto::Origin;

use super::feed::{Header, TraceFeed};
use crate::buffer::{CollectedSample, Individual, Moment, budget};
use crate::collect::{DataLoss, LevelSet, Settings, Store, SumKey};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::{self, lock};
use crate::profile::saturate;

/// The most added warnings that a trace keeps. The limit is needed because a warning that includes
/// a count is a new one each time.
const MAX_ADDED_WARNINGS: usize = 64;

/// The states of one [`LevelSet`]. The trace holds the changes from each state to the next.
struct Levels {
    /// The state that the trace's changes add up to.
    written: Store,
    /// The latest complete state and its time, until `Queue::flush` writes the changes.
    pending: Option<(Store, u64)>,
    /// The state that is being reported.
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
    pub feed: TraceFeed,
    /// Bytes that the trace's thread has taken and not yet written. They count against
    /// `byte_limit`.
    pub in_flight: usize,
    byte_limit: usize,
    has_times: bool,
    /// The sums of the samples for which there was no room.
    backlog: Store,
    /// Indexed by `LevelSet`.
    levels: [Levels; 3],
    written_holds: WrittenHolds,
    /// Holds no sums, only the count of each loss since the start.
    losses: Store,
    added_warnings: Vec<String>,
    /// The warnings that the trace has. A checkpoint repeats them only if they have changed.
    written_warnings: Vec<String>,
}

impl Queue {
    pub fn new(
        header: &Header,
        written_holds: &WrittenHolds,
        settings: Settings,
        start: (u64, SystemTime),
    ) -> Self {
        let share = budget::trace_share(settings.memory_limit);
        let store = |part: usize| {
            let memory_limit = settings.memory_limit / part;
            Store::new(Settings { memory_limit, thread_labels: true, raw_samples: 0, ..settings })
        };
        let (mut feed, mut byte_limit) = (TraceFeed::new(header, start, share / 4), share / 2);
        if !header.has_times {
            // An addition to a sum is far smaller than a packet, so the index gets half of their room.
            byte_limit /= 2;
            feed.writer.sum_in_place(byte_limit);
        }
        let mut queue = Self {
            feed,
            in_flight: 0,
            byte_limit: byte_limit.max(64 << 10),
            has_times: header.has_times,
            backlog: store(8),
            levels: [(); 3].map(|()| Levels { written: store(2), pending: None, next: store(2) }),
            losses: store(8),
            added_warnings: Vec::new(),
            written_warnings: Vec::new(),
            written_holds: written_holds.clone(),
        };
        if let Some(earlier) = lock(&written_holds.0).take() {
            earlier.sums.for_each(|key, sums| {
                let values = Vec::from_iter(sums.iter().copied().map(saturate));
                queue.feed.add_to_totals(key.kind, &values);
            });
            queue.levels[LevelSet::Held as usize].written = earlier;
        }
        queue
    }

    /// When this many bytes are queued, the trace's thread is woken without waiting for a flush.
    pub fn batch_bytes(&self) -> usize {
        (self.byte_limit / 4).min(256 << 10)
    }

    /// How many bytes wait for the thread to take them.
    pub fn len(&self) -> usize {
        self.feed.writer.pending_bytes()
    }

    pub fn has_room(&self) -> bool {
        self.len() + self.in_flight < self.byte_limit
    }

    pub fn add(&mut self, sample: &CollectedSample<'_>) {
        if !self.has_room() {
            self.losses.count(sample.kind, DataLoss::SlowTrace, self.has_times.into());
            return self.backlog.add(sample);
        }
        let (end, origin) = match sample.individual {
            Some(Individual { moment: Some(moment), payload, .. }) => {
                let Moment { end, duration, cpu, is_open } = moment;
                (end, Origin::Event { duration, is_open, cpu, payload })
            }
            _ => (os::now(), Origin::Sum),
        };
        let CollectedSample { kind, frames, thread, labels, values, .. } = *sample;
        let key = SumKey { kind, frames, labels, thread };
        self.feed.add(&key, values, end, origin);
    }

    pub fn count(&mut self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        self.losses.count(kind, loss, count);
    }

    pub fn add_level(&mut self, set: LevelSet, sample: &CollectedSample<'_>) {
        self.levels[set as usize].next.add(sample);
    }

    pub fn count_held(&mut self, kind: &DynKind, loss: DataLoss, count: u64) {
        self.levels[LevelSet::Held as usize].next.count_own(kind, loss, count);
    }

    pub fn end_levels(&mut self, set: LevelSet, time: u64) {
        let levels = &mut self.levels[set as usize];
        levels.pending = Some((levels.next.take(time), time));
    }

    pub fn add_warnings(&mut self, warnings: &[String]) {
        for warning in warnings {
            if self.added_warnings.len() < MAX_ADDED_WARNINGS
                && !self.added_warnings.contains(warning)
            {
                self.added_warnings.push(warning.clone());
            }
        }
    }

    /// Warnings of what the trace lacks although the recorder's profiles have it.
    pub fn own_warnings(&self) -> impl Iterator<Item = String> {
        self.losses.warnings_of(|loss| loss == DataLoss::SlowTrace)
    }

    /// Queues the backlog, the changes of levels and a checkpoint, whether or not there is room.
    /// The memory limits of the stores bound how much that is.
    pub fn flush(&mut self, time: u64, last: bool) {
        let backlog = self.backlog.take(time);
        self.losses.count_as(&backlog);
        let feed = &mut self.feed;
        backlog
            .sums
            .for_each(|key, sums| add_sums(feed, key, sums.iter().copied(), time, Origin::Sum));
        for levels in &mut self.levels {
            let Some((state, time)) = levels.pending.take() else { continue };
            let (before, after) = (&levels.written.sums, &state.sums);
            before.for_each(|key, sums| {
                if after.get(key).is_none() {
                    add_sums(feed, key, sums.iter().map(|sum| -sum), time, Origin::LevelChange);
                }
            });
            after.for_each(|key, sums| {
                let earlier = before.get(key).unwrap_or_default();
                let changes = sums.iter().zip(earlier).map(|(sum, earlier)| sum - earlier);
                add_sums(feed, key, changes, time, Origin::LevelChange);
            });
            levels.written = state;
        }
        self.feed.writer.flush_tracks(time, last);
        self.checkpoint(time, false);
    }

    pub fn checkpoint(&mut self, time: u64, is_last: bool) {
        let stores = self.levels.iter().map(|levels| &levels.written).chain([&self.losses]);
        let mut warnings: Vec<_> = stores.flat_map(Store::warnings).collect();
        warnings.extend(self.losses.label_warning());
        warnings.extend_from_slice(&self.added_warnings);
        if warnings == self.written_warnings {
            warnings.clear();
        } else {
            self.written_warnings.clone_from(&warnings);
        }
        self.feed.update_unseen();
        self.feed.writer.checkpoint(time, warnings, is_last);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let written = self.levels[LevelSet::Held as usize].written.take(os::now());
        *lock(&self.written_holds.0) = Some(written);
    }
}

/// Adds the sums as one sample, unless all are zero.
fn add_sums(
    feed: &mut TraceFeed,
    key: &SumKey<'_>,
    sums: impl Iterator<Item = i128>,
    time: u64,
    origin: Origin<'_>,
) {
    let mut values = [0; MAX_VALUES];
    values.iter_mut().zip(sums).for_each(|(value, sum)| *value = saturate(sum));
    if values != [0; MAX_VALUES] {
        feed.add(key, &values[..key.kind.width()], time, origin);
    }
}
