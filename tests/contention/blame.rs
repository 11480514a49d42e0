//! Which waiter and which holder each wait is charged to.

use std::hint::black_box;
use std::process::Command;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, scope, sleep};
use std::time::{Duration, Instant};

use stack_recorder::Contention;
use stack_recorder::sync::{
    Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard,
    named_mutex,
};

use crate::support::{example, go_pprof, isolated, run};
use crate::{Watch, assert_sides_agree, assert_within_5_percent, at, builder, ms};

/// Functions that differ only in name, each of which lets go of a guard and says when.
macro_rules! holders {
    ($($name:ident)*) => {$(
        #[inline(never)]
        fn $name<G>(guard: G, hold: Duration) -> Instant {
            sleep(black_box((hold, stringify!($name))).0);
            let released = Instant::now();
            drop(guard);
            released
        }
    )*};
}
holders!(first_holder second_holder third_holder);

/// Gives the guard, and when the wait began and ended.
#[inline(never)]
fn waiter(lock: &Mutex<()>) -> (MutexGuard<'_, ()>, Instant, Instant) {
    let began = Instant::now();
    (lock.lock(), began, Instant::now())
}

#[test]
fn five_waiters_cost_the_holder_five_times_its_hold() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::default()), named_mutex("ledger", ()));
        let waits = scope(|scope| {
            let guard = lock.lock();
            let waiters = [(); 5].map(|()| {
                scope.spawn(|| {
                    let (_guard, began, ended) = waiter(&lock);
                    (began, ended)
                })
            });
            watch.await_waits(5);
            first_holder(guard, ms(400));
            waiters.map(|waiter| waiter.join().unwrap())
        });
        let profile = watch.stop();

        let names: Vec<_> = profile.sample_types().iter().map(|of| of.name()).collect();
        assert_eq!(names, ["contentions", "delay", "waits", "wait"]);
        assert_eq!(at(&profile, "waits", "waiter"), 5);
        assert_eq!(at(&profile, "contentions", "first_holder"), 5);
        let waited = waits.iter().map(|&(began, ended)| ended - began).sum();
        assert_within_5_percent(at(&profile, "wait", "waiter"), waited);
        // After the first has got the lock, the rest wait for each other.
        let first = waits.iter().map(|&(_, ended)| ended).min().unwrap();
        let expected = waits.iter().map(|&(began, _)| first - began).sum();
        assert_within_5_percent(at(&profile, "delay", "first_holder"), expected);
        assert_sides_agree(&profile);
        for sample in profile.samples() {
            assert_eq!(sample.label("lock").unwrap().to_string(), "ledger");
        }

        let spans = profile.raw_samples().filter(|raw| raw.kind() == "lock_wait");
        let spans: Duration = spans.map(|raw| raw.duration()).sum();
        assert_eq!(Some(spans.as_nanos() as i64), profile.total("wait"));
    });
}

#[test]
fn each_holder_in_a_chain_is_charged_its_own_share() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::default()), Mutex::new(()));
        let hold = |holder: &dyn Fn(MutexGuard<'_, ()>) -> Instant| {
            let (guard, began, ended) = waiter(&lock);
            holder(guard);
            (began, ended)
        };
        // parking_lot wakes them in the order in which they went to sleep.
        let waits = scope(|scope| {
            let guard = lock.lock();
            let second = scope.spawn(|| hold(&|guard| second_holder(guard, ms(200))));
            watch.await_waits(1);
            let third = scope.spawn(|| hold(&|guard| third_holder(guard, ms(500))));
            watch.await_waits(2);
            let last = scope.spawn(|| hold(&|guard| first_holder(guard, ms(0))));
            watch.await_waits(3);
            first_holder(guard, ms(100));
            [second, third, last].map(|thread| thread.join().unwrap())
        });
        let profile = watch.stop();

        // A holder's time ends when the next has the lock.
        let mut expected = [Duration::ZERO; 3];
        let mut turns = [0, 1, 2];
        turns.sort_by_key(|&thread| waits[thread].1);
        let (mut holder, mut since) = (0, waits.iter().map(|wait| wait.0).min().unwrap());
        for next in turns {
            let until = waits[next].1;
            let overlaps = waits.iter().map(|&(began, ended)| ended.min(until) - began.max(since));
            expected[holder] += overlaps.sum::<Duration>();
            (holder, since) = ((next + 1) % 3, until);
        }
        for (holder, expected) in
            ["first_holder", "second_holder", "third_holder"].into_iter().zip(expected)
        {
            assert_within_5_percent(at(&profile, "delay", holder), expected);
        }
        assert_sides_agree(&profile);
    });
}

