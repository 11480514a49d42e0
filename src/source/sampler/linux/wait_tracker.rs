//! One thread's current wait, and how much of it has been recorded. Times are nanoseconds on the
//! monotonic clock. Only the sampler's thread runs this.

use std::ops::Range;

use super::account::IDLE_AFTER;
use super::clients::Clients;
use super::locator::Position;
use super::state;
use super::time_sample::{TimeKind, TimeSample};
use crate::Stack;

pub(super) struct WaitTracker {
    /// `None` until the first poll.
    position: Option<Position>,
    /// The time up to which the current wait has been recorded.
    since: u64,
    /// When the current wait begins to count as idle.
    idle_from: u64,
    pub marks_idle: bool,
}

impl WaitTracker {
    pub fn new(marks_idle: bool) -> Self {
        Self { position: None, since: 0, idle_from: 0, marks_idle }
    }

    pub fn position(&self) -> Option<&Position> {
        self.position.as_ref()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.position, Some(Position::Running))
    }

    /// Where the thread is blocked, if it is.
    pub fn stack(&self) -> Option<&Stack> {
        match &self.position {
            Some(Position::Blocked(stack, _)) => Some(stack),
            _ => None,
        }
    }

    /// Whether `/proc` gave no stack for the thread at the last poll.
    pub fn is_unknown(&self) -> bool {
        matches!(self.position, Some(Position::Blocked(_, state::UNKNOWN) | Position::Absent))
    }

    /// The unrecorded part of the current wait that lies within `span`. That is two samples if the
    /// wait becomes idle meanwhile, and none if the thread is not blocked.
    pub fn samples(&self, span: Range<u64>) -> impl Iterator<Item = TimeSample> {
        let (start, end) = (span.start.max(self.since), span.end);
        let idle_start = if self.marks_idle { self.idle_from.max(start).min(end) } else { end };
        [(start..idle_start, false), (idle_start.max(start)..end, true)].into_iter().filter_map(
            |(part, is_idle)| {
                let Some(Position::Blocked(stack, state)) = &self.position else { return None };
                let (time_kind, end) = (TimeKind::Wall { state, is_idle }, part.end);
                (!part.is_empty()).then(|| TimeSample {
                    time_kind,
                    stack: stack.clone(),
                    time: end - part.start,
                    end,
                })
            },
        )
    }

    /// Records the current wait, if there is one, up to `end`.
    pub fn record_until(&mut self, end: u64, clients: &mut Clients) {
        if self.stack().is_some() && self.since < end {
            let (for_all, per_client) = clients.split_at_checkpoint(self.since..end);
            for (client, span) in per_client {
                clients.send(client, self.samples(span));
            }
            self.samples(for_all).for_each(|sample| sample.record());
            self.since = end;
        }
    }

    /// Notes that the thread is at `position` from the time `since` on. `is_old` means that it was
    /// there before sampling began, so a wait is idle from the start.
    pub fn enter(&mut self, position: Position, since: u64, is_old: bool) {
        self.idle_from = if is_old { 0 } else { since + IDLE_AFTER };
        (self.position, self.since) = (Some(position), since);
    }

    /// Replaces the stack of the current wait, which has been unwound again.
    pub fn refresh(&mut self, position: Position) {
        self.position = Some(position);
    }
}
