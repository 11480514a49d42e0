//! Decides which events to keep, and scales those so that totals stay unbiased. Any context.
//!
//! Every event is an independent trial: it is kept with a probability `p`, and then counts `1 / p`
//! times. Nothing is carried from one event to the next but the state of the generator, so no
//! period in the program can fall in step with the sampler, and a new rate applies at once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::local::{Local, local, local_without_call};
use crate::{hash, os};

/// These bits of a rate hold the index of the value that weighs an event, or all ones if events are
/// not weighed.
const WEIGHT_BITS: u64 = 0xf;

/// A sampling setting: the chance of an event of weight one, as a fraction of 2^64, with
/// `WEIGHT_BITS` in its low bits. It is one word, so that no record sees half of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate(u64);

impl Rate {
    /// Keeps no event.
    pub const OFF: Self = Self(0);
    /// Keeps every event.
    pub const ALL: Self = Self(u64::MAX);

    /// Keeps an event with this `chance`, from 1e-15 to 1, times its value at the index `weight` if
    /// there is one.
    pub fn new(chance: f64, weight: Option<usize>) -> Self {
        if chance == 1.0 {
            return Self::ALL;
        }
        let threshold = (chance * 2f64.powi(64)) as u64;
        Self(threshold & !WEIGHT_BITS | weight.map_or(WEIGHT_BITS, |index| index as u64))
    }

    /// A rate at least as fine as both, unless they weigh events differently.
    pub fn finest(self, other: Self) -> Option<Self> {
        let (coarse, fine) = (self.0.min(other.0), self.0.max(other.0));
        let comparable = coarse == 0 || fine == u64::MAX || (coarse ^ fine) & WEIGHT_BITS == 0;
        comparable.then_some(Self(fine))
    }

    /// The rate for an event whose value at `index` is not known yet. If that value is the weight,
    /// every event is kept for now, and the draw must be made later. Any context.
    #[inline]
    pub fn without_weight(self, index: usize) -> Self {
        if self != Self::OFF && self.0 & WEIGHT_BITS == index as u64 { Self::ALL } else { self }
    }

    /// Decides on one event, and gives the chance that it had if it is kept. Any context.
    #[inline(always)]
    pub fn draw(self, values: &[i64]) -> Option<Chance> {
        if self.0 == 0 {
            return None;
        }
        if self.0 == u64::MAX {
            return Some(Chance::CERTAIN);
        }
        self.keep_if(random(), values)
    }

    /// As [`draw`](Self::draw), but it makes no call, so its caller need save no registers. It
    /// postpones the draw if the thread's generator is not seeded, or takes a call to find.
    /// Any context.
    #[inline(always)]
    pub(crate) fn draw_without_call(self, values: &[i64]) -> Draw {
        if self.0 == 0 {
            return Draw::Skipped;
        }
        if self.0 == u64::MAX {
            return Draw::Kept(Chance::CERTAIN);
        }
        let Some(Local { random: state, .. }) = local_without_call() else {
            return Draw::Postponed;
        };
        match state.load(Relaxed) {
            0 => Draw::Postponed,
            word => match self.keep_if(advance(state, word), values) {
                Some(chance) => Draw::Kept(chance),
                None => Draw::Skipped,
            },
        }
    }

    /// The event's chance, if this random word keeps it.
    #[inline(always)]
    fn keep_if(self, random: u64, values: &[i64]) -> Option<Chance> {
        let weight = match values.get((self.0 & WEIGHT_BITS) as usize) {
            Some(value) => value.unsigned_abs().max(1),
            None => 1,
        };
        let chance = self.0.saturating_mul(weight);
        if random <= chance { Some(Chance(chance)) } else { None }
    }

    /// Whether [`draw`](Self::draw) would surely skip this event. If not, the generator stays where
    /// it was, so that the draw which follows is the same trial. Any context.
    #[inline(always)]
    pub fn skips(self, values: &[i64]) -> bool {
        if self.0 == 0 {
            return true;
        }
        // Where finding the generator takes a call, as in a plugin, `draw` decides every event.
        local_without_call().is_some_and(|local| self.skips_in(local, values))
    }

