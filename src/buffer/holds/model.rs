//! Holds, their keys and timed scopes under loom: the real files, compiled once more against loom's
//! atomics and pools of two blocks.
#![allow(dead_code, reason = "the models use only the shared paths")]
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "keys.rs"]
mod keys;
#[path = "peak.rs"]
mod peak;
#[path = "tally.rs"]
mod tally;
#[path = "timers.rs"]
mod timers;

mod shared {
    use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

    pub use loom::cell::UnsafeCell;
    use loom::sync::atomic::AtomicU8;
    pub use loom::sync::atomic::fence;
    pub use loom::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, AtomicUsize};
    pub use loom::thread::yield_now;

    use crate::buffer::pool::BlockId;
    use crate::kind::DynKind;

    loom::lazy_static! {
        pub(super) static ref TALLIES: Blocks<super::tally::HoldTally> = Blocks::default();
        pub(super) static ref SCOPES: Blocks<super::timers::Scope> = Blocks::default();
        pub(super) static ref ENTRIES: Entries = Entries::default();
        pub(super) static ref INDEX: KeyIndex = KeyIndex::default();
        pub(super) static ref WATCH: super::peak::Watch = Default::default();
        pub(super) static ref WATCHED: AtomicUsize = AtomicUsize::new(0);
    }

    thread_local! {
        /// All of a model's threads run on one real thread, so this is shared and orders nothing.
        pub static CLOCK: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
    }

    pub fn now() -> u64 {
        CLOCK.replace(CLOCK.get() + 1)
    }

    /// Gives the lowest free block, with the orderings of the real pool.
    #[derive(Default)]
    pub struct Blocks<T> {
        blocks: [T; 2],
        taken: AtomicU8,
    }

    impl<T> Blocks<T> {
        pub fn take(&self, _: &DynKind) -> Option<BlockId> {
            let take = |taken: u8| (taken != 0b11).then_some(taken | (taken + 1));
            Some(BlockId(self.taken.fetch_update(Acquire, Relaxed, take).ok()?.trailing_ones()))
        }

        pub fn get(&self, block: BlockId) -> &T {
            &self.blocks[block.0 as usize]
        }

        pub unsafe fn give_back(&self, _: &DynKind, block: BlockId) {
            let taken = self.taken.fetch_xor(1 << block.0, AcqRel);
            assert!(taken >> block.0 & 1 != 0, "a block was freed twice");
        }

        /// The real pool's list may be stale by the time it is used, so this one has every block.
        pub fn taken(&self) -> impl Iterator<Item = BlockId> {
            (0..2).map(BlockId)
        }

        pub fn is_empty(&self) -> bool {
            self.taken.load(Relaxed) == 0
        }
    }

    #[derive(Default)]
    pub struct Entries(pub Blocks<[AtomicU64; 3]>);

    impl Entries {
        pub fn take(&self, kind: &DynKind, _words: usize) -> Option<u32> {
            self.0.take(kind).map(|block| block.0)
        }

        pub fn words(&self, number: u32) -> &[AtomicU64] {
            self.0.get(BlockId(number))
        }

        pub unsafe fn give_back(&self, kind: &DynKind, number: u32) {
            // SAFETY: the model's pool asks nothing.
            unsafe { self.0.give_back(kind, BlockId(number)) }
        }
    }

    /// One counter, and two tables of one slot, so that all keys collide.
    #[derive(Default)]
    pub struct KeyIndex {
        filter: AtomicU8,
        tables: [[AtomicU64; 1]; 2],
    }

    impl KeyIndex {
        pub fn filter(&self, _key: u64) -> &AtomicU8 {
            &self.filter
        }

        pub fn bucket(&self, table: usize, _hash: u64) -> Option<&[AtomicU64; 1]> {
            self.tables.get(table)
        }

        pub fn bucket_or_new(&self, table: usize, hash: u64) -> Option<&[AtomicU64; 1]> {
            self.bucket(table, hash)
        }

        pub fn slots(&self) -> impl Iterator<Item = &AtomicU64> {
            self.tables.iter().flatten()
        }
    }
}

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::spawn;
use shared::{CLOCK, ENTRIES, INDEX, SCOPES, TALLIES, WATCHED};
use tally::{CountedHold, TallyRef};
use timers::{OpenScope, ScopeStart};

use super::HoldReport;
use crate::buffer::budget::HOLDS;
use crate::buffer::{CollectedSample, Site};
use crate::kind::{DynKind, KindInternals, MAX_VALUES, Unit, declare_kind};
use crate::os::Thread;
use crate::sampling::{Chance, Rate};

static KIND: DynKind = declare_kind("held", &[("held", Unit::Count), ("size", Unit::Bytes)]);

