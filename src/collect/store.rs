//! All that a recorder has gathered for its next profile, within its share of the memory limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use super::depth::cut_to_depth;
use super::packed::RowId;
use super::sums::{SumKey, Sums, process_of};
use super::{Settings, TraceSink};
use crate::buffer::holds::HoldLoss;
use crate::buffer::{CollectedSample, Individual, Moment, budget};
use crate::kind::{DynKind, Loss};
use crate::labels::encoding::OVERSIZED;
use crate::os::{self, Thread};
use crate::profile::table::Lists;
use crate::unwind::{Frame, encoding};

/// A loss of data or of detail, which is counted for each kind and becomes a warning in the
/// profile.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DataLoss {
    /// Something was lost while recording, or in this store.
    Recording(Loss),
    Held(HoldLoss),
    /// There was no room to keep a record as a raw sample.
    RawSample,
    /// A record was added without being interpreted.
    Uninterpreted,
    /// A record is still waiting for the interpreter, and goes to the next profile.
    Deferred,
    InterpreterPanicked,
    FilterPanicked,
    /// The trace's output was behind, so a record is in the trace only as part of a sum.
    SlowTrace,
    /// There was no room for a sample to wait until its operation or timed scope had ended.
    FiledEarly,
}

impl DataLoss {
    fn explain(self) -> &'static str {
        match self {
            Self::Recording(Loss::Labels) => {
                "samples lost their labels at the memory limit; raise it, take profiles more often, \
                 or use fewer distinct labels"
            }
            Self::Recording(Loss::Stack) => {
                "samples lost their stacks and are under [lost]; raise the memory limit (or \
                 `ulimit -v`), or take profiles more often"
            }
            Self::Recording(Loss::Detail) => {
                "samples lost their detail and payloads because the buffers were full; their values \
                 are in the sums as recorded; raise the memory limit or sample the kind"
            }
            Self::Recording(Loss::CutPayload) => "payloads were cut to 1024 bytes; write less",
            Self::Recording(Loss::WrongWidth) => {
                "records had the wrong number of values; give one for each sample type"
            }
            Self::Held(HoldLoss::Labels) => {
                "holds lost their labels at the memory limit, or share a stack with some that did; \
                 raise it or use fewer distinct labels"
            }
            Self::Held(HoldLoss::Stack) => {
                "holds lost their stacks and are under [lost]; raise the memory limit (or \
                 `ulimit -v`), or sample the kind"
            }
            Self::Held(HoldLoss::Untracked) => {
                "holds were not tracked at the memory limit, and are missing for as long as they \
                 are held; raise it or sample the kind"
            }
            Self::Held(HoldLoss::UnseenScope) => {
                "open scopes were not tracked at the memory limit, and count only when they end; \
                 raise it or sample the kind"
            }
            Self::RawSample => {
                "samples lost their detail because the raw samples were full; their values are in \
                 the sums; allow more raw samples and memory, or take profiles more often"
            }
            Self::Uninterpreted => {
                "records are shown as recorded because the interpreter was too slow; make it faster \
                 or sample the kind"
            }
            Self::Deferred => {
                "records are left for the next profile because the interpreter is behind"
            }
            Self::InterpreterPanicked => {
                "records are shown as recorded because the interpreter panicked"
            }
            Self::FiledEarly => {
                "samples are labelled with the age of their operation, and not with its final latency, \
                 because too many operations were open at once; raise the memory limit"
            }
            Self::FilterPanicked => "samples were kept because the filter panicked",
            Self::SlowTrace => {
                "samples are in the trace only as sums, because its output was behind; use a faster \
                 one, raise the memory limit or sample the kind"
            }
        }
    }
}

/// One record that is kept as a raw sample.
#[derive(Clone)]
pub(super) struct RawRecord {
    /// The row of `Store::sums` that has its kind, stack and labels.
    pub row: RowId,
    /// Its list in `Store::raw_values`.
    pub values: u32,
    /// Its list in `Store::payloads`.
    pub payload: u32,
    pub thread: Thread,
    pub moment: Moment,
}

