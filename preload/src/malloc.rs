//! The `malloc` family, which passes each call to whichever library defines it, and reports it to
//! `Heap`. Any context that `malloc` allows.
//!
//! `reallocarray` and `strdup` call these, and `malloc_usable_size` needs no help, since a block
//! has no header of ours.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::null_mut;

use stack_recorder::Allocator;

crate::next::real! {
    fn malloc(size: usize) -> *mut u8;
    fn calloc(count: usize, size: usize) -> *mut u8;
    fn realloc(block: *mut u8, size: usize) -> *mut u8;
    fn free(block: *mut u8) -> ();
    fn posix_memalign(result: *mut *mut u8, alignment: usize, size: usize) -> c_int;
    fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    fn memalign(alignment: usize, size: usize) -> *mut u8;
    fn valloc(size: usize) -> *mut u8;
    fn pvalloc(size: usize) -> *mut u8;
}

/// One call of the real allocator, given a block and a size, in the shape that [`Allocator`] wraps.
struct Call<F>(F);

// SAFETY: only this file's functions use it, each with the matching real function.
unsafe impl<F: Fn(*mut u8, usize) -> *mut u8> GlobalAlloc for Call<F> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0(null_mut(), layout.size())
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        self.0(block, 0);
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, _: Layout, size: usize) -> *mut u8 {
        self.0(block, size)
    }
}

/// Runs and reports an allocation.
#[inline(always)]
pub fn allocating(size: usize, allocate: impl Fn(usize) -> *mut u8) -> *mut u8 {
    match Layout::from_size_align(size, 1) {
        // SAFETY: `Allocator` passes the call on, and only notes its result.
        Ok(layout) => unsafe { Allocator::new(Call(move |_, size| allocate(size))).alloc(layout) },
        Err(_) => allocate(size),
    }
}

/// Reports that a block is about to be freed.
#[inline(always)]
pub fn freeing(block: *mut u8) {
    // SAFETY: `Allocator` only forgets the address, and this call does nothing.
    unsafe { Allocator::new(Call(|block, _| block)).dealloc(block, Layout::new::<u8>()) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    allocating(size, |size| unsafe { real::malloc(size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: `calloc` takes any sizes. A product that overflows is refused either way.
    allocating(count.saturating_mul(size), |total| unsafe { real::calloc(1, total) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    let call = |block, size| unsafe { real::realloc(block, size) };
    if size == 0 {
        // This frees the block, though its null looks like a failure.
        freeing(block);
    }
    // SAFETY: `Allocator` passes the call on, and only notes its result.
    unsafe { Allocator::new(Call(call)).realloc(block, Layout::new::<u8>(), size) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn free(block: *mut u8) {
    let call = |block, _| {
        // SAFETY: the program's arguments are passed on unchanged.
        unsafe { real::free(block) };
        block
    };
    // SAFETY: `Allocator` forgets the address, and passes the call on.
    unsafe { Allocator::new(Call(call)).dealloc(block, Layout::new::<u8>()) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn posix_memalign(
    result: *mut *mut u8,
    alignment: usize,
    size: usize,
) -> c_int {
    let status = Cell::new(0);
    // SAFETY: the program passes a writable `result`, which a success has written.
    allocating(size, |size| unsafe {
        status.set(real::posix_memalign(result, alignment, size));
        if status.get() == 0 { *result } else { null_mut() }
    });
    status.get()
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    allocating(size, |size| unsafe { real::aligned_alloc(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    allocating(size, |size| unsafe { real::memalign(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn valloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    allocating(size, |size| unsafe { real::valloc(size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pvalloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    allocating(size, |size| unsafe { real::pvalloc(size) })
}
