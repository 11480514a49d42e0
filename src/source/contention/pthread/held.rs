//! The locks that the calling thread holds, each with a mark of the stack that took it. Any context.
//!
//! An unlock is often a function's last act, and so a tail call. The mark lets the unlock name that
//! function all the same. Locks are mostly released in the reverse of the order in which they were
//! taken, so the list is a stack. It wraps around, so that locks whose unlocks were never seen do not
//! fill it.
//!
//! The lists are not in thread-local storage, which a plugin cannot touch without `malloc`. A thread
//! claims one at its first lock, and it passes to another thread once that one is gone.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::lock::Lock;
use crate::expert::StackMark;
use crate::os;

/// When a thread holds more, its latest lock replaces its earliest.
const MAX_HELD: usize = 8;
/// Further threads go without marks.
const MAX_THREADS: usize = 4096;
/// How many lists a new thread tries to take over before it takes a new one. Each try is a system call.
const TRIES: usize = 4;

/// The thread's signal handlers may use its list too, which can lose a mark.
#[repr(C, align(128))]
struct Held {
    /// The index of the latest lock, before it wraps.
    top: Cell<usize>,
    /// The locks' addresses, or zero.
    locks: [Cell<usize>; MAX_HELD],
    /// The IDs of the process and the thread, or zero while it is being claimed.
    owner: AtomicU64,
    marks: [StackMark; MAX_HELD],
}

// SAFETY: only the thread that owns a list uses its cells.
unsafe impl Sync for Held {}

/// Only the first `USED` are ever touched, and so take memory.
static LISTS: [Held; MAX_THREADS] = [const { Held::new() }; MAX_THREADS];
static USED: AtomicUsize = AtomicUsize::new(0);

/// In `Local::held_locks`, marks a thread that could get no list. Null marks one that has not tried.
const NO_LIST: usize = 1;

impl Held {
    const fn new() -> Self {
        Self {
            top: Cell::new(0),
            locks: [const { Cell::new(0) }; MAX_HELD],
            owner: AtomicU64::new(0),
            marks: [const { StackMark::new() }; MAX_HELD],
        }
    }
}

/// The calling thread's list.
#[derive(Clone, Copy)]
pub struct HeldLocks(&'static Held);

impl HeldLocks {
    /// `local` is the calling thread's. `None` if it has no list.
    #[inline(always)]
    pub fn of(local: &os::Local) -> Option<Self> {
        let list = local.held_locks.load(Relaxed).cast::<Held>();
        // SAFETY: any greater value is one of `LISTS`.
        (list.addr() > NO_LIST).then(|| Self(unsafe { &*list }))
    }

    /// As [`add`](Self::add), for a thread that may have no list yet.
    ///
    /// # Safety
    /// As for [`add`](Self::add).
    #[cold]
    #[inline(never)]
    pub unsafe fn claim_and_add(lock: Lock, pc: usize, sp: usize, fp: usize) {
        let local = os::local();
        if local.held_locks.load(Relaxed).is_null() {
            claim_for(local);
        }
        if let Some(held) = Self::of(local) {
            // SAFETY: the caller vouches for the registers.
            unsafe { held.add(lock, pc, sp, fp) };
        }
    }

    /// Adds a lock that the thread is about to take.
    ///
    /// # Safety
    /// As for [`StackMark::set_in_caller`].
    #[inline(always)]
    pub unsafe fn add(self, lock: Lock, pc: usize, sp: usize, fp: usize) {
        let top = self.0.top.get().wrapping_add(1);
        self.0.top.set(top);
        self.0.locks[top % MAX_HELD].set(lock.address());
        // SAFETY: the caller vouches for the registers.
        unsafe { self.0.marks[top % MAX_HELD].set_in_caller(pc, sp, fp) };
    }

    /// Removes the lock if it is the latest.
    #[inline(always)]
    pub fn remove_latest(self, lock: Lock) -> bool {
        let top = self.0.top.get();
        let is_latest = self.0.locks[top % MAX_HELD].get() == lock.address();
        if is_latest {
            self.0.locks[top % MAX_HELD].set(0);
            self.0.top.set(top.wrapping_sub(1));
        }
        is_latest
    }

    /// Removes a lock, and returns its mark, which stays as it is until the thread takes another.
    pub fn remove(self, lock: Lock) -> Option<&'static StackMark> {
        let Held { locks, marks, .. } = self.0;
        let top = self.0.top.get();
        let index = |depth: usize| top.wrapping_sub(depth) % MAX_HELD;
        let depth = (0..MAX_HELD).find(|&depth| locks[index(depth)].get() == lock.address())?;
        for depth in (0..depth).rev() {
            locks[index(depth)].swap(&locks[index(depth + 1)]);
            marks[index(depth)].swap(&marks[index(depth + 1)]);
        }
        self.remove_latest(lock).then_some(&marks[index(0)])
    }
}

#[cold]
#[inline(never)]
fn claim_for(local: &os::Local) {
    static NEXT_TRIED: AtomicUsize = AtomicUsize::new(0);

    let me = u64::from(std::process::id()) << 32 | u64::from(os::thread_id());
    let used = USED.load(Relaxed);
    let take_over = |list: &&Held| {
        // After a `fork` or a `vfork`, a thread uses its list under other IDs.
        let owner = list.owner.load(Relaxed);
        owner >> 32 == me >> 32
            && (owner == me || os::thread_is_gone(owner as u32))
            && list.owner.compare_exchange(owner, me, AcqRel, Relaxed).is_ok()
    };
    let take_new = || {
        let next = |used| (used < MAX_THREADS).then_some(used + 1);
        let list = &LISTS[USED.fetch_update(Relaxed, Relaxed, next).ok()?];
        list.owner.store(me, Relaxed);
        Some(list)
    };
    let mut tried = (0..TRIES.min(used)).map(|_| &LISTS[NEXT_TRIED.fetch_add(1, Relaxed) % used]);
    let address = match tried.find(take_over).or_else(take_new) {
        Some(list) => {
            list.locks.iter().for_each(|lock| lock.set(0));
            // A mark knows the bounds of its thread's stack.
            list.marks.iter().for_each(|mark| mark.swap(&StackMark::new()));
            ptr::from_ref(list).cast_mut().cast()
        }
        None => ptr::without_provenance_mut(NO_LIST),
    };
    local.held_locks.store(address, Relaxed);
}
