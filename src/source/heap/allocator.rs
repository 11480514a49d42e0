//! The global allocator that feeds [`Heap`](crate::Heap). Any context.

use std::alloc::{GlobalAlloc, Layout, System};

use stack_recorder_core::engine::Local;

use super::entry::{self, Decision, Entry};
use super::record;
use super::system::{self, is_system};

/// Wraps any global allocator, so that a [`Heap`](crate::Heap) sees its blocks.
///
/// `Heap` sees `malloc` without this. It is for an allocator that does not call `malloc`, such as
/// jemalloc or mimalloc, and for programs in which `malloc` cannot be [rebound](crate::Heap::rebind).
/// Whatever the wrapped allocator gets from `malloc` is not counted again.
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
    /// Allocates, and records the block if it is sampled. Any context.
    ///
    /// # Safety
    /// `layout` meets the requirements of [`GlobalAlloc::alloc`]: its size is not zero.
    #[inline(always)]
    unsafe fn sampled(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        let plain = move || unsafe { self.plain(layout, zeroed) };
        let decision = match is_system::<A>() {
            true => entry::decide_unmarked(layout.size()),
            false => entry::decide(Entry::Allocator, layout.size()),
        };
        match decision {
            Decision::PassOn => plain(),
            Decision::Skip(local) if is_system::<A>() => match system::allocate(layout, zeroed) {
                Some(block) => block,
                // SAFETY: the caller passes a layout whose size is not zero.
                None => unsafe { self.marked(layout, zeroed, local) },
            },
            Decision::Skip(local) => entry::marked(local, Entry::Allocator, plain),
            // SAFETY: the caller passes a layout whose size is not zero.
            Decision::Undecided => unsafe { self.recorded(layout, zeroed) },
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

    /// Allocates a skipped block that `System` cannot get directly. It is out of line so that every
    /// other path ends in a tail call.
    ///
    /// # Safety
    /// The size of `layout` is not zero.
    #[inline(never)]
    unsafe fn marked(&self, layout: Layout, zeroed: bool, local: &Local) -> *mut u8 {
        // SAFETY: the caller passes a layout whose size is not zero.
        let plain = || unsafe { self.plain(layout, zeroed) };
        if entry::is_marked(local) {
            plain()
        } else {
            entry::marked(local, Entry::Allocator, plain)
        }
    }

    /// Allocates a block that sampling has not skipped, and records it.
    ///
    /// # Safety
    /// The size of `layout` is not zero.
    #[cold]
    #[inline(never)]
    unsafe fn recorded(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        entry::recorded(Entry::Allocator, layout.size(), || {
            let direct = if is_system::<A>() { system::allocate(layout, zeroed) } else { None };
            // SAFETY: the caller passes a layout whose size is not zero.
            direct.unwrap_or_else(|| unsafe { self.plain(layout, zeroed) })
        })
    }

    /// Frees a block while `Heap` is on.
    ///
    /// # Safety
    /// `block` came from the inner allocator, with `layout`.
    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block of the inner allocator's, and its layout.
        unsafe {
            if !is_system::<A>() || system::free(block).is_none() {
                self.0.dealloc(block, layout);
            }
        }
    }

    /// Frees a block that may have been recorded.
    ///
    /// # Safety
    /// `block` came from the inner allocator, with `layout`.
    #[cold]
    #[inline(never)]
    unsafe fn released(&self, block: *mut u8, layout: Layout) {
        entry::freeing(block);
        // SAFETY: the caller passes a block of the inner allocator's, and its layout.
        unsafe { self.free(block, layout) }
    }

    /// Reallocates a block that may have been recorded, or that sampling has not skipped.
    ///
    /// # Safety
    /// As for [`GlobalAlloc::realloc`].
    #[cold]
    #[inline(never)]
    unsafe fn resized(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller meets the requirements of `realloc`.
        let call = || unsafe { self.0.realloc(block, layout, new_size) };
        entry::resized(Entry::Allocator, block, new_size, call)
    }
}

// SAFETY: each call goes to the inner allocator unchanged, or to the function that `System` would call
// for it. Recording neither allocates, unwinds nor touches a block.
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
        // Every path ends in a tail call, so this function saves no registers.
        // SAFETY: the caller got `block` from this allocator, and so from the inner one, with `layout`.
        unsafe {
            if !record::is_on() {
                self.0.dealloc(block, layout);
            } else if entry::may_be_held(block) {
                self.released(block, layout);
            } else {
                self.free(block, layout);
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: `block` is the inner allocator's, with `layout`, and the caller vouches for
        // `new_size`.
        unsafe {
            let plain = || self.0.realloc(block, layout, new_size);
            match entry::decide_resize(Entry::Allocator, block, new_size) {
                Decision::PassOn => plain(),
                Decision::Skip(local) => is_system::<A>()
                    .then(|| system::reallocate(block, layout, new_size))
                    .flatten()
                    .unwrap_or_else(|| entry::marked(local, Entry::Allocator, plain)),
                Decision::Undecided => self.resized(block, layout, new_size),
            }
        }
    }
}
