//! The condition variable: as a lock, and as a source of contention.

use std::collections::VecDeque;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use stack_recorder::Contention;
use stack_recorder::sync::{Condvar, Mutex};

use crate::support::isolated;
use crate::{Watch, assert_sides_agree, at, builder, ms};

#[test]
fn the_sleep_is_not_contention_but_retaking_the_mutex_is() {
    static ASLEEP: Mutex<bool> = Mutex::new(false);
    static CHANGED: Condvar = Condvar::new();

    #[inline(never)]
    fn sleeper() -> Instant {
        let mut asleep = ASLEEP.lock();
        *asleep = true;
        CHANGED.wait(&mut asleep);
        Instant::now()
    }

    #[inline(never)]
    fn notifier(watch: &Watch) -> Instant {
        let (_guard, notified) = (ASLEEP.lock(), Instant::now());
        assert!(CHANGED.notify_one());
        watch.await_waits(1);
        sleep(ms(100));
        notified
    }

    isolated(|| {
        let (watch, retaking) = scope(|scope| {
            let sleeper = scope.spawn(sleeper);
            while !*ASLEEP.lock() {
                sleep(ms(1));
            }
            let watch = Watch::start(Contention::default());
            sleep(ms(200));
            let notified = notifier(&watch);
            (watch, sleeper.join().unwrap() - notified)
        });
        let profile = watch.stop();
        assert_eq!(profile.total("waits"), Some(1));
        for recorded in [at(&profile, "wait", "sleeper"), at(&profile, "delay", "notifier")] {
            let recorded = Duration::from_nanos(recorded as u64);
            assert!((ms(100)..=retaking).contains(&recorded), "{recorded:?} of {retaking:?}");
        }
    });
}

#[test]
fn going_to_sleep_releases_the_mutex_at_the_sleepers_stack() {
    #[inline(never)]
    fn sleeper(guard: &mut stack_recorder::sync::MutexGuard<'_, bool>, changed: &Condvar) {
        changed.wait_while(guard, |done| !*done);
    }

    isolated(|| {
        let (watch, done, changed) =
            (Watch::start(Contention::exact()), Mutex::new(false), Condvar::new());
        scope(|scope| {
            let mut guard = done.lock();
            scope.spawn(|| {
                *done.lock() = true;
                changed.notify_all();
            });
            watch.await_waits(1);
            sleeper(&mut guard, &changed);
        });
        let profile = watch.stop();
        assert_eq!(at(&profile, "contentions", "sleeper"), 1);
        assert_sides_agree(&profile);
    });
}

#[test]
fn time_limits_and_counts_are_as_in_parking_lot() {
    isolated(|| {
        let (sleepers, changed) = (Mutex::new(0), Condvar::new());
        assert_eq!((changed.notify_one(), changed.notify_all()), (false, 0));
        let mut guard = sleepers.lock();
        assert!(changed.wait_for(&mut guard, ms(1)).timed_out());
        assert!(changed.wait_until(&mut guard, Instant::now()).timed_out());
        assert!(changed.wait_while_for(&mut guard, |_| true, ms(1)).timed_out());
        assert!(!changed.wait_while_until(&mut guard, |_| false, Instant::now()).timed_out());
        assert!(sleepers.is_locked() && !changed.notify_one());
        drop(guard);

        scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let mut guard = sleepers.lock();
                    *guard += 1;
                    assert!(!changed.wait_for(&mut guard, Duration::MAX).timed_out());
                });
            }
            while *sleepers.lock() < 4 {
                sleep(ms(1));
            }
            // One that gives up must not hide the others.
            assert!(changed.wait_for(&mut sleepers.lock(), ms(1)).timed_out());
            assert_eq!((changed.notify_one(), changed.notify_all()), (true, 3));
        });
    });
}

#[test]
fn no_wakeup_is_lost_in_a_bounded_queue() {
    isolated(|| {
        let recorder = builder(Contention::exact()).symbolize(false).start().unwrap();
        let (queue, room, items) = (Mutex::new(VecDeque::new()), Condvar::new(), Condvar::new());
        let produce = || {
            for item in 1..=1000_u64 {
                let mut queue = queue.lock();
                room.wait_while(&mut queue, |queue| queue.len() == 8);
                queue.push_back(item);
                items.notify_one();
            }
        };
        let consume_one = |_| {
            let mut queue = queue.lock();
            items.wait_while(&mut queue, |queue| queue.is_empty());
            room.notify_all();
            queue.pop_front().unwrap()
        };
        let sums = scope(|scope| {
            let _producers = [(); 3].map(|()| scope.spawn(produce));
            let consumers =
                [(); 3].map(|()| scope.spawn(|| (0..1000).map(consume_one).sum::<u64>()));
            consumers.map(|consumer| consumer.join().unwrap())
        });
        assert_eq!(sums.iter().sum::<u64>(), 3 * 500_500);
        assert_sides_agree(&recorder.stop().unwrap());
    });
}

#[test]
#[cfg(tuned)]
fn a_forked_child_has_none_of_its_parents_sleepers() {
    use stack_recorder::sync::{Condvar, Mutex};

    static SLEEPERS: Mutex<usize> = Mutex::new(0);
    static NEVER: Condvar = Condvar::new();
    crate::support::isolated(|| {
        std::thread::spawn(|| {
            let mut sleepers = SLEEPERS.lock();
            *sleepers += 1;
            NEVER.wait(&mut sleepers);
        });
        while *SLEEPERS.lock() == 0 {
            std::thread::yield_now();
        }
        // SAFETY: the child only notifies, and leaves without the parent's exit handlers.
        let woken_in_child = unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit(NEVER.notify_all() as i32);
            }
            libc::waitpid(child, &mut status, 0);
            status
        };
        assert_eq!((woken_in_child, NEVER.notify_all()), (0, 1));
    });
}
