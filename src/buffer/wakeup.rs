//! How the engine's thread sleeps between polls, and how it is woken early: by a writer whose table
//! is filling the memory, by `stop`, or by an exit.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use crate::os;

/// Counts the calls of [`wake_collector`].
static WAKES: AtomicU32 = AtomicU32::new(0);

/// Ends the present or the next [`Sleeper::sleep`] of every sleeper. Any context.
pub(crate) fn wake_collector() {
    WAKES.fetch_add(1, Release);
    os::wake_all(&WAKES);
}

/// Holds the count of wakes that it has seen. There can be two sleepers, while one engine thread
/// ends and the next begins.
pub(crate) struct Sleeper(u32);

impl Sleeper {
    pub fn new() -> Self {
        Self(WAKES.load(Acquire))
    }

    /// May return early for no reason.
    pub fn sleep(&mut self, longest: Duration) {
        os::wait_for_change(&WAKES, self.0, longest);
        *self = Self::new();
    }
}
