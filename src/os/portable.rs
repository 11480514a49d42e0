//! Any system that the standard library runs on. Here "any context" covers a global allocator and a
//! thread-local's destructor, but not a signal handler.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::local;

/// Threads are numbered by this library. A living thread's number is in the seat that its low bits
/// name.
static SEATS: [AtomicU32; 1 << 16] = [const { AtomicU32::new(0) }; 1 << 16];

/// The number of a thread that has found no seat, or has left it. It is never taken to be gone.
const SEATLESS: u32 = u32::MAX;

fn seat(id: u32) -> &'static AtomicU32 {
    &SEATS[id as usize % SEATS.len()]
}

/// Leaves the thread's seat when the thread ends.
struct Departure;

impl Drop for Departure {
    fn drop(&mut self) {
        // These may be freed once the seat is empty. A later destructor that records gets new ones.
        local().buffers.store(ptr::null_mut(), Relaxed);
        local().board.store(ptr::null_mut(), Relaxed);
        seat(ID.replace(SEATLESS)).store(0, Release);
    }
}

thread_local! {
    static ID: Cell<u32> = const { Cell::new(0) };
    static DEPARTURE: Departure = const { Departure };
}

pub(crate) fn thread_id() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if ID.get() == 0 {
        let sit = |&id: &u32| id != 0 && seat(id).compare_exchange(0, id, Relaxed, Relaxed).is_ok();
        let id = SEATS.iter().map(|_| NEXT.fetch_add(1, Relaxed) % SEATLESS).find(sit);
        // Set first, because registering the destructor may allocate, and so come back here.
        ID.set(id.unwrap_or(SEATLESS));
        if id.is_some() {
            let _ = DEPARTURE.try_with(|_| ());
        }
    }
    ID.get()
}

pub(crate) fn thread_is_gone(id: u32) -> bool {
    id != SEATLESS && seat(id).load(Acquire) != id
}

/// The calling thread's name, padded with zeros.
#[cfg(any(target_os = "linux", target_vendor = "apple"))]
pub(crate) fn thread_name() -> [u8; 16] {
    let mut name = [0u8; 64];
    // SAFETY: the buffer has that length, which is the longest name on any of these systems.
    unsafe { libc::pthread_getname_np(libc::pthread_self(), name.as_mut_ptr().cast(), name.len()) };
    std::array::from_fn(|at| name[at])
}

/// Asking the standard library for the name is not safe inside an allocator, so there is none.
#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
pub(crate) fn thread_name() -> [u8; 16] {
    [0; 16]
}

fn layout(len: usize) -> Option<Layout> {
    Layout::from_size_align(len.max(1), 4096).ok()
}

/// Zeroed memory, from the system's allocator rather than the program's.
pub(crate) fn map(len: usize) -> Option<NonNull<u8>> {
    // SAFETY: the size is not zero.
    NonNull::new(unsafe { System.alloc_zeroed(layout(len)?) })
}

/// # Safety
/// It came from [`map`] with this length, and nothing uses it afterwards.
pub(crate) unsafe fn unmap(start: NonNull<u8>, len: usize) {
    if let Some(layout) = layout(len) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start.as_ptr(), layout) };
    }
}

/// There is no portable way to give pages back and keep their addresses, so they wait for reuse.
///
/// # Safety
/// None is needed here.
pub(crate) unsafe fn discard(_: NonNull<u8>, _: usize) {}

/// Nanoseconds on the monotonic clock. Never zero.
pub(crate) fn now() -> u64 {
    /// Leaves room for times that began before the first call.
    const ORIGIN: u64 = 1 << 50;
    static FIRST: OnceLock<Instant> = OnceLock::new();
    ORIGIN + FIRST.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

pub(crate) fn cycles() -> u64 {
    now()
}

pub(crate) fn cycles_are_steady() -> bool {
    false
}

pub(crate) fn current_cpu() -> Option<u32> {
    None
}
