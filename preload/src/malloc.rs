//! The `malloc` family, which passes each call to whichever library defines it, and reports it to
//! `Heap`. Any context that `malloc` allows.
//!
//! `reallocarray` and `strdup` call these. A library that was opened with `RTLD_DEEPBIND` does not, and
//! `Heap` rebinds its imports instead.

use std::ffi::c_int;

use stack_recorder::expert::malloc as body;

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

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn malloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(size, move || unsafe { real::malloc(size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn calloc(count: usize, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(count.saturating_mul(size), move || unsafe { real::calloc(count, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::reallocate(block, size, move || unsafe { real::realloc(block, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn free(block: *mut u8) {
    // SAFETY: the program's arguments are passed on unchanged.
    body::free(block, |block| unsafe { real::free(block) });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn posix_memalign(
    result: *mut *mut u8,
    alignment: usize,
    size: usize,
) -> c_int {
    // SAFETY: the program's arguments are passed on unchanged. A success has written `result`.
    unsafe {
        body::allocate_into(result, size, move || real::posix_memalign(result, alignment, size))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn aligned_alloc(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(size, move || unsafe { real::aligned_alloc(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn memalign(alignment: usize, size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(size, move || unsafe { real::memalign(alignment, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn valloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(size, move || unsafe { real::valloc(size) })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn pvalloc(size: usize) -> *mut u8 {
    // SAFETY: the program's arguments are passed on unchanged.
    body::allocate(size, move || unsafe { real::pvalloc(size) })
}
