//! Gives our handlers enough stack, whatever alternate signal stack a thread has. Functions that
//! say "Any context" run in those handlers.
//!
//! Rust's runtime gives each thread an alternate stack of 8 KiB, or of just the kernel's signal
//! frame where that is larger, as with AMX. That is too little for a sample on top of one of the
//! program's handlers, and can be too little for a sample alone. There are two remedies:
//!
//! - A handler that finds little room switches to one of the [`SPARE_STACKS`] before it uses any
//!   stack. The `entry` module does that.
//! - Rust's stack is replaced by a [`LargerStack`], which stays until the thread has ended. Other
//!   stacks are left alone, because some programs free whichever stack `sigaltstack` reports.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, PoisonError};

use libc::{stack_t, ucontext_t};

use super::arch;
use crate::expert::PerProcess;
use crate::os;
use crate::unwind::read_word;

/// A handler with fewer bytes of room than this switches to a spare stack. None of Rust's stacks
/// leaves this much, so the handler is always off such a stack when it replaces it, as the kernel
/// requires.
pub(super) const LEAST_ROOM: usize = 16 << 10;

/// A stack of this many bytes is assumed to hold our handler on top of any other. Go's alternate
/// stacks have this size.
const SAFE_SIZE: usize = 32 << 10;

/// The size of a [`LargerStack`], enough for several of the largest signal frames. Only the pages
/// in use are resident.
const LARGER_STACK_BYTES: usize = 128 << 10;

/// The number of spare stacks. If all are in use a sample is skipped, and its time goes to the
/// thread's next sample.
pub(super) const SPARES: usize = 64;

/// The size of a spare stack. A sample needs about 4 KiB in an unoptimized build.
pub(super) const SPARE_BYTES: usize = 16 << 10;

#[repr(C, align(16))]
pub(super) struct SpareStacks(UnsafeCell<[[u8; SPARE_BYTES]; SPARES]>);

// SAFETY: a thread uses a stack only after it has set that stack's flag in `SPARES_IN_USE`.
unsafe impl Sync for SpareStacks {}

pub(super) static SPARE_STACKS: SpareStacks =
    SpareStacks(UnsafeCell::new([[0; SPARE_BYTES]; SPARES]));
pub(super) static SPARES_IN_USE: [AtomicBool; SPARES] = [const { AtomicBool::new(false) }; SPARES];

/// The last word of a [`LargerStack`] is a canary, and the rest is the stack.
const STACK_BYTES: usize = LARGER_STACK_BYTES - size_of::<usize>();

/// A larger alternate stack for one thread.
#[derive(Clone, Copy)]
pub(super) struct LargerStack {
    start: usize,
    thread: u32,
}

impl LargerStack {
    /// Maps a stack for the calling thread. Any context.
    fn map() -> Option<Self> {
        // The stack has no guard page, so that the kernel merges it with neighbouring mappings. A
        // process may have only so many mappings.
        let start = os::map(LARGER_STACK_BYTES)?;
        let replacement =
            Self { start: start.as_ptr().expose_provenance(), thread: os::thread_id() };
        // SAFETY: the word is aligned, and in the mapping, which is ours alone.
        unsafe { start.add(STACK_BYTES).cast().write(replacement.canary()) };
        Some(replacement)
    }

    /// Any context.
    fn canary(self) -> usize {
        !self.start ^ (self.thread as usize) << 32
    }

    /// Checks the canary. A stack that the program made may have looked just like Rust's, and the
    /// program may since have unmapped ours in the belief that it was its own. Any context.
    fn is_still_ours(&self) -> bool {
        read_word(self.start + STACK_BYTES) == Some(self.canary())
    }

    /// Makes this the calling thread's alternate stack. Any context, if the caller saves and
    /// restores `errno`.
    fn install(self) -> Option<stack_t> {
        let ss_sp = ptr::with_exposed_provenance_mut(self.start);
        let stack = stack_t { ss_sp, ss_flags: 0, ss_size: STACK_BYTES };
        // SAFETY: the mapping stays until this thread is gone. The kernel refuses to replace a stack
        // that is in use.
        (unsafe { libc::syscall(libc::SYS_sigaltstack, &stack, null_mut::<()>()) } == 0)
            .then_some(stack)
    }

