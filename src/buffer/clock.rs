//! Timestamps that are cheap to take. Reading the monotonic clock costs as much as a whole record,
//! so where it is safe a record reads the cycle counter, and the collector converts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::background::with_own_descriptors;
use crate::os;

static USE_CYCLES: AtomicBool = AtomicBool::new(false);
const IN_CYCLES: u64 = 1 << 63;

/// Whether the cycle counter is known to be steady. Any context.
pub(crate) fn uses_cycles() -> bool {
    USE_CYCLES.load(Relaxed)
}

/// A time in nanoseconds on the monotonic clock, or with its top bit set, in cycles.
#[derive(Clone, Copy)]
pub(super) struct Timestamp(u64);

impl Timestamp {
    /// Any context.
    #[inline(always)]
    pub fn now() -> Self {
        Self(if USE_CYCLES.load(Relaxed) { os::cycles() | IN_CYCLES } else { os::now() })
    }

    /// Any context.
    pub const fn at(nanoseconds: u64) -> Self {
        Self(nanoseconds)
    }
}

/// Both clocks at one instant.
#[derive(Clone, Copy, Default)]
struct ClockPair {
    cycles: u64,
    nanoseconds: u64,
}

impl ClockPair {
    /// Reads the cycle counter between two readings of the monotonic clock. Any try may be
    /// interrupted, so this keeps the quickest of three.
    fn now() -> Self {
        let tries = [(); 3].map(|()| (os::now(), os::cycles() & !IN_CYCLES, os::now()));
        let tightest = tries.into_iter().min_by_key(|(before, _, after)| after - before);
        let (before, cycles, after) = tightest.unwrap_or_default();
        Self { cycles, nanoseconds: before.midpoint(after) }
    }
}

/// Turns timestamps into nanoseconds, by linear interpolation between two recent readings of both
/// clocks. For the collector.
#[derive(Default)]
pub(super) struct Clock {
    earlier: ClockPair,
    later: ClockPair,
    nanoseconds_per_cycle: f64,
}

impl Clock {
    /// Makes records use the cycle counter from now on, if its rate is steady.
    pub fn start(&mut self) {
        if with_own_descriptors(os::cycles_are_steady) {
            self.earlier = ClockPair::now();
            self.later = self.earlier;
            USE_CYCLES.store(true, Relaxed);
        }
    }

    /// Measures the cycle counter's rate again. Call it before converting a batch of timestamps.
    pub fn calibrate(&mut self) {
        /// The nanoseconds over which the rate is measured. That is long enough to make the error
        /// of one reading negligible, and short enough to follow the kernel's corrections to its
        /// clock.
        const SPAN: u64 = 1_000_000_000;

        if USE_CYCLES.load(Relaxed) {
            let (before, now) = (self.later, ClockPair::now());
            let cycles = now.cycles.wrapping_sub(self.earlier.cycles).max(1);
            let span = now.nanoseconds - self.earlier.nanoseconds;
            self.nanoseconds_per_cycle = span as f64 / cycles as f64;
            self.later = now;
            if span > SPAN {
                self.earlier = before;
            }
        }
    }

    pub fn nanoseconds(&self, time: Timestamp) -> u64 {
        if time.0 & IN_CYCLES == 0 {
            return time.0;
        }
        let cycles = (time.0 & !IN_CYCLES).wrapping_sub(self.later.cycles) as i64;
        let offset = cycles as f64 * self.nanoseconds_per_cycle;
        self.later.nanoseconds.saturating_add_signed(offset as i64)
    }
}
