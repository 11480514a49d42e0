//! Tests the lock and its parking queues with loom. The real source files are compiled a second
//! time here, beside replacements for the modules that they import. Loom reports a lost wake-up as
//! a deadlock, and a missing memory ordering as a race on the lock's data.
#![allow(dead_code, reason = "the models use only the shared paths")]
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "acquire.rs"]
mod acquire;
#[path = "../parking/park.rs"]
mod park;
#[path = "../parking/queue.rs"]
mod queue;
#[path = "release.rs"]
mod release;
#[path = "state.rs"]
mod state;

mod table {
    use loom::sync::{Mutex, MutexGuard};

    use super::queue::Queue;

    loom::lazy_static! {
        static ref QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
    }

    pub(super) fn lock_queue(_address: usize) -> MutexGuard<'static, Queue> {
        QUEUE.lock().unwrap()
    }
}

mod futex {
    use std::cell::RefCell;
    use std::sync::atomic::Ordering::{self, Relaxed};
    use std::time::Instant;

    use loom::thread::{self, Thread};

    // Loom runs all of a model's threads on one real thread, so they share this without any
    // ordering.
    thread_local! {
        static SLEEPING: RefCell<Vec<(*const AtomicU32, Thread)>> = const { RefCell::new(vec![]) };
    }

    /// Time stands still, so an unlock is fair only if it asks to be.
    pub fn now() -> u64 {
        0
    }

    /// A futex word. Loom does not order a plain store after the `fetch_add` in `wait`, so `store`
    /// swaps.
    pub struct AtomicU32(loom::sync::atomic::AtomicU32);

    impl AtomicU32 {
        pub fn new(value: u32) -> Self {
            Self(value.into())
        }

        pub fn load(&self, order: Ordering) -> u32 {
            self.0.load(order)
        }

        pub fn store(&self, value: u32, order: Ordering) {
            self.0.swap(value, order);
        }
    }

    /// Treats any deadline as passed. Loom tries everything that other threads can do in the
    /// meantime.
    pub fn wait(word: &AtomicU32, deadline: Option<Instant>) -> bool {
        // Adding zero reads the latest value, as the kernel does. A load might read an older one.
        if deadline.is_none() && word.0.fetch_add(0, Relaxed) == 0 {
            SLEEPING.with_borrow_mut(|sleeping| sleeping.push((word, thread::current())));
            thread::park();
        }
        deadline.is_none()
    }

    pub fn wake(word: *const AtomicU32) {
        let woken: Vec<_> =
            SLEEPING.with_borrow_mut(|all| all.extract_if(.., |(on, _)| *on == word).collect());
        woken.into_iter().for_each(|(_, thread)| thread.unpark());
    }
}

mod primitives {
    use std::cell::Cell;
    use std::sync::atomic::Ordering;

    pub(super) use super::park::{park, unpark_filter, unpark_one};
    use super::state::{READERS, UPGRADABLE, WRITER, WRITER_PARKED};

    thread_local! {
        /// Whether `Contention` is on, so that waiters set `NEEDS_HOOK`.
        pub static IS_PROFILED: Cell<bool> = const { Cell::new(false) };
    }

    /// The lock word. Each operation checks the value that it finds, so every value is checked by the
    /// operation that replaces it.
    pub struct AtomicUsize(loom::sync::atomic::AtomicUsize);

    /// Fails unless the tables in `state.rs` allow this value.
    fn checked(state: usize) -> usize {
        let has = |bits| state & bits != 0;
        assert!(!has(UPGRADABLE) || (has(READERS) && !has(WRITER)), "the word is {state:#b}");
        assert!(!has(WRITER_PARKED) || has(WRITER), "the word is {state:#b}");
        state
    }

    macro_rules! checked_operations {
        ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty = $check:expr;)*) => {$(
            pub fn $name(&self, $($argument: $type),*) -> $result {
                $check(self.0.$name($($argument),*))
            }
        )*};
    }

    type Exchange = Result<usize, usize>;

    fn checked_exchange(found: Exchange) -> Exchange {
        found.map(checked).map_err(checked)
    }

    impl AtomicUsize {
        pub fn new(state: usize) -> Self {
            Self(state.into())
        }

        checked_operations! {
            load(order: Ordering) -> usize = checked;
            fetch_and(bits: usize, order: Ordering) -> usize = checked;
            fetch_or(bits: usize, order: Ordering) -> usize = checked;
            fetch_sub(bits: usize, order: Ordering) -> usize = checked;
            compare_exchange(old: usize, new: usize, set: Ordering, get: Ordering)
                -> Exchange = checked_exchange;
            compare_exchange_weak(old: usize, new: usize, set: Ordering, get: Ordering)
                -> Exchange = checked_exchange;
            fetch_update(set: Ordering, get: Ordering, next: impl FnMut(usize) -> Option<usize>)
                -> Exchange = checked_exchange;
        }
    }

    pub struct LockHook;

    impl LockHook {
        pub fn is_idle(&self) -> bool {
            !IS_PROFILED.get()
        }

        pub fn has_waiters(&self) -> bool {
            false
        }

        pub fn release(&self, _name: Option<&str>) -> Self {
            Self
        }

        pub fn record(self) {}
    }
}

