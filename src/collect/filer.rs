//! A subscriber's handling of samples that refer to a cell: it gives them the labels of their operation
//! and duration, at once if those are known, and otherwise through `pending`.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stack_recorder_core::engine::OPERATIONS;

use super::pending::{Pending, Waiting};
use super::running::RunningOperations;
use super::{DataLoss, LevelSet, ReadMode, Store, Subscriber};
use crate::buffer::operations::{Filing, OperationCell, Wanted};
use crate::buffer::{CollectedSample, budget};
use crate::kind::{KindInternals, RecordDetail};
use crate::os::{self, lock};

/// A trace's regular flushes show an operation that is still running once it is this many nanoseconds old.
const TRACED_AFTER: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Filer {
    /// Whether the recorder has `Latency`.
    pub has_operations: bool,
    pending: Mutex<Pending>,
    running: Mutex<RunningOperations>,
    /// When the poll next gives the trace the samples of old operations, unless a flush comes first.
    tracing_due: AtomicU64,
}

/// Calls `then` with a copy of the sample that has the labels of `filing`, and refers to no cell.
fn with_labels(
    sample: &CollectedSample<'_>,
    (filing, wanted): (Filing, Wanted),
    then: impl FnOnce(&CollectedSample<'_>),
) {
    let mut labels = Vec::with_capacity(sample.labels.len() + 16);
    labels.extend_from_slice(sample.labels);
    filing.write(wanted, &mut |word| labels.push(word));
    then(&CollectedSample { labels: &labels, filing: None, cell: None, ..*sample });
}

impl Subscriber {
    fn wanted(&self, sample: &CollectedSample<'_>) -> Option<Wanted> {
        let durations = self.feed(sample.kind)?.labels_durations;
        Some(Wanted { operations: self.filer.has_operations, durations })
    }

    /// Calls `then` with the sample as it stands at `now`: what is still open is filed under its age.
    #[inline]
    pub(super) fn as_of(
        &self,
        now: impl FnOnce() -> u64,
        sample: &CollectedSample<'_>,
        then: impl FnOnce(&CollectedSample<'_>),
    ) {
        if sample.cell.is_none() && sample.filing.is_none() {
            return then(sample);
        }
        let Some(wanted) = self.wanted(sample) else { return };
        let mut filing = *sample.filing.unwrap_or(&Filing::NONE);
        filing.advance(sample.cell, wanted, Some(now()));
        with_labels(sample, (filing, wanted), then);
    }

    /// Adds a sample that has a cell or a filing, or keeps it back.
    pub(super) fn add_unfiled(&self, sample: &CollectedSample<'_>) {
        match (sample.cell, sample.values) {
            (Some(cell), &[count, latency])
                if sample.kind.is((&OPERATIONS).into())
                    && sample.filing.is_none()
                    && cell.is_observed() =>
            {
                let taken = lock(&self.filer.running).end(cell) as i64;
                self.file(&CollectedSample { values: &[count, latency - taken], ..*sample }, false);
            }
            _ => self.file(sample, false),
        }
    }

    fn file(&self, sample: &CollectedSample<'_>, is_traced: bool) {
        let Some(wanted) = self.wanted(sample) else { return };
        let mut filing = *sample.filing.unwrap_or(&Filing::NONE);
        if let Some(open) = filing.advance(sample.cell, wanted, None) {
            let limit = budget::pending_share(self.settings.memory_limit);
            // It may be by itself only for another recorder's sake.
            let is_wanted = |_: &_| matches!(self.wants(sample.kind), Some((_, detail)) if detail > RecordDetail::None);
            let sample =
                &CollectedSample { individual: sample.individual.filter(is_wanted), ..*sample };
            if lock(&self.filer.pending).add(sample, (filing, open), is_traced, limit) {
                return;
            }
            lock(&self.store).count(sample.kind, DataLoss::FiledEarly, 1);
            filing.advance(Some(open), wanted, Some(os::now()));
        }
        with_labels(sample, (filing, wanted), |sample| self.add_filed(sample, is_traced));
    }

    fn take_pending(&self, wanted: impl Fn(&Waiting) -> bool) -> Vec<Waiting> {
        lock(&self.filer.pending).take_if(|waiting| wanted(waiting))
    }

    /// Files the samples again. Those whose outer operation is still open go back to waiting.
    fn refile(&self, ended: Vec<Waiting>) {
        ended.iter().for_each(|it| it.for_each(|sample, is_traced| self.file(sample, is_traced)));
    }

    /// For the collector's poll: adds the samples of operations that have ended.
    pub(super) fn poll_operations(&self, now: u64) {
        let ended = lock(&self.filer.pending).take_ended_and_due(now);
        self.refile(ended);
        // A flight recorder has no regular flushes, which would turn old records into sums.
        if self.sink().is_some() && now >= self.filer.tracing_due.load(Relaxed) {
            self.trace_pending(now, false);
        }
    }

    /// Call it before the buffers are read for a profile or a flush. A flush that is not `complete`
    /// leaves out the young operations.
    pub(super) fn observe_operations(&self, now: u64, complete: bool) {
        if self.filer.has_operations {
            let before = if complete { now } else { now.saturating_sub(TRACED_AFTER) };
            lock(&self.filer.running).observe(before);
        }
    }

    fn has_interpreter_for(&self, sample: &CollectedSample<'_>) -> bool {
        sample.individual.is_some()
            && self.feed(sample.kind).is_some_and(|feed| feed.is_interpreted())
    }

    /// Gives a profile what belongs to open operations, after the buffers were read. `levels` holds what
    /// is in this profile alone.
    pub(super) fn read_operations(&self, mode: ReadMode, levels: &mut Store, now: u64) {
        self.refile(self.take_pending(|waiting| waiting.cell().end().is_some()));
        for waiting in self.take_pending(|_| true) {
            waiting.for_each(|sample, is_traced| {
                // What an interpreter makes of a record cannot be shown without adding it.
                if mode != ReadMode::Snapshot || self.has_interpreter_for(sample) {
                    return self.as_of(|| now, sample, |sample| self.add_filed(sample, is_traced));
                }
                self.as_of(|| now, sample, |sample| self.add_to(levels, sample));
                self.keep_waiting(sample, waiting.cell(), is_traced);
            });
        }
        lock(&self.filer.running).forget_unlogged(now, |sample| self.add(sample));
        if mode == ReadMode::Take {
            lock(&self.filer.running).take(now, |sample| self.add(sample));
        }
        self.show_running(Some(levels).filter(|_| mode != ReadMode::Take), now);
    }

    /// Gives the trace what belongs to open operations, after the buffers were read.
    pub(super) fn flush_operations(&self, now: u64, complete: bool) {
        self.refile(self.take_pending(|waiting| waiting.cell().end().is_some()));
        self.trace_pending(now, complete);
        lock(&self.filer.running).forget_unlogged(now, |sample| self.add(sample));
        self.show_running(None, now);
    }

    fn trace_pending(&self, now: u64, complete: bool) {
        self.filer.tracing_due.store(now + TRACED_AFTER / 2, Relaxed);
        let is_due = |cell: &OperationCell| complete || cell.start() + TRACED_AFTER < now;
        for waiting in self.take_pending(|it| it.has_untraced() && is_due(it.cell())) {
            waiting.for_each(|sample, is_traced| {
                if self.has_interpreter_for(sample) {
                    return self.as_of(|| now, sample, |sample| self.add_filed(sample, is_traced));
                }
                if !is_traced {
                    self.as_of(|| now, sample, |sample| self.add_to_trace(sample));
                }
                // Now only raw samples need it by itself.
                let individual = sample.individual.filter(|_| self.settings.raw_samples > 0);
                self.keep_waiting(&CollectedSample { individual, ..*sample }, waiting.cell(), true);
            });
        }
    }

    /// Puts back a sample that was taken out, for which there is room since it had some.
    fn keep_waiting(&self, sample: &CollectedSample<'_>, cell: &OperationCell, is_traced: bool) {
        let filing = *sample.filing.unwrap_or(&Filing::NONE);
        lock(&self.filer.pending).add(sample, (filing, cell), is_traced, usize::MAX);
    }

    fn show_running(&self, mut profile: Option<&mut Store>, now: u64) {
        if self.filer.has_operations {
            lock(&self.filer.running).show(now, |sample| {
                self.add_level(LevelSet::Running, profile.as_deref_mut(), sample)
            });
            self.end_levels(LevelSet::Running, now);
        }
    }
}
