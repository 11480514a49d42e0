//! The interface through which a trace gets all that goes into a recorder's profiles.

use std::sync::Arc;
use std::time::SystemTime;

use super::DataLoss;
use crate::buffer::CollectedSample;
use crate::kind::DynKind;

/// A set of *levels*: values that describe a present state, such as the bytes in use. Each new
/// state of a set replaces the last, where other values add up.
#[derive(Clone, Copy)]
pub(crate) enum LevelSet {
    /// The totals of the holds that have not been released.
    Held,
    /// What sources added to the latest profile alone, through `Draft::add`.
    Drafted,
    /// The operations that have not ended.
    Running,
}

/// A trace's input. Its methods are called under the engine's lock or an interpreter's, so they
/// must never wait for I/O.
pub(crate) trait TraceSink: Send + Sync {
    /// Whether the trace keeps each record by itself, with its time. If not, sums will do.
    fn has_times(&self) -> bool;

    /// Called first, with the start time on the monotonic clock and by the calendar.
    fn begin(&self, start: (u64, SystemTime));

    /// A sample that the recorder has filtered, interpreted and cut to its depth.
    fn add(&self, sample: &CollectedSample<'_>);

    /// Counts a loss, for the trace's warnings.
    fn count(&self, kind: &'static DynKind, loss: DataLoss, count: u64);

    /// Adds to the set's next state.
    fn add_level(&self, set: LevelSet, sample: &CollectedSample<'_>);

    /// Counts a loss in the next state of [`LevelSet::Held`].
    fn count_held(&self, kind: &DynKind, loss: DataLoss, count: u64);

    /// The set's next state is complete, and takes the place of the last.
    fn end_levels(&self, set: LevelSet, time: u64);
}

/// One sink that feeds those of the two that exist.
pub(crate) fn both_sinks(sinks: [Option<Arc<dyn TraceSink>>; 2]) -> Option<Arc<dyn TraceSink>> {
    match sinks {
        [Some(one), Some(other)] => Some(Arc::new([one, other])),
        [one, other] => one.or(other),
    }
}

impl TraceSink for [Arc<dyn TraceSink>; 2] {
    fn has_times(&self) -> bool {
        self.iter().any(|sink| sink.has_times())
    }

    fn begin(&self, start: (u64, SystemTime)) {
        self.iter().for_each(|sink| sink.begin(start));
    }

    fn add(&self, sample: &CollectedSample<'_>) {
        self.iter().for_each(|sink| sink.add(sample));
    }

    fn count(&self, kind: &'static DynKind, loss: DataLoss, count: u64) {
        self.iter().for_each(|sink| sink.count(kind, loss, count));
    }

    fn add_level(&self, set: LevelSet, sample: &CollectedSample<'_>) {
        self.iter().for_each(|sink| sink.add_level(set, sample));
    }

    fn count_held(&self, kind: &DynKind, loss: DataLoss, count: u64) {
        self.iter().for_each(|sink| sink.count_held(kind, loss, count));
    }

    fn end_levels(&self, set: LevelSet, time: u64) {
        self.iter().for_each(|sink| sink.end_levels(set, time));
    }
}