    /// Queues the stack to be unmapped once its thread has ended. That may be long after sampling
    /// stops, because only a thread itself can change its alternate stack.
    pub fn free_with_thread(self) {
        to_free().push(self);
    }
}

fn to_free() -> MutexGuard<'static, Vec<LargerStack>> {
    static TO_FREE: PerProcess<Mutex<Vec<LargerStack>>> = PerProcess::new();
    TO_FREE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Unmaps the queued stacks whose threads have ended. `is_known_alive` saves a system call for each
/// thread that it accepts.
pub(super) fn free_unused(is_known_alive: impl Fn(u32) -> bool) {
    let is_gone =
        |it: &mut LargerStack| !is_known_alive(it.thread) && os::thread_is_gone(it.thread);
    for unused in to_free().extract_if(.., is_gone).filter(LargerStack::is_still_ours) {
        if let Some(start) = NonNull::new(ptr::with_exposed_provenance_mut(unused.start)) {
            // SAFETY: the mapping is still ours, and only that thread used it.
            unsafe { os::unmap(start, LARGER_STACK_BYTES) };
        }
    }
}

/// Replaces the calling thread's alternate stack, if Rust's runtime made it. Returns whether the
/// thread then has enough room.
pub(super) fn make_room_here() -> bool {
    let mut stack = stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: this only fills `stack`.
    unsafe { libc::syscall(libc::SYS_sigaltstack, ptr::null::<()>(), &mut stack) };
    if is_rust_default(&stack)
        && let Some(replacement) = LargerStack::map()
    {
        replacement.free_with_thread();
        stack = replacement.install().unwrap_or(stack);
    }
    is_large_enough(&stack)
}

/// Does what [`make_room_here`] does, from a handler that was given `context`. `replacement` is the
/// thread's larger stack, if it has one. Any context, if the caller saves and restores `errno`.
///
/// The return from a handler restores the alternate stack that is named in its context. We can
/// change our own context, but not that of a handler which we have interrupted. So only the next
/// sample can tell whether the replacement has lasted. If it has not, the same one is installed
/// again.
pub(super) fn make_room_in_handler(
    context: &mut ucontext_t,
    replacement: &mut Option<LargerStack>,
) -> bool {
    let stack = context.uc_stack;
    let is_in_use = arch::stack_pointer(context).wrapping_sub(stack.ss_sp.addr()) < stack.ss_size;
    if !is_in_use && is_rust_default(&stack) {
        *replacement = replacement.filter(LargerStack::is_still_ours).or_else(LargerStack::map);
        context.uc_stack = replacement.and_then(LargerStack::install).unwrap_or(stack);
    }
    is_large_enough(&stack)
}

/// Whether a stack looks as Rust's runtime makes it: of the minimum size, and above a guard page.
/// Any context, if the caller saves and restores `errno`.
fn is_rust_default(stack: &stack_t) -> bool {
    // SAFETY: `getauxval` only searches an array.
    let [frame, page] =
        [libc::AT_MINSIGSTKSZ, libc::AT_PAGESZ].map(|it| unsafe { libc::getauxval(it) } as usize);
    let guard = stack.ss_sp.addr().wrapping_sub(page);
    // SAFETY: `MADV_NORMAL` is the default advice, and is given only for a page that cannot be
    // read. The call fails if the address is unaligned or not mapped.
    let is_mapped =
        || unsafe { libc::syscall(libc::SYS_madvise, guard, page, libc::MADV_NORMAL) } == 0;
    (stack.ss_size, stack.ss_flags) == (frame.max(libc::SIGSTKSZ), 0)
        && read_word(guard).is_none()
        && is_mapped()
}

/// Whether handlers can nest on this stack. A size of zero means that there is no alternate stack,
/// so handlers run on the thread's own. Any context.
fn is_large_enough(stack: &stack_t) -> bool {
    stack.ss_size == 0 || stack.ss_size >= SAFE_SIZE
}
