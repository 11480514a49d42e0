//! Decides to which frame the default view charges each sample. The printed summary, `stackrec` and
//! the flame graph page all ask here, so that their numbers agree.

use super::idle::IdleRule;
use super::{Owner, owner};
use crate::profile::{Charge, Frame, Location, Profile};

impl Profile {
    /// How the default view charges each of [`samples`](Self::samples), in that order.
    ///
    /// A sample goes to its innermost frame of the user's. If it has none, it goes to its innermost
    /// frame of a runtime's, or else stays at its leaf. The answer depends only on the sample's own
    /// stack and labels, so selecting, merging or subtracting samples does not change it.
    pub(crate) fn charges(&self) -> Vec<Charge> {
        let summaries: Vec<LocationSummary> = self.locations().map(LocationSummary::of).collect();
        let mut idle = IdleRule::new(self);
        let charges = self.samples().map(|sample| {
            if idle.applies_to(sample) {
                return Charge::Idle;
            }
            let (mut best, mut cut, mut depth) = (Owner::System, 0, 0);
            for location in sample.locations() {
                let summary = &summaries[location.id().index()];
                if summary.best < best {
                    (best, cut) = (summary.best, depth + summary.best_depth);
                }
                if best == Owner::User {
                    break;
                }
                depth += summary.frames;
            }
            Charge::Frame { cut }
        });
        charges.collect()
    }
}

impl Frame<'_> {
    /// Whether this is the user's code, and not a runtime's or the system's.
    pub(crate) fn is_users(&self) -> bool {
        owner(self) == Owner::User
    }
}

struct LocationSummary {
    frames: usize,
    /// The owner that says most about a sample, and the innermost of its frames.
    best: Owner,
    best_depth: usize,
}

impl LocationSummary {
    fn of(location: Location<'_>) -> Self {
        let owners = location.frames().map(|frame| owner(&frame)).zip(0..);
        let (best, best_depth) = owners.min().unwrap_or((Owner::System, 0));
        Self { frames: location.frames().len(), best, best_depth }
    }
}
