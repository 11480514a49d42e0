//! How a trace learns of all that goes into a recorder's profiles.

use std::time::SystemTime;

use super::Shortfall;
use crate::buffer::Sample;
use crate::kind::DynKind;

/// Values that describe a state of affairs, and are replaced rather than added to.
#[derive(Clone, Copy)]
pub(crate) enum LevelSet {
    /// What holds hold.
    Held,
    /// What sources added to the latest profile alone.
    Drafted,
}

/// Called under the engine's lock, or an interpreter's, so it must never wait for a device.
pub(crate) trait Tap: Send + Sync {
    /// Comes before all else. The time is on the monotonic clock, and by the calendar.
    fn begin(&self, start: (u64, SystemTime));

    /// A sample that the recorder has filtered, interpreted and cut to its depth.
    fn add(&self, sample: &Sample<'_>);

    fn count(&self, kind: &DynKind, shortfall: Shortfall, count: u64);

    /// Adds to the set's next state.
    fn add_level(&self, set: LevelSet, sample: &Sample<'_>);

    /// Says how the next state of [`LevelSet::Held`] falls short.
    fn count_held(&self, kind: &DynKind, shortfall: Shortfall, count: u64);

    /// The set's next state is complete, and takes the place of the last.
    fn end_levels(&self, set: LevelSet, time: u64);
}
