//! An amount of time at a stack, and the three ways to record it: for every recorder, for one
//! recorder, or in one snapshot. Only [`TimeKind::record`] may run in a signal handler.

use std::time::Duration;

use super::super::kinds::{CPU, IDLE, STATE, WALL};
use super::state;
use crate::expert::{Draft, Outlet, labeled_stack};
use crate::{Kind, LabelValue, Stack};

/// Whether time is CPU time or wall-clock time, and the labels of the latter.
#[derive(Clone, Copy)]
pub(super) enum TimeKind {
    Cpu,
    Wall { state: &'static str, is_idle: bool },
}

impl TimeKind {
    pub const RUNNING: Self = Self::Wall { state: state::RUNNING, is_idle: false };

    /// Records `time` that ended at `end`, for every recorder. Any context.
    pub fn record(self, stack: &Stack, time: u64, end: u64) {
        if time > 0
            && let Some(event) = self.kind().sample([time as i64])
        {
            let (labels, count) = self.labels();
            let span = Duration::from_nanos(self.span(time));
            event.at(stack).labels(&labels[..count]).lasting(span).ended(end).record();
        }
    }

    /// Any context.
    fn kind(self) -> &'static Kind<1> {
        match self {
            Self::Cpu => &CPU,
            Self::Wall { .. } => &WALL,
        }
    }

    /// An array of labels, and how many of its first entries apply. Any context.
    fn labels(self) -> ([(&'static str, LabelValue<'static>); 2], usize) {
        let (state, count) = match self {
            Self::Cpu => ("", 0),
            Self::Wall { state, is_idle } => (state, 1 + usize::from(is_idle)),
        };
        ([(STATE, state.into()), (IDLE, "true".into())], count)
    }

    /// The duration to show in a timeline. A wait is a span, and running time is an instant.
    /// Any context.
    fn span(self, time: u64) -> u64 {
        match self {
            Self::Wall { state, .. } if state != state::RUNNING => time,
            _ => 0,
        }
    }
}

/// `time` nanoseconds at a stack.
pub(super) struct TimeSample {
    pub time_kind: TimeKind,
    pub stack: Stack,
    pub time: u64,
    /// When that time ended.
    pub end: u64,
}

impl TimeSample {
    pub fn running(stack: &Stack, time: u64, end: u64) -> Self {
        Self { time_kind: TimeKind::RUNNING, stack: stack.clone(), time, end }
    }

    /// Records the sample for every recorder.
    pub fn record(&self) {
        self.time_kind.record(&self.stack, self.time, self.end);
    }

    /// Records the sample for one recorder.
    pub fn send_to(&self, outlet: &Outlet) {
        let span = self.end.saturating_sub(self.time_kind.span(self.time))..self.end;
        outlet.record(self.time_kind.kind(), &self.labeled_stack(), [self.time as i64], span);
    }

    /// Shows the sample in one snapshot.
    pub fn preview_in(&self, draft: &mut Draft<'_>) {
        draft.preview(self.time_kind.kind(), &self.labeled_stack(), [self.time as i64]);
    }

    fn labeled_stack(&self) -> Stack {
        match self.time_kind.labels() {
            (_, 0) => self.stack.clone(),
            (labels, count) => labeled_stack(&self.stack, &labels[..count]),
        }
    }
}
