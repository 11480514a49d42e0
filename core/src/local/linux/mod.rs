//! Finds the calling thread's [`Local`] on Linux, wherever this code was linked. Any context.
//!
//! # Why not one of the usual models
//!
//! - `thread_local!` uses the dynamic model. In a library loaded by `dlopen`, glibc calls `malloc`
//!   at each thread's first access, which may be in a signal handler or inside `malloc`.
//! - The initial-exec model never allocates, but one such relocation forces the library's whole TLS
//!   segment into static TLS. glibc has about 1,700 bytes of that for all the libraries that
//!   `dlopen` loads, and musl has none.
//!
//! # Protocol
//!
//! A block with room for a `Local` is declared in `.tbss`, and its only relocation is a TLS descriptor, which leaves the
//! loader free to put it anywhere. The descriptor is read but never called, since the call is what
//! allocates. It tells where the block went, and that never changes:
//!
//! | The block is in | Which happens for | `local` returns |
//! |---|---|---|
//! | Static TLS | An executable, a library loaded at startup, or a small library that glibc 2.32 and later finds room for | The thread pointer plus one offset for all threads |
//! | Dynamic TLS, under glibc | Any other library | An entry of a table, as `glibc.rs` describes. The block is not used |
//! | Dynamic TLS, under musl | Any library loaded by `dlopen` | A `thread_local!`, which musl allocates in `dlopen` and `pthread_create` |
//!
//! The first call that finds a static offset caches it in a word that starts as zero. Threads that
//! race all store the same value, and one that reads a stale zero only asks the descriptor again. No
//! constructor is needed, so a preloaded `malloc` can call `local` before any has run.
//!
//! The block has no symbol: the one function that reads its descriptor also declares it. So several
//! copies of this crate can be linked into one program, each with its own block, and code that is
//! inlined from this crate still links when the crate is inside a Rust `dylib`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
#[cfg_attr(target_env = "gnu", path = "glibc.rs")]
#[cfg_attr(not(target_env = "gnu"), path = "../portable.rs")]
#[allow(dead_code, reason = "the portable `local_without_call` is not needed here")]
mod dynamic;

use std::num::NonZeroIsize;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Local;

/// The block's offset from the thread pointer, or zero. It has a cache line to itself, since every
/// thread reads it at every allocation.
#[repr(align(64))]
struct CachedOffset(AtomicIsize);

static OFFSET: CachedOffset = CachedOffset(AtomicIsize::new(0));

/// The calling thread's state. The reference must stay on this thread. Any context.
#[inline(always)]
pub fn local() -> &'static Local {
    match local_without_call() {
        Some(local) => local,
        None => local_slow(),
    }
}

/// [`local`], if it can be found without a function call, for which the caller would have to save
/// registers. Any context.
#[inline(always)]
pub fn local_without_call() -> Option<&'static Local> {
    // SAFETY: only `local_slow` stores an offset, and it is the block's.
    NonZeroIsize::new(OFFSET.0.load(Relaxed)).map(|offset| unsafe { at_offset(offset) })
}

/// Makes sure that no later thread is taken for this one, which the kernel has said is gone. False if
/// that failed because a new thread has its ID already. Any context.
pub fn forget_thread(id: u32) -> bool {
    arch::static_offset().is_some() || dynamic::forget_thread(id)
}

/// It is `extern "C"` so that callers need no code for unwinding out of it.
#[cold]
#[inline(never)]
extern "C" fn local_slow() -> &'static Local {
    let Some(offset) = arch::static_offset() else { return dynamic::local() };
    OFFSET.0.store(offset.get(), Relaxed);
    // SAFETY: the offset comes from the block's descriptor.
    unsafe { at_offset(offset) }
}

/// # Safety
/// `offset` is what `arch::static_offset` gave.
#[inline(always)]
unsafe fn at_offset(offset: NonZeroIsize) -> &'static Local {
    // SAFETY: the block is large enough, aligned, starts as zeros, which is a valid `Local`, and
    // lasts as long as the thread.
    unsafe { &*arch::add_thread_pointer(offset.get()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_executable_finds_each_threads_own_block_in_static_tls() {
        let mine = local();
        mine.sampling_signals.store(7, Relaxed);
        assert!(local_without_call().is_some_and(|again| std::ptr::eq(again, mine)));
        let other = std::thread::spawn(|| local().sampling_signals.swap(8, Relaxed));
        assert_eq!((other.join().unwrap(), mine.sampling_signals.load(Relaxed)), (0, 7));
    }
}
