//! Who held the lock that an operation waited for, and the durations of waits and timed scopes.

use std::sync::Barrier;
use std::thread::sleep;

use stack_recorder::format::SlowReport;
use stack_recorder::sync::{Mutex, named_mutex};
use stack_recorder::{Contention, Operation, Subscription};

use crate::support::isolated;
use crate::*;

#[inline(never)]
fn hog(lock: &Mutex<()>, held: &Barrier) {
    let guard = lock.lock();
    held.wait();
    sleep(ms(300));
    drop(guard);
    std::hint::black_box(());
}

#[inline(never)]
fn visit(lock: &Mutex<()>) -> Duration {
    let began = Instant::now();
    let _guard = lock.lock();
    began.elapsed()
}

#[test]
fn each_waiting_operation_is_told_the_holder_and_not_the_waiter_before_it() {
    isolated(|| {
        let recorder = builder().register(Contention::default()).symbolize(true).start().unwrap();
        let (lock, held) = (&named_mutex("stock", ()), &Barrier::new(4));
        let waits = std::thread::scope(|scope| {
            let waiters = ["a", "b", "c"].map(|name| {
                scope.spawn(move || {
                    let _operation = Operation::begin(name);
                    held.wait();
                    (name, visit(lock))
                })
            });
            let _operation = Operation::begin("holder");
            hog(lock, held);
            waiters.map(|waiter| waiter.join().unwrap())
        });
        let profile = recorder.stop().unwrap().filter(|it| text(&it, "lock") == Some("stock"));
        for (name, waited) in waits {
            let own = profile.filter(|sample| text(&sample, "operation") == Some(name));
            assert_between(
                name,
                total_under(&own, "blocked_by", "::hog"),
                waited.mul_f64(0.7),
                waited,
            );
        }
        assert_eq!(total_with(&profile, "blocked_by", "operation", Some("holder")), 0);
        assert_eq!(builder().start().unwrap().stop().unwrap().total("blocked_by"), None);
    });
}

#[test]
fn a_wait_has_its_whole_duration_even_if_profiles_were_made_meanwhile() {
    isolated(|| {
        let start = |contention| StackRecorder::builder().register(contention).start().unwrap();
        let (recorder, other) =
            (start(Contention::exact().duration_labels(true)), start(Contention::exact()));
        let (lock, held) = (&named_mutex("stock", ()), &Barrier::new(3));
        let waited = std::thread::scope(|scope| {
            scope.spawn(|| hog(lock, held));
            let waiter = scope.spawn(|| (held.wait(), visit(lock)).1);
            held.wait();
            sleep(ms(50));
            assert!(recorder.snapshot().unwrap().total("wait") > Some(0));
            waiter.join().unwrap()
        });
        let profile = recorder.stop().unwrap().filter(|it| text(&it, "lock") == Some("stock"));
        let [(sample, 1)] = samples(&profile, "waits")[..] else { panic!("{profile}") };
        assert_bucket(&sample, "duration", waited.mul_f64(0.8), waited);
        assert_eq!(samples(&profile, "wait").len(), 1);
        let report = SlowReport::new(&profile).unwrap().to_string();
        assert!(report.contains("wait, by lock\n  lock stock: 1 time\n    p50 "), "{report}");
        assert!(report.contains("locks::visit: 1 time"), "{report}");
        assert!(other.stop().unwrap().samples().all(|sample| sample.label("duration").is_none()));
    });
}

#[test]
fn timed_scopes_and_events_get_a_duration_inside_their_operation() {
    static SYNCS: Kind<2> =
        Kind::new("syncs", [("syncs", Unit::Count), ("syncing", Unit::Nanoseconds)]);
    isolated(|| {
        let recorder =
            builder().register(Subscription::new(&SYNCS).duration_labels(true)).start().unwrap();
        let operation = Operation::begin("commit");
        let timer = SYNCS.time();
        sleep(ms(20));
        let took = timer.stop();
        SYNCS.sample([10, 1_234_567]).unwrap().lasting(Duration::from_nanos(1_234_567)).record();
        drop(operation);
        let profile = recorder.stop().unwrap();
        assert_eq!(total_with(&profile, "syncs", "operation", Some("commit")), 11);
        for (sample, count) in samples(&profile, "syncs") {
            match count {
                10 => assert_eq!(number(&sample, "duration"), Some(1_200_000)),
                _ => assert_bucket(&sample, "duration", took, took),
            }
        }
    });
}
