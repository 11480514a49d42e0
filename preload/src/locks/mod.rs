//! Reports waits for pthread's mutexes and rwlocks to `Contention`, by wrapping the functions that
//! lock and unlock. The wrappers may run wherever those may, which includes an allocator.
//!
//! An unlock is often a tail call, so that the holder's frame is gone by the time it runs. Locking
//! therefore saves a [`StackMark`], a copy of the top of the stack, in [`held`], and the unlock finds
//! the holder from that.
//!
//! A [`LockHook`] is what adds up a lock's waits and charges them to its holder. A pthread lock has no
//! room for one, so the hooks are in a table, by the lock's address. A lock
//! takes its slot in the table when a thread must wait for it, and keeps it until another lock
//! needs the slot and finds it idle. If the slot is busy, a wait is recorded without its holder.

mod glibc;
mod held;

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use libc::{CLOCK_REALTIME, clockid_t, timespec};
use stack_recorder::expert::{StackFrame, StackMark, stack_from_frames};
use stack_recorder::sync::LockHook;
use stack_recorder::{Contention, DynKind, Source, Stack, Thread};

use glibc::{LockType, Mutex, RwLock, is_valid_deadline};
use stack_recorder::expert::os::KeptErrno;

type Lock = *mut c_void;

crate::next::real! {
    fn pthread_mutex_trylock(lock: Lock) -> c_int;
    fn pthread_mutex_lock(lock: Lock) -> c_int;
    fn pthread_mutex_timedlock(lock: Lock, until: *const timespec) -> c_int;
    fn pthread_mutex_clocklock(lock: Lock, clock: clockid_t, until: *const timespec) -> c_int;
    fn pthread_mutex_unlock(lock: Lock) -> c_int;
    fn pthread_rwlock_tryrdlock(lock: Lock) -> c_int;
    fn pthread_rwlock_rdlock(lock: Lock) -> c_int;
    fn pthread_rwlock_timedrdlock(lock: Lock, until: *const timespec) -> c_int;
    fn pthread_rwlock_clockrdlock(lock: Lock, clock: clockid_t, until: *const timespec) -> c_int;
    fn pthread_rwlock_trywrlock(lock: Lock) -> c_int;
    fn pthread_rwlock_wrlock(lock: Lock) -> c_int;
    fn pthread_rwlock_timedwrlock(lock: Lock, until: *const timespec) -> c_int;
    fn pthread_rwlock_clockwrlock(lock: Lock, clock: clockid_t, until: *const timespec) -> c_int;
    fn pthread_rwlock_unlock(lock: Lock) -> c_int;
    fn pthread_cond_wait(condition: *mut c_void, lock: Lock) -> c_int;
    fn pthread_cond_timedwait(condition: *mut c_void, lock: Lock, until: *const timespec) -> c_int;
    fn pthread_cond_clockwait(
        condition: *mut c_void, lock: Lock, clock: clockid_t, until: *const timespec
    ) -> c_int;
}

/// The table has 2^12 slots, so two locks that are contended at once collide one time in 4,096.
const SLOT_BITS: u32 = 12;

/// The low bits of a slot's word count the waiters, and the rest are the hash of the lock's address.
const WAITERS: u64 = (1 << 22) - 1;

/// Which lock has each slot. Kept apart from `HOOKS`, so that the words which every unlock reads
/// take little of the cache.
static SLOTS: [AtomicU64; 1 << SLOT_BITS] = [const { AtomicU64::new(0) }; 1 << SLOT_BITS];
static HOOKS: [LockHook; 1 << SLOT_BITS] = [const { LockHook::new() }; 1 << SLOT_BITS];

/// For locks that other processes may hold too: counts this process's unlocks that had a waiter.
static SHARED_UNLOCKS: [AtomicU32; 1 << SLOT_BITS] = [const { AtomicU32::new(0) }; 1 << SLOT_BITS];

/// One of `Contention`'s kinds, which are on together.
static KIND: OnceLock<&DynKind> = OnceLock::new();

