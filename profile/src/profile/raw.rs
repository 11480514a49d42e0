//! Samples that are kept one by one, with their time and thread, beside a profile's sums.

use std::fmt;
use std::time::Duration;

use super::table::Lists;
use super::{Frame, Label, Location, Profile, Sample, SampleRow};
use crate::LabelValue;

/// When and where a raw sample was taken, and its payload, for
/// [`ProfileBuilder::add_raw_sample`](super::ProfileBuilder::add_raw_sample).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RawDetail<'a> {
    /// When it began, since the profile's start.
    pub time: Duration,
    /// How long it lasted. Zero for an instant.
    pub duration: Duration,
    /// The operating system's ID of the thread.
    pub thread_id: u32,
    /// The thread's name, or empty.
    pub thread_name: &'a str,
    /// The processor that the thread ran on.
    pub cpu: Option<u32>,
    /// The application's own bytes.
    pub payload: &'a [u8],
    pub(crate) timing: Timing,
}

/// What a raw sample's time means. Only those that were read from a trace have any but the first.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Timing {
    #[default]
    Event,
    /// The values are a sum of earlier events, and the time is when that was written.
    Sum,
    /// The values are a change in what is held, which lasts from then on.
    LevelChange,
}

/// A stored raw sample. Its text, stack, labels, values and payload are numbers in other tables.
#[derive(Clone, Copy)]
pub(super) struct RawRow {
    pub(super) time_nanos: u64,
    pub(super) duration_nanos: u64,
    pub(super) thread_id: u32,
    pub(super) thread_name: u32,
    pub(super) cpu: Option<u32>,
    pub(super) kind: u32,
    pub(super) stack: u32,
    pub(super) labels: u32,
    pub(super) values: u32,
    pub(super) payload: u32,
    pub(super) timing: Timing,
}

#[derive(Clone, Default)]
pub(super) struct RawSamples {
    pub(super) rows: Vec<RawRow>,
    pub(super) values: Lists<i64>,
    pub(super) payloads: Lists<u8>,
}

/// One event, as it was recorded.
#[derive(Clone, Copy)]
pub struct RawSample<'a> {
    pub(super) profile: &'a Profile,
    pub(super) row: &'a RawRow,
}

impl<'a> RawSample<'a> {
    /// When it began, since [`Profile::start_time`].
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.row.time_nanos)
    }

    /// How long it lasted. Zero for an instant.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.row.duration_nanos)
    }

    /// The operating system's ID of the thread.
    pub fn thread_id(&self) -> u32 {
        self.row.thread_id
    }

    /// The thread's name, or empty.
    pub fn thread_name(&self) -> &'a str {
        self.profile.strings.get(self.row.thread_name)
    }

    /// The processor that the thread ran on, if that is known.
    pub fn cpu(&self) -> Option<u32> {
        self.row.cpu
    }

    /// The name of its kind.
    pub fn kind(&self) -> &'a str {
        self.profile.strings.get(self.row.kind)
    }

    /// One value for each of the profile's sample types that belong to this kind, in their order.
    pub fn values(&self) -> &'a [i64] {
        self.profile.raw.values.get(self.row.values)
    }

    /// The stack as addresses, leaf first.
    pub fn locations(
        &self,
    ) -> impl DoubleEndedIterator<Item = Location<'a>> + ExactSizeIterator + use<'a> {
        self.profile.stack_locations(self.row.stack)
    }

    /// The stack as calls, leaf first, inlined calls included.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame<'a>> + use<'a> {
        self.locations().flat_map(|location| location.frames())
    }

    /// The labels, in the order of their keys.
    pub fn labels(&self) -> impl ExactSizeIterator<Item = Label<'a>> + use<'a> {
        self.profile.label_set(self.row.labels)
    }

    /// The first value under this key.
    pub fn label(&self, key: &str) -> Option<LabelValue<'a>> {
        self.labels().find(|label| label.key == key).map(|label| label.value)
    }

    /// The application's own bytes. Empty if there are none.
    pub fn payload(&self) -> &'a [u8] {
        self.profile.raw.payloads.get(self.row.payload)
    }

    /// The number of its stack in `Profile::stacks`.
    pub(crate) fn stack(&self) -> u32 {
        self.row.stack
    }

    /// The number of its labels in `Profile::label_sets`.
    pub(crate) fn label_set(&self) -> u32 {
        self.row.labels
    }

    pub(crate) fn timing(&self) -> Timing {
        self.row.timing
    }

    /// This event as a [`Sample`]. `values` must have one value for every sample type of the profile.
    pub(super) fn as_sample(&self, values: &'a [i64]) -> Sample<'a> {
        let row = SampleRow { stack: self.row.stack, labels: self.row.labels };
        Sample { profile: self.profile, row, values }
    }
}

impl fmt::Debug for RawSample<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawSample")
            .field("kind", &self.kind())
            .field("time", &self.time())
            .field("duration", &self.duration())
            .field("thread_id", &self.thread_id())
            .field("values", &self.values())
            .field("frames", &self.frames().collect::<Vec<_>>())
            .field("labels", &self.labels().collect::<Vec<_>>())
            .finish_non_exhaustive()
    }
}
