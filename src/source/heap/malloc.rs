//! **Not a public API.** The bodies of the functions that stand in for C's and C++'s allocators: the
//! hooks that rebound imports lead to, and the exports of the preload library. Each is given the real
//! call as a closure. Any context that `malloc` allows.
//!
//! A block has no header of ours, so `malloc_usable_size` needs no help.

use std::ffi::c_int;
use std::ptr::null_mut;

pub use super::coverage::declare_preloaded;
use super::entry::{self, Decision, Entry};

/// For `malloc`, `calloc`, `aligned_alloc` and the others that return a new block of `size` bytes.
#[inline(always)]
pub fn allocate(size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    allocate_through(Entry::Malloc, size, call)
}

/// For each form of `operator new`. An exception may pass through this.
#[inline(always)]
pub fn operator_new(size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    allocate_through(Entry::New, size, call)
}

#[inline(always)]
fn allocate_through(entry: Entry, size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn slow(entry: Entry, size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
        entry::recorded(entry, size, call)
    }
    match entry::decide(entry, size) {
        Decision::PassOn => call(),
        Decision::Skip(local) => entry::marked(local, entry, call),
        Decision::Undecided => slow(entry, size, call),
    }
}

/// For `posix_memalign`.
///
/// # Safety
/// If `call` returns zero, it has written the block's address to `result`.
#[inline(always)]
pub unsafe fn allocate_into(
    result: *mut *mut u8,
    size: usize,
    call: impl FnOnce() -> c_int,
) -> c_int {
    let mut status = 0;
    allocate(size, || {
        status = call();
        // SAFETY: the caller guarantees that a success has written `result`.
        if status == 0 { unsafe { *result } } else { null_mut() }
    });
    status
}

/// For `realloc` and `reallocarray`.
#[inline(always)]
pub fn reallocate(block: *mut u8, size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    #[cold]
    #[inline(never)]
    fn slow(block: *mut u8, size: usize, call: impl FnOnce() -> *mut u8) -> *mut u8 {
        if size == 0 {
            // This frees the block, though its null looks like a failure.
            entry::freeing(block);
        }
        entry::resized(Entry::Malloc, block, size, call)
    }
    match entry::decide_resize(Entry::Malloc, block, size) {
        Decision::PassOn => call(),
        Decision::Skip(local) => entry::marked(local, Entry::Malloc, call),
        Decision::Undecided => slow(block, size, call),
    }
}

/// For `free`, and each form of `operator delete`. Both paths end in a tail call.
#[inline(always)]
pub fn free(block: *mut u8, call: impl FnOnce(*mut u8)) {
    #[cold]
    #[inline(never)]
    fn slow(block: *mut u8, call: impl FnOnce(*mut u8)) {
        entry::freeing(block);
        call(block);
    }
    if entry::may_be_live(block) { slow(block, call) } else { call(block) }
}

/// Calls a macro with the linker's names of all the forms of `operator new` and `operator delete`.
///
/// Each takes a size or a block, and then up to two words, which are in registers: an alignment, a
/// size, or a reference to `std::nothrow`. So one signature serves for passing any of them on.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_cpp_operators {
    ($then:ident) => {
        $then! {
            new:
                _Znwm _ZnwmRKSt9nothrow_t _ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t
                _Znam _ZnamRKSt9nothrow_t _ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t;
            delete:
                _ZdlPv _ZdlPvm _ZdlPvRKSt9nothrow_t
                _ZdlPvSt11align_val_t _ZdlPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t
                _ZdaPv _ZdaPvm _ZdaPvRKSt9nothrow_t
                _ZdaPvSt11align_val_t _ZdaPvmSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t;
        }
    };
}
