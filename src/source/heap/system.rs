//! Lets `Allocator<System>` call glibc's allocator without passing through our own hooks.
//! Any context.
//!
//! `System` calls `malloc` through an import, which `Heap` rebinds. Marking the thread, and a second hook
//! that finds the mark, would double what `Allocator` adds to an allocation. Both can be left out if
//! the import leads straight to our first hook, and from there to glibc. Its allocator calls no import,
//! while musl's `calloc` does.
//!
//! Each function here makes the call that `System` would, or gives `None` if it must go the usual way.

use std::alloc::{Layout, System};
use std::any::type_name;
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// glibc gives this alignment to a block of any size.
const MALLOC_ALIGNMENT: usize = 16;

/// A way around the hook of one function. It is opened once, and stays valid for ever.
pub(super) struct Bypass {
    /// Null until the bypass is open.
    hook: AtomicPtr<()>,
    real: AtomicPtr<()>,
}

pub(super) static MALLOC: Bypass = Bypass::closed();
pub(super) static CALLOC: Bypass = Bypass::closed();
pub(super) static REALLOC: Bypass = Bypass::closed();
pub(super) static FREE: Bypass = Bypass::closed();

impl Bypass {
    const fn closed() -> Self {
        Self { hook: AtomicPtr::new(null_mut()), real: AtomicPtr::new(null_mut()) }
    }

    /// # Safety
    /// `hook` leads to `real`, which is glibc's function with the name of this static.
    pub unsafe fn open(&self, hook: *const (), real: *const ()) {
        self.real.store(real.cast_mut(), Relaxed);
        self.hook.store(hook.cast_mut(), Release);
    }

    /// The real function, if the import holds our hook. Taking a function's address reads its import.
    #[inline(always)]
    fn around(&self, imported: *const ()) -> Option<*mut ()> {
        (self.hook.load(Acquire).cast_const() == imported).then(|| self.real.load(Relaxed))
    }
}

/// `TypeId` would need `A: 'static`. An optimized build compares the names at compile time.
#[inline(always)]
pub(super) fn is_system<A>() -> bool {
    size_of::<A>() == 0 && type_name::<A>() == type_name::<System>()
}

#[inline(always)]
pub(super) fn allocate(layout: Layout, zeroed: bool) -> Option<*mut u8> {
    type Malloc = unsafe extern "C" fn(usize) -> *mut u8;
    type Calloc = unsafe extern "C" fn(usize, usize) -> *mut u8;
    if layout.align() > MALLOC_ALIGNMENT {
        return None;
    }
    // SAFETY: an open bypass has glibc's function of that name, which takes any size.
    Some(unsafe {
        if zeroed {
            transmute::<*mut (), Calloc>(CALLOC.around(libc::calloc as *const ())?)(
                layout.size(),
                1,
            )
        } else {
            transmute::<*mut (), Malloc>(MALLOC.around(libc::malloc as *const ())?)(layout.size())
        }
    })
}

/// # Safety
/// `block` is a live block of `System`'s, with `layout`, and `size` is not zero.
#[inline(always)]
pub(super) unsafe fn reallocate(block: *mut u8, layout: Layout, size: usize) -> Option<*mut u8> {
    type Realloc = unsafe extern "C" fn(*mut u8, usize) -> *mut u8;
    if layout.align() > MALLOC_ALIGNMENT {
        return None;
    }
    let real = REALLOC.around(libc::realloc as *const ())?;
    // SAFETY: this is glibc's `realloc`, which is what `System` would have reached.
    Some(unsafe { transmute::<*mut (), Realloc>(real)(block, size) })
}

/// # Safety
/// `block` is a live block of `System`'s.
#[inline(always)]
pub(super) unsafe fn free(block: *mut u8) -> Option<()> {
    let real = FREE.around(libc::free as *const ())?;
    // SAFETY: this is glibc's `free`, which is what `System` would have reached.
    unsafe { transmute::<*mut (), unsafe extern "C" fn(*mut u8)>(real)(block) };
    Some(())
}
