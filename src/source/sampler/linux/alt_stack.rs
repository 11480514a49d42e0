//! Gives our handlers enough stack, whatever alternate stack a thread has.
//!
//! Rust's runtime gives each thread one of 8 KiB, or of just the kernel's signal frame where that is
//! larger, as with AMX. That is too little for a sample on top of a handler of the program's, or even
//! for a sample alone. Two things help:
//!
//! - A handler that finds little room moves to one of the [`SPARE_STACKS`] before it uses any. The
//!   code for that is `arch::enter`.
//! - Rust's stack is replaced by a larger one, which stays until the thread is gone. Other stacks
//!   are left alone, because some programs free whichever stack `sigaltstack` reports.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{stack_t, ucontext_t};

use super::{arch, kernel};
use crate::expert::PerProcess;
use crate::os;
use crate::unwind::read_word;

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

/// A replacement's last word is its seal, and the rest is the stack.
const STACK_BYTES: usize = REPLACEMENT - size_of::<usize>();

/// A larger alternate stack for one thread.
#[derive(Clone, Copy)]
pub(super) struct Replacement {
    start: usize,
    thread: u32,
}

impl Replacement {
    /// For the calling thread. Any context.
    fn map() -> Option<Self> {
        // It has no guard page, so that it merges with its neighbours: a process may have only so
        // many mappings.
        let start = os::map(REPLACEMENT)?;
        let replacement =
            Self { start: start.as_ptr().expose_provenance(), thread: kernel::thread_id() };
        // SAFETY: the word is aligned, and in the mapping, which is ours alone.
        unsafe { start.add(STACK_BYTES).cast().write(replacement.seal()) };
        Some(replacement)
    }

    /// Any context.
    fn seal(self) -> usize {
        !self.start ^ (self.thread as usize) << 32
    }

    /// A stack of the program's may have looked just like Rust's, and the program may since have
    /// unmapped ours in its place. Any context.
    fn is_still_ours(&self) -> bool {
        read_word(self.start + STACK_BYTES) == Some(self.seal())
    }

    /// Makes it the calling thread's alternate stack. Any context, but sets `errno`.
    fn install(self) -> Option<stack_t> {
        let ss_sp = ptr::with_exposed_provenance_mut(self.start);
        let stack = stack_t { ss_sp, ss_flags: 0, ss_size: STACK_BYTES };
        // SAFETY: the mapping stays until this thread is gone. The kernel refuses to replace a stack
        // that is in use.
        (unsafe { libc::syscall(libc::SYS_sigaltstack, &stack, null_mut::<()>()) } == 0)
            .then_some(stack)
    }

    /// Has it unmapped once its thread is gone, which may be long after the sampler is: only a thread
    /// itself can change its alternate stack.
    pub fn free_with_thread(self) {
        to_free().push(self);
    }
}

fn to_free() -> MutexGuard<'static, Vec<Replacement>> {
    static TO_FREE: PerProcess<Mutex<Vec<Replacement>>> = PerProcess::new();
    TO_FREE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unmaps the replacements of threads that are gone.
pub(super) fn free_unused(is_known_alive: impl Fn(u32) -> bool) {
    let is_gone =
        |it: &mut Replacement| !is_known_alive(it.thread) && os::thread_is_gone(it.thread);
    for unused in to_free().extract_if(.., is_gone).filter(Replacement::is_still_ours) {
        if let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(unused.start)) {
            // SAFETY: the mapping is still ours, and only that thread used it.
            unsafe { os::unmap(start, REPLACEMENT) };
        }
    }
}

/// Makes room on the calling thread, and says whether it has room.
pub(super) fn make_room_here() -> bool {
    let mut stack = stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: this only fills `stack`.
    unsafe { libc::syscall(libc::SYS_sigaltstack, ptr::null::<()>(), &mut stack) };
    if is_rusts(&stack)
        && let Some(replacement) = Replacement::map()
    {
        replacement.free_with_thread();
        stack = replacement.install().unwrap_or(stack);
    }
    is_roomy(&stack)
}

/// The same in a handler, which was given this context. `replacement` is the thread's, if it has been
/// given one. Any context, but sets `errno`.
///
/// Returning from a handler restores the stack that is named in its context. We can change ours, but
/// not that of a handler which we have interrupted. So only the next sample can tell whether a
/// replacement has lasted, and if it has not, the same one is installed again.
pub(super) fn make_room_in_handler(
    context: &mut ucontext_t,
    replacement: &mut Option<Replacement>,
) -> bool {
    let stack = context.uc_stack;
    let is_in_use = arch::stack_pointer(context).wrapping_sub(stack.ss_sp.addr()) < stack.ss_size;
    if !is_in_use && is_rusts(&stack) {
        *replacement = replacement.filter(Replacement::is_still_ours).or_else(Replacement::map);
        context.uc_stack = replacement.and_then(Replacement::install).unwrap_or(stack);
    }
    is_roomy(&stack)
}

/// Whether a stack is as Rust's runtime makes it: of the least size, and above a guard page. Any
/// context, but sets `errno`.
fn is_rusts(stack: &stack_t) -> bool {
    // SAFETY: `getauxval` only searches an array.
    let [frame, page] =
        [libc::AT_MINSIGSTKSZ, libc::AT_PAGESZ].map(|it| unsafe { libc::getauxval(it) } as usize);
    let guard = stack.ss_sp.addr().wrapping_sub(page);
    // SAFETY: this advice is the default, and the page cannot be read. It fails for an address that is unaligned or not mapped.
    let is_mapped =
        || unsafe { libc::syscall(libc::SYS_madvise, guard, page, libc::MADV_NORMAL) } == 0;
    (stack.ss_size, stack.ss_flags) == (frame.max(libc::SIGSTKSZ), 0)
        && read_word(guard).is_none()
        && is_mapped()
}

/// A thread without an alternate stack runs all handlers on its own. Any context.
fn is_roomy(stack: &stack_t) -> bool {
    stack.ss_size == 0 || stack.ss_size >= ROOMY
}