/// Runs `model` in every interleaving. Whatever it made must be free at its end.
fn check(model: fn()) {
    check_with_preemptions(3, model);
}

fn check_with_preemptions(most: usize, model: impl Fn() + Send + Sync + 'static) {
    HOLDS.set_limit(1 << 30);
    KIND.gate().set(Rate::ALL);
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(most);
    builder.check(move || {
        let is_all_free = || {
            let is_unfiltered = INDEX.filter(0).load(Relaxed) == 0;
            TALLIES.is_empty() && SCOPES.is_empty() && ENTRIES.0.is_empty() && is_unfiltered
        };
        // This also makes the pools, before there is a second thread.
        assert!(is_all_free() && WATCHED.load(Relaxed) == 0);
        CLOCK.set(100);
        model();
        assert!(is_all_free(), "something was leaked");
    });
}

fn values(size: i64) -> [i64; MAX_VALUES] {
    [1, size, 0, 0, 0, 0, 0, 0]
}

/// A tally for holds of this size. One that follows a tally of another size takes any size.
fn new_tally(size: i64, previous: Option<&TallyRef>) -> TallyRef {
    let site = Site::new(Thread::UNKNOWN, &[], &[]).unwrap();
    TallyRef::new(&KIND, site, &values(size), previous).unwrap()
}

fn summing_tally() -> TallyRef {
    new_tally(1, Some(&new_tally(0, None)))
}

/// A hold with its values, which ends when it drops, as a `Hold` guard does.
struct Held {
    counted: Option<CountedHold>,
    values: [i64; MAX_VALUES],
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(counted) = self.counted.take() {
            counted.release(&self.values);
        }
    }
}

fn hold(tally: &TallyRef, size: i64) -> Held {
    Held { counted: tally.hold(&values(size)), values: values(size) }
}

fn insert(mut held: Held, key: u64) {
    keys::insert(held.counted.take().unwrap(), &held.values, key);
}

/// The count and the size of all that is held.
fn read() -> [i64; 2] {
    let mut totals = [0; 2];
    tally::read_all(&mut |level| {
        if let HoldReport::Held(CollectedSample { values, .. }) = level {
            totals = [totals[0] + values[0], totals[1] + values[1]];
        }
    });
    totals
}

#[test]
fn a_tally_is_freed_and_used_again_only_when_nobody_reads_it() {
    check(|| {
        let first = hold(&new_tally(10, None), 10);
        let owner = spawn(move || {
            drop(first);
            drop(hold(&new_tally(200, None), 200));
        });
        // A reading is no single instant, so it may see both. But it sees each whole.
        let totals = read();
        assert!([[0, 0], [1, 10], [1, 200], [2, 210]].contains(&totals), "{totals:?}");
        owner.join().unwrap();
    });
}

#[test]
fn sums_are_right_while_one_thread_holds_and_another_releases() {
    check(|| {
        let tally = summing_tally();
        let (lasting, passing) = (hold(&tally, 1), hold(&tally, 10));
        let releaser = spawn(move || drop(passing));
        let new = hold(&tally, 100);
        let [count, size] = read();
        drop(tally);
        releaser.join().unwrap();
        assert!((2..=3).contains(&count) && [101, 111].contains(&size), "{count}, {size}");
        assert_eq!(read(), [2, 101]);
        drop((lasting, new));
    });
}

