//! The guards that end a hold and a timed scope. Any context.

use std::fmt;

use super::Event;
use crate::buffer::holds::{Held, Opening};
use crate::buffer::{self, Place, Record, Site};
use crate::os;

/// Keeps values in the profile until it drops, which it may do on any thread and in any context.
/// Made by [`Kind::hold`](crate::Kind::hold); the default one holds nothing.
///
/// A hold counts if its kind has been on ever since it began.
#[derive(Debug, Default)]
#[must_use = "the values are released as soon as this is dropped"]
pub struct Hold {
    _held: Option<Held>,
}

impl Hold {
    #[inline]
    pub(super) fn new(held: Option<Held>) -> Self {
        Self { _held: held }
    }
}

/// Adds time to the stack where it began until it drops, which it may do on any thread and in any
/// context. Made by [`Kind::time`](crate::Kind::time); the default one times nothing.
///
/// A scope counts if its kind has been on ever since it began.
#[derive(Default)]
#[must_use = "the time ends as soon as this is dropped"]
pub struct Timer(State);

#[derive(Default)]
enum State {
    #[default]
    Off,
    /// Where the collector can see it.
    Open(Held),
    /// There was no memory for that, so all of its time is recorded at the end.
    Unseen(Opening, u64),
}

impl Timer {
    pub(super) const OFF: Self = Self(State::Off);

    pub(super) fn start(event: &Event<'_>, site: Option<Site>) -> Self {
        let mut opening = Opening::new(event.kind, site, &event.values, event.chance);
        if let Some(time) = opening.values[..event.kind.width()].last_mut() {
            *time = 0;
        }
        let start = os::now().saturating_sub(event.last_unscaled.max(0) as u64);
        Self(match Held::timed(opening, start) {
            Ok(held) => State::Open(held),
            Err(opening) => State::Unseen(opening, start),
        })
    }

    #[inline(never)]
    fn finish(&self) {
        let (opening, stretch) = match &self.0 {
            State::Off => return,
            State::Open(held) => (held.opening(), held.close()),
            State::Unseen(opening, start) => (opening, opening.whole_stretch(*start)),
        };
        if opening.is_current() {
            let place = opening.site.as_ref().map_or(Place::Lost, Place::Site);
            let mut record =
                Record::new(opening.kind, &stretch.values[..opening.kind.width()], place);
            (record.chance, record.span) = (opening.chance, Some((stretch.end, stretch.duration)));
            // SAFETY: a site is no live place.
            unsafe { buffer::record(&record) };
        }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if !matches!(self.0, State::Off) {
            self.finish();
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("running", &!matches!(self.0, State::Off)).finish()
    }
}
