//! An amount of time at a stack, on its way to the recorders.

use std::time::Duration;

use super::super::{CPU, IDLE, STATE, WALL};
use super::state;
use crate::expert::{Draft, Outlet, labeled_stack};
use crate::{Kind, LabelValue, Stack};

/// What a piece of time is.
#[derive(Clone, Copy)]
pub(super) enum Measure {
    Cpu,
    Wall { state: &'static str, is_idle: bool },
}

impl Measure {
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

    /// The labels, and how many of them apply. Any context.
    fn labels(self) -> ([(&'static str, LabelValue<'static>); 2], usize) {
        let (state, count) = match self {
            Self::Cpu => ("", 0),
            Self::Wall { state, is_idle } => (state, 1 + usize::from(is_idle)),
        };
        ([(STATE, state.into()), (IDLE, "true".into())], count)
    }

    /// In a timeline a wait is a span, and running is a sample at one moment. Any context.
    fn span(self, time: u64) -> u64 {
        match self {
            Self::Wall { state, .. } if state != state::RUNNING => time,
            _ => 0,
        }
    }
}

pub(super) struct Piece {
    pub measure: Measure,
    pub stack: Stack,
    pub time: u64,
    /// When it ended.
    pub end: u64,
}

impl Piece {
    pub fn running(stack: &Stack, time: u64, end: u64) -> Self {
        Self { measure: Measure::RUNNING, stack: stack.clone(), time, end }
    }

    /// Records it for every recorder.
    pub fn record(&self) {
        self.measure.record(&self.stack, self.time, self.end);
    }

    /// Records it for one recorder.
    pub fn send_to(&self, outlet: &Outlet) {
        let span = self.end.saturating_sub(self.measure.span(self.time))..self.end;
        outlet.record(self.measure.kind(), &self.labeled_stack(), [self.time as i64], span);
    }

    /// Shows it in one snapshot.
    pub fn preview_in(&self, draft: &mut Draft<'_>) {
        draft.preview(self.measure.kind(), &self.labeled_stack(), [self.time as i64]);
    }

    fn labeled_stack(&self) -> Stack {
        match self.measure.labels() {
            (_, 0) => self.stack.clone(),
            (labels, count) => labeled_stack(&self.stack, &labels[..count]),
        }
    }
}
