//! This library's global allocator, which calls glibc directly. So its memory passes no hook, and stays
//! out of an allocator that the program has brought, which may keep statistics or not expect threads.
//! Not for signal handlers.
//!
//! It does without `__libc_memalign`, which the sanitizers replace although they leave `__libc_free`.

use std::alloc::{GlobalAlloc, Layout};

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut u8;
    fn __libc_realloc(block: *mut u8, size: usize) -> *mut u8;
    fn __libc_free(block: *mut u8);
}

/// glibc gives every block this much alignment. A block that needs more lies inside a larger one, whose
/// address is in the word before it.
const USUAL_ALIGNMENT: usize = 16;

struct Glibc;

#[global_allocator]
static ALLOCATOR: Glibc = Glibc;

// SAFETY: each block has the size and alignment asked for, and goes back to where it came from.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() <= USUAL_ALIGNMENT {
            return __libc_malloc(layout.size());
        }
        let outer = __libc_malloc(layout.size() + layout.align());
        if outer.is_null() {
            return outer;
        }
        // SAFETY: the offset is at least `USUAL_ALIGNMENT` and at most the alignment, so the word and
        // the block are both inside `outer`.
        unsafe {
            let block = outer.add(layout.align() - outer.addr() % layout.align());
            block.cast::<*mut u8>().sub(1).write(outer);
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `alloc` with this layout, and is not used again.
        unsafe {
            let is_inner = layout.align() > USUAL_ALIGNMENT;
            __libc_free(if is_inner { block.cast::<*mut u8>().sub(1).read() } else { block });
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` came from this allocator with this layout, and the caller vouches for
        // `new_size`. The copy stays within both blocks.
        unsafe {
            if layout.align() <= USUAL_ALIGNMENT {
                return __libc_realloc(block, new_size);
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
