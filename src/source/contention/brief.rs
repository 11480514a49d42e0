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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Contention, Labels, StackRecorder};

    const WAITS_MADE: usize = 100_000;
    const ROUNDS: [u64; 2] = [20_000, 60_000];
    /// Far above the time that a wait really takes here, which must not matter.
    const THRESHOLD: f64 = 1e6;

    /// One thread plays both parts, so the truth is known.
    #[test]
    fn drawn_rounds_stand_for_all_and_go_to_the_holder() {
        let start = |threshold| {
            let contention = Contention::with_threshold(Duration::from_nanos(threshold));
            StackRecorder::builder().register(contention).symbolize(false).start().unwrap()
        };
        let (hook, longest) = (LockHook::new(), ROUNDS.iter().sum());
        let begin = || BriefWait::begin(&hook, None, now(), longest);
        assert!(begin().is_none());
        let fine = start(longest / 2);
        assert!(begin().is_none());
        drop(fine);

        let (recorder, holder) = (start(THRESHOLD as u64), Labels::new().with("part", "holder"));
        for _ in 0..WAITS_MADE {
            let mut wait = begin().unwrap();
            if ROUNDS.map(|round| wait.will_spin(round)).contains(&true) {
                let _holding = holder.enter();
                hook.release(None).record();
            }
            wait.acquired();
            hook.release(None).record();
        }
        let profile = recorder.stop().unwrap();

        let holders = profile.samples().filter(|sample| sample.label("part").is_some());
        let [contentions, delay] = holders.fold([0, 0], |[count, time], sample| {
            [count + sample.values()[0], time + sample.values()[1]]
        });
        let [waits, wait] = ["waits", "wait"].map(|of| profile.total(of).unwrap());
        // Each is over five standard errors.
        let is_near = |found: i64, truth: f64, by: f64| (found as f64 / truth - 1.0).abs() < by;
        for (count, time) in [(waits, wait), (contentions, delay)] {
            assert!(is_near(count, WAITS_MADE as f64, 0.125), "{count} waits");
            assert!(is_near(time, WAITS_MADE as f64 * longest as f64, 0.0625), "{time} ns");
        }
    }
}