    /// As [`skips`](Self::skips), for a rate that is not off and the calling thread's `local`.
    /// Any context.
    #[inline(always)]
    pub fn skips_in(self, Local { random: state, .. }: &Local, values: &[i64]) -> bool {
        // The OR of all values is at least the weight, whichever of them that is, and needs no
        // indexing.
        let mut bound = 1;
        for &value in values {
            bound |= value as u64;
        }
        let Some(chance) = self.0.checked_mul(bound) else { return seldom(false) };
        let word = state.load(Relaxed);
        // A generator that is not seeded yet gives zero, and so leaves the event to `draw`.
        if word <= chance {
            return seldom(false);
        }
        advance(state, word);
        true
    }
}

/// Tells the compiler that this path is seldom taken. It then makes each test a branch of its own,
/// which is quicker than combining them.
#[cold]
#[inline]
fn seldom<T>(value: T) -> T {
    value
}

/// The outcome of [`Rate::draw_without_call`].
pub(crate) enum Draw {
    Skipped,
    Kept(Chance),
    /// Nothing was drawn, and [`Rate::draw`] must decide.
    Postponed,
}

/// A kind's present rate: the one word that a record reads while the kind is off.
#[derive(Debug)]
#[repr(transparent)]
pub struct Gate(AtomicU64);

impl Gate {
    pub(crate) const fn off() -> Self {
        Self(AtomicU64::new(0))
    }

    /// The present rate. Any context.
    #[inline(always)]
    pub fn rate(&self) -> Rate {
        Rate(self.0.load(Relaxed))
    }

    /// Changes the rate. Any context.
    pub fn set(&self, rate: Rate) {
        self.0.store(rate.0, Relaxed);
    }
}

/// The chance that a kept event had, as a fraction of 2^64. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chance(u64);

impl Chance {
    /// The chance of an event that could not have been skipped.
    pub const CERTAIN: Self = Self(u64::MAX);

    /// Scales a kept event's value up, to stand for the skipped events too. Any context.
    #[inline]
    pub fn scale(self, value: i64) -> i64 {
        if self == Self::CERTAIN { value } else { self.scale_slow(value) }
    }

    /// Rounds at random, up as often as the fraction says. Rounding to the nearest would count an
    /// event with a chance of two in three as 2, where it stands for 1.5.
    fn scale_slow(self, value: i64) -> i64 {
        let chance = u128::from(self.0);
        let noise = (u128::from(random()) * chance) >> 64;
        let scaled = ((u128::from(value.unsigned_abs()) << 64) + noise) / chance;
        i64::try_from(scaled).unwrap_or(i64::MAX) * value.signum()
    }
}

/// The generator's state is multiplied by this at each step, modulo 2^64. It is one of Steele and
/// Vigna's multipliers, for which runs of draws fill the unit cube evenly.
const MULTIPLIER: u64 = 0xf135_7aea_2e62_a9c5;

/// A random word. Only its high bits are random, so compare it or scale it, and never take a
/// remainder. In return, a draw is one multiplication. A signal handler that interrupts this makes
/// two draws equal, which biases neither. Any context.
#[inline(always)]
fn random() -> u64 {
    let state = &local().random;
    let word = match state.load(Relaxed) {
        0 => seed(),
        word => word,
    };
    advance(state, word)
}

/// Moves on a generator whose `state` holds `word`, and returns `word`. Any context.
#[inline(always)]
fn advance(state: &AtomicU64, word: u64) -> u64 {
    state.store(word.wrapping_mul(MULTIPLIER), Relaxed);
    word
}

