//! The heap's peak: what was live when the most bytes were.
//!
//! Nothing is recorded in this kind. The engine follows the total of `live_heap`, and reports that
//! kind's holds at its peak under this one. `buffer::holds::peak` has the protocol.

use super::Heap;
use super::record::LIVE;
use crate::{Kind, Subscription, Unit};

pub(super) static PEAK: Kind<2> =
    Kind::new("peak_heap", [("peak_objects", Unit::Count), ("peak_space", Unit::Bytes)]);

impl Heap {
    /// Whether profiles also have `peak_objects` and `peak_space`: the blocks that were live at the
    /// moment when `inuse_space` was largest, since `start` or the last `take`. No peak is too brief
    /// to show. By default they do not, so that a profile has the sample types of Go's.
    pub const fn peak(mut self, include: bool) -> Self {
        self.has_peak = include;
        self
    }

    pub(super) fn peak_subscription(&self) -> Option<Subscription> {
        self.has_peak.then(|| Subscription::new(&PEAK).in_hook().peak_of(&LIVE))
    }
}
