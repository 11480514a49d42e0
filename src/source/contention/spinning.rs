//! Samples the waits that end while the waiter is still spinning. Any context.
//!
//! Most waits for a busy lock end after a moment of spinning, and to record one takes longer than
//! the wait itself. So each round of spinning is sampled by its planned length, before it begins. A
//! waiter with no sampled round touches nothing shared. One with a sampled round asks the holder
//! for its stack, and records the round's values for both the waiter and the holder, scaled up to
//! stand for the rounds that were not sampled. Those values are fixed beforehand, so the cost of
//! recording does not inflate them.
//!
//! A wait that outlasts the spinning discards its sampled rounds, and becomes a [`LockWait`] that
//! is measured exactly from its beginning.

use std::time::Duration;

use super::delay_counter::Registration;
use super::hook::{LockHook, LockWait, label};
use super::kinds::WAITS;
use crate::expert::{ProfilerScope, now};

/// A wait that is still spinning. It ends in [`acquired`](Self::acquired) or
/// [`into_exact`](Self::into_exact).
pub(crate) struct SpinningWait<'a> {
    hook: &'a LockHook,
    name: Option<&'a str>,
    since: u64,
    /// Whether a round has carried the count of one wait. Only the first does.
    is_counted: bool,
    /// `Some` once a round has been sampled.
    registration: Option<Registration>,
    /// The scaled count and nanoseconds of the sampled rounds.
    sampled: [i64; 2],
}

impl<'a> SpinningWait<'a> {
    /// Begins a wait that started at `since` and will spin for at most `longest` nanoseconds.
    /// Returns `None` if there is nothing to sample: no recorder wants waits, or one wants every
    /// wait of that length.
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
            registration: None,
            sampled: [0; 2],
        })
    }

    /// Decides whether a round of this many nanoseconds is sampled. If it is, the caller must see
    /// to it that the holder calls the hook.
    #[inline]
    pub fn sample_round(&mut self, nanoseconds: u64) -> bool {
        let waits = i64::from(!std::mem::replace(&mut self.is_counted, true));
        let Some(event) = WAITS.sample([waits, nanoseconds as i64]) else { return false };
        if ProfilerScope::is_active() {
            return false;
        }
        self.sampled.iter_mut().zip(event.values()).for_each(|(sum, value)| *sum += value);
        self.hook.last_holder.request();
        if self.registration.is_none() {
            self.registration = self.hook.counter.add_waiter(self.since);
        }
        true
    }

    /// Continues as a wait that is measured exactly.
    #[inline]
    pub fn into_exact(self) -> LockWait<'a> {
        LockWait::resume(self.hook, self.name, now().saturating_sub(self.since), self.registration)
    }

    /// Ends a wait that got the lock. If this returns `true`, the next unlock must call the hook.
    #[inline]
    pub fn acquired(self) -> bool {
        let was_sampled = self.registration.is_some();
        if was_sampled {
            self.record();
        }
        was_sampled
    }

    #[inline(never)]
    fn record(self) {
        let (Some(registration), now) = (self.registration, now()) else { return };
        if let Some(event) = WAITS.sample(self.sampled) {
            let lasted = Duration::from_nanos(now.saturating_sub(self.since));
            event.labels(label(self.name).as_slice()).lasting(lasted).record();
        }
        self.hook.counter.count_waits(self.sampled[0].try_into().unwrap_or(u32::MAX));
        self.hook.counter.remove_waiter(registration, self.since + self.sampled[1] as u64);
        self.hook.charge_last_holder(self.name, now);
    }
}

#[cfg(test)]
mod tests {
    use super::super::delay_counter::EPOCH_IN_USE;
    use super::*;
    use crate::{Contention, Labels, StackRecorder};

    const WAITS_MADE: usize = 100_000;
    const ROUNDS: [u64; 2] = [20_000, 60_000];
    /// Far above the time that a wait really takes in this test, so that only the planned lengths
    /// count.
    const THRESHOLD: f64 = 1e6;

    /// One thread is both the waiter and the holder, so the true totals are known.
    #[test]
    fn sampled_rounds_estimate_the_total_and_are_charged_to_the_holder() {
        let _epoch = EPOCH_IN_USE.lock();
        let start = |threshold| {
            let contention = Contention::with_threshold(Duration::from_nanos(threshold));
            StackRecorder::builder().register(contention).symbolize(false).start().unwrap()
        };
        let (hook, longest) = (LockHook::new(), ROUNDS.iter().sum());
        let begin = || SpinningWait::begin(&hook, None, now(), longest);
        assert!(begin().is_none());
        let fine = start(longest / 2);
        assert!(begin().is_none());
        drop(fine);

        let (recorder, holder) = (start(THRESHOLD as u64), Labels::new().with("part", "holder"));
        for _ in 0..WAITS_MADE {
            let mut wait = begin().unwrap();
            if ROUNDS.map(|round| wait.sample_round(round)).contains(&true) {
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
        // Each tolerance is more than five standard errors.
        let is_near = |found: i64, truth: f64, by: f64| (found as f64 / truth - 1.0).abs() < by;
        for (count, time) in [(waits, wait), (contentions, delay)] {
            assert!(is_near(count, WAITS_MADE as f64, 0.125), "{count} waits");
            assert!(is_near(time, WAITS_MADE as f64 * longest as f64, 0.0625), "{time} ns");
        }
    }
}
