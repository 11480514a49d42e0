use stack_recorder::{Sampling, Subscription};

use super::*;
use crate::support::isolated;

fn sampled(sampling: Sampling) -> Builder {
    StackRecorder::builder()
        .register(Subscription::new(&EVENTS).sampling(sampling))
        .symbolize(false)
}

/// The generator is seeded by the clock, so a right sampler misses four standard errors once in
/// 16,000 comparisons. A miss is therefore put to a second, independent draw; a bias fails both.
fn assert_unbiased(what: &str, draw: impl Fn() -> Vec<(f64, f64, f64)>) {
    let misses = |estimates: &[(f64, f64, f64)]| {
        estimates
            .iter()
            .any(|(estimate, truth, variance)| (estimate - truth).abs() > 4.0 * variance.sqrt())
    };
    let first = draw();
    assert!(
        !misses(&first) || !misses(&draw()),
        "{what}: (estimate, truth, variance) were {first:?}"
    );
}

/// An estimate of `events` values, each kept with chance `p`, beside its truth and its variance.
fn compare(estimate: i64, value: i64, events: f64, p: f64) -> (f64, f64, f64) {
    let value = value as f64;
    let rounding = if p < 1.0 { p / 4.0 } else { 0.0 };
    (estimate as f64, value * events, events * (value * value * (1.0 / p - 1.0) + rounding))
}

#[test]
fn every_sampler_is_unbiased_at_each_step_of_a_periodic_workload() {
    const ROUNDS: usize = 40_000;
    const SIZES: [i64; 4] = [0, 24, 700, 5_000];
    type ChanceOf = fn(i64) -> f64;
    let samplers: [(Sampling, ChanceOf); 3] = [
        (Sampling::one_in(4), |_| 0.25),
        (Sampling::probability(0.03), |_| 0.03),
        (Sampling::by_weight(1, 1024), |size| (size.max(1) as f64 / 1024.0).min(1.0)),
    ];
    isolated(|| {
        for (sampling, chance) in samplers {
            assert_unbiased(&format!("{sampling:?}"), || {
                let recorder = sampled(sampling).start().unwrap();
                for size in SIZES.into_iter().cycle().take(ROUNDS * SIZES.len()) {
                    if let Some(event) = EVENTS.sample([1, size]) {
                        event.labels(&[("size", size.into())]).record();
                    }
                }
                let profile = recorder.stop().unwrap();
                assert_eq!(profile.samples().len(), SIZES.len());
                let estimates = profile.samples().flat_map(|sample| {
                    let size = sample.label("size").unwrap().to_string().parse().unwrap();
                    let parts = sample.values().iter().zip([1, size]);
                    parts.map(move |(&estimate, value)| {
                        compare(estimate, value, ROUNDS as f64, chance(size))
                    })
                });
                estimates.collect()
            });
        }
    });
}

#[test]
fn threads_that_record_once_are_sampled_independently() {
    isolated(|| {
        assert_unbiased("one event a thread", || {
            let recorder = sampled(Sampling::one_in(4)).start().unwrap();
            (0..600).for_each(|_| std::thread::spawn(|| EVENTS.record([1, 0])).join().unwrap());
            vec![compare(recorder.stop().unwrap().totals()[0], 1, 600.0, 0.25)]
        });
    });
}

#[test]
fn sampled_holds_release_exactly_what_they_added() {
    isolated(|| {
        assert_unbiased("holds", || {
            let recorder = sampled(Sampling::by_weight(1, 1000)).start().unwrap();
            (0..20_000).for_each(|key| EVENTS.hold_keyed(key, [1, 630]));
            let held = recorder.snapshot().unwrap().totals();
            (0..20_000).for_each(|key| EVENTS.release(key));
            assert_eq!(recorder.stop().unwrap().totals(), [0, 0]);
            vec![compare(held[0], 1, 20_000.0, 0.63), compare(held[1], 630, 20_000.0, 0.63)]
        });
    });
}

#[test]
fn the_finest_rate_serves_all_and_different_measures_are_refused() {
    isolated(|| {
        let coarse = sampled(Sampling::one_in(1 << 40)).start().unwrap();
        let refusal = sampled(Sampling::by_weight(1, 10)).start().unwrap_err();
        assert_eq!(refusal.kind(), stack_recorder::ErrorKind::InvalidInput);
        assert!(refusal.to_string().contains("by another measure"), "{refusal}");
        let exact = unnamed().start().unwrap();
        EVENTS.record([1, 1]);
        drop(exact);
        EVENTS.record([1, 1]);
        assert_eq!(coarse.stop().unwrap().totals(), [1, 1]);
    });
}

#[test]
fn recorders_with_different_measures_get_everything_when_an_exact_one_stops() {
    isolated(|| {
        let _weighed = sampled(Sampling::by_weight(0, 1 << 40)).start().unwrap();
        let exact = unnamed().start().unwrap();
        let halved = sampled(Sampling::one_in(2)).start().unwrap();
        drop(exact);
        (0..101).for_each(|_| EVENTS.record([1, 1]));
        assert_eq!(halved.stop().unwrap().totals(), [101, 101]);
    });
}
