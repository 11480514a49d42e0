//! The monotonic clock, at a third of its cost on a thread that reads it often. Not for signal
//! handlers, since a plugin's thread-locals may allocate.
//!
//! An operation needs two times, and a task's wait three. So each thread keeps an *anchor*,
//! a reading of the monotonic clock and the cycle counter at one instant, and for a moment after it
//! reads only the counter. The error does not add up, because each anchor is a true reading. Two
//! readings may be out of order by that error, which is some tens of nanoseconds.

use std::cell::Cell;

use crate::buffer::clock::uses_cycles;
use crate::os;

/// For how many cycles an anchor is used: under half a millisecond on x86-64. The counter's rate is
/// measured over at least as many, so its error adds no more than that of two anchors.
const SPAN: u64 = 1 << 20;

/// The most nanoseconds that making an anchor may take. A thread that took longer was interrupted.
const SLOWEST_READING: u64 = 500;

/// Rates are nanoseconds for each cycle, with this many bits of fraction.
const FRACTION_BITS: u32 = 32;

#[derive(Clone, Copy)]
struct Anchor {
    cycles: u64,
    nanoseconds: u64,
    /// The rate between the anchor before and this one.
    rate: u64,
    /// Whether times may be worked out from this anchor.
    is_steady: bool,
}

thread_local! {
    static ANCHOR: Cell<Anchor> =
        const { Cell::new(Anchor { cycles: 0, nanoseconds: 0, rate: 0, is_steady: false }) };
}

/// Nanoseconds on the monotonic clock.
#[inline(always)]
pub(crate) fn now() -> u64 {
    // SAFETY: the cell has no destructor, and is not written while this reference is used.
    let anchor = unsafe { &*ANCHOR.with(Cell::as_ptr) };
    // Without an anchor, the counter may be one that must not be read.
    if anchor.is_steady {
        let elapsed = os::cycles().wrapping_sub(anchor.cycles);
        if elapsed < SPAN {
            return anchor.nanoseconds + (elapsed.wrapping_mul(anchor.rate) >> FRACTION_BITS);
        }
    }
    now_slow()
}

#[cold]
#[inline(never)]
fn now_slow() -> u64 {
    let before = os::now();
    if !uses_cycles() {
        return before;
    }
    let (last, cycles) = (ANCHOR.get(), os::cycles());
    if cycles.wrapping_sub(last.cycles) < SPAN {
        return before;
    }
    let after = os::now();
    if after - before <= SLOWEST_READING {
        ANCHOR.set(last.followed_by(cycles, before.midpoint(after)));
    }
    after
}

impl Anchor {
    /// The next anchor, which is at least [`SPAN`] later. It is used only if two rates in a row
    /// agree, since either clock may jump while a machine is suspended.
    fn followed_by(self, cycles: u64, nanoseconds: u64) -> Self {
        let elapsed = u128::from(nanoseconds.saturating_sub(self.nanoseconds)) << FRACTION_BITS;
        let rate = (elapsed / u128::from(cycles.wrapping_sub(self.cycles))) as u64;
        let is_steady = rate.abs_diff(self.rate) < rate / 1024;
        Self { cycles, nanoseconds, rate, is_steady }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_anchor_is_not_used_after_a_clock_has_jumped() {
        let mut anchor = ANCHOR.get();
        let used = [500, 1000, 1500, 900_000, 900_500, 901_000].map(|microseconds: u64| {
            anchor = anchor.followed_by(anchor.cycles + SPAN, microseconds * 1000);
            anchor.is_steady
        });
        assert_eq!(used, [false, true, true, false, false, true]);
    }
}
