//! Reads the state of glibc's locks from their fields. Any context.
//!
//! The fields are those of `<bits/struct_mutex.h>` and `<bits/struct_rwlock.h>`. Static initializers
//! compile a lock's kind into programs, so the layout cannot change.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use libc::{FUTEX_TID_MASK, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE};

use super::lock::{Access, Lock, Mutex, Read, Write};
use crate::os::thread_id;

impl Mutex {
    // Offsets in bytes.
    const WORD: usize = 0;
    const COUNT: usize = 4;
    const OWNER: usize = 8;
    const KIND: usize = 16;

    // Parts of the kind. Every robust mutex is marked as shared too.
    const TYPE: c_int = 3;
    const ROBUST: c_int = 16;
    const PRIORITY_CEILING: c_int = 64;
    const SHARED: c_int = 128;

    /// A robust mutex has its holder's ID in its futex word, since its owner field also says whether
    /// it needs repair.
    fn is_held_by_caller(lock: Lock) -> bool {
        let holder = match lock.field(Self::KIND) & Self::ROBUST {
            0 => lock.field(Self::OWNER),
            _ => lock.field(Self::WORD) & FUTEX_TID_MASK as c_int,
        };
        holder == thread_id() as c_int
    }
}

impl Access for Mutex {
    /// `pthread_mutex_trylock` leaves a robust mutex locked when it reports `ENOTRECOVERABLE`, so the
    /// next lock would hang.
    #[inline(always)]
    fn may_try(lock: Lock) -> bool {
        lock.field(Self::KIND) & Self::ROBUST == 0
    }

    fn is_busy(lock: Lock) -> bool {
        // The ceiling is in the word's high bits.
        let has_ceiling = lock.field(Self::KIND) & Self::PRIORITY_CEILING != 0;
        lock.field(Self::WORD) & if has_ceiling { 3 } else { FUTEX_TID_MASK as c_int } != 0
    }

    fn is_shared(lock: Lock) -> bool {
        lock.field(Self::KIND) & Self::SHARED != 0
    }

    fn relocks_without_waiting(lock: Lock) -> bool {
        let kind = lock.field(Self::KIND) & Self::TYPE;
        matches!(kind, PTHREAD_MUTEX_ERRORCHECK | PTHREAD_MUTEX_RECURSIVE)
            && Self::is_held_by_caller(lock)
    }

    fn stays_held(lock: Lock) -> bool {
        match lock.field(Self::KIND) & Self::TYPE {
            PTHREAD_MUTEX_RECURSIVE => lock.field(Self::COUNT) > 1,
            PTHREAD_MUTEX_ERRORCHECK => !Self::is_held_by_caller(lock),
            _ => false,
        }
    }
}

impl Write {
    // Offsets in bytes.
    const READERS: usize = 0;
    const WRITER: usize = 24;
    const SHARED: usize = 28;

    // The low bits of `READERS`. The count of readers is above a third.
    const WRITE_PHASE: c_int = 1;
    const HAS_WRITER: c_int = 2;
}

impl Access for Write {
    #[inline(always)]
    fn may_try(_: Lock) -> bool {
        may_try_rwlocks()
    }

    fn is_busy(lock: Lock) -> bool {
        let word = lock.field(Self::READERS);
        word & Self::HAS_WRITER != 0 || word >> 3 != 0
    }

    fn is_shared(lock: Lock) -> bool {
        lock.field(Self::SHARED) != 0
    }

    fn relocks_without_waiting(lock: Lock) -> bool {
        let writer = lock.field(Self::WRITER);
        writer != 0 && writer == thread_id() as c_int
    }
}

impl Access for Read {
    #[inline(always)]
    fn may_try(_: Lock) -> bool {
        may_try_rwlocks()
    }

    fn is_busy(lock: Lock) -> bool {
        const WRITING: c_int = Write::WRITE_PHASE | Write::HAS_WRITER;
        lock.field(Write::READERS) & WRITING == WRITING
    }

    fn is_shared(lock: Lock) -> bool {
        Write::is_shared(lock)
    }

    fn relocks_without_waiting(lock: Lock) -> bool {
        Write::relocks_without_waiting(lock)
    }
}

/// In some versions before 2.30, an rwlock's try-locks can lose a wake-up (glibc's bug 23844).
#[inline(always)]
fn may_try_rwlocks() -> bool {
    /// The 36 of glibc 2.36, or zero until it is known.
    static MINOR_VERSION: AtomicU8 = AtomicU8::new(0);

    #[cold]
    fn ask() -> u8 {
        // SAFETY: it returns a constant C string.
        let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str();
        let minor =
            version.ok().and_then(|it| it.strip_prefix("2.")?.split('.').next()?.parse().ok());
        let minor = minor.unwrap_or(u8::MAX);
        MINOR_VERSION.store(minor, Relaxed);
        minor
    }
    let known = MINOR_VERSION.load(Relaxed);
    known >= 30 || (known == 0 && ask() >= 30)
}
