//! The global allocator that feeds [`Heap`](super::Heap).

use std::alloc::{GlobalAlloc, Layout, System};

use super::record;
use crate::Event;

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

/// The draw comes before the allocation, so that one that is not sampled ends in a tail call.
/// Any context.
#[inline(always)]
fn sampled(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    match record::sample(size) {
        None => allocate(),
        Some(event) => sampled_slow(event, size, allocate),
    }
}

#[cold]
#[inline(never)]
fn sampled_slow(event: Event<'_>, size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let block = allocate();
    if !block.is_null() {
        record::keep(event, block.addr() as u64, size, None);
    }
    block
}

// SAFETY: each call goes to the inner allocator unchanged, and recording neither allocates, unwinds
// nor touches a block.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        sampled(layout.size(), move || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        sampled(layout.size(), move || unsafe { self.0.alloc_zeroed(layout) })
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
        let mut new_block = std::ptr::null_mut();
        record::reallocate(block.addr() as u64, new_size, None, || {
            // SAFETY: the caller's promise.
            new_block = unsafe { self.0.realloc(block, layout, new_size) };
            (!new_block.is_null()).then_some(new_block.addr() as u64)
        });
        new_block
    }
}
