//! State that a forked child must not inherit. Not for signal handlers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::ForkHook;

/// Tells a process from those that it was forked from. Its ID alone does not: the first process of
/// each PID namespace is number 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    id: u32,
    forks: u32,
}

impl Process {
    pub fn current() -> Self {
        static FORKS: AtomicU32 = AtomicU32::new(0);
        static FORK_HOOK: ForkHook = ForkHook::new(count);
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        FORK_HOOK.install();
        Self { id: std::process::id(), forks: FORKS.load(Relaxed) }
    }
}

/// A static that starts again from its default in a forked child.
///
/// A child inherits its parent's memory but none of its other threads, so a lock may be held for
/// ever and "the sampler is running" may be false. The parent's value is leaked, never dropped.
///
/// ```
/// use stack_recorder::expert::PerProcess;
/// use std::sync::Mutex;
///
/// static SUBSCRIBERS: PerProcess<Mutex<usize>> = PerProcess::new();
/// *SUBSCRIBERS.get().lock().unwrap() += 1;
/// ```
pub struct PerProcess<T> {
    current: AtomicPtr<(Process, T)>,
    /// Makes this `Send` and `Sync` only if `T` is.
    marker: PhantomData<T>,
}

impl<T: Default + Send + Sync> PerProcess<T> {
    /// An empty one, whose value is made by the first call of [`get`](Self::get).
    #[expect(clippy::new_without_default, reason = "it is only of use as a static")]
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(std::ptr::null_mut()), marker: PhantomData }
    }

    /// This process's value, made on first use.
    pub fn get(&'static self) -> &'static T {
        let process = Process::current();
        loop {
            let seen = self.current.load(Acquire);
            // SAFETY: a published value is never freed.
            match unsafe { seen.as_ref() } {
                Some((owner, value)) if *owner == process => return value,
                _ => {}
            }
            let fresh = Box::into_raw(Box::new((process, T::default())));
            if self.current.compare_exchange(seen, fresh, AcqRel, Acquire).is_err() {
                // SAFETY: `fresh` was not published, so no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T> PerProcess<T> {
    /// This process's value, if it has made one. Allocates nothing and changes nothing, so it is safe
    /// in the child of a `vfork` too.
    pub(crate) fn get_if_made(&'static self) -> Option<&'static T> {
        // SAFETY: a published value is never freed.
        let (owner, value) = unsafe { self.current.load(Acquire).as_ref() }?;
        (*owner == Process::current()).then_some(value)
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerProcess").finish_non_exhaustive()
    }
}

/// Locks a mutex even if it is poisoned: a profiler must not turn one panic into a second.
///
/// The library's own locks are the standard library's, because those keep no process-wide table
/// that another thread could be holding at a `fork`, and never allocate.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
