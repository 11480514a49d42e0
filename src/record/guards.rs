//! The guards that end a hold and a timed scope. Any context.

use std::fmt;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Event;
use crate::buffer::holds::timers::{OpenScope, Opening};
use crate::buffer::holds::{Counted, Held};
use crate::buffer::{self, Place, Record, Site, keys};
use crate::kind::{DynKind, MAX_VALUES};
use crate::os;
use crate::sampling::Chance;

/// Keeps values in the profile until it drops, which it may do on any thread and in any context.
/// Made by [`Kind::hold`](crate::Kind::hold); the default one holds nothing.
///
/// A hold counts if its kind has been on ever since it began. The guard carries the values, so holds
/// that share a stack and labels take no other memory each.
#[derive(Debug, Default)]
#[must_use = "the values are released as soon as this is dropped"]
pub struct Hold {
    held: Held,
}

impl Hold {
    #[inline]
    pub(super) fn new(counted: Option<Counted>, values: &[i64; MAX_VALUES]) -> Self {
        Self { held: Held { counted, values: *values } }
    }

    #[inline(always)]
    pub(super) fn take_from(kind: &DynKind, key: u64) -> Self {
        let mut hold = Self::default();
        keys::take(kind, key, &mut hold.held);
        hold
    }

    /// Gives up the guard, and leaves the values to count until they are
    /// [released](crate::Kind::release) by this key, as if held under it. Any context.
    #[inline]
    pub fn leave_under(mut self, key: u64) {
        let Some(counted) = self.held.counted.take() else { return };
        keys::remove(counted.kind(), key);
        keys::insert(counted, &self.held.values, key);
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
    Open(OpenScope, u64),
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
        Self(match OpenScope::new(opening, start) {
            Ok(scope) => State::Open(scope, start),
            Err(opening) => {
                event.kind.holds.unseen_scopes.fetch_add(1, Relaxed);
                State::Unseen(opening, start)
            }
        })
    }

    /// Ends the scope as dropping does, and says how long it lasted: zero if it timed nothing.
    /// Any context.
    #[inline]
    pub fn stop(mut self) -> Duration {
        Duration::from_nanos(self.finish())
    }

    #[inline(never)]
    fn finish(&mut self) -> u64 {
        let state = mem::take(&mut self.0);
        let (opening, mut stretch, start) = match &state {
            State::Off => return 0,
            State::Open(scope, start) => (scope.opening(), scope.close(), *start),
            State::Unseen(opening, start) => {
                if opening.is_current() {
                    let unseen = &opening.kind.holds.unseen_scopes;
                    _ = unseen.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
                }
                (opening, opening.whole_stretch(*start), *start)
            }
        };
        let mut chance = Some(opening.chance);
        let values = &mut stretch.values[..opening.kind.width()];
        let rate = opening.kind.gate.rate();
        // Sampling by the weight of the time could not be decided until now.
        if opening.chance == Chance::CERTAIN && rate.without_weight(values.len() - 1) != rate {
            chance = rate.draw(values);
            if let Some(chance) = chance {
                values.iter_mut().for_each(|value| *value = chance.scale(*value));
            }
        }
        if let Some(chance) = chance.filter(|_| opening.is_current()) {
            let place = opening.site.as_ref().map_or(Place::Lost, Place::Site);
            let mut record = Record::new(opening.kind, values, place);
            (record.chance, record.span) = (chance, Some((stretch.end, stretch.duration)));
            // SAFETY: a site is no live place.
            unsafe { buffer::record(&record) };
        }
        stretch.end.saturating_sub(start)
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
