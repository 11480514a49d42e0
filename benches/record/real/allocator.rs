//! The global allocator, which calls a hook at each allocation and reallocation of one thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::NonNull;

thread_local! {
    static HOOK: Cell<Option<NonNull<dyn FnMut()>>> = const { Cell::new(None) };
}

/// Runs `work` with this hook, which must not allocate through Rust.
#[inline(never)]
pub fn with_hook(hook: &mut dyn FnMut(), work: &mut dyn FnMut()) {
    struct Clear;
    impl Drop for Clear {
        fn drop(&mut self) {
            HOOK.set(None);
        }
    }
    let _clear = Clear;
    // SAFETY: only the lifetime changes, and `_clear` removes the hook before it ends.
    HOOK.set(Some(unsafe { std::mem::transmute::<&mut dyn FnMut(), NonNull<_>>(hook) }));
    work();
}

#[inline(always)]
pub fn call_hook() {
    if let Some(mut hook) = HOOK.get() {
        // SAFETY: `with_hook` lends the hook while it is set, and a hook does not allocate.
        unsafe { hook.as_mut()() };
    }
}

struct Hooked;

#[global_allocator]
static ALLOCATOR: Hooked = Hooked;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Hooked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        call_hook();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        call_hook();
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }
}