pub fn init() {
    KIND.get_or_init(|| Contention::default().subscriptions()[0].kind());
}

#[inline(always)]
fn is_on() -> bool {
    KIND.get().is_some_and(|kind| kind.is_enabled())
}

/// A lock's slot, and the value of the slot's word while the lock has that slot and no waiter.
#[inline(always)]
fn slot_of(lock: Lock) -> (usize, u64) {
    let hash = (lock.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (64 - SLOT_BITS)) as usize, hash & !WAITERS)
}

/// The lock's hook, if there may be waiting time to charge to the holder.
#[inline(always)]
fn busy_hook(lock: Lock) -> Option<&'static LockHook> {
    let (slot, tag) = slot_of(lock);
    let is_busy = SLOTS[slot].load(Relaxed) & !WAITERS == tag && !HOOKS[slot].is_idle();
    is_busy.then_some(&HOOKS[slot])
}

/// Makes the program's call, `block`, for a lock that was found busy.
///
/// # Safety
/// `lock` points to a lock of type `F`.
#[cold]
#[inline(never)]
unsafe fn wait_for<F: LockType>(lock: Lock, block: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the caller passes a lock of type `F`.
    let (will_not_wait, is_shared) =
        unsafe { (F::relocks_without_waiting(lock), F::is_shared(lock)) };
    if will_not_wait {
        return block();
    }
    let (slot, tag) = slot_of(lock);
    let join = |word: u64| match word & !WAITERS == tag {
        true => Some(word + 1),
        false => (word & WAITERS == 0 && HOOKS[slot].is_idle()).then_some(tag + 1),
    };
    let has_slot = SLOTS[slot].fetch_update(AcqRel, Acquire, join).is_ok();
    let unlisted = LockHook::new();
    let hook = if has_slot { &HOOKS[slot] } else { &unlisted };
    let unlocks = is_shared.then(|| SHARED_UNLOCKS[slot].load(Relaxed));
    let wait = hook.wait(None);
    let status = block();
    if has_acquired(status) {
        wait.acquired();
        // If no thread of this process has unlocked, the waiting would be charged to this thread,
        // which only waited. Unlocks are counted only for a lock that has a slot, so without one
        // only a holder that died can be told, by the status.
        let is_holder_absent = match has_slot {
            true => unlocks.is_some_and(|before| before == SHARED_UNLOCKS[slot].load(Relaxed)),
            false => status == libc::EOWNERDEAD,
        };
        if is_holder_absent {
            hook.release_at(None, || absent_holder(status), || ());
        }
    } else {
        drop(wait);
    }
    if has_slot {
        SLOTS[slot].fetch_sub(1, Release);
    }
    status
}

#[inline(always)]
fn has_acquired(status: c_int) -> bool {
    status == 0 || status == libc::EOWNERDEAD
}

/// A stack for a holder that this process cannot see. This allocates, so it is not for the
/// locks inside an allocator. Those are never shared.
fn absent_holder(status: c_int) -> Stack {
    let _errno = KeptErrno::new();
    let why = if status == 0 { "[holder in another process]" } else { "[holder died]" };
    stack_from_frames(Thread::current(), [StackFrame::Name(why)])
}

/// Makes the program's call, `unlock`, and charges the holder for the waiting that it has caused.
///
/// # Safety
/// `lock` points to a lock of type `F`.
#[cold]
#[inline(never)]
unsafe fn release<F: LockType>(
    lock: Lock,
    hook: &LockHook,
    mark: Option<&StackMark>,
    unlock: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: the caller passes a lock of type `F`.
    let (stays_held, is_shared) = unsafe { (F::stays_held(lock), F::is_shared(lock)) };
    if stays_held {
        return unlock();
    }
    if is_shared {
        SHARED_UNLOCKS[slot_of(lock).0].fetch_add(1, Relaxed);
    }
    let holder = || if let Some(mark) = mark { mark.capture() } else { Stack::capture() };
    hook.release_at(None, holder, unlock)
}