#[derive(Clone)]
pub(crate) struct Store {
    settings: Settings,
    /// When this profile's time began, on the monotonic clock and by the calendar.
    pub(super) start: (u64, SystemTime),
    /// The recorder's trace. It gets every sample that this store is given, even if the store has
    /// no room for it.
    pub(super) sink: Option<Arc<dyn TraceSink>>,
    pub(super) has_interpreter: bool,
    pub(super) has_peak: bool,
    pub(super) has_pending: bool,
    pub sums: Sums,
    pub(super) raw: Vec<RawRecord>,
    pub(super) raw_values: Lists<i64>,
    pub(super) payloads: Lists<u8>,
    raw_bytes: usize,
    losses: BTreeMap<(&'static str, DataLoss), u64>,
    /// The process's count of labels that were cut for their size, when this store began.
    oversized_before: u64,
}

impl Store {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            start: (os::now(), SystemTime::now()),
            sink: None,
            has_interpreter: false,
            has_peak: false,
            has_pending: false,
            sums: Sums::default(),
            raw: Vec::new(),
            raw_values: Lists::default(),
            payloads: Lists::default(),
            raw_bytes: 0,
            losses: BTreeMap::new(),
            oversized_before: OVERSIZED.load(Relaxed),
        }
    }

    /// An empty store, which takes over the trace.
    fn successor(&mut self) -> Self {
        let Self { has_interpreter, has_peak, has_pending, .. } = *self;
        Self {
            sink: self.sink.take(),
            has_interpreter,
            has_peak,
            has_pending,
            ..Self::new(self.settings)
        }
    }

    /// Starts the profile's time.
    pub(super) fn begin(&mut self) {
        *self = self.successor();
        self.sink.iter().for_each(|sink| sink.begin(self.start));
    }

    /// Gives all that the store has, and leaves an empty store whose time begins at `end`, a past
    /// reading of the monotonic clock.
    pub fn take(&mut self, end: u64) -> Self {
        let mut next = self.successor();
        let since = std::time::Duration::from_nanos(next.start.0.saturating_sub(end));
        next.start = (end, next.start.1.checked_sub(since).unwrap_or(next.start.1));
        std::mem::replace(self, next)
    }

    /// Counts a loss that happened before the samples got here, for the profile and for the trace.
    pub fn count(&mut self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        if let Some(sink) = self.sink.as_ref().filter(|_| count > 0) {
            sink.count(kind, loss, count);
        }
        self.count_own(kind, loss, count);
    }

    /// Adds another store's counts of losses to this one's.
    pub fn count_as(&mut self, other: &Self) {
        for (&loss, count) in &other.losses {
            *self.losses.entry(loss).or_default() += count;
        }
    }

    /// Counts a loss that affects this store but not the trace.
    pub fn count_own(&mut self, kind: &DynKind, loss: DataLoss, count: u64) {
        if count > 0 {
            *self.losses.entry((kind.name(), loss)).or_default() += count;
        }
    }

    /// The most bytes to use. A trace, an interpreter, a peak and open operations take their shares from
    /// the recorder's.
    fn limit(&self) -> usize {
        let limit = self.settings.memory_limit;
        budget::recorder_share(limit)
            - self.sink.as_ref().map_or(0, |_| budget::trace_share(limit))
            - if self.has_interpreter { budget::interpreter_share(limit) } else { 0 }
            - if self.has_peak { budget::peak_share(limit) } else { 0 }
            - if self.has_pending { budget::pending_share(limit) } else { 0 }
    }

    fn used(&self) -> usize {
        if self.sums.is_full() { usize::MAX } else { self.sums.bytes() + self.raw_bytes }
    }

    pub fn add(&mut self, sample: &CollectedSample<'_>) {
        cut_to_depth(sample, self.settings.depth, |sample| {
            self.sink.iter().for_each(|sink| sink.add(sample));
            self.add_within_depth(sample);
        });
    }

    /// Adds a sample that the trace has had already.
    pub(super) fn add_traced(&mut self, sample: &CollectedSample<'_>) {
        cut_to_depth(sample, self.settings.depth, |sample| self.add_within_depth(sample));
    }

    fn add_within_depth(&mut self, sample: &CollectedSample<'_>) {
        let Some(mut row) = self.row(sample) else { return };
        if !self.sums.add(row, sample.values, self.used() < self.limit()) {
            let Some(lost) = self.lost_row(sample.kind) else { return };
            self.count_own(sample.kind, DataLoss::Recording(Loss::Stack), u64::from(lost != row));
            row = lost;
            self.sums.add(row, sample.values, true);
        }
        if let Some(Individual { moment: Some(moment), payload, .. }) = sample.individual
            && self.settings.raw_samples > 0
        {
            // Half of the memory is kept for the sums.
            if self.raw.len() == self.settings.raw_samples || self.raw_bytes > self.limit() / 2 {
                return self.count_own(sample.kind, DataLoss::RawSample, 1);
            }
            self.raw_bytes +=
                size_of::<RawRecord>() + 16 + size_of_val(sample.values) + payload.len();
            let (values, payload) =
                (self.raw_values.push(sample.values), self.payloads.push(payload));
            self.raw.push(RawRecord { row, values, payload, thread: sample.thread, moment });
        }
    }

    /// Finds or adds the sample's row: with its labels if there is room, else without them, else
    /// the kind's row for `[lost]`.
    fn row(&mut self, sample: &CollectedSample<'_>) -> Option<RowId> {
        let process = process_of(sample.thread);
        let thread = if self.settings.thread_labels { sample.thread } else { process };
        let mut key =
            SumKey { kind: sample.kind, frames: sample.frames, labels: sample.labels, thread };

        // The last of the memory is kept for the sums of existing rows, which grow when they get large.
        let (used, limit) = (self.used(), self.limit() / 64 * 63);
        let mut loss = None;
        // Names on top of an unwound stack, such as SQL statements, can be as many as labels are. So they
        // are dropped with the labels, and the last of the memory is kept for the stacks below them.
        let unwound = encoding::split(sample.frames).1;
        let frames = match unwound {
            [] | [Frame::TRUNCATED] => sample.frames,
            _ => Frame::as_bits(unwound),
        };
        if !key.labels.is_empty() || thread != process || frames.len() < key.frames.len() {
            if let Some(row) = self.sums.row(&key, !budget::is_too_full_for_labels(used, limit)) {
                return Some(row);
            }
            key = SumKey { frames, labels: &[], thread: process, ..key };
            loss = Some(Loss::Labels);
        }
        // The row for `[lost]` may be added even past the limit.
        let row =
            self.sums.row(&key, used < limit || (frames.is_empty() && process == Thread::UNKNOWN));
        if let Some(loss) = if row.is_some() { loss } else { Some(Loss::Stack) } {
            self.count_own(sample.kind, DataLoss::Recording(loss), 1);
        }
        row.or_else(|| self.lost_row(sample.kind))
    }

    fn lost_row(&mut self, kind: &'static DynKind) -> Option<RowId> {
        self.sums.row(&SumKey { kind, frames: &[], labels: &[], thread: Thread::UNKNOWN }, true)
    }

    /// The count of each loss, for a store that has one kind.
    pub(super) fn losses(&self) -> impl Iterator<Item = (DataLoss, u64)> {
        self.losses.iter().map(|(&(_, loss), &count)| (loss, count))
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.warnings_of(|_| true)
    }

    pub fn warnings_of(&self, wanted: fn(DataLoss) -> bool) -> impl Iterator<Item = String> {
        let explain = |((kind, loss), count): (&(&str, DataLoss), _)| {
            format!("{kind}: {count} {}", loss.explain())
        };
        self.losses.iter().filter(move |((_, loss), _)| wanted(*loss)).map(explain)
    }

    /// A warning about labels that were too large since this store began, if there were any.
    pub fn label_warning(&self) -> Option<String> {
        let count = OVERSIZED.load(Relaxed) - self.oversized_before;
        (count > 0).then(|| {
            format!(
                "labels were cut or left out {count} times; keep keys to 128 bytes, values to 1024, \
                 and all of a thread's labels to about 4000"
            )
        })
    }
}
