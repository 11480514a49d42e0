//! The guards that end a hold and a timed scope. Any context.

use std::fmt;
use std::time::Duration;

use crate::kind::DynKind;
use crate::kind_state::MAX_VALUES;
use crate::table::{RawHold, RawTimer, table};

/// Keeps values in the profile until it drops, which it may do on any thread and in any context.
/// Made by [`Kind::hold`](crate::Kind::hold); the default one holds nothing.
///
/// A hold counts if its kind has been on ever since it began. The guard carries the values, so holds
/// that share a stack and labels take no other memory each.
#[derive(Default)]
#[must_use = "the values are released as soon as this is dropped"]
pub struct Hold {
    pub(super) raw: Option<RawHold>,
    /// The values that `raw` came with.
    pub(super) values: [i64; MAX_VALUES],
}

impl Hold {
    /// Moves the hold under this key, if there is one, into this empty guard. Any context.
    #[cold]
    pub(super) fn take_from(&mut self, kind: &DynKind, key: u64) {
        self.raw = (table().take_key)(kind, key, &mut self.values);
    }

    /// Gives up the guard, and leaves the values to count until they are
    /// [released](crate::Kind::release) by this key, as if held under it. Any context.
    #[inline]
    pub fn leave_under(mut self, key: u64) {
        if let Some(raw) = self.raw.take() {
            // SAFETY: the engine gave `raw` with these values.
            unsafe { (table().leave_under_key)(raw, &self.values, key) };
        }
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if let Some(raw) = self.raw.take() {
            // SAFETY: the engine gave `raw` with these values.
            unsafe { (table().release)(raw, &self.values) };
        }
    }
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hold").field("holding", &self.raw.is_some()).finish()
    }
}

/// Adds time to the stack where it began until it drops, which it may do on any thread and in any
/// context. Made by [`Kind::time`](crate::Kind::time); the default one times nothing.
///
/// A scope counts if its kind has been on ever since it began.
#[derive(Default)]
#[must_use = "the time ends as soon as this is dropped"]
pub struct Timer(pub(super) Option<RawTimer>);

impl Timer {
    /// Ends the scope as dropping does, and says how long it lasted: zero if it timed nothing.
    /// Any context.
    #[inline]
    pub fn stop(mut self) -> Duration {
        Duration::from_nanos(self.finish())
    }

    #[inline(always)]
    fn finish(&mut self) -> u64 {
        let Some(raw) = &mut self.0 else { return 0 };
        // SAFETY: the engine gave `raw`, and the next line keeps it from being stopped again.
        let nanoseconds = unsafe { (table().stop_timer)(raw) };
        self.0 = None;
        nanoseconds
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        self.finish();
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("running", &self.0.is_some()).finish()
    }
}
