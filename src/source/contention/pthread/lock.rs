//! What the hooks need to know of a pthread lock. Any context.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

/// The mutex or rwlock that the program has passed to a hook. There is no other way to get one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Lock(*mut c_void);

impl Lock {
    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// The `int` at this offset, which must be within a lock of this one's type.
    #[inline(always)]
    pub(super) fn field(self, offset: usize) -> c_int {
        // SAFETY: the program has passed a lock, which has an `int` there. Other threads may be
        // writing it.
        unsafe { AtomicI32::from_ptr(self.0.byte_add(offset).cast()).load(Relaxed) }
    }
}

/// A way to take a lock. The C library's module implements it for each of the types below.
pub trait Access {
    /// Whether a try-lock that fails leaves the lock as it was.
    #[inline(always)]
    fn may_try(_: Lock) -> bool {
        true
    }

    /// Whether a try-lock would fail now.
    fn is_busy(lock: Lock) -> bool;

    /// Whether its holder may be in another process, or dead.
    fn is_shared(lock: Lock) -> bool;

    /// Whether the caller holds it, and locking it again succeeds or fails at once.
    fn relocks_without_waiting(_: Lock) -> bool {
        false
    }

    /// Whether an unlock leaves it held: an inner one of a recursive mutex, or one that is refused.
    fn stays_held(_: Lock) -> bool {
        false
    }
}

pub struct Mutex;
/// An rwlock that is taken to read.
pub struct Read;
/// An rwlock that is taken to write, or is unlocked.
pub struct Write;
