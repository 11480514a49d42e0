//! A wait that may be over before it is worth a stack. Any context.
//!
//! Most waits for a busy lock end after a moment of spinning, and to watch one costs more than it
//! lasts. So each round of spinning is sampled by its length before it begins, and a waiter that draws
//! nothing touches nothing. One that draws a round asks the holder for its stack, and charges both
//! sides what the round stands for. That is fixed beforehand, so watching does not lengthen it.
//!
//! A wait that outlasts the spinning forgets what it drew, and counts exactly, from its beginning.

use std::time::Duration;

use super::WAITS;
use super::hook::{LockHook, LockWait, label};
use super::ledger::Entry;
use crate::expert::{ProfilerScope, now};

/// From [`BriefWait::begin`] until it is [`acquired`](Self::acquired) or [`outlasted`](Self::outlasted).
pub(crate) struct BriefWait<'a> {
    hook: &'a LockHook,
    name: Option<&'a str>,
    since: u64,
    is_counted: bool,
    entry: Option<Entry>,
    /// The waits and the nanoseconds that its drawn rounds stand for.
    drawn: [i64; 2],
}

impl<'a> BriefWait<'a> {
    /// A wait since the time `since` that will spin for at most `longest` nanoseconds. `None` if there
    /// is nothing to draw: no recorder wants waits, or one wants every wait of that length.
    #[inline]
    pub fn begin(
        hook: &'a LockHook,
        name: Option<&'a str>,
        since: u64,
        longest: u64,
    ) -> Option<Self> {
        let longest = [0, longest as i64];
        let is_certain = WAITS.sample(longest).is_some_and(|event| event.values() == longest);
        (WAITS.is_enabled() && !is_certain).then_some(Self {
            hook,
            name,
            since,
            is_counted: false,
            entry: None,
            drawn: [0; 2],
        })
    }

    /// Draws for a round of this many nanoseconds. If true, the holder must call the hook.
    #[inline]
    pub fn will_spin(&mut self, nanoseconds: u64) -> bool {
        let waits = i64::from(!std::mem::replace(&mut self.is_counted, true));
        let Some(event) = WAITS.sample([waits, nanoseconds as i64]) else { return false };
        if ProfilerScope::is_active() {
            return false;
        }
        self.drawn.iter_mut().zip(event.values()).for_each(|(sum, value)| *sum += value);
        self.hook.culprit.ask();
        if self.entry.is_none() {
            self.entry = self.hook.ledger.enter(self.since);
        }
        true
    }

    /// Goes on as a wait that surely counts.
    #[inline]
    pub fn outlasted(self) -> LockWait<'a> {
        LockWait::resume(self.hook, self.name, now().saturating_sub(self.since), self.entry)
    }

    /// Ends a wait that got the lock. If true, the next release must call the hook.
    #[inline]
    pub fn acquired(self) -> bool {
        let was_drawn = self.entry.is_some();
        if was_drawn {
            self.record();
        }
        was_drawn
    }

    #[inline(never)]
    fn record(self) {
        let (Some(entry), now) = (self.entry, now()) else { return };
        if let Some(event) = WAITS.sample(self.drawn) {
            let lasted = Duration::from_nanos(now.saturating_sub(self.since));
            event.labels(label(self.name).as_slice()).lasting(lasted).record();
        }
        self.hook.ledger.count(self.drawn[0].try_into().unwrap_or(u32::MAX));
        self.hook.ledger.leave(entry, self.since + self.drawn[1] as u64);
        self.hook.charge_culprit(self.name, now);
    }
}
