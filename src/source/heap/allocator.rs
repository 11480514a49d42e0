//! The global allocator that feeds [`Heap`](super::Heap).

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

use super::record;

/// Wraps any global allocator, so that a [`Heap`](crate::Heap) sees its blocks.
///
/// It adds no header to a block and takes no lock. Until a recorder registers `Heap`, each call
/// costs one load and one branch.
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
    /// The draw comes before the allocation, so that both ways end in a tail call. Any context.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::alloc`], here and below.
    #[inline(always)]
    unsafe fn sampled(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            match record::skips(layout.size()) {
                true => self.plain(layout, zeroed),
                false => self.recorded(layout, zeroed),
            }
        }
    }

    #[inline(always)]
    unsafe fn plain(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { if zeroed { self.0.alloc_zeroed(layout) } else { self.0.alloc(layout) } }
    }

    #[cold]
    #[inline(never)]
    unsafe fn recorded(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let mut block = ptr::null_mut();
        record::allocate(
            layout.size(),
            || None,
            || {
                // SAFETY: the caller's promise.
                block = unsafe { self.plain(layout, zeroed) };
                key(block)
            },
        );
        block
    }
}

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
        // SAFETY: the caller's promise.
        unsafe { self.sampled(layout, false) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.sampled(layout, true) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // First, since another thread may be given the address at once.
        record::freed(block.addr() as u64);
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let mut new_block = ptr::null_mut();
        record::reallocate(block.addr() as u64, new_size, None, || {
            // SAFETY: the caller's promise.
            new_block = unsafe { self.0.realloc(block, layout, new_size) };
            key(new_block)
        });
        new_block
    }
}
