//! The locks keep threads out of each other's critical sections, and the two sides of the profile
//! agree.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{scope, sleep, yield_now};
use std::time::{Duration, Instant};

use stack_recorder::Contention;
use stack_recorder::sync::lock_api::{
    RwLock, RwLockReadGuard, RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard,
};
use stack_recorder::sync::{FairMutex, Mutex, MutexGuard, Profiled, RawRwLock, ReentrantMutex};

use crate::precedence::Raw;
use crate::support::isolated;
use crate::{builder, ms};

const BRIEF: Duration = Duration::from_micros(30);
const WAYS: u8 = 21;

/// Two numbers that differ only inside a critical section.
#[derive(Default)]
struct Twins(u64, u64);

impl Twins {
    fn check(&self) {
        assert_eq!(self.0, self.1);
    }

    fn step(&mut self, steps: &AtomicU64) {
        self.check();
        *black_box(&mut self.0) += 1;
        if steps.fetch_add(1, Relaxed).is_multiple_of(64) {
            yield_now();
        }
        *black_box(&mut self.1) += 1;
    }
}

#[derive(Default)]
struct Locks {
    mutex: Mutex<Twins>,
    fair: FairMutex<Twins>,
    reentrant: ReentrantMutex<std::cell::RefCell<Twins>>,
    rw: RwLock<RawRwLock, Twins>,
    wrapped: RwLock<Profiled<parking_lot::RawRwLock>, Twins>,
    steps: AtomicU64,
}

impl Locks {
    fn use_somehow(&self, way: u8) {
        let Self { mutex, fair, reentrant, rw, wrapped, steps } = self;
        match way {
            0 => mutex.lock().step(steps),
            1 => mutex.try_lock().into_iter().for_each(|mut twins| twins.step(steps)),
            2 => mutex.try_lock_for(BRIEF).into_iter().for_each(|mut twins| twins.step(steps)),
            3 => MutexGuard::map(mutex.lock(), |twins| twins).step(steps),
            4 => {
                let mut twins = mutex.lock();
                MutexGuard::bump(&mut twins);
                twins.step(steps);
                MutexGuard::unlock_fair(twins);
            }
            5 => fair.lock().step(steps),
            6 => {
                let _outer = reentrant.lock();
                reentrant.lock().borrow_mut().step(steps);
            }
            7..14 => self.use_rwlock(rw, way),
            _ => self.use_rwlock(wrapped, way - 7),
        }
    }

    fn use_rwlock(&self, rw: &RwLock<impl Raw, Twins>, way: u8) {
        let steps = &self.steps;
        match way {
            7 => rw.write().step(steps),
            8 => rw.try_write_for(BRIEF).into_iter().for_each(|mut twins| twins.step(steps)),
            9 => rw.try_read_until(Instant::now() + BRIEF).into_iter().for_each(|t| t.check()),
            10 => {
                let mut twins = rw.read();
                rw.read_recursive().check();
                RwLockReadGuard::bump(&mut twins);
                twins.check();
            }
            11 => {
                let mut twins = Upgradable::upgrade(rw.upgradable_read());
                twins.step(steps);
                RwLockWriteGuard::downgrade(twins).check();
            }
            12 => match Upgradable::try_upgrade_for(rw.upgradable_read(), BRIEF) {
                Ok(mut twins) => twins.step(steps),
                Err(twins) => Upgradable::downgrade(twins).check(),
            },
            _ => {
                let mut twins = rw.write();
                RwLockWriteGuard::bump(&mut twins);
                twins.step(steps);
                Upgradable::unlock_fair(RwLockWriteGuard::downgrade_to_upgradable(twins));
            }
        }
    }

    /// Uses the locks in every way on six threads, for as long as `meanwhile` runs.
    fn stress(&self, meanwhile: impl FnOnce()) {
        let done = &AtomicBool::new(false);
        scope(|scope| {
            for seed in 0..6 {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    while !done.load(Relaxed) {
                        self.use_somehow(random.u8(..WAYS));
                    }
                });
            }
            meanwhile();
            while self.steps.load(Relaxed) < 5000 {
                sleep(ms(10));
            }
            done.store(true, Relaxed);
        });
        let reentrant = self.reentrant.lock().borrow().1;
        let written = self.rw.read().1 + self.wrapped.read().1;
        let made = self.mutex.lock().1 + self.fair.lock().1 + reentrant + written;
        assert_eq!(made, self.steps.load(Relaxed));
    }
}

#[test]
fn the_locks_exclude_while_recorders_start_and_stop() {
    isolated(|| {
        Locks::default().stress(|| {
            for _ in 0..20 {
                let first = builder(Contention::default()).symbolize(false).start().unwrap();
                sleep(ms(5));
                let second = builder(Contention::exact()).symbolize(false).start().unwrap();
                first.stop().unwrap();
                sleep(ms(5));
                second.stop().unwrap();
            }
        });
    });
}

#[test]
fn the_two_sides_agree_after_every_way_of_locking() {
    isolated(|| {
        let recorder = builder(Contention::exact()).symbolize(false).start().unwrap();
        Locks::default().stress(|| sleep(ms(500)));
        let profile = recorder.stop().unwrap();
        let [contentions, delay, waits, wait] = profile.totals().try_into().unwrap();
        assert!(waits > 0 && contentions == waits, "{contentions} contentions, {waits} waits");
        // A waiter that is preempted between reading the clock and leaving the counter is
        // overcharged.
        assert!((delay - wait).abs() < wait / 100, "delay {delay}, wait {wait}");
    });
}

#[test]
fn the_two_sides_agree_when_spinning_is_sampled() {
    isolated(|| {
        let recorder = builder(Contention::default()).symbolize(false).start().unwrap();
        Locks::default().stress(|| sleep(ms(500)));
        let [_, delay, _, wait] = recorder.stop().unwrap().totals().try_into().unwrap();
        // A second of waiting has a standard error of 0.3% on each side, and there are about two.
        assert!((delay - wait).abs() < wait / 33, "delay {delay}, wait {wait}");
    });
}

#[test]
fn a_lock_that_nobody_waits_for_records_nothing() {
    isolated(|| {
        let recorder = builder(Contention::exact()).symbolize(false).start().unwrap();
        let locks = Locks::default();
        (0..WAYS).for_each(|way| locks.use_somehow(way));
        let profile = recorder.stop().unwrap();
        assert_eq!(profile.samples().len(), 0);
    });
}