mod waiter {
    use super::state::Lock;

    /// A waiter that never spins, since spinning only repeats a try.
    pub(super) struct Waiter<'a>(&'a Lock);

    impl<'a> Waiter<'a> {
        pub fn new(lock: &'a Lock) -> Self {
            Self(lock)
        }

        pub fn pause(&mut self) -> bool {
            false
        }

        pub fn before_sleep(&mut self) {
            self.0.request_hook();
        }

        pub fn after_sleep(&mut self) {}

        pub fn end(self, _acquired: bool) {}
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use loom::cell::UnsafeCell;
use primitives::{AtomicUsize, IS_PROFILED, LockHook};
use state::Access::{Read, Recursive, Upgradable, Write};
use state::{Lock, NEEDS_HOOK};

struct Guarded {
    lock: Lock,
    data: UnsafeCell<()>,
}

// SAFETY: the lock guards the data, and loom fails the test if it does not.
unsafe impl Sync for Guarded {}

impl Guarded {
    fn read(&self) {
        self.data.with(|_| ());
    }

    fn write(&self) {
        self.data.with_mut(|_| ());
    }
}

fn reader(it: &Guarded) {
    it.lock.acquire(Read, || None);
    it.read();
    it.lock.release_reader();
}

fn recursive_reader(it: &Guarded) {
    it.lock.acquire(Read, || None);
    it.lock.acquire(Recursive, || None);
    it.lock.release_reader();
    it.read();
    it.lock.release_reader();
}

fn writer<const FAIR: bool>(it: &Guarded) {
    it.lock.acquire(Write, || None);
    it.write();
    it.lock.release(Write, 0, FAIR);
}

fn timed_writer(it: &Guarded) {
    if it.lock.acquire(Write, || Some(Instant::now())) {
        it.write();
        it.lock.release(Write, 0, false);
    }
}

fn trying_writer(it: &Guarded) {
    if it.lock.try_acquire(Write) {
        it.write();
        it.lock.release(Write, 0, false);
    }
}

fn downgrader(it: &Guarded) {
    it.lock.acquire(Write, || None);
    it.write();
    it.lock.release(Write, Read.bits(), false);
    it.read();
    it.lock.release_reader();
}

fn upgrade_by(it: &Guarded, upgrade: fn(&Lock) -> bool) {
    it.lock.acquire(Upgradable, || None);
    it.read();
    if upgrade(&it.lock) {
        it.write();
        it.lock.release(Write, 0, false);
    } else {
        it.read();
        it.lock.release(Upgradable, 0, true);
    }
}

fn upgrader(it: &Guarded) {
    upgrade_by(it, |lock| lock.upgrade(|| None));
}

fn timed_upgrader(it: &Guarded) {
    upgrade_by(it, |lock| lock.upgrade(|| Some(Instant::now())));
}

fn trying_upgrader(it: &Guarded) {
    upgrade_by(it, Lock::try_upgrade);
}

type Role = fn(&Guarded);

/// Runs each role on its own thread, in every interleaving that has at most this many
/// `preemptions`.
fn check(roles: &[Role], preemptions: usize, is_profiled: bool) {
    let roles = roles.to_vec();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        IS_PROFILED.set(is_profiled);
        drop(table::lock_queue(0));
        let lock = Lock { state: AtomicUsize::new(0), hook: LockHook, name: None };
        let guarded = Arc::new(Guarded { lock, data: UnsafeCell::new(()) });
        let start = |&role: &Role| {
            let guarded = guarded.clone();
            loom::thread::spawn(move || role(&guarded))
        };
        let others: Vec<_> = roles[1..].iter().map(start).collect();
        roles[0](&guarded);
        others.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(guarded.lock.state.load(Relaxed) & !NEEDS_HOOK, 0, "the lock is not free");
    });
}

#[test]
fn any_two_ways_to_lock_exclude_and_wake_each_other() {
    const ROLES: [Role; 10] = [
        reader,
        recursive_reader,
        writer::<false>,
        writer::<true>,
        timed_writer,
        trying_writer,
        downgrader,
        upgrader,
        timed_upgrader,
        trying_upgrader,
    ];
    for (at, &first) in ROLES.iter().enumerate() {
        for &second in &ROLES[at..] {
            check(&[first, second], 3, false);
            check(&[second, first], 2, true);
        }
    }
}

#[test]
fn a_release_leaves_nobody_asleep() {
    check(&[writer::<false>, writer::<false>, reader], 2, false);
}

#[test]
fn a_writer_that_is_handed_the_lock_waits_for_the_readers() {
    check(&[trying_upgrader, reader, writer::<true>], 2, false);
}

#[test]
fn a_writer_that_gives_up_lets_in_those_that_it_kept_out() {
    check(&[reader, timed_writer, reader], 2, false);
}

#[test]
fn a_sleeper_that_gives_up_does_not_hide_the_others() {
    let tries_twice = |it: &Guarded| {
        timed_writer(it);
        reader(it);
    };
    check(&[writer::<true>, tries_twice, writer::<false>], 2, false);
}
