//! What `Cpu` reports.

use stack_recorder::{Cpu, Kind, Unit};

use super::*;
use crate::support::isolated;
use crate::{inside, seconds};

fn rusage() -> f64 {
    let usage = usage(libc::RUSAGE_SELF);
    [usage.ru_utime, usage.ru_stime].iter().map(|t| t.tv_sec as f64 + t.tv_usec as f64 / 1e6).sum()
}

/// The CPU time of the profiler's threads, which no profile has, and which is large unoptimized.
fn profilers_own() -> f64 {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    let own = tasks.filter(|task| {
        std::fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("stackrec"))
    });
    let ids = own.map(|task| task.file_name().unwrap().to_str().unwrap().parse::<i32>().unwrap());
    ids.map(|id| clock(!id << 3 | 6).as_secs_f64()).sum()
}

/// Profiles `body`, and checks the total against the kernel's.
pub fn checked_against_rusage(cpu: Cpu, body: impl FnOnce()) -> Profile {
    let recorder = recorder_of(cpu).symbolize(false).start().unwrap();
    let before = rusage() - profilers_own();
    body();
    let truth = rusage() - profilers_own() - before;
    let mut profile = recorder.stop().unwrap();
    assert_near("cpu", seconds(&profile, "cpu"), truth, 0.05 * truth);
    profile.symbolize();
    profile
}

#[test]
fn the_total_is_the_kernels_at_any_interval() {
    isolated(|| {
        for interval in [Duration::from_micros(100), ms(10), ms(10_000)] {
            let profile =
                checked_against_rusage(Cpu::default().interval(interval), || burn(ms(250)));
            assert!(seconds(&profile, "cpu") > 0.24, "{profile}");
        }
    });
}

#[test]
fn the_same_work_gets_the_same_share_on_one_thread_or_on_many() {
    #[inline(never)]
    fn serial() {
        burn(ms(400));
        black_box(line!());
    }
    #[inline(never)]
    fn parallel() {
        burn(ms(100));
        black_box(line!());
    }
    isolated(|| {
        let profile = checked_against_rusage(Cpu::default().interval(ms(4)), || {
            serial();
            thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(parallel)));
        });
        for part in ["::serial", "::parallel"] {
            assert_near(part, seconds(&inside(&profile, part), "cpu"), 0.4, 0.05);
        }
    });
}

#[test]
fn threads_that_live_less_than_an_interval_are_in_the_total_and_at_their_stacks() {
    isolated(|| {
        let profile = checked_against_rusage(Cpu::default(), || {
            for _ in 0..500 {
                thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| burn(ms(2)))));
            }
        });
        assert!(seconds(&profile, "cpu") >= 3.95, "{profile}");
        assert!(seconds(&inside(&profile, "burn"), "cpu") > 2.0, "{profile}");
    });
}

#[test]
fn samples_that_interrupt_records_have_their_stacks() {
    static EVENTS: Kind<1> = Kind::new("events", [("events", Unit::Count)]);
    #[inline(never)]
    fn keep_recording() {
        let end = clock(libc::CLOCK_THREAD_CPUTIME_ID) + ms(300);
        while clock(libc::CLOCK_THREAD_CPUTIME_ID) < end {
            (0..1000).for_each(|_| EVENTS.record([1]));
        }
    }
    isolated(|| {
        let recorder =
            recorder_of(Cpu::default().interval(ms(1))).register(&EVENTS).start().unwrap();
        keep_recording();
        let profile = recorder.stop().unwrap();
        assert_near("cpu", seconds(&inside(&profile, "keep_recording"), "cpu"), 0.3, 0.05);
    });
}

#[test]
fn a_later_recorder_gets_none_of_the_earlier_time() {
    isolated(|| {
        let slow = || recorder_of(Cpu::default().interval(ms(10_000))).symbolize(false);
        burn(ms(100));
        let first = slow().start().unwrap();
        burn(ms(200));
        let second = slow().start().unwrap();
        burn(ms(100));
        assert_near("first", seconds(&first.stop().unwrap(), "cpu"), 0.3, 0.02);
        burn(ms(100));
        assert_near("second", seconds(&second.stop().unwrap(), "cpu"), 0.2, 0.02);
    });
}
