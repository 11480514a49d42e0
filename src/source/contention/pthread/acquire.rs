//! The hooks that take a pthread lock. Any context.
//!
//! A hook must know whether its call will wait. So it first calls the C library's try-lock, which does
//! all the work if the lock is free. But an interposer must get the very call that the program made,
//! and a try-lock can harm a robust mutex. There the hook reads the lock's state instead, and misses
//! a wait if another thread takes the lock in the next few nanoseconds.

use std::ffi::c_int;
use std::mem::transmute;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EBUSY, EOWNERDEAD, clockid_t, timespec};

use super::held::HeldLocks;
use super::lock::{Access, Lock, Mutex, Read, Write};
use crate::Stack;
use crate::os::{self, KeptErrno};
use crate::rebind::{Import, hook_with_caller, hooks};
use crate::source::contention::hook::wants_wait;
use crate::source::contention::kinds::WAITS;
use crate::source::contention::table::{
    Family, HOLDER_ELSEWHERE, HOLDER_NOT_SEEN, LockId, Outcome,
};

type TryLock = unsafe extern "C" fn(Lock) -> c_int;

/// Defines hooks that mark their caller's stack and then evaluate `$then`, in which `$block` makes the
/// program's own call.
macro_rules! marking {
    ($name:ident($($argument:ident: $type:ty),*), $import:ident, |$lock:ident, $block:ident| $then:expr) => {
        hook_with_caller!($name, $name::body);

        mod $name {
            use super::*;

            pub unsafe extern "C" fn body<const COPY: usize>(
                $lock: Lock,
                first: usize,
                second: usize,
                pc: usize,
                sp: usize,
                fp: usize,
            ) -> c_int {
                type Function = unsafe extern "C" fn(Lock, $($type),*) -> c_int;

                let [$($argument,)* ..] = [first, second];
                $(let $argument = $argument as $type;)*
                // SAFETY: `next` is the function that the program has called with these arguments, and
                // the registers are those of its caller.
                unsafe {
                    let $block = move || {
                        transmute::<*const (), Function>($import.next(COPY))($lock, $($argument),*)
                    };
                    match os::local_without_call().and_then(HeldLocks::of) {
                        Some(held) => held.add($lock, pc, sp, fp),
                        None if WAITS.is_enabled() => HeldLocks::claim_and_add($lock, pc, sp, fp),
                        None => return $block(),
                    }
                    $then
                }
            }
        }
    };
}

/// Defines the hooks that may wait.
macro_rules! waiting {
    (
        $access:ident, $try:ident:
        $($import:ident: $name:ident($($argument:ident: $type:ty),*) $(if $is_valid:expr)?;)*
    ) => {$(
        pub static $import: Import =
            Import::new(stringify!($name), hooks!($name)).with_companion(&$try);

        marking!($name($($argument: $type),*), $import, |lock, block| {
            $(if !$is_valid {
                return forget_unless_acquired(lock, block());
            })?
            match transmute::<*const (), Option<TryLock>>($import.companion(COPY)) {
                Some(try_lock) if $access::may_try(lock) => match try_lock(lock) {
                    0 => 0,
                    status => after_try::<$access>(lock, status, block),
                },
                _ => without_try::<$access>(lock, block),
            }
        });
    )*};
}

waiting! {
    Mutex, MUTEX_TRYLOCK:
    MUTEX_LOCK: pthread_mutex_lock();
    MUTEX_TIMEDLOCK: pthread_mutex_timedlock(until: *const timespec);
    MUTEX_CLOCKLOCK: pthread_mutex_clocklock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}
waiting! {
    Read, TRYRDLOCK:
    RDLOCK: pthread_rwlock_rdlock();
    TIMEDRDLOCK: pthread_rwlock_timedrdlock(until: *const timespec)
        if is_valid_deadline(CLOCK_REALTIME, until);
    CLOCKRDLOCK: pthread_rwlock_clockrdlock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}
waiting! {
    Write, TRYWRLOCK:
    WRLOCK: pthread_rwlock_wrlock();
    TIMEDWRLOCK: pthread_rwlock_timedwrlock(until: *const timespec)
        if is_valid_deadline(CLOCK_REALTIME, until);
    CLOCKWRLOCK: pthread_rwlock_clockwrlock(clock: clockid_t, until: *const timespec)
        if is_valid_deadline(clock, until);
}

/// Defines the hooks of try-locks. They never wait, but their callers become holders.
macro_rules! trying {
    ($($import:ident: $name:ident),*) => {$(
        pub static $import: Import = Import::new(stringify!($name), hooks!($name));

        marking!($name(), $import, |lock, block| forget_unless_acquired(lock, block()));
    )*};
}

trying!(
    MUTEX_TRYLOCK: pthread_mutex_trylock,
    TRYRDLOCK: pthread_rwlock_tryrdlock,
    TRYWRLOCK: pthread_rwlock_trywrlock
);

#[inline(never)]
fn without_try<A: Access>(lock: Lock, block: impl FnOnce() -> c_int) -> c_int {
    match A::is_busy(lock) {
        true => after_try::<A>(lock, EBUSY, block),
        false => forget_unless_acquired(lock, block()),
    }
}

/// Finishes a call whose try-lock has given `status`. `block` makes the program's own call.
#[cold]
#[inline(never)]
fn after_try<A: Access>(lock: Lock, status: c_int, block: impl FnOnce() -> c_int) -> c_int {
    let status = match status {
        EBUSY if wants_wait() && !A::relocks_without_waiting(lock) => wait::<A>(lock, block),
        EBUSY => block(),
        status => status,
    };
    forget_unless_acquired(lock, status)
}

#[inline(always)]
fn wait<A: Access>(lock: Lock, block: impl FnOnce() -> c_int) -> c_int {
    let _errno = KeptErrno::new();
    let unseen = if A::is_shared(lock) { HOLDER_ELSEWHERE } else { HOLDER_NOT_SEEN };
    LockId::new(lock.address(), Family::Plain).wait(Stack::capture(), None, || match block() {
        0 => (0, Outcome::Acquired(unseen)),
        EOWNERDEAD => (EOWNERDEAD, Outcome::Acquired("[holder died]")),
        status => (status, Outcome::Left),
    })
}

#[inline(always)]
fn forget_unless_acquired(lock: Lock, status: c_int) -> c_int {
    if !matches!(status, 0 | EOWNERDEAD)
        && let Some(held) = HeldLocks::of(os::local())
    {
        held.remove_latest(lock);
    }
    status
}

/// Whether glibc accepts this deadline. Some timed locks refuse a bad one even if the lock is free,
/// so they must not be tried first.
///
/// # Safety
/// `until` is null or readable.
#[inline(always)]
unsafe fn is_valid_deadline(clock: clockid_t, until: *const timespec) -> bool {
    // SAFETY: the caller passes null or a readable deadline.
    let until = unsafe { until.as_ref() };
    matches!(clock, CLOCK_REALTIME | CLOCK_MONOTONIC)
        && until.is_none_or(|until| (0..1_000_000_000).contains(&until.tv_nsec))
}
