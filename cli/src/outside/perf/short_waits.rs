//! Finds stacks for the waits of a thread that blocks too often for each to be sampled.
//!
//! The length of every wait is known, but the kernel samples waits by their number. If a sample stood
//! for all the waits before it, a frequent short wait would take the time of a rare long one. So waits
//! are sorted into classes by length, and a sample stands only for those of its own class. Lengths within
//! a class differ by a quarter at most, which bounds that error.

use crate::outside::output::Place;

/// Each doubling of the length has two to the power of this many classes.
const CLASS_BITS: u32 = 2;

/// At the end, a class without a sample takes that of another within a factor of two.
const NEAR_CLASSES: u32 = 1 << CLASS_BITS;

#[derive(Default)]
pub struct ShortWaits(Vec<Class>);

struct Class {
    number: u32,
    /// The sum of the waits since `last_sample`.
    unplaced: u64,
    last_sample: Option<Place>,
}

impl ShortWaits {
    fn class(&mut self, length: u64) -> &mut Class {
        let shift = (length | 1).ilog2().saturating_sub(CLASS_BITS);
        let number = (shift << CLASS_BITS) + (length >> shift) as u32;
        let position = self.0.binary_search_by_key(&number, |it| it.number).unwrap_or_else(|at| {
            self.0.insert(at, Class { number, unplaced: 0, last_sample: None });
            at
        });
        &mut self.0[position]
    }

    /// Adds a wait whose place is not known.
    pub fn add(&mut self, length: u64) {
        self.class(length).unplaced += length;
    }

    /// Notes a wait at `place`, and returns the time of the other waits that it stands for.
    pub fn sample(&mut self, length: u64, place: Place) -> u64 {
        let class = self.class(length);
        class.last_sample = Some(place);
        std::mem::take(&mut class.unplaced)
    }

    /// The time that no later sample will take, each part with the place of an earlier one.
    pub fn finish(&mut self) -> Vec<(Option<Place>, u64)> {
        let classes = std::mem::take(&mut self.0);
        let nearest = |number: u32| {
            let sampled =
                classes.iter().filter_map(|it| Some((it.number.abs_diff(number), it.last_sample?)));
            sampled.filter(|it| it.0 <= NEAR_CLASSES).min_by_key(|it| it.0).map(|it| it.1)
        };
        classes.iter().map(|class| (nearest(class.number), class.unplaced)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outside::output::Stacks;

    #[test]
    fn many_short_waits_do_not_take_the_time_of_a_few_long_ones() {
        let (mut stacks, mut random) = (Stacks::default(), fastrand::Rng::with_seed(3));
        let places = ["short", "long"].map(|name| Place { stack: stacks.note(name), state: name });
        let (mut waits, mut truth, mut found) = (ShortWaits::default(), [0; 2], [0; 2]);
        for _ in 0..100_000 {
            let which = usize::from(random.u32(..20) == 0);
            let length = [random.u64(5_000..15_000), random.u64(500_000..1_500_000)][which];
            truth[which] += length;
            match random.u32(..100) {
                0 => found[which] += length + waits.sample(length, places[which]),
                _ => waits.add(length),
            }
        }
        for (place, time) in waits.finish() {
            found[places.iter().position(|&it| Some(it) == place).unwrap()] += time;
        }
        assert_eq!(found, truth);
    }
}
