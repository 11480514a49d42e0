//! The waiting time that has passed at one lock and has not been charged to a holder yet.
//! Any context.
//!
//! That debt grows by one nanosecond each nanosecond for each waiter, so it is always
//! `waiters * now - base`. A waiter adds its starting time to the base, and takes its ending time
//! away. Whoever takes over the debt adds it to the base, which brings it back to zero. Both numbers
//! share one word, so every step is one compare-and-swap, and no time is charged twice or lost.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// The word holds the base in its high 48 bits, where it wraps by itself, and then the waiters. It is
/// zero when nobody waits and nothing is owed.
const BASE_SHIFT: u32 = 16;
const WAITERS: u64 = 0xffff;

/// Times are kept in units of 64 ns, so that 48 bits reach 208 days.
const UNIT_SHIFT: u32 = 6;

/// A thread may be held up between reading the clock and using it, and then finds a debt below zero.
/// That is told from a large one by being in the last sixteenth of the range.
const BELOW_ZERO: u64 = 15 << 60;

static CURRENT_PERIOD: AtomicU32 = AtomicU32::new(0);

/// Makes every ledger forget its waiters and its debt. Those from before a time without recorders
/// are in no profile, and those from before a `fork` will never leave.
pub(super) fn void_all() {
    CURRENT_PERIOD.fetch_add(1, SeqCst);
}

fn to_base(nanoseconds: u64) -> u64 {
    nanoseconds >> UNIT_SHIFT << BASE_SHIFT
}

/// What a holder is charged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Debt {
    pub waits: u32,
    pub nanoseconds: u64,
}

/// A waiter's entry in a ledger.
#[derive(Debug)]
pub(super) struct Entry {
    period: u32,
    pub since: u64,
}

#[derive(Debug, Default)]
#[repr(C)]
pub(super) struct Ledger {
    word: AtomicU64,
    /// The waits that no holder has been charged for.
    arrivals: AtomicU32,
    /// The period that the other two belong to.
    period: AtomicU32,
}

impl Ledger {
    pub const fn new() -> Self {
        Self { word: AtomicU64::new(0), arrivals: AtomicU32::new(0), period: AtomicU32::new(0) }
    }

    /// Whether nobody waits and nothing is owed.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.word.load(Relaxed) == 0
    }

    pub fn has_waiters(&self) -> bool {
        self.word.load(SeqCst) & WAITERS != 0
    }

    /// `None` if there are too many waiters to count.
    pub fn enter(&self, now: u64) -> Option<Entry> {
        self.update(|word, period| match word & WAITERS {
            WAITERS => (word, None),
            _ => (word.wrapping_add(to_base(now) + 1), Some(Entry { period, since: now })),
        })
    }

    /// Adds to the waits that the next holder is charged for. The caller has entered, and not left.
    pub fn count(&self, waits: u32) {
        self.arrivals.fetch_add(waits, Relaxed);
    }

    /// Ends a wait. Its time stays in the ledger until it is settled.
    pub fn leave(&self, entry: Entry, now: u64) {
        self.update(|word, period| {
            let is_listed = entry.period == period && word & WAITERS != 0;
            (if is_listed { word.wrapping_sub(to_base(now) + 1) } else { word }, ())
        });
    }

    /// Takes over all that is owed.
    pub fn settle(&self, now: u64) -> Debt {
        let owed = self.update(|word, _| {
            let waiters = word & WAITERS;
            let owed = to_base(now).wrapping_mul(waiters).wrapping_sub(word & !WAITERS);
            let owed = if owed < BELOW_ZERO { owed } else { 0 };
            (if waiters == 0 { 0 } else { word.wrapping_add(owed) }, owed)
        });
        let waits =
            if self.arrivals.load(Relaxed) == 0 { 0 } else { self.arrivals.swap(0, Relaxed) };
        Debt { waits, nanoseconds: owed >> BASE_SHIFT << UNIT_SHIFT }
    }

    /// Changes the word, once it belongs to the current period, which `change` is told.
    #[inline(always)]
    fn update<R>(&self, change: impl Fn(u64, u32) -> (u64, R)) -> R {
        loop {
            // In this order, a word that was written in a later period is never taken for void.
            let word = self.word.load(SeqCst);
            let period = self.period.load(SeqCst);
            let current = CURRENT_PERIOD.load(SeqCst);
            let replace = |new| self.word.compare_exchange_weak(word, new, SeqCst, Relaxed).is_ok();
            if period == current {
                let (changed, result) = change(word, period);
                if replace(changed) {
                    return result;
                }
            } else if word == 0 {
                _ = self.period.compare_exchange(period, current, SeqCst, Relaxed);
            } else if replace(0) {
                self.arrivals.store(0, Relaxed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: u64 = 1 << UNIT_SHIFT;

    #[test]
    fn each_settlement_is_the_waiting_since_the_last_one_also_where_the_clock_wraps() {
        let mut random = fastrand::Rng::with_seed(5);
        for start in [0, (1 << 48) - 1_000_000, 1 << 55] {
            let (ledger, mut now) = (Ledger::new(), start * UNIT);
            let (mut entries, mut expected) = (Vec::new(), Debt::default());
            for _ in 0..20_000 {
                let step = random.u64(0..500) * UNIT;
                now += step;
                expected.nanoseconds += step * entries.len() as u64;
                match random.u8(0..3) {
                    0 => {
                        entries.push(ledger.enter(now).unwrap());
                        ledger.count(1);
                        expected.waits += 1;
                    }
                    1 if !entries.is_empty() => {
                        ledger.leave(entries.swap_remove(random.usize(..entries.len())), now);
                    }
                    _ => {
                        assert_eq!(ledger.settle(now), std::mem::take(&mut expected));
                        assert_eq!(ledger.is_clear(), entries.is_empty());
                    }
                }
            }
        }
    }

    #[test]
    fn a_stale_clock_reading_charges_nothing_and_loses_nothing() {
        let ledger = Ledger::new();
        let entry = ledger.enter(100 * UNIT).unwrap();
        assert_eq!(ledger.settle(90 * UNIT).nanoseconds, 0);
        ledger.leave(entry, 130 * UNIT);
        assert_eq!(ledger.settle(120 * UNIT).nanoseconds, 30 * UNIT);
    }

    #[test]
    fn waiters_beyond_the_limit_are_refused_and_days_of_debt_are_kept() {
        let ledger = Ledger::new();
        assert_eq!(std::iter::from_fn(|| ledger.enter(0)).count(), 65_535);
        assert_eq!(ledger.settle(16_000_000_000).nanoseconds, 65_535 * 16_000_000_000);
    }
}
