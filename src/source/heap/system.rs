//! Lets `Allocator<System>` call the C library's allocator without passing through our own hooks.
//! Any context.
//!
//! `System` calls `malloc` through an import, which `Heap` rebinds. Marking the thread, and a second hook
//! that finds the mark, would double what `Allocator` adds to an allocation. Both can be left out if
//! the import leads straight to our first hook, and from there to the C library, which calls no import.
//!
//! Each function here makes the call that `System` would, or gives `None` if it must go the usual way.

use std::alloc::{Layout, System};
use std::any::type_name;
use std::ffi::c_void;
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::imports::{calloc, free, malloc, realloc};

/// `malloc`'s blocks have this alignment, unless they are smaller than it.
const MALLOC_ALIGNMENT: usize = 16;

/// For `malloc`, `calloc`, `realloc` and `free`: the first hook if it may be bypassed, or else null.
static BYPASSED_HOOKS: [AtomicPtr<()>; 4] = [const { AtomicPtr::new(null_mut()) }; 4];

/// Says whether the first hooks of `malloc`, `calloc`, `realloc` and `free` lead to the C library.
pub(super) fn allow_direct_calls(are_libcs: [bool; 4]) {
    let hooks = [malloc::HOOKS[0], calloc::HOOKS[0], realloc::HOOKS[0], free::HOOKS[0]];
    for ((word, hook), is_libcs) in BYPASSED_HOOKS.iter().zip(hooks).zip(are_libcs) {
        if is_libcs {
            word.store(hook.cast_mut(), Release);
        }
    }
}

/// `TypeId` would need `A: 'static`. An optimized build compares the names at compile time.
#[inline(always)]
pub(super) fn is_system<A>() -> bool {
    size_of::<A>() == 0 && type_name::<A>() == type_name::<System>()
}

/// `imported` is a function's address, which is read from its import.
#[inline(always)]
fn may_bypass(index: usize, imported: *const ()) -> bool {
    BYPASSED_HOOKS[index].load(Acquire).cast_const() == imported
}

#[inline(always)]
fn malloc_suffices(layout: Layout, size: usize) -> bool {
    layout.align() <= MALLOC_ALIGNMENT && layout.align() <= size
}

#[inline(always)]
pub(super) fn allocate(layout: Layout, zeroed: bool) -> Option<*mut u8> {
    type Malloc = unsafe extern "C" fn(usize) -> *mut u8;
    type Calloc = unsafe extern "C" fn(usize, usize) -> *mut u8;
    let size = layout.size();
    // SAFETY: a hook that may be bypassed has a next function, which is the C library's of that name.
    unsafe {
        match zeroed {
            _ if !malloc_suffices(layout, size) => None,
            false if may_bypass(0, libc::malloc as *const ()) => {
                Some(transmute::<*const (), Malloc>(malloc::IMPORT.next(0))(size))
            }
            true if may_bypass(1, libc::calloc as *const ()) => {
                Some(transmute::<*const (), Calloc>(calloc::IMPORT.next(0))(size, 1))
            }
            _ => None,
        }
    }
}

/// # Safety
/// `block` is a live block of `System`'s, with `layout`, and `size` is not zero.
#[inline(always)]
pub(super) unsafe fn reallocate(block: *mut u8, layout: Layout, size: usize) -> Option<*mut u8> {
    type Realloc = unsafe extern "C" fn(*mut u8, usize) -> *mut u8;
    let is_direct = malloc_suffices(layout, size) && may_bypass(2, libc::realloc as *const ());
    // SAFETY: the next function is the C library's `realloc`, and `System`'s blocks are that library's.
    is_direct
        .then(|| unsafe { transmute::<*const (), Realloc>(realloc::IMPORT.next(0))(block, size) })
}

/// # Safety
/// `block` is a live block of `System`'s.
#[inline(always)]
pub(super) unsafe fn free(block: *mut u8) -> Option<()> {
    type Free = unsafe extern "C" fn(*mut c_void);
    // SAFETY: the next function is the C library's `free`, and `System`'s blocks are that library's.
    may_bypass(3, libc::free as *const ())
        .then(|| unsafe { transmute::<*const (), Free>(free::IMPORT.next(0))(block.cast()) })
}
