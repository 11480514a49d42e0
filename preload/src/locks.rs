//! pthread's mutexes and rwlocks. Any context that those allow.
//!
//! A lock has no room for a [`LockHook`], so the hooks are in a table, by the lock's address. A lock
//! takes its place in the table when a thread must wait for it, and keeps it until another lock
//! needs the place and finds it idle. If the place is busy, a wait is recorded without its holder.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use libc::{clockid_t, timespec};
use stack_recorder::sync::LockHook;
use stack_recorder::{Contention, DynKind, Source};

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

/// Two locks that are contended at once have the same place one time in four thousand.
const PLACE_BITS: u32 = 12;

/// The low bits of an owner word count the waiters, and the rest are the hash of the lock's address.
const WAITERS: u64 = (1 << 22) - 1;

/// Apart from the hooks, so that the words which every unlock reads take little of the cache.
static OWNERS: [AtomicU64; 1 << PLACE_BITS] = [const { AtomicU64::new(0) }; 1 << PLACE_BITS];
static HOOKS: [LockHook; 1 << PLACE_BITS] = [const { LockHook::new() }; 1 << PLACE_BITS];

/// One of `Contention`'s kinds, which are on together.
static KIND: OnceLock<&DynKind> = OnceLock::new();

pub fn begin() {
    KIND.get_or_init(|| Contention::default().subscriptions()[0].kind());
}

#[inline(always)]
fn is_on() -> bool {
    KIND.get().is_some_and(|kind| kind.is_enabled())
}

/// A lock's place, and what the owner word says when the lock has it and no waiter.
#[inline(always)]
fn place_of(lock: Lock) -> (usize, u64) {
    let hash = (lock.addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (64 - PLACE_BITS)) as usize, hash & !WAITERS)
}

/// The lock's hook, if a release may owe something.
#[inline(always)]
fn busy_hook(lock: Lock) -> Option<&'static LockHook> {
    let (place, owner) = place_of(lock);
    let is_busy = OWNERS[place].load(Relaxed) & !WAITERS == owner && !HOOKS[place].is_idle();
    is_busy.then_some(&HOOKS[place])
}

#[cold]
#[inline(never)]
fn wait_for(lock: Lock, block: impl FnOnce() -> c_int) -> c_int {
    let (place, owner) = place_of(lock);
    let join = |word: u64| match word & !WAITERS == owner {
        true => Some(word + 1),
        false => (word & WAITERS == 0 && HOOKS[place].is_idle()).then_some(owner + 1),
    };
    let has_place = OWNERS[place].fetch_update(AcqRel, Acquire, join).is_ok();
    let apart = LockHook::new();
    let wait = if has_place { &HOOKS[place] } else { &apart }.wait(None);
    let status = block();
    match status {
        0 | libc::EOWNERDEAD => wait.acquired(),
        _ => drop(wait),
    }
    if has_place {
        OWNERS[place].fetch_sub(1, Release);
    }
    status
}

#[cold]
#[inline(never)]
fn release(hook: &LockHook, unlock: impl FnOnce() -> c_int) -> c_int {
    let release = hook.release(None);
    let status = unlock();
    release.record();
    status
}

macro_rules! acquiring {
    ($try:ident: $($name:ident($($argument:ident: $type:ty),*)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(lock: Lock, $($argument: $type),*) -> c_int {
            // SAFETY: the program's call, after a try that changes nothing if it finds the lock busy.
            unsafe {
                if !is_on() {
                    return real::$name(lock, $($argument),*);
                }
                match real::$try(lock) {
                    libc::EBUSY => wait_for(lock, move || real::$name(lock, $($argument),*)),
                    status => status,
                }
            }
        }
    )*};
}

acquiring!(pthread_mutex_trylock:
    pthread_mutex_lock(),
    pthread_mutex_timedlock(until: *const timespec),
    pthread_mutex_clocklock(clock: clockid_t, until: *const timespec)
);
acquiring!(pthread_rwlock_tryrdlock:
    pthread_rwlock_rdlock(),
    pthread_rwlock_timedrdlock(until: *const timespec),
    pthread_rwlock_clockrdlock(clock: clockid_t, until: *const timespec)
);
acquiring!(pthread_rwlock_trywrlock:
    pthread_rwlock_wrlock(),
    pthread_rwlock_timedwrlock(until: *const timespec),
    pthread_rwlock_clockwrlock(clock: clockid_t, until: *const timespec)
);

macro_rules! releasing {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(lock: Lock) -> c_int {
            // SAFETY: the program's call.
            let unlock = move || unsafe { real::$name(lock) };
            match busy_hook(lock) {
                Some(hook) => release(hook, unlock),
                None => unlock(),
            }
        }
    )*};
}

releasing!(pthread_mutex_unlock, pthread_rwlock_unlock);

/// These unlock the mutex inside the C library, so the holder is charged beforehand. A thread can be
/// cancelled in them, and then has nothing of ours to drop.
macro_rules! sleeping {
    ($($name:ident($($argument:ident: $type:ty),*)),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(
            condition: *mut c_void, lock: Lock, $($argument: $type),*
        ) -> c_int {
            if let Some(hook) = busy_hook(lock) {
                black_box(release(hook, || 0));
            }
            // SAFETY: the program's call.
            unsafe { real::$name(condition, lock, $($argument),*) }
        }
    )*};
}

sleeping!(
    pthread_cond_wait(),
    pthread_cond_timedwait(until: *const timespec),
    pthread_cond_clockwait(clock: clockid_t, until: *const timespec)
);
