//! Sampled totals are within four standard errors of the truth.

use std::collections::BTreeMap;

use stack_recorder::Heap;

use crate::support::isolated;
use crate::{measured, unnamed};

const MEAN: usize = 4096;

/// Allocates `count` blocks with these sizes in turn, and checks each size by itself.
fn check(heap: Heap, chance: impl Fn(usize) -> f64, sizes: &[usize], count: usize) {
    let mut blocks = Vec::with_capacity(count);
    let recorder = unnamed(heap).start().unwrap();
    measured(|| {
        blocks.extend(sizes.iter().cycle().take(count).map(|&size| Vec::<u8>::with_capacity(size)));
    });

    let mut by_size = BTreeMap::<usize, [i64; 4]>::new();
    let profile = recorder.take().unwrap();
    for sample in profile.samples().filter(|sample| sample.label("measured").is_some()) {
        let size = sample.label("bytes").unwrap().to_string().parse().unwrap();
        let sums = by_size.entry(size).or_default();
        sums.iter_mut().zip(sample.values()).for_each(|(sum, value)| *sum += value);
    }
    assert_eq!(Vec::from_iter(by_size.keys().copied()), sizes);
    for (size, [objects, space, live_objects, live_space]) in by_size {
        let (truth, p) = ((count / sizes.len()) as f64, chance(size).min(1.0));
        for (estimate, each) in [(objects, 1.0), (space, size as f64)] {
            // A kept value is rounded at random, which adds a little to the variance of the draw.
            let fraction = (each / p).fract();
            let variance = truth * (each * each * (1.0 - p) / p + p * fraction * (1.0 - fraction));
            let (truth, limit) = (truth * each, 4.0 * variance.sqrt());
            assert!(
                (estimate as f64 - truth).abs() <= limit,
                "{size}: {estimate}, {truth} ± {limit}"
            );
        }
        assert_eq!([live_objects, live_space], [objects, space]);
    }

    blocks.clear();
    assert_eq!(crate::measured_totals(&recorder.stop().unwrap()), [0; 4]);
}

fn by_bytes(sizes: &[usize], count: usize) {
    isolated(|| {
        check(Heap::every_bytes(MEAN as u64), |size| size as f64 / MEAN as f64, sizes, count)
    });
}

#[test]
fn tiny_blocks() {
    by_bytes(&[3], 600_000);
}

#[test]
fn huge_blocks_are_all_kept() {
    by_bytes(&[8 << 20], 100);
}

#[test]
fn strictly_alternating_sizes_that_add_up_to_the_mean() {
    by_bytes(&[96, MEAN - 96], 30_000);
}

#[test]
fn sizes_near_the_mean() {
    by_bytes(&[MEAN * 2 / 3, MEAN - 200, MEAN + 1], 21_000);
}

#[test]
fn the_default_mean_is_512_kib() {
    let chance = |size| size as f64 / f64::from(512 << 10);
    isolated(|| check(Heap::default(), chance, &[100 << 10, (512 << 10) + 1], 4000));
}

#[test]
fn by_probability() {
    isolated(|| check(Heap::with_probability(0.03), |_| 0.03, &[8, 1000], 100_000));
}
