//! A [`CollectedSample`] that owns its parts, so that it can wait.

use crate::buffer::{CollectedSample, Individual, Moment};
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::Thread;
use crate::sampling::Chance;

/// It has neither the `filing` nor the `cell` of the sample that it was made from.
pub(super) struct OwnedSample {
    pub kind: &'static DynKind,
    pub frames: Vec<u64>,
    pub thread: Thread,
    pub labels: Vec<u64>,
    pub values: [i64; MAX_VALUES],
    /// `None` for a sum.
    pub individual: Option<(Option<Moment>, Chance)>,
    pub payload: Vec<u8>,
}

impl OwnedSample {
    pub fn new(sample: &CollectedSample<'_>) -> Self {
        let mut values = [0; MAX_VALUES];
        values[..sample.values.len()].copy_from_slice(sample.values);
        Self {
            kind: sample.kind,
            frames: sample.frames.into(),
            thread: sample.thread,
            labels: sample.labels.into(),
            values,
            individual: sample.individual.map(|it| (it.moment, it.chance)),
            payload: sample.individual.map_or_else(Vec::new, |it| it.payload.into()),
        }
    }

    pub fn sample(&self) -> CollectedSample<'_> {
        let Self { kind, ref frames, thread, ref labels, ref payload, .. } = *self;
        let individual =
            self.individual.map(|(moment, chance)| Individual { moment, chance, payload });
        let plain = CollectedSample::at(None, kind, &self.values[..kind.width()]);
        CollectedSample { frames, thread, labels, individual, ..plain }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + 8 * (self.frames.len() + self.labels.len()) + self.payload.len()
    }
}
