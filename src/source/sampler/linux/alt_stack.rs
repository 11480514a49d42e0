//! Gives our handlers enough stack, whatever alternate stack a thread has.
//!
//! Rust's runtime gives each thread one of 8 KiB, or of just the kernel's signal frame where that is
//! larger, as with AMX. That is too little for a sample on top of a handler of the program's, or even
//! for a sample alone. Two things help:
//!
//! - A handler that finds little room moves to one of the [`SPARE_STACKS`] before it uses any. The
//!   code for that is `arch::enter`.
//! - Rust's stack is replaced by a larger one, which stays until the thread is gone. Other stacks
//!   are never replaced, because some programs free whichever stack `sigaltstack` reports.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, PoisonError};

use libc::{stack_t, ucontext_t};

use super::{arch, kernel};
use crate::os;

/// A handler with less room than this moves to a spare stack. It is more than any of Rust's stacks
/// leaves, because a thread cannot replace the stack that it is on.
pub(super) const LEAST_ROOM: usize = 16 << 10;

/// A stack of this size is taken to hold a sample beside any handler. Go's are this large.
const ROOMY: usize = 32 << 10;

/// The size of a replacement: several of the largest signal frames. Only pages in use are resident.
const REPLACEMENT: usize = 128 << 10;

/// A sample that finds them all in use is left out, and its time goes to the next.
pub(super) const SPARES: usize = 64;

/// An unoptimized sample needs about 4 KiB.
pub(super) const SPARE_BYTES: usize = 16 << 10;

#[repr(C, align(16))]
pub(super) struct SpareStacks(UnsafeCell<[[u8; SPARE_BYTES]; SPARES]>);

// SAFETY: a thread uses a stack only after it has set that stack's flag in `SPARES_IN_USE`.
unsafe impl Sync for SpareStacks {}

pub(super) static SPARE_STACKS: SpareStacks =
    SpareStacks(UnsafeCell::new([[0; SPARE_BYTES]; SPARES]));
pub(super) static SPARES_IN_USE: [AtomicBool; SPARES] = [const { AtomicBool::new(false) }; SPARES];

/// The top of a replacement's mapping, above the stack itself.
#[repr(C, align(64))]
struct Header {
    next: *mut Header,
    thread: u32,
}

/// The replacements of one process. They outlive the sampler, since only a thread itself can change
/// its alternate stack.
#[derive(Default)]
pub(super) struct AltStacks {
    /// Those that `listed` does not have yet, linked by `Header::next`.
    new: AtomicPtr<Header>,
    /// Each one's thread and address.
    listed: Mutex<Vec<(u32, usize)>>,
}

impl AltStacks {
    /// Makes room on the calling thread, and says whether it has room.
    pub fn make_room_here(&self) -> bool {
        let mut stack = stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: this only fills `stack`.
        unsafe { libc::syscall(libc::SYS_sigaltstack, ptr::null::<()>(), &mut stack) };
        is_roomy(&stack) || self.replace(&stack).is_some()
    }

    /// The same in a handler, which was given this context. Any context, but sets `errno`.
    pub fn make_room_in_handler(&self, context: &mut ucontext_t) -> bool {
        let stack = context.uc_stack;
        if is_roomy(&stack) {
            return true;
        }
        // Returning from a handler restores the stack that is named in its context. We can change
        // ours, but not that of a handler which we have interrupted.
        let is_nested =
            arch::stack_pointer(context).wrapping_sub(stack.ss_sp.addr()) < stack.ss_size;
        let replacement = if is_nested { None } else { self.replace(&stack) };
        context.uc_stack = replacement.unwrap_or(stack);
        replacement.is_some()
    }

    /// Replaces the calling thread's stack, if it is Rust's. Any context, but sets `errno`.
    fn replace(&self, old: &stack_t) -> Option<stack_t> {
        const PAGE: usize = 4096;
        // SAFETY: `getauxval` only searches an array.
        let frame = unsafe { libc::getauxval(libc::AT_MINSIGSTKSZ) } as usize;
        if old.ss_size != frame.max(libc::SIGSTKSZ) || !old.ss_sp.addr().is_multiple_of(PAGE) {
            return None;
        }
        // It has no guard page, so that it merges with its neighbours: mappings are a limited thing.
        let start = os::map(REPLACEMENT)?;
        let ss_size = REPLACEMENT - size_of::<Header>();
        let stack = stack_t { ss_sp: start.as_ptr().cast(), ss_flags: 0, ss_size };
        // SAFETY: the mapping is ours, has the header's room and alignment at its top, and stays
        // until this thread is gone. The kernel refuses to replace a stack that is in use.
        unsafe {
            if libc::syscall(libc::SYS_sigaltstack, &stack, null_mut::<()>()) != 0 {
                os::unmap(start, REPLACEMENT);
                return None;
            }
            let header = start.as_ptr().add(ss_size).cast::<Header>();
            (*header).thread = kernel::thread_id();
            let link = |next| {
                (*header).next = next;
                Some(header)
            };
            let _ = self.new.fetch_update(Release, Relaxed, link);
        }
        Some(stack)
    }

    /// Unmaps the stacks of threads that are gone.
    pub fn free_unused(&self, is_known_alive: impl Fn(u32) -> bool) {
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        let mut next = self.new.swap(null_mut(), Acquire);
        // SAFETY: a header is complete before it is linked, and is unmapped only below.
        while let Some(header) = unsafe { next.as_ref() } {
            listed.push((
                header.thread,
                next.expose_provenance() + size_of::<Header>() - REPLACEMENT,
            ));
            next = header.next;
        }
        listed.retain(|&(thread, start)| {
            let is_gone = !is_known_alive(thread) && os::thread_is_gone(thread);
            if is_gone && let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(start)) {
                // SAFETY: only that thread used the mapping.
                unsafe { os::unmap(start, REPLACEMENT) };
            }
            !is_gone
        });
    }
}

/// A thread without an alternate stack runs all handlers on its own. Any context.
fn is_roomy(stack: &stack_t) -> bool {
    stack.ss_size == 0 || stack.ss_size >= ROOMY
}