/// Makes the program's call, and takes back the entry in [`held`] if it fails. It is not inlined, so
/// that the wrapper's frame, which the [`StackMark`] has to copy, is small.
#[inline(never)]
fn acquire(lock: Lock, call: impl FnOnce() -> c_int) -> c_int {
    let status = call();
    if !has_acquired(status) {
        held::remove(lock);
    }
    status
}

/// Defines the wrappers that lock. Each first finds out whether it will wait, usually with a try-lock, which
/// changes nothing if the lock is busy. On a robust mutex a try-lock can, so `peek_is_held` reads that
/// one's word instead.
macro_rules! acquiring {
    (
        $lock_type:ident, $try:path:
        $($name:ident($($argument:ident: $type:ty),*) $(if $is_valid:expr)?;)*
    ) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(lock: Lock, $($argument: $type),*) -> c_int {
            // SAFETY: the program's call, with its lock and its deadline.
            unsafe {
                let block = move || real::$name(lock, $($argument),*);
                if !is_on() $(|| !$is_valid)? {
                    return block();
                }
                held::add(lock);
                acquire(lock, move || match $lock_type::peek_is_held(lock) {
                    None => match $try(lock) {
                        libc::EBUSY => wait_for::<$lock_type>(lock, block),
                        status => status,
                    },
                    Some(true) => wait_for::<$lock_type>(lock, block),
                    Some(false) => block(),
                })
            }
        }
    )*};
}

acquiring! {
    Mutex, real::pthread_mutex_trylock:
    pthread_mutex_lock();
    pthread_mutex_timedlock(until: *const timespec);
    pthread_mutex_clocklock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}
acquiring! {
    RwLock, real::pthread_rwlock_tryrdlock:
    pthread_rwlock_rdlock();
    pthread_rwlock_timedrdlock(until: *const timespec) if is_valid_deadline(CLOCK_REALTIME, until);
    pthread_rwlock_clockrdlock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}
acquiring! {
    RwLock, real::pthread_rwlock_trywrlock:
    pthread_rwlock_wrlock();
    pthread_rwlock_timedwrlock(until: *const timespec) if is_valid_deadline(CLOCK_REALTIME, until);
    pthread_rwlock_clockwrlock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}

/// Defines the try-lock hooks. They never wait, but their callers become holders.
macro_rules! trying {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(lock: Lock) -> c_int {
            // SAFETY: the program's arguments are passed on unchanged.
            let call = move || unsafe { real::$name(lock) };
            if !is_on() {
                return call();
            }
            held::add(lock);
            acquire(lock, call)
        }
    )*};
}

trying!(pthread_mutex_trylock, pthread_rwlock_tryrdlock, pthread_rwlock_trywrlock);

macro_rules! releasing {
    ($($lock_type:ident: $name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(lock: Lock) -> c_int {
            // SAFETY: the program's call, with its lock.
            unsafe {
                let unlock = move || real::$name(lock);
                let mark = held::remove(lock);
                match busy_hook(lock) {
                    Some(hook) => release::<$lock_type>(lock, hook, mark, unlock),
                    None => unlock(),
                }
            }
        }
    )*};
}

releasing!(Mutex: pthread_mutex_unlock, RwLock: pthread_rwlock_unlock);

/// Defines the wrappers of condition variables. These functions unlock the mutex inside the C library, so
/// the holder is charged beforehand. A thread can be cancelled in them, and then has nothing of
/// ours to drop.
macro_rules! sleeping {
    ($($name:ident($($argument:ident: $type:ty),*)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            condition: *mut c_void, lock: Lock, $($argument: $type),*
        ) -> c_int {
            // SAFETY: the program's call, with its mutex.
            unsafe {
                if let Some(hook) = busy_hook(lock) {
                    // No mark is needed: a caller goes on after a wait, so its frame is on the stack.
                    release::<Mutex>(lock, hook, None, || 0);
                }
                real::$name(condition, lock, $($argument),*)
            }
        }
    )*};
}

sleeping!(
    pthread_cond_wait(),
    pthread_cond_timedwait(until: *const timespec),
    pthread_cond_clockwait(clock: clockid_t, until: *const timespec)
);
