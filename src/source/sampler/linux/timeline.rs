//! One thread's present wait, and how much of it has been recorded.

use std::ops::Range;

use super::account::IDLE_AFTER;
use super::clients::Clients;
use super::locator::Place;
use super::piece::{Measure, Piece};
use super::state;
use crate::Stack;

pub(super) struct Timeline {
    /// `None` until the first look.
    place: Option<Place>,
    /// The time up to which the present wait has been recorded.
    since: u64,
    idle_from: u64,
    pub marks_idle: bool,
}

impl Timeline {
    pub fn new(marks_idle: bool) -> Self {
        Self { place: None, since: 0, idle_from: 0, marks_idle }
    }

    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.place, Some(Place::Running))
    }

    pub fn stack(&self) -> Option<&Stack> {
        match &self.place {
            Some(Place::Blocked(stack, _)) => Some(stack),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.place, Some(Place::Blocked(_, state::UNKNOWN) | Place::Absent))
    }

    /// What has not been recorded of the present wait, if there is one, within this span.
    pub fn pieces(&self, span: Range<u64>) -> impl Iterator<Item = Piece> {
        let (start, end) = (span.start.max(self.since), span.end);
        let turn = if self.marks_idle { self.idle_from.max(start).min(end) } else { end };
        [(start..turn, false), (turn.max(start)..end, true)].into_iter().filter_map(
            |(part, is_idle)| {
                let Some(Place::Blocked(stack, state)) = &self.place else { return None };
                let (measure, end) = (Measure::Wall { state, is_idle }, part.end);
                (!part.is_empty()).then(|| Piece {
                    measure,
                    stack: stack.clone(),
                    time: end - part.start,
                    end,
                })
            },
        )
    }

    /// Records the present wait, if there is one, up to `end`.
    pub fn record_until(&mut self, end: u64, clients: &mut Clients) {
        if self.stack().is_some() && self.since < end {
            let (common, private) = clients.divide(self.since..end);
            for (client, span) in private {
                clients.send(client, self.pieces(span));
            }
            self.pieces(common).for_each(|piece| piece.record());
            self.since = end;
        }
    }

    /// The thread is at this place from the time `since` on. With `is_old`, it has been there for
    /// nobody knows how long.
    pub fn enter(&mut self, place: Place, since: u64, is_old: bool) {
        self.idle_from = if is_old { 0 } else { since + IDLE_AFTER };
        (self.place, self.since) = (Some(place), since);
    }

    /// The same wait goes on, and its stack has been read again.
    pub fn refresh(&mut self, place: Place) {
        self.place = Some(place);
    }
}
