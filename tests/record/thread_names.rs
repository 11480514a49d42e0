//! A sample has the name that its thread had at the time.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use stack_recorder::expert::{StackFrame, stack_from_frames};
use stack_recorder::{Labels, Stack, Subscription, Thread};

use super::*;
use crate::support::isolated;

fn rename(name: &CStr) {
    // SAFETY: the name ends in a zero.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) }, 0);
}

fn by_name(profile: &Profile) -> BTreeMap<String, i64> {
    by_label(profile, "thread_name")
}

#[test]
fn each_kind_of_record_keeps_the_name_at_its_time_whoever_looks() {
    isolated(|| {
        for looks in [false, true] {
            let recorder = unnamed().thread_labels(true).raw_samples(100).start().unwrap();
            let other = looks.then(|| with_trace(unnamed().thread_labels(true)));
            let second = Subscription::new(&EVENTS).filter(|thread, _| thread.name() == "second");
            let filtered = StackRecorder::builder().register(second).symbolize(false);
            let filtered = filtered.start().unwrap();
            let work = || {
                let mut kept = Vec::new();
                for (name, size) in [(c"first", 1), (c"second", 100), (c"first", 10_000)] {
                    rename(name);
                    EVENTS.record([1, size]);
                    let _scope = Labels::new().with("tenant", "acme").enter();
                    EVENTS.record([1, size]);
                    kept.push((EVENTS.hold([1, size]), Stack::capture(), size));
                    if let Some((other, _)) = &other {
                        other.flush().unwrap();
                        other.take().unwrap();
                    }
                }
                rename(c"last");
                kept.iter().for_each(|(_, stack, size)| EVENTS.record_at(stack, [1, *size]));
                kept
            };
            let _kept = std::thread::scope(|scope| scope.spawn(work).join().unwrap());

            let expected = map([("first", 40_004), ("second", 400)]);
            let profile = recorder.stop().unwrap();
            assert_eq!(by_name(&profile), expected);
            for raw in profile.raw_samples() {
                let name = if raw.values()[1] == 100 { "second" } else { "first" };
                assert_eq!(raw.thread_name(), name);
            }
            assert_eq!(filtered.stop().unwrap().totals(), [4, 400]);
            if let Some((other, trace)) = other {
                other.stop().unwrap();
                assert_eq!(by_name(&Profile::read(trace.path()).unwrap()), expected);
            }
        }
    });
}

#[test]
fn a_busy_thread_notices_its_new_name_within_2048_records() {
    isolated(|| {
        let recorder = unnamed().thread_labels(true).start().unwrap();
        for name in [c"first", c"second"] {
            rename(name);
            (0..10_000).for_each(|_| EVENTS.record([1, 1]));
        }
        let totals = by_name(&recorder.stop().unwrap());
        assert!((10_000..12_048).contains(&totals["first"]), "{totals:?}");
        assert_eq!(totals["first"] + totals["second"], 20_000);
    });
}

#[test]
fn a_thread_that_was_busy_notices_its_new_name_after_a_pause() {
    isolated(|| {
        let recorder = unnamed().thread_labels(true).start().unwrap();
        rename(c"first");
        (0..2_049).for_each(|_| EVENTS.record([1, 1]));
        rename(c"second");
        // At this pace the next 2,048 records would take longer than the deadline.
        let deadline = Instant::now() + Duration::from_secs(20);
        while !by_name(&recorder.snapshot().unwrap()).contains_key("second") {
            assert!(Instant::now() < deadline, "it still has its first name");
            std::thread::sleep(Duration::from_millis(60));
            EVENTS.record([1, 0]);
        }
        assert_eq!(by_name(&recorder.stop().unwrap())["first"], 2_049);
    });
}

#[test]
fn a_stack_made_for_another_thread_stays_under_the_name_that_it_was_given() {
    isolated(|| {
        let (recorder, trace) = with_trace(unnamed().thread_labels(true));
        let id = Thread::current().id();
        let stacks = ["old", "new"]
            .map(|name| stack_from_frames(Thread::new(id, name), [StackFrame::Name("[waiting]")]));
        assert_ne!(stacks[0], stacks[1]);
        let record = || {
            for (stack, size) in stacks.iter().zip([1, 100]).cycle().take(10) {
                EVENTS.record_at(stack, [1, size]);
            }
        };
        std::thread::scope(|scope| drop(scope.spawn(record)));

        let expected = map([("old", 5), ("new", 500)]);
        assert_eq!(by_name(&recorder.stop().unwrap()), expected);
        assert_eq!(by_name(&Profile::read(trace.path()).unwrap()), expected);
    });
}