/// Each thread needs a seed of its own, or short threads would all keep the same events. An odd one
/// gives the full period of 2^62. Any context.
#[cold]
fn seed() -> u64 {
    hash::of((os::thread_id(), std::time::Instant::now())) | 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_between_kept_events_are_geometric() {
        local().random.store(1, Relaxed);
        let (rate, p) = (Rate::new(0.125, None), 1.0 / 8.0_f64);
        let mut gaps = [0.0; 32];
        for _ in 0..100_000 {
            let gap = std::iter::repeat_with(|| rate.draw(&[])).position(|kept| kept.is_some());
            gaps[gap.unwrap().min(31)] += 1.0;
        }
        let chi_squared: f64 = (0..32)
            .map(|gap| {
                let expected = 1e5 * (1.0 - p).powi(gap) * if gap < 31 { p } else { 1.0 };
                (gaps[gap as usize] - expected).powi(2) / expected
            })
            .sum();
        // The 99.9th percentile at 31 degrees of freedom.
        assert!(chi_squared < 61.1, "chi squared is {chi_squared}");
    }

    #[test]
    fn no_step_of_a_periodic_program_is_favoured() {
        local().random.store(5, Relaxed);
        let (rate, p) = (Rate::new(1.0 / 32.0, None), 1.0 / 32.0);
        // A generator with a power of two as its modulus is weakest at such periods.
        for period in [2, 3, 64, 1024] {
            let (mut kept, rounds) = (vec![0.0_f64; period], (1 << 20) / period);
            for step in (0..period).cycle().take(rounds * period) {
                kept[step] += f64::from(rate.draw(&[]).is_some());
            }
            let mean = rounds as f64 * p;
            let squares = kept.iter().map(|kept| (kept - mean).powi(2) / (mean * (1.0 - p)));
            let (chi_squared, freedom) = (squares.sum::<f64>(), period as f64);
            let is_likely = (chi_squared - freedom).abs() < 4.0 * (2.0 * freedom).sqrt();
            assert!(is_likely, "chi squared is {chi_squared} at the period {period}");
        }
    }

    #[test]
    fn asking_first_whether_to_skip_keeps_the_same_events() {
        let rate = Rate::new(0.001, Some(1));
        let kept = |keeps: &dyn Fn(&[i64]) -> bool| {
            local().random.store(3, Relaxed);
            Vec::from_iter((-500..2000).filter(|&weight| keeps(&[1, weight])))
        };
        let draws = |values: &[i64]| rate.draw(values).is_some();
        assert_eq!(kept(&|values| !rate.skips(values) && draws(values)), kept(&draws));
    }

    #[test]
    fn a_draw_without_a_call_keeps_the_same_events_once_the_generator_is_seeded() {
        let rate = Rate::new(0.001, Some(0));
        local().random.store(0, Relaxed);
        assert!(matches!(rate.draw_without_call(&[1]), Draw::Postponed));
        local().random.store(4, Relaxed);
        let expected = Vec::from_iter((0..2000).map(|weight| rate.draw(&[weight])));
        local().random.store(4, Relaxed);
        let drawn = (0..2000).map(|weight| match rate.draw_without_call(&[weight]) {
            Draw::Kept(chance) => Some(chance),
            Draw::Skipped => None,
            Draw::Postponed => panic!("the draw of weight {weight} was postponed"),
        });
        assert_eq!(Vec::from_iter(drawn), expected);
    }

    #[test]
    fn nothing_is_skipped_before_the_generator_is_seeded() {
        local().random.store(0, Relaxed);
        assert!(!Rate::new(1e-12, None).skips(&[1]));
        assert_eq!(local().random.load(Relaxed), 0);
    }

    #[test]
    fn fractions_are_rounded_without_bias() {
        local().random.store(2, Relaxed);
        let two_in_three = Chance(u64::MAX / 3 * 2);
        let total: i64 = (0..100_000).map(|_| two_in_three.scale(-1)).sum();
        assert!((total + 150_000).abs() < 632, "{total} is four standard errors from -150000");
    }

    #[test]
    fn heavy_events_are_always_kept_as_they_are() {
        let rate = Rate::new(0.001, Some(1));
        for weight in [1001, -1001, i64::MAX, i64::MIN] {
            assert_eq!(rate.draw(&[1, weight]), Some(Chance::CERTAIN));
        }
    }

    #[test]
    fn the_finer_of_two_comparable_rates_wins() {
        let [tenth, half, weighed] =
            [Rate::new(0.1, None), Rate::new(0.5, None), Rate::new(0.2, Some(0))];
        assert_eq!(tenth.finest(half), Some(half));
        assert_eq!(Rate::OFF.finest(weighed), Some(weighed));
        assert_eq!(weighed.finest(Rate::ALL), Some(Rate::ALL));
        assert_eq!(weighed.finest(half), None);
    }
}
