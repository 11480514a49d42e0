//! The heap's hooks inside `malloc` itself, where the C library and the loader call them too.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[path = "support/mod.rs"]
mod support;

use std::ffi::c_void;

use stack_recorder::{Heap, StackRecorder};

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut c_void;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> *mut c_void {
    let block = __libc_malloc(size);
    Heap::allocated(block.addr(), size, None);
    block
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let block = __libc_calloc(count, size);
    Heap::allocated(block.addr(), count.saturating_mul(size), None);
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the caller's promise.
    let realloc = || unsafe { __libc_realloc(block, size) }.expose_provenance();
    std::ptr::with_exposed_provenance_mut(Heap::reallocate(block.addr(), size, None, realloc))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    Heap::freed(block.addr());
    // SAFETY: the caller's promise.
    unsafe { __libc_free(block) }
}

#[inline(never)]
fn load_and_unload() {
    // SAFETY: the library is glibc's own, and nothing of it is used.
    unsafe {
        let library = libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW);
        assert!(!library.is_null());
        assert_eq!(libc::dlclose(library), 0);
    }
}

#[test]
fn the_loader_may_allocate_under_its_lock() {
    support::isolated(|| {
        let recorder = StackRecorder::builder().register(Heap::exact()).start().unwrap();
        let loaders =
            [(); 3].map(|()| std::thread::spawn(|| (0..100).for_each(|_| load_and_unload())));
        loaders.into_iter().for_each(|loader| loader.join().unwrap());

        let profile = recorder.stop().unwrap();
        let mut in_the_loader = 0;
        for sample in profile.samples() {
            assert!(
                !["malloc", "calloc", "realloc"]
                    .contains(&&*sample.frames().next().unwrap().name())
            );
            if sample.frames().skip(1).any(|frame| frame.name().ends_with("load_and_unload")) {
                in_the_loader += sample.values()[0];
            }
        }
        assert!(in_the_loader >= 10, "{in_the_loader} allocations");
    });
}
