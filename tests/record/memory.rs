use std::sync::Barrier;
use std::time::{Duration, Instant};

use stack_recorder::Labels;

use super::*;
use crate::support::{isolated, resident_bytes};

#[test]
fn a_thread_that_recorded_once_costs_16_kib_until_it_exits() {
    const THREADS: usize = 300;
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let record = || EVENTS.record([1, 1]);
        record();
        let barrier = Barrier::new(THREADS + 1);
        let (before, during) = std::thread::scope(|scope| {
            for _ in 0..THREADS {
                scope.spawn(|| {
                    // The pages of stack that a record passes over are the thread's, not ours.
                    black_box([0_u8; 16 << 10]);
                    let be_measured = || (barrier.wait(), barrier.wait());
                    be_measured();
                    record();
                    be_measured();
                });
            }
            let measure = || (barrier.wait(), resident_bytes(), barrier.wait()).1;
            (measure(), measure())
        });
        let each = (during - before) / THREADS;
        assert!(each <= 16 << 10, "{each} bytes a thread");

        let deadline = Instant::now() + Duration::from_secs(30);
        while resident_bytes() > before {
            assert!(Instant::now() < deadline, "the buffers of dead threads were not freed");
            std::thread::sleep(Duration::from_millis(20));
        }
        assert_eq!(recorder.stop().unwrap().totals()[0], THREADS as i64 + 1);
    });
}

/// Records `count` unique labels under a limit of 32 MiB, with a `take` each `period`.
fn unique_labels(count: i64, period: Duration) {
    const LIMIT: usize = 32 << 20;
    let before = resident_bytes();
    let recorder = unnamed().memory_limit(LIMIT).start().unwrap();
    let (mut total, mut levels, mut taken) = (0, Vec::new(), Instant::now());
    for request in 0..count {
        let _scope = Labels::new().with("request", request).enter();
        EVENTS.record([1, 1]);
        if request % 1024 == 0 && taken.elapsed() > period {
            levels.push(resident_bytes().saturating_sub(before) >> 20);
            total += recorder.take().unwrap().totals()[0];
            taken = Instant::now();
        }
    }
    assert_eq!(total + recorder.stop().unwrap().totals()[0], count);
    println!("MiB before each take: {levels:?}");
    // Beside the limit, `malloc` keeps some of what the profiles themselves were made of.
    assert!(!levels.is_empty() && levels.iter().all(|&mib| mib <= 2 * (LIMIT >> 20)), "{levels:?}");
}

#[test]
fn a_million_unique_labels_stay_within_the_limit() {
    isolated(|| unique_labels(1_000_000, Duration::from_millis(50)));
}

#[test]
#[ignore = "takes a minute unless it is built with --release"]
fn ten_million_unique_labels_leave_memory_flat() {
    isolated(|| {
        unique_labels(10_000_000, Duration::from_millis(if cfg!(unoptimized) { 1000 } else { 200 }))
    });
}

#[test]
fn memory_comes_back_after_take() {
    isolated(|| {
        let recorder = unnamed().start().unwrap();
        let before = resident_bytes();
        let holds: Vec<_> = (0..30_000)
            .map(|path| {
                let mut hold = None;
                along(path, 15, &mut || hold = Some(EVENTS.hold([1, 1])));
                hold
            })
            .collect();
        let grown = resident_bytes() - before;
        drop(holds);
        recorder.take().unwrap();
        let left = resident_bytes().saturating_sub(before);
        assert!(grown > 10 << 20 && left < 2 << 20, "grew by {grown} and kept {left}");
    });
}

/// Records on `count` stacks that have few frames in common, and checks that each value went to its
/// own stack.
fn record_distinct_stacks(recorder: StackRecorder, count: u32) -> Profile {
    static OTHER: Kind<1> = Kind::new("other", [("other", Unit::Count)]);
    // An odd factor makes each path another, and mixes the bits that come nearest the root.
    let mixed = |path: u32| path.wrapping_mul(0x9e37_79b1) % (1 << 22);
    let other = StackRecorder::builder().register(&OTHER).memory_limit(1 << 20).symbolize(false);
    let other = other.start().unwrap();
    for path in 0..count {
        // This empties the thread's table, so that the test does not race with the collector.
        if path.is_multiple_of(count / 10) {
            other.take().unwrap();
        }
        along(mixed(path), 22, &mut || EVENTS.record([1, i64::from(mixed(path))]));
    }
    let profile = recorder.stop().unwrap();
    assert_eq!(profile.samples().len(), count as usize, "{:?}", profile.warnings());
    // The two calls in `along` spell out each sample's path, in its outermost 22 frames there.
    let addresses = |sample: &Sample<'_>| Vec::from_iter(sample.locations().map(|it| it.address()));
    let zero = addresses(&profile.samples().find(|sample| sample.values()[1] == 0).unwrap());
    let outermost =
        zero.windows(22).rposition(|run| run.iter().all(|&it| it == run[0])).unwrap() + 21;
    for sample in profile.samples() {
        let stack = addresses(&sample);
        let bit = |level: usize| i64::from(stack[outermost - level] != zero[outermost]) << level;
        assert_eq!(sample.values(), [1, (0..22).map(bit).sum()]);
    }
    profile
}

/// A million stacks under the default limit. Unoptimized, a twentieth of each.
const SCALE: u32 = if cfg!(unoptimized) { 20 } else { 1 };

fn scaled() -> Builder {
    unnamed().memory_limit((256 << 20) / SCALE as usize)
}

#[test]
fn a_million_distinct_stacks_fit_the_default_limit() {
    isolated(|| {
        let profile = record_distinct_stacks(scaled().start().unwrap(), 1_000_000 / SCALE);
        assert_eq!(profile.warnings(), [""; 0]);
    });
}

#[test]
fn a_million_distinct_stacks_fit_beside_a_trace() {
    isolated(|| {
        let recorder = scaled().trace_writer(std::io::sink()).start().unwrap();
        record_distinct_stacks(recorder, 1_000_000 / SCALE);
    });
}

#[test]
fn sums_that_grow_large_in_a_full_recorder_go_to_lost() {
    isolated(|| {
        let recorder = unnamed().memory_limit(512 << 10).start().unwrap();
        // Taking from another recorder empties the thread's table, so only the first runs out.
        let other = unnamed().memory_limit(512 << 10).start().unwrap();
        for &value in black_box(&[1, 1 << 40][..]) {
            for path in 0..3000 {
                along(path, 12, &mut || EVENTS.record([1, black_box(value)]));
                if path % 100 == 0 {
                    other.take().unwrap();
                }
            }
        }
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.totals(), [6000, 3000 + (3000 << 40)]);
        let count = |values: [i64; 2]| profile.samples().filter(|it| it.values() == values).count();
        let (grown, small) = (count([2, 1 + (1 << 40)]), count([1, 1]));
        assert!(grown > 500 && small > 0 && grown + small == 3000, "{grown} grew, {small} did not");
        assert_warns(&profile, "lost their stacks");
    });
}
