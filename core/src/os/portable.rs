//! Any system that the standard library runs on. Here "any context" covers a global allocator and a
//! thread-local's destructor, but not a signal handler.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::local::local;

/// This library numbers the threads itself. While a thread lives, its ID is in the slot that the ID's
/// low bits name.
static LIVE_IDS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];

/// The ID of a thread that has found no free slot, or has cleared its slot on the way out. Such a
/// thread is never taken to be gone.
const UNTRACKED: u32 = u32::MAX;

fn slot(id: u32) -> &'static AtomicU32 {
    &LIVE_IDS[id as usize % LIVE_IDS.len()]
}

/// Clears the thread's slot when the thread ends.
struct ExitGuard;

impl Drop for ExitGuard {
    fn drop(&mut self) {
        // Once the slot is clear these may be freed or reused. A later destructor that records gets
        // new ones.
        local().buffers.store(ptr::null_mut(), Relaxed);
        local().labels.store(ptr::null_mut(), Relaxed);
        slot(ID.replace(UNTRACKED)).store(0, Release);
    }
}

thread_local! {
    static ID: Cell<u32> = const { Cell::new(0) };
    static EXIT_GUARD: ExitGuard = const { ExitGuard };
}

/// This library's ID for the calling thread. Any context.
pub fn thread_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if ID.get() == 0 {
        let claim =
            |&id: &u32| id != 0 && slot(id).compare_exchange(0, id, Relaxed, Relaxed).is_ok();
        let id = LIVE_IDS.iter().map(|_| NEXT.fetch_add(1, Relaxed) % UNTRACKED).find(claim);
        // Set first, because registering the destructor may allocate, and so come back here.
        ID.set(id.unwrap_or(UNTRACKED));
        if id.is_some() {
            let _ = EXIT_GUARD.try_with(|_| ());
        }
    }
    ID.get()
}

/// Whether the thread with this ID has surely ended. Any context.
pub fn thread_is_gone(id: u32) -> bool {
    id != UNTRACKED && slot(id).load(Acquire) != id
}

/// The calling thread's name, padded with zeros. Any context.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub fn thread_name() -> [u8; 16] {
    // On these systems a `pthread_t` is as wide as a pointer.
    unsafe extern "C" {
        fn pthread_self() -> usize;
        fn pthread_getname_np(thread: usize, name: *mut u8, len: usize) -> std::ffi::c_int;
    }
    let mut name = [0u8; 64];
    // SAFETY: the buffer has that length, which is the longest name on any of these systems.
    unsafe { pthread_getname_np(pthread_self(), name.as_mut_ptr(), name.len()) };
    std::array::from_fn(|at| name[at])
}

/// No name, since asking the standard library for it is not safe inside an allocator.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub fn thread_name() -> [u8; 16] {
    [0; 16]
}

fn layout(len: usize) -> Option<Layout> {
    Layout::from_size_align(len.max(1), 4096).ok()
}

/// Zeroed memory, from the system's allocator rather than the program's. Any context.
pub fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { System.alloc_zeroed(layout(len)?) })
}

/// Gives back what [`map`] gave. Any context.
///
/// # Safety
/// The memory came from [`map`] with this length, and nothing uses it afterwards.
pub unsafe fn unmap(start: NonNull<u8>, len: usize) {
    if let Some(layout) = layout(len) {
        // SAFETY: `map` allocated it with this layout, and the caller is done with it.
        unsafe { System.dealloc(start.as_ptr(), layout) };
    }
}