#[test]
fn the_time_that_a_waiter_takes_to_wake_is_the_holders() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::exact()), Mutex::new(()));
        for round in 1..=5 {
            scope(|scope| {
                let guard = lock.lock();
                scope.spawn(|| second_holder(waiter(&lock).0, ms(0)));
                watch.await_waits(round);
                first_holder(guard, ms(0));
            });
        }
        let profile = watch.stop();
        assert_eq!(Some(at(&profile, "delay", "first_holder")), profile.total("delay"));
        assert_sides_agree(&profile);
    });
}

#[test]
fn a_rare_long_holder_stands_out_from_thousands_of_short_ones() {
    isolated(|| {
        let recorder = builder(Contention::default()).start().unwrap();
        let (lock, done) = (Mutex::new(()), AtomicBool::new(false));
        let hammer = || {
            let mut long_waits = Vec::new();
            while !done.load(Relaxed) {
                let (_, began, ended) = waiter(&lock);
                long_waits.extend((ended - began > ms(1)).then_some((began, ended)));
            }
            long_waits
        };
        let (holds, waits) = scope(|scope| {
            let hammers = [(); 3].map(|()| scope.spawn(hammer));
            let holds = [(); 8].map(|()| {
                sleep(ms(5));
                let (guard, _, taken) = waiter(&lock);
                (taken, first_holder(guard, ms(100)))
            });
            done.store(true, Relaxed);
            (holds, hammers.map(|hammer| hammer.join().unwrap()).concat())
        });
        let overlaps = holds.iter().flat_map(|&(taken, released)| {
            waits.iter().map(move |&(began, ended)| ended.min(released) - began.max(taken))
        });
        // The long holder is also charged for the time that its waiters take to wake, so there is
        // no upper bound.
        let least = overlaps.sum::<Duration>().mul_f64(0.95);
        let delay = at(&recorder.stop().unwrap(), "delay", "first_holder");
        assert!(least > ms(1000) && delay >= least.as_nanos() as i64, "{delay} ns, not {least:?}");
    });
}

#[inline(never)]
fn writer(lock: &RwLock<()>) -> (Instant, Instant) {
    let began = Instant::now();
    let _guard = lock.write();
    (began, Instant::now())
}

#[test]
fn readers_share_the_wait_of_a_writer_in_the_order_in_which_they_leave() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::default()), RwLock::new(()));
        let (first_left, (began, ended)) = scope(|scope| {
            let (quick, slow) = (lock.read(), RwLockReadGuard::map(lock.read(), |unit| unit));
            let writer = scope.spawn(|| writer(&lock));
            watch.await_waits(1);
            let first_left = first_holder(quick, ms(400));
            second_holder(slow, ms(600));
            (first_left, writer.join().unwrap())
        });
        let profile = watch.stop();
        assert_within_5_percent(at(&profile, "wait", "writer"), ended - began);
        assert_within_5_percent(at(&profile, "delay", "first_holder"), first_left - began);
        assert_within_5_percent(at(&profile, "delay", "second_holder"), ended - first_left);
        assert_sides_agree(&profile);
    });
}

#[test]
fn a_reader_that_keeps_nobody_out_is_not_charged() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::exact()), RwLock::new(()));
        scope(|scope| {
            let upgradable = lock.upgradable_read();
            scope.spawn(|| writer(&lock));
            watch.await_waits(1);
            second_holder(lock.read(), ms(20));
            first_holder(upgradable, ms(0));
        });
        let profile = watch.stop();
        assert_eq!(at(&profile, "contentions", "first_holder"), 1);
        assert_eq!(Some(at(&profile, "delay", "first_holder")), profile.total("delay"));
    });
}

#[test]
fn the_reader_is_charged_for_the_wait_of_a_writer_that_timed_out() {
    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::exact()), RwLock::new(()));
        let reader = lock.read();
        assert!(lock.try_write_for(ms(20)).is_none());
        first_holder(reader, ms(20));
        let profile = watch.stop();
        assert_eq!(at(&profile, "contentions", "first_holder"), 1);
        assert_sides_agree(&profile);
    });
}

