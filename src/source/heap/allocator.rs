//! The global allocator that feeds [`Heap`](crate::Heap). Any context.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

use super::record;

/// Wraps any global allocator, so that a [`Heap`](crate::Heap) sees its blocks.
///
/// It adds no header to a block and takes no lock. Until a recorder registers `Heap`, each call
/// costs a load and a branch or two.
///
/// ```
/// use stack_recorder::Allocator;
///
/// #[global_allocator]
/// static ALLOCATOR: Allocator = Allocator::new(std::alloc::System);
/// # fn main() {}
/// ```
#[derive(Debug, Default)]
pub struct Allocator<A = System>(A);

impl<A> Allocator<A> {
    /// Wraps `inner`, which does all of the allocating.
    pub const fn new(inner: A) -> Self {
        Self(inner)
    }

    /// The wrapped allocator.
    pub const fn inner(&self) -> &A {
        &self.0
    }
}

impl<A: GlobalAlloc> Allocator<A> {
    /// Allocates, and records the block if it is sampled. The sampling decision comes first, so
    /// that both paths end in a tail call. Any context.
    ///
    /// # Safety
    /// `layout` meets the requirements of [`GlobalAlloc::alloc`]: its size is not zero.
    #[inline(always)]
    unsafe fn sampled(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe {
            match record::skips(layout.size()) {
                true => self.plain(layout, zeroed),
                false => self.recorded(layout, zeroed),
            }
        }
    }

    /// Calls the inner allocator.
    ///
    /// # Safety
    /// The size of `layout` is not zero.
    #[inline(always)]
    unsafe fn plain(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { if zeroed { self.0.alloc_zeroed(layout) } else { self.0.alloc(layout) } }
    }

    /// Allocates a block that sampling has not skipped, and records it.
    ///
    /// # Safety
    /// The size of `layout` is not zero.
    #[cold]
    #[inline(never)]
    unsafe fn recorded(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let mut block = ptr::null_mut();
        record::allocate(
            layout.size(),
            || None,
            || {
                // SAFETY: the caller passes a layout whose size is not zero.
                block = unsafe { self.plain(layout, zeroed) };
                key(block)
            },
        );
        block
    }

    /// Frees a block that may have been recorded.
    ///
    /// # Safety
    /// `block` came from the inner allocator, with `layout`.
    #[cold]
    #[inline(never)]
    unsafe fn released(&self, block: *mut u8, layout: Layout) {
        // Record the free first, because another thread may be given the address as soon as it is
        // free.
        record::freed(block.addr() as u64);
        // SAFETY: the caller passes a block of the inner allocator's, and its layout.
        unsafe { self.0.dealloc(block, layout) }
    }

    /// Reallocates a block that may have been recorded, or that sampling has not skipped.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn resized(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let mut new_block = ptr::null_mut();
        record::reallocate(block.addr() as u64, new_size, None, || {
            // SAFETY: the caller meets the requirements of `realloc`.
            new_block = unsafe { self.0.realloc(block, layout, new_size) };
            key(new_block)
        });
        new_block
    }
}

/// The key by which `Heap` finds a live block when it is freed, or `None` if the allocation failed.
/// Any context.
#[inline(always)]
fn key(block: *mut u8) -> Option<u64> {
    if block.is_null() { None } else { Some(block.addr() as u64) }
}

// SAFETY: each call goes to the inner allocator unchanged, and recording neither allocates, unwinds
// nor touches a block.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { self.sampled(layout, false) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        unsafe { self.sampled(layout, true) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // Both paths end in a tail call, so this function saves no registers.
        // SAFETY: the caller got `block` from this allocator, and so from the inner one, with `layout`.
        unsafe {
            match record::may_be_live(block.addr() as u64) {
                false => self.0.dealloc(block, layout),
                true => self.released(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` is the inner allocator's, with `layout`, and the caller vouches for
        // `new_size`.
        unsafe {
            match record::skips_reallocation(block.addr() as u64, new_size) {
                true => self.0.realloc(block, layout, new_size),
                false => self.resized(block, layout, new_size),
            }
        }
    }
}
