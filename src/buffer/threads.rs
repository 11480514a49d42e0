//! Each thread's lanes, and the list by which the collector learns of them. Any context.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::lane::Lane;
use super::pool::{BlockId, Directory, Pool};
use super::thread_name::NameCache;
use crate::os::{self, Local, Thread};
use crate::unwind::StackBounds;

/// Enough for a record, an allocator inside its payload, and two signals on top of each other.
/// A record nested deeper goes to `[lost]`.
pub(super) const LANES: usize = 4;

static DIRECTORY: Directory = Directory::new();
/// This pool is outside the memory limit, since a thread without its buffers could not even reach a
/// table that has room.
static POOL: Pool = Pool {
    directory: &DIRECTORY,
    block_size: size_of::<ThreadBuffers>().next_power_of_two(),
    budget: None,
};

/// The head of the list of buffers that the collector has not taken yet.
static NEW: AtomicPtr<ThreadBuffers> = AtomicPtr::new(ptr::null_mut());

/// A lane, with what it keeps from one table to the next.
pub(super) struct ThreadLane {
    pub lane: Lane,
    pub name: NameCache,
    /// Only the writer that has claimed the lane uses this.
    pub bounds: Cell<StackBounds>,
}

#[repr(C, align(128))]
pub(super) struct ThreadBuffers {
    pub lanes: [ThreadLane; LANES],
    /// The thread's ID and name at its first record.
    pub thread: Thread,
    /// The process that set these buffers up. The child of a `vfork` runs on its parent's
    /// thread-local storage, and may be the one that does. `thread` is then not the thread that
    /// goes on using them, and its exit must not free them.
    pub process: u32,
    next: AtomicPtr<ThreadBuffers>,
    block: BlockId,
}

/// The calling thread's buffers, which must stay on this thread. `None` if no memory can be mapped.
///
/// # Safety
/// `local` is the calling thread's.
#[inline(always)]
pub(super) unsafe fn of(local: &Local) -> Option<&'static ThreadBuffers> {
    let mut buffers = local.buffers.load(Relaxed);
    if buffers.is_null() {
        buffers = add();
    }
    // SAFETY: the pointer is null or to this thread's buffers, which are freed only when it is
    // gone.
    unsafe { buffers.cast::<ThreadBuffers>().as_ref() }
}

/// The ID that the thread with this storage had at its first record, or zero before that. Unlike the
/// address of its storage or its buffers, the next thread to start does not get the same.
///
/// # Safety
/// `local` is the calling thread's.
#[inline(always)]
pub(crate) unsafe fn recording_thread_id(local: &Local) -> u32 {
    let buffers = local.buffers.load(Relaxed).cast::<ThreadBuffers>();
    // SAFETY: the pointer is null or to this thread's buffers, which are freed only when it is gone.
    unsafe { buffers.as_ref() }.map_or(0, |buffers| buffers.thread.id())
}

#[cold]
#[inline(never)]
fn add() -> *mut () {
    let Some(block) = POOL.take() else { return ptr::null_mut() };
    let fresh = POOL.address(block).cast::<ThreadBuffers>();
    // SAFETY: the block is ours, aligned and large enough. Writing it in parts keeps a copy of the
    // whole off the stack.
    let next = unsafe {
        for lane in 0..LANES {
            (&raw mut (*fresh).lanes[lane]).write(ThreadLane {
                lane: Lane::new(),
                name: NameCache::new(),
                bounds: Cell::new(StackBounds::UNKNOWN),
            });
        }
        (&raw mut (*fresh).thread).write(Thread::current());
        (&raw mut (*fresh).process).write(std::process::id());
        (&raw mut (*fresh).block).write(block);
        &(*fresh).next
    };
    let mut first = NEW.load(Relaxed);
    loop {
        next.store(first, Relaxed);
        match NEW.compare_exchange_weak(first, fresh, Release, Relaxed) {
            Ok(_) => break,
            Err(now) => first = now,
        }
    }
    // The buffers are listed before they are used, so nothing is recorded where the collector
    // cannot look. If a signal handler has set up other buffers meanwhile, those are listed too,
    // and are freed when the thread exits.
    os::local().buffers.store(fresh.cast(), Release);
    fresh.cast()
}

/// Hands over the buffers that were set up since the last call. For the collector.
pub(super) fn take_new() -> impl Iterator<Item = NonNull<ThreadBuffers>> {
    let next = |buffers: &NonNull<ThreadBuffers>| {
        // SAFETY: listed buffers are complete, and whoever takes them has not freed them yet: the
        // iterator finds each one's successor before it yields that one.
        NonNull::new(unsafe { buffers.as_ref() }.next.load(Relaxed))
    };
    std::iter::successors(NonNull::new(NEW.swap(ptr::null_mut(), Acquire)), next)
}

/// # Safety
/// The buffers' thread is gone, and they are not used again.
pub(super) unsafe fn free(buffers: NonNull<ThreadBuffers>) {
    // SAFETY: the buffers' thread is gone and the caller will not use them again, so the block has
    // no user.
    unsafe { POOL.give_back(buffers.as_ref().block) };
}

/// For the collector.
pub(super) fn trim() {
    POOL.trim();
}

/// For a forked child, whose one thread starts afresh.
pub(super) fn forget_all() {
    NEW.store(ptr::null_mut(), Relaxed);
    os::local().buffers.store(ptr::null_mut(), Relaxed);
}