#[test]
fn an_upgrade_waits_and_a_downgrade_releases() {
    #[inline(never)]
    fn upgrader(lock: &RwLock<()>, upgraded: &Barrier, watch: &Watch) {
        let guard = RwLockUpgradableReadGuard::upgrade(lock.upgradable_read());
        upgraded.wait();
        watch.await_waits(2);
        let _guard = RwLockWriteGuard::downgrade(guard);
        upgraded.wait();
    }

    #[inline(never)]
    fn reader(lock: &RwLock<()>) {
        drop(black_box(lock.read()));
    }

    isolated(|| {
        // The barrier has a lock of its own, whose waits would count too.
        let (watch, lock, step) =
            (Watch::start(Contention::exact().rebind(false)), RwLock::new(()), Barrier::new(2));
        scope(|scope| {
            let guard = lock.read();
            scope.spawn(|| upgrader(&lock, &step, &watch));
            watch.await_waits(1);
            first_holder(guard, ms(0));
            step.wait();
            reader(&lock);
            step.wait();
        });
        let profile = watch.stop();
        for (waiter, holder) in [("upgrader", "first_holder"), ("reader", "upgrader")] {
            assert_eq!(
                (at(&profile, "waits", waiter), at(&profile, "contentions", holder)),
                (1, 1)
            );
            let (wait, delay) = (at(&profile, "wait", waiter), at(&profile, "delay", holder));
            assert!((wait - delay).abs() <= 128, "{waiter} {wait}, {holder} {delay}");
        }
    });
}

#[test]
fn a_wait_that_times_out_counts_and_a_failed_try_does_not() {
    #[inline(never)]
    fn impatient(lock: &Mutex<()>) -> Duration {
        assert!(lock.try_lock().is_none());
        let began = Instant::now();
        assert!(lock.try_lock_for(ms(200)).is_none());
        assert!(lock.try_lock_until(Instant::now() + ms(200)).is_none());
        began.elapsed()
    }

    isolated(|| {
        let (watch, lock) = (Watch::start(Contention::default()), Mutex::new(()));
        let guard = lock.lock();
        let waited = scope(|scope| scope.spawn(|| impatient(&lock)).join().unwrap());
        first_holder(guard, ms(100));
        let profile = watch.stop();
        assert_eq!(at(&profile, "waits", "impatient"), 2);
        assert_eq!(at(&profile, "contentions", "first_holder"), 2);
        assert_within_5_percent(at(&profile, "wait", "impatient"), waited);
        assert_within_5_percent(at(&profile, "delay", "first_holder"), waited);
    });
}

#[test]
fn a_deadlock_shows_in_every_profile() {
    static LOCKS: [Mutex<()>; 2] = [named_mutex("left", ()), named_mutex("right", ())];
    static BOTH_HOLD_ONE: Barrier = Barrier::new(2);

    isolated(|| {
        let watch = Watch::start(Contention::default().rebind(false));
        for own in [0, 1] {
            thread::spawn(move || {
                let _guard = LOCKS[own].lock();
                BOTH_HOLD_ONE.wait();
                drop(waiter(&LOCKS[1 - own]));
            });
        }
        watch.await_waits(2);
        let first = watch.0.take().unwrap();
        assert_eq!(at(&first, "waits", "waiter"), 2);
        let mut locks =
            Vec::from_iter(first.samples().map(|s| s.label("lock").unwrap().to_string()));
        locks.sort();
        assert_eq!(locks, ["left", "right"]);

        sleep(ms(400));
        let second = watch.stop();
        assert_eq!((second.total("waits"), second.total("delay")), (Some(0), Some(0)));
        assert_within_5_percent(at(&second, "wait", "waiter"), second.duration() * 2);
    });
}

#[test]
fn a_wait_from_before_a_time_without_recorders_is_on_neither_side() {
    isolated(|| {
        for recorders_between in [0, 15] {
            let lock = Mutex::new(());
            let start = || builder(Contention::exact()).symbolize(false).start().unwrap();
            let recorder = scope(|scope| {
                let (watch, guard) = (Watch::start(Contention::default()), lock.lock());
                scope.spawn(|| drop(waiter(&lock)));
                watch.await_waits(1);
                drop(watch);
                (0..recorders_between).for_each(|_| drop(start()));
                let recorder = start();
                first_holder(guard, ms(10));
                recorder
            });
            assert_eq!(recorder.stop().unwrap().totals(), [0; 4]);
        }
    });
}

#[test]
#[ignore = "needs Go"]
fn go_finds_the_examples_planted_problem() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new(example("contention")).current_dir(folder.path()));
    for (index, culprit) in [("delay", "contention::checkpoint"), ("wait", "contention::deposit")] {
        let arguments = ["-top", "-nodecount=1", "-sample_index", index];
        let top = go_pprof(&arguments, &folder.path().join("contention.pb.gz"));
        assert!(top.trim_end().ends_with(culprit), "{top}");
    }
}
