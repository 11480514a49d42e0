//! Reads the state of musl's locks from their fields, which `src/internal/pthread_impl.h` names.
//! Any context.

use std::ffi::c_int;

use libc::{PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE};

use super::lock::{Access, Lock, Mutex, Read, Write};
use crate::os::thread_id;

impl Mutex {
    // Offsets in bytes.
    const KIND: usize = 0;
    const WORD: usize = 4;
    /// How often the holder has locked it again.
    const COUNT: usize = 20;

    // Parts of the kind.
    const TYPE: c_int = 3;
    const SHARED: c_int = 128;

    /// The part of the word that has the holder's ID, or `EBUSY` in a normal mutex.
    const HOLDER: c_int = 0x3fff_ffff;

    fn is_held_by_caller(lock: Lock) -> bool {
        lock.field(Self::WORD) & Self::HOLDER == thread_id() as c_int
    }
}

impl Access for Mutex {
    fn is_busy(lock: Lock) -> bool {
        // All ones mark a robust mutex that cannot be recovered.
        !matches!(lock.field(Self::WORD) & Self::HOLDER, 0 | Self::HOLDER)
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
            PTHREAD_MUTEX_RECURSIVE => lock.field(Self::COUNT) > 0,
            PTHREAD_MUTEX_ERRORCHECK => !Self::is_held_by_caller(lock),
            _ => false,
        }
    }
}

impl Write {
    // Offsets in bytes.
    const WORD: usize = 0;
    const SHARED: usize = 8;

    /// The part of the word that counts the readers. All ones stand for a writer.
    const HOLDERS: c_int = 0x7fff_ffff;
}

impl Access for Write {
    fn is_busy(lock: Lock) -> bool {
        lock.field(Self::WORD) != 0
    }

    fn is_shared(lock: Lock) -> bool {
        lock.field(Self::SHARED) != 0
    }
}

impl Access for Read {
    fn is_busy(lock: Lock) -> bool {
        lock.field(Write::WORD) & Write::HOLDERS == Write::HOLDERS
    }

    fn is_shared(lock: Lock) -> bool {
        Write::is_shared(lock)
    }
}
