//! The lock and its queues under loom: the real files, compiled once more against loom's atomics.
//! Loom reports a lost wake-up as a deadlock, and a missing ordering as a race on the lock's data.
#![allow(dead_code, reason = "the models use only the shared paths")]
#![allow(clippy::duplicate_mod, reason = "that is the point")]

#[path = "acquire.rs"]
mod acquire;
#[path = "../parking/queue.rs"]
mod queue;
#[path = "release.rs"]
mod release;
#[path = "state.rs"]
mod state;

mod shared {
    use std::cell::{Cell, RefCell};
    use std::sync::atomic::Ordering::{self, Relaxed};
    use std::time::Instant;

    pub use loom::sync::atomic::AtomicUsize;
    use loom::sync::{Mutex, MutexGuard};
    use loom::thread::{self, Thread};

    use super::queue::Queue;
    pub(super) use super::queue::{park, unpark_filter, unpark_one};
    use super::state::Lock;

    loom::lazy_static! {
        static ref QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
    }

    // All of a model's threads run on one real thread, so these are shared and order nothing.
    thread_local! {
        static SLEEPING: RefCell<Vec<(*const AtomicU32, Thread)>> = const { RefCell::new(vec![]) };
        /// Whether a `Contention` is on, so that waiters mark the holds that they run into.
        pub static IS_PROFILED: Cell<bool> = const { Cell::new(false) };
    }

    pub(super) fn lock_queue(_address: usize) -> MutexGuard<'static, Queue> {
        QUEUE.lock().unwrap()
    }

    /// Time stands still, so only a release that asks for it is fair.
    pub fn now() -> u64 {
        0
    }

    /// A futex. Loom does not order a plain store after the addition in `wait`, so this swaps.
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

    /// Any deadline has passed. Loom tries everything that other threads can do in the meantime.
    pub fn wait(word: &AtomicU32, deadline: Option<Instant>) -> bool {
        // Like the kernel, an addition sees the latest value.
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

    /// It never spins, since that only repeats a try.
    pub(super) struct Waiter<'a>(&'a Lock);

    impl<'a> Waiter<'a> {
        pub fn new(lock: &'a Lock) -> Self {
            Self(lock)
        }

        pub fn pause(&mut self) -> bool {
            false
        }

        pub fn before_sleep(&mut self) {
            self.0.mark_owing();
        }

        pub fn after_sleep(&mut self) {}

        pub fn end(self, _acquired: bool) {}
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use loom::cell::UnsafeCell;
use shared::{AtomicUsize, IS_PROFILED, LockHook};
use state::Access::{Read, Recursive, Upgradable, Write};
use state::{Lock, OWING};

struct Guarded {
    lock: Lock,
    data: UnsafeCell<()>,
}

// SAFETY: that the lock guards the data is what loom checks.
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

fn impatient_writer(it: &Guarded) {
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
    it.lock.release(Write, Read.share(), false);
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

fn impatient_upgrader(it: &Guarded) {
    upgrade_by(it, |lock| lock.upgrade(|| Some(Instant::now())));
}

fn trying_upgrader(it: &Guarded) {
    upgrade_by(it, Lock::try_upgrade);
}

type Role = fn(&Guarded);

/// Runs each role on a thread, in every interleaving with up to so many preemptions.
fn check(roles: &[Role], preemptions: usize, is_profiled: bool) {
    let roles = roles.to_vec();
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        IS_PROFILED.set(is_profiled);
        drop(shared::lock_queue(0));
        let lock = Lock { state: AtomicUsize::new(0), hook: LockHook, name: None };
        let guarded = Arc::new(Guarded { lock, data: UnsafeCell::new(()) });
        let start = |&role: &Role| {
            let guarded = guarded.clone();
            loom::thread::spawn(move || role(&guarded))
        };
        let others: Vec<_> = roles[1..].iter().map(start).collect();
        roles[0](&guarded);
        others.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(guarded.lock.state.load(Relaxed) & !OWING, 0, "the lock is not free");
    });
}

#[test]
fn any_two_ways_to_lock_exclude_and_wake_each_other() {
    const ROLES: [Role; 10] = [
        reader,
        recursive_reader,
        writer::<false>,
        writer::<true>,
        impatient_writer,
        trying_writer,
        downgrader,
        upgrader,
        impatient_upgrader,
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
    check(&[reader, impatient_writer, reader], 2, false);
}

#[test]
fn a_sleeper_that_gives_up_does_not_hide_the_others() {
    let tries_twice = |it: &Guarded| {
        impatient_writer(it);
        reader(it);
    };
    check(&[writer::<true>, tries_twice, writer::<false>], 2, false);
}
