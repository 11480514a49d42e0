//! Counts the waiting time at one lock that no holder has been charged for yet. Any context.
//!
//! That delay grows by one nanosecond per nanosecond for each waiter, so it is always `waiters *
//! now - base`. A waiter adds its start time to `base` when it arrives, and subtracts its end time
//! when it leaves. A holder that takes the delay adds it to `base`, which brings the delay back to
//! zero. `waiters` and `base` share one word, so every step is one compare-and-swap, and no time is
//! counted twice or lost.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The word has `base` in its high 48 bits, where it may wrap freely, and `waiters` in its low 16.
/// It is zero when nobody waits and no delay is left.
const BASE_SHIFT: u32 = 16;
const WAITERS: u64 = 0xffff;

/// Times are kept in units of 64 ns, so that 48 bits reach 208 days.
const UNIT_SHIFT: u32 = 6;

/// A thread may be preempted between reading the clock and using the reading, and then computes a
/// negative delay. A result in the last sixteenth of the range is taken to be negative.
const NEGATIVE: u64 = 15 << 60;

/// A counter whose `epoch` differs from this is out of date, and is cleared at its next use.
static CURRENT_EPOCH: AtomicU32 = AtomicU32::new(0);

/// Makes every counter forget its waiters and its delay. This is called when the first recorder
/// starts: earlier waits belong in no profile, and waiters from before a `fork` will never leave.
pub(super) fn reset_all() {
    CURRENT_EPOCH.fetch_add(1, SeqCst);
}

/// Keeps a test that starts a recorder, and so resets every counter, apart from the tests that use
/// a counter. They all run in one process.
#[cfg(test)]
pub(super) static EPOCH_IN_USE: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

fn to_base(nanoseconds: u64) -> u64 {
    nanoseconds >> UNIT_SHIFT << BASE_SHIFT
}

/// What a holder is charged: the values of `contentions` and `delay`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Delay {
    pub waits: u32,
    pub nanoseconds: u64,
}

/// Shows that a waiter has been added to a counter.
#[derive(Debug)]
pub(super) struct Registration {
    epoch: u32,
    /// When the waiter was added, in nanoseconds on the monotonic clock.
    pub since: u64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct DelayCounter {
    word: AtomicU64,
    /// The number of waits that no holder has been charged for.
    new_waits: AtomicU32,
    /// The epoch in which `word` and `new_waits` were written.
    epoch: AtomicU32,
}

impl DelayCounter {
    pub const fn new() -> Self {
        Self { word: AtomicU64::new(0), new_waits: AtomicU32::new(0), epoch: AtomicU32::new(0) }
    }

    /// Whether nobody waits and no delay is left.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.word.load(Relaxed) == 0
    }

    pub fn has_waiters(&self) -> bool {
        self.word.load(SeqCst) & WAITERS != 0
    }

    /// Adds a waiter from the time `now` on. Returns `None` if there are too many waiters to count.
    pub fn add_waiter(&self, now: u64) -> Option<Registration> {
        self.update(|word, epoch| match word & WAITERS {
            WAITERS => (word, None),
            _ => (word.wrapping_add(to_base(now) + 1), Some(Registration { epoch, since: now })),
        })
    }

    /// Adds to the number of waits that the next holder is charged for. The caller must be
    /// registered as a waiter.
    pub fn count_waits(&self, waits: u32) {
        self.new_waits.fetch_add(waits, Relaxed);
    }

    /// Removes a waiter at the time `now`. Its time stays in the counter until a holder takes it.
    pub fn remove_waiter(&self, registration: Registration, now: u64) {
        self.update(|word, epoch| {
            let is_listed = registration.epoch == epoch && word & WAITERS != 0;
            (if is_listed { word.wrapping_sub(to_base(now) + 1) } else { word }, ())
        });
    }

    /// Takes all the delay up to `now`.
    pub fn take(&self, now: u64) -> Delay {
        let delay = self.update(|word, _| {
            let waiters = word & WAITERS;
            let delay = to_base(now).wrapping_mul(waiters).wrapping_sub(word & !WAITERS);
            let delay = if delay < NEGATIVE { delay } else { 0 };
            (if waiters == 0 { 0 } else { word.wrapping_add(delay) }, delay)
        });
        let waits =
            if self.new_waits.load(Relaxed) == 0 { 0 } else { self.new_waits.swap(0, Relaxed) };
        Delay { waits, nanoseconds: delay >> BASE_SHIFT << UNIT_SHIFT }
    }

    /// Applies `change` to the word and the current epoch, and stores the result. A counter from an
    /// earlier epoch is cleared first.
    #[inline(always)]
    fn update<R>(&self, change: impl Fn(u64, u32) -> (u64, R)) -> R {
        loop {
            // The word is loaded before the epochs, so a word that was written in a later epoch is
            // never mistaken for an old one and cleared.
            let word = self.word.load(SeqCst);
            let epoch = self.epoch.load(SeqCst);
            let current = CURRENT_EPOCH.load(SeqCst);
            let replace = |new| self.word.compare_exchange_weak(word, new, SeqCst, Relaxed).is_ok();
            if epoch == current {
                let (changed, result) = change(word, epoch);
                if replace(changed) {
                    return result;
                }
            } else if word == 0 {
                _ = self.epoch.compare_exchange(epoch, current, SeqCst, Relaxed);
            } else if replace(0) {
                self.new_waits.store(0, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: u64 = 1 << UNIT_SHIFT;

    #[test]
    fn each_take_is_the_waiting_since_the_last_one_even_when_the_clock_wraps() {
        let _epoch = EPOCH_IN_USE.lock();
        let mut random = fastrand::Rng::with_seed(5);
        for start in [0, (1 << 48) - 1_000_000, 1 << 55] {
            let (counter, mut now) = (DelayCounter::new(), start * UNIT);
            let (mut registrations, mut expected) = (Vec::new(), Delay::default());
            for _ in 0..20_000 {
                let step = random.u64(0..500) * UNIT;
                now += step;
                expected.nanoseconds += step * registrations.len() as u64;
                match random.u8(0..3) {
                    0 => {
                        registrations.push(counter.add_waiter(now).unwrap());
                        counter.count_waits(1);
                        expected.waits += 1;
                    }
                    1 if !registrations.is_empty() => {
                        counter.remove_waiter(
                            registrations.swap_remove(random.usize(..registrations.len())),
                            now,
                        );
                    }
                    _ => {
                        assert_eq!(counter.take(now), std::mem::take(&mut expected));
                        assert_eq!(counter.is_clear(), registrations.is_empty());
                    }
                }
            }
        }
    }

    #[test]
    fn a_stale_clock_reading_charges_nothing_and_loses_nothing() {
        let _epoch = EPOCH_IN_USE.lock();
        let counter = DelayCounter::new();
        let registration = counter.add_waiter(100 * UNIT).unwrap();
        assert_eq!(counter.take(90 * UNIT).nanoseconds, 0);
        counter.remove_waiter(registration, 130 * UNIT);
        assert_eq!(counter.take(120 * UNIT).nanoseconds, 30 * UNIT);
    }

    #[test]
    fn waiters_beyond_the_limit_are_refused_and_days_of_delay_are_kept() {
        let _epoch = EPOCH_IN_USE.lock();
        let counter = DelayCounter::new();
        assert_eq!(std::iter::from_fn(|| counter.add_waiter(0)).count(), 65_535);
        assert_eq!(counter.take(16_000_000_000).nanoseconds, 65_535 * 16_000_000_000);
    }
}
