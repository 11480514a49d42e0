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
//! A `Local` is declared in `.tbss`, and its only relocation is a TLS descriptor, which leaves the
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
//! Both symbols are hidden, so each copy of this crate in a process has its own.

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

/// The name of a symbol in the assembly below. It carries the version, so that two versions of this
/// crate can be linked into one program.
macro_rules! symbol {
    ($name:literal) => {
        concat!(
            "stack_recorder_",
            $name,
            "_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}
use symbol;

// The cached offset is declared here too, because code in another crate would reach a Rust static
// through the global offset table, with one more load.
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    concat!(".globl ", symbol!("local")),
    concat!(".hidden ", symbol!("local")),
    concat!(".type ", symbol!("local"), ",%object"),
    ".balign {align}",
    concat!(symbol!("local"), ":"),
    ".zero {size}",
    ".popsection",
    ".pushsection .bss,\"aw\",%nobits",
    concat!(".globl ", symbol!("local_offset")),
    concat!(".hidden ", symbol!("local_offset")),
    concat!(".type ", symbol!("local_offset"), ",%object"),
    // It has a cache line to itself, since every thread reads it at every allocation.
    ".balign 64",
    concat!(symbol!("local_offset"), ":"),
    ".zero 64",
    ".popsection",
    align = const align_of::<Local>(),
    size = const size_of::<Local>(),
);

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
    NonZeroIsize::new(arch::cached_offset()).map(|offset| unsafe { at_offset(offset) })
}

/// Makes sure that no later thread is taken for this one, which has ended. Any context.
pub fn forget_thread(id: u32) {
    if arch::static_offset().is_none() {
        dynamic::forget_thread(id);
    }
}

/// It is `extern "C"` so that callers need no code for unwinding out of it.
#[cold]
#[inline(never)]
extern "C" fn local_slow() -> &'static Local {
    let Some(offset) = arch::static_offset() else { return dynamic::local() };
    // SAFETY: the word is aligned, lasts for ever, and is only ever accessed whole.
    unsafe { AtomicIsize::from_ptr(arch::cached_offset_address()) }.store(offset.get(), Relaxed);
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
