use std::time::{Duration, Instant};

use stack_recorder::{Labels, Thread};

use super::*;
use crate::support::isolated;

#[test]
fn a_raw_sample_has_its_time_thread_cpu_stack_labels_and_payload() {
    isolated(|| {
        let outer = Instant::now();
        let recorder = unnamed().symbolize(true).raw_samples(10).start().unwrap();
        let inner = Instant::now();
        let _scope = Labels::new().with("tenant", "a").enter();
        let windows = [1, 2, 3].map(|size| {
            std::thread::sleep(Duration::from_millis(15));
            let earliest = inner.elapsed();
            EVENTS.sample([1, size]).unwrap().record_with(&&[size as u8][..]);
            // The slack is for converting cycles to time.
            let slack = Duration::from_micros(200);
            earliest - slack..outer.elapsed() + slack
        });
        let profile = recorder.stop().unwrap();
        assert_eq!((profile.totals(), profile.raw_samples().len()), (vec![3, 6], 3));
        for ((raw, window), size) in profile.raw_samples().zip(windows).zip(1..) {
            assert!(window.contains(&raw.time()), "{:?} is outside {window:?}", raw.time());
            assert_eq!(
                (raw.kind(), raw.values(), raw.payload()),
                ("events", &[1, size][..], &[size as u8][..])
            );
            assert_eq!(raw.thread_id(), Thread::current().id());
            assert_eq!(raw.thread_name(), Thread::current().name());
            assert_eq!(raw.label("tenant").unwrap().to_string(), "a");
            assert!(raw.cpu().is_some());
            assert!(raw.frames().next().unwrap().name().contains("a_raw_sample_has"), "{raw:?}");
        }
    });
}

#[test]
fn samples_that_lose_their_detail_are_counted_and_still_summed() {
    isolated(|| {
        // The first runs out of raw samples, and the second of room in the threads' logs.
        for builder in
            [unnamed().raw_samples(1000), unnamed().raw_samples(usize::MAX).memory_limit(1 << 20)]
        {
            let recorder = builder.start().unwrap();
            (0..100_000).for_each(|_| EVENTS.record([1, 2]));
            let profile = recorder.stop().unwrap();
            assert_eq!(profile.totals(), [100_000, 200_000]);
            let warnings =
                profile.warnings().iter().filter(|warning| warning.contains("lost their detail"));
            let lost: usize = warnings
                .map(|warning| warning.split(' ').nth(1).unwrap().parse::<usize>().unwrap())
                .sum();
            assert!((1..=2000).contains(&profile.raw_samples().len()));
            assert_eq!(profile.raw_samples().len() + lost, 100_000);
        }
    });
}
