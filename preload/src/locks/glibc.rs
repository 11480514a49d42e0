//! Reads the state of glibc's locks from their fields. Any context.
//!
//! The fields are those of `<bits/struct_mutex.h>` and `<bits/struct_rwlock.h>`. Static initializers
//! compile a lock's kind into programs, so the layout cannot change.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use libc::{PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE, clockid_t, timespec};
use stack_recorder::expert::os::thread_id;

use super::Lock;

/// What the wrappers need to know of a mutex or an rwlock.
///
/// Each function is unsafe because `lock` must point to a lock of this type.
pub trait LockType {
    /// Whether the lock is held, for a lock on which a try-lock would do harm. `None` for any other.
    unsafe fn peek_is_held(lock: Lock) -> Option<bool>;

    /// Whether its holder may be in another process, or dead.
    unsafe fn is_shared(lock: Lock) -> bool;

    /// Whether the caller holds it, and locking it again succeeds or fails at once.
    unsafe fn relocks_without_waiting(lock: Lock) -> bool;

    /// Whether an unlock leaves it held: an inner one of a recursive mutex, or one that is refused.
    unsafe fn stays_held(lock: Lock) -> bool;
}

pub struct Mutex;

impl Mutex {
    // Offsets in bytes.
    const WORD: usize = 0;
    const COUNT: usize = 4;
    const OWNER: usize = 8;
    const KIND: usize = 16;

    // Parts of the kind. Every robust mutex is marked as shared too.
    const TYPE: c_int = 3;
    const ROBUST: c_int = 16;
    const SHARED: c_int = 128;

    /// The holder's thread ID, or zero. A robust mutex has it in its futex word, since its owner
    /// field also says whether it needs repair.
    ///
    /// # Safety
    /// `lock` is a mutex.
    #[inline(always)]
    unsafe fn holder(lock: Lock) -> c_int {
        // SAFETY: the caller has passed a mutex.
        unsafe {
            match field(lock, Self::KIND) & Self::ROBUST {
                0 => field(lock, Self::OWNER),
                _ => field(lock, Self::WORD) & libc::FUTEX_TID_MASK as c_int,
            }
        }
    }
}

impl LockType for Mutex {
    /// `pthread_mutex_trylock` leaves a robust mutex locked when it reports `ENOTRECOVERABLE`, so the
    /// next lock would hang.
    #[inline(always)]
    unsafe fn peek_is_held(lock: Lock) -> Option<bool> {
        // SAFETY: the caller has passed a mutex.
        unsafe { (field(lock, Self::KIND) & Self::ROBUST != 0).then(|| Self::holder(lock) != 0) }
    }

    unsafe fn is_shared(lock: Lock) -> bool {
        // SAFETY: the caller has passed a mutex.
        unsafe { field(lock, Self::KIND) & Self::SHARED != 0 }
    }

    unsafe fn relocks_without_waiting(lock: Lock) -> bool {
        // SAFETY: the caller has passed a mutex.
        let (kind, holder) = unsafe { (field(lock, Self::KIND), Self::holder(lock)) };
        matches!(kind & Self::TYPE, PTHREAD_MUTEX_ERRORCHECK | PTHREAD_MUTEX_RECURSIVE)
            && holder == thread_id() as c_int
    }

    unsafe fn stays_held(lock: Lock) -> bool {
        // SAFETY: the caller has passed a mutex.
        unsafe {
            match field(lock, Self::KIND) & Self::TYPE {
                PTHREAD_MUTEX_RECURSIVE => field(lock, Self::COUNT) > 1,
                PTHREAD_MUTEX_ERRORCHECK => Self::holder(lock) != thread_id() as c_int,
                _ => false,
            }
        }
    }
}

pub struct RwLock;

impl RwLock {
    // Offsets in bytes.
    const WRITER: usize = 24;
    const SHARED: usize = 28;
}

impl LockType for RwLock {
    #[inline(always)]
    unsafe fn peek_is_held(_: Lock) -> Option<bool> {
        None
    }

    unsafe fn is_shared(lock: Lock) -> bool {
        // SAFETY: the caller has passed an rwlock.
        unsafe { field(lock, Self::SHARED) != 0 }
    }

    unsafe fn relocks_without_waiting(lock: Lock) -> bool {
        // SAFETY: the caller has passed an rwlock.
        let writer = unsafe { field(lock, Self::WRITER) };
        writer != 0 && writer == thread_id() as c_int
    }

    unsafe fn stays_held(_: Lock) -> bool {
        false
    }
}

/// Whether glibc accepts this deadline. Some timed locks refuse a bad one even if the lock is free,
/// so they must not be tried first.
///
/// # Safety
/// `until` is null or readable.
#[inline(always)]
pub unsafe fn is_valid_deadline(clock: clockid_t, until: *const timespec) -> bool {
    // SAFETY: the caller passes null or a readable deadline.
    let until = unsafe { until.as_ref() };
    matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_MONOTONIC)
        && until.is_none_or(|until| (0..1_000_000_000).contains(&until.tv_nsec))
}

/// # Safety
/// The lock has an `int` at this offset.
#[inline(always)]
unsafe fn field(lock: Lock, offset: usize) -> c_int {
    // SAFETY: the lock has an `int` there. Other threads may be writing it.
    unsafe { AtomicI32::from_ptr(lock.byte_add(offset).cast()).load(Relaxed) }
}