#[test]
fn the_last_of_the_row_and_the_holds_frees_the_tally() {
    check(|| {
        let tally = summing_tally();
        let threads = [10, 100].map(|size| hold(&tally, size)).map(|held| spawn(|| drop(held)));
        drop(tally);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

#[test]
fn a_key_is_released_once_though_its_entry_is_used_again() {
    check(|| {
        let tally = summing_tally();
        insert(hold(&tally, 10), 1);
        let rival = spawn(|| keys::remove(&KIND, 1));
        keys::remove(&KIND, 1);
        insert(hold(&tally, 100), 2);
        rival.join().unwrap();
        assert_eq!(read(), [1, 100]);
        keys::remove(&KIND, 2);
    });
}

#[test]
fn a_key_that_is_found_has_its_own_values() {
    check(|| {
        let tally = summing_tally();
        let lasting = hold(&tally, 1);
        let collector = spawn(|| keys::remove_all(&KIND));
        insert(hold(&tally, 10), 1);
        collector.join().unwrap();
        keys::remove(&KIND, 1);
        assert_eq!(read(), [1, 1]);
        drop(lasting);
    });
}

#[test]
fn a_release_that_meets_the_key_s_next_hold_takes_that_hold_s_values() {
    check(|| {
        let tally = summing_tally();
        let lasting = hold(&tally, 1);
        insert(hold(&tally, 10), 1);
        let rival = spawn(|| keys::remove(&KIND, 1));
        keys::remove(&KIND, 1);
        insert(hold(&tally, 100), 1);
        rival.join().unwrap();
        keys::remove(&KIND, 1);
        assert_eq!(read(), [1, 1]);
        drop(lasting);
    });
}

#[test]
fn two_keys_never_share_a_slot() {
    check(|| {
        let tally = summing_tally();
        let held = hold(&tally, 10);
        let other = spawn(|| insert(held, 1));
        insert(hold(&tally, 100), 2);
        other.join().unwrap();
        keys::remove(&KIND, 1);
        assert_eq!(read(), [1, 100]);
        keys::remove(&KIND, 2);
    });
}

#[test]
fn a_scope_s_time_is_reported_once_between_its_owner_and_the_collector() {
    check(|| {
        // Each gives its count, and the time that the collector must have taken.
        let time = |start| {
            let opening = ScopeStart::new(&KIND, None, &values(0), Chance::CERTAIN);
            let rest = OpenScope::new(opening, start).ok().unwrap().close();
            [rest.values[0], (rest.end - start) as i64 - rest.values[1]]
        };
        let owner = spawn(move || [time(10), time(50)]);
        let mut taken = [0; 2];
        timers::drain(&mut |CollectedSample { values, .. }| {
            taken = [taken[0] + values[0], taken[1] + values[1]];
        });
        let [first, second] = owner.join().unwrap();
        assert_eq!([taken[0] + first[0] + second[0], taken[1]], [2, first[1] + second[1]]);
    });
}

#[test]
fn the_collector_sees_what_the_owner_of_a_closed_scope_recorded() {
    check(|| {
        let opening = ScopeStart::new(&KIND, None, &values(0), Chance::CERTAIN);
        let scope = OpenScope::new(opening, 10).ok().unwrap();
        let lane = std::sync::Arc::new(shared::AtomicI64::new(0));
        let owner = spawn({
            let lane = lane.clone();
            move || lane.store(scope.close().values[0], Relaxed)
        });
        let mut taken = 0;
        timers::drain(&mut |sample| taken += sample.values[0]);
        assert_eq!(taken + lane.load(Relaxed), 1);
        owner.join().unwrap();
    });
}

/// Runs `model` with the peak watched. That makes many more steps, so these models pass with three
/// preemptions only after minutes.
fn check_peak(model: fn()) {
    check_with_preemptions(1, move || {
        peak::watch(&KIND);
        model();
        peak::stop_watching();
    });
}

/// The total size at the peak of the period that this ends.
fn peak_size() -> i128 {
    peak::end_period(None).total()
}

#[test]
fn a_peak_keeps_a_hold_that_ends_while_another_thread_makes_the_peak() {
    check_peak(|| {
        let (large, small) = (hold(&new_tally(100, None), 100), new_tally(1, None));
        let other = spawn(move || drop(hold(&small, 1)));
        drop(large);
        other.join().unwrap();
        let size = peak_size();
        assert!([100, 101].contains(&size), "{size}");
    });
}

#[test]
fn threads_that_save_one_tally_at_once_save_it_as_it_was_at_the_peak() {
    check_peak(|| {
        let tally = summing_tally();
        let (first, second) = (hold(&tally, 10), hold(&tally, 100));
        let other = spawn(move || drop(first));
        drop(second);
        other.join().unwrap();
        assert_eq!(peak_size(), 110);
    });
}

#[test]
fn a_delayed_thread_does_not_overwrite_what_was_saved_for_a_later_peak() {
    check_peak(|| {
        let tally = summing_tally();
        let first = hold(&tally, 1);
        let other = spawn(move || drop(first));
        drop(hold(&tally, 100));
        other.join().unwrap();
        let size = peak_size();
        assert!([100, 101].contains(&size), "{size}");
    });
}

#[test]
fn a_peak_that_races_with_the_end_of_a_period_is_in_one_of_the_two() {
    check_peak(|| {
        let tally = new_tally(100, None);
        let other = spawn(move || drop(hold(&tally, 100)));
        let first = peak_size();
        other.join().unwrap();
        let sizes = [first, peak_size()];
        assert!([[0, 100], [100, 0], [100, 100]].contains(&sizes), "{sizes:?}");
    });
}

#[test]
fn a_period_s_peak_is_read_whole_while_its_holds_end_and_the_next_period_goes_higher() {
    check_peak(|| {
        let tally = summing_tally();
        let first = hold(&tally, 10);
        let other = spawn(move || {
            drop(first);
            drop(hold(&tally, 100));
        });
        let first = peak_size();
        other.join().unwrap();
        let second = peak_size();
        assert!([10, 100].contains(&first) && first.max(second) == 100, "{first}, {second}");
    });
}
