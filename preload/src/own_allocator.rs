//! This library's global allocator, which calls glibc directly. So its memory passes no hook, and stays
//! out of an allocator that the program has brought, which may keep statistics or not expect threads.
//! Not for signal handlers.

use std::alloc::{GlobalAlloc, Layout};

unsafe extern "C" {
    safe fn __libc_memalign(alignment: usize, size: usize) -> *mut u8;
    fn __libc_realloc(block: *mut u8, size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

/// `realloc` is sure to preserve this much alignment.
const USUAL_ALIGNMENT: usize = 8;

struct Glibc;

#[global_allocator]
static ALLOCATOR: Glibc = Glibc;

// SAFETY: each block has the size and alignment asked for, and goes back to where it came from.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        __libc_memalign(layout.align(), layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: `block` came from this allocator, and is not used again.
        unsafe { __libc_free(block) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` came from this allocator with this layout. The copy stays within both blocks.
        unsafe {
            if layout.align() <= USUAL_ALIGNMENT {
                return __libc_realloc(block, new_size);
            }
            let moved = __libc_memalign(layout.align(), new_size);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                __libc_free(block);
            }
            moved
        }
    }
}
