//! Who gets into a reader-writer lock, and when. parking_lot's is the known truth, so every case
//! runs on it too, through the wrapper.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use stack_recorder::Contention;
use stack_recorder::sync::lock_api::{
    RawRwLockRecursiveTimed, RawRwLockUpgradeDowngrade, RawRwLockUpgradeFair,
    RawRwLockUpgradeTimed, RwLock, RwLockUpgradableReadGuard as Upgradable, RwLockWriteGuard,
};
use stack_recorder::sync::{Profiled, RawRwLock};

use crate::support::isolated;
use crate::{Watch, ms};

pub trait Raw:
    RawRwLockUpgradeDowngrade
    + RawRwLockUpgradeFair
    + RawRwLockUpgradeTimed<Duration = Duration, Instant = Instant>
    + RawRwLockRecursiveTimed
    + Sync
{
}
impl Raw for RawRwLock {}
impl Raw for Profiled<parking_lot::RawRwLock> {}

macro_rules! on_both {
    ($(fn $name:ident($lock:ident, $watch:ident) $body:block)*) => {$(
        #[test]
        fn $name() {
            fn case<R: Raw>($lock: &RwLock<R, u32>, $watch: &Watch) $body
            isolated(|| {
                let watch = || Watch::start(Contention::exact());
                case::<Profiled<parking_lot::RawRwLock>>(&RwLock::new(0), &watch());
                case::<RawRwLock>(&RwLock::new(0), &watch());
            });
        }
    )*};
}

/// Returns once a writer has claimed the lock, and so keeps new readers out.
fn await_claim<R: Raw>(lock: &RwLock<R, u32>) {
    while !lock.is_locked_exclusive() {
        sleep(ms(1));
    }
}

on_both! {
    fn a_waiting_writer_keeps_out_all_but_recursive_readers(lock, watch) {
        scope(|scope| {
            let reader = lock.read();
            scope.spawn(|| *lock.write() = 1);
            await_claim(lock);
            assert!(lock.try_read().is_none() && lock.try_upgradable_read().is_none());
            let late = scope.spawn(|| *lock.read());
            watch.await_waits(2);
            assert_eq!(*lock.read_recursive(), 0);
            drop(reader);
            assert_eq!(late.join().unwrap(), 1);
        });
    }

    fn a_writer_that_gives_up_lets_in_the_readers_behind_it(lock, _watch) {
        let _reader = lock.read();
        scope(|scope| {
            let writer = scope.spawn(|| lock.try_write_for(ms(300)).is_none());
            while !lock.is_locked_exclusive() && !writer.is_finished() {
                sleep(ms(1));
            }
            drop(lock.upgradable_read());
            assert!(writer.join().unwrap());
        });
    }

    fn an_upgrade_that_gives_up_is_an_upgradable_reader_again(lock, _watch) {
        let reader = lock.read();
        let upgradable = Upgradable::try_upgrade_for(lock.upgradable_read(), ms(20)).unwrap_err();
        assert!(lock.try_read().is_some() && lock.try_upgradable_read().is_none());
        drop(reader);
        drop(Upgradable::try_upgrade(upgradable).unwrap());
        assert!(!lock.is_locked());
    }

    fn a_downgrade_wakes_the_readers_behind_a_writer_that_must_wait_on(lock, watch) {
        scope(|scope| {
            let guard = lock.write();
            scope.spawn(|| *lock.write() = 1);
            watch.await_waits(1);
            let readers = [(); 2].map(|()| scope.spawn(|| *lock.read()));
            watch.await_waits(3);
            let _upgradable = RwLockWriteGuard::downgrade_to_upgradable(guard);
            assert_eq!(readers.map(|reader| reader.join().unwrap()), [0, 0]);
        });
        assert_eq!(*lock.read(), 1);
    }
}

/// Does one of twelve operations that need no waiting, if `held` allows it. `held` counts the
/// readers, the upgradable readers and the writers. Returns the result of a try, and the state of
/// the lock afterwards.
fn step(raw: &impl Raw, held: &mut [u32; 3], way: u8) -> [bool; 3] {
    let (gives_up, takes) = match way {
        0..=1 => (None, Some(0)),
        2 => (None, Some(1)),
        3 => (None, Some(2)),
        4..=5 => (Some(0), None),
        6 => (Some(1), None),
        7 => (Some(2), None),
        8 => (Some(1), Some(2)),
        9 => (Some(1), Some(0)),
        10 => (Some(2), Some(0)),
        _ => (Some(2), Some(1)),
    };
    let mut is_done = gives_up.is_none_or(|share| held[share] > 0);
    if is_done {
        // SAFETY: `held` says that this thread holds the lock in the way that it releases.
        unsafe {
            match way {
                0 => is_done = raw.try_lock_shared(),
                1 => is_done = raw.try_lock_shared_recursive(),
                2 => is_done = raw.try_lock_upgradable(),
                3 => is_done = raw.try_lock_exclusive(),
                4 => raw.unlock_shared(),
                5 => raw.unlock_shared_fair(),
                6 => raw.unlock_upgradable(),
                7 => raw.unlock_exclusive(),
                8 => is_done = raw.try_upgrade(),
                9 => raw.downgrade_upgradable(),
                10 => raw.downgrade(),
                _ => raw.downgrade_to_upgradable(),
            }
        }
    }
    if is_done {
        gives_up.into_iter().for_each(|share| held[share] -= 1);
        takes.into_iter().for_each(|share| held[share] += 1);
    }
    [is_done, raw.is_locked(), raw.is_locked_exclusive()]
}

#[test]
fn every_try_gets_parking_lots_answer() {
    fn answers<R: Raw>() -> Vec<[bool; 3]> {
        let mut random = fastrand::Rng::with_seed(7);
        let mut run = |_| {
            let (lock, mut held) = (R::INIT, [0; 3]);
            [(); 30].map(|()| step(&lock, &mut held, random.u8(..12)))
        };
        (0..500).flat_map(&mut run).collect()
    }
    assert!(answers::<RawRwLock>() == answers::<Profiled<parking_lot::RawRwLock>>());
}
