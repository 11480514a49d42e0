//! Finds the part of the calling thread's own stack that is safe to read directly. Any context.
//!
//! `pthread_getattr_np` allocates and reads `/proc`, so the stack is located by other means: a
//! created thread's from its descriptor (the C library's `struct pthread`), and the main thread's
//! from the auxiliary vector. That says only where the stack may be. Each page is then verified
//! once, from the top down, so a guard page or a gap ends the range. A thread's stack stays mapped
//! while it lives, but only the part above a live frame stays readable: a host may guard a dead
//! page, as Java does.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::arch::{self, syscall};
use super::{PAGE, Registers, WORD, memory};

/// What is known of one thread's stack. It must never be used on another thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StackBounds {
    /// The stack cannot reach below this.
    floor: usize,
    /// Every page of `verified..top` was readable when it was checked.
    verified: usize,
    /// Above every frame, and aligned; zero until the stack is located.
    top: usize,
}

impl StackBounds {
    /// Nothing is known yet. All bits are zero.
    pub const UNKNOWN: StackBounds = StackBounds { floor: 0, verified: 0, top: 0 };

    /// The top of the stack, if `address` is in the stack. If a live frame is at `address`,
    /// everything from there to the top is readable.
    #[inline]
    pub(super) fn top_above(&mut self, address: usize) -> Option<usize> {
        let known = self.verified <= address && address < self.top;
        if known || self.extend_to(address) { Some(self.top) } else { None }
    }

    /// A part of the stack that is readable now and holds `address`, which may be junk.
    pub(super) fn readable_around(&mut self, address: usize) -> Option<Range<usize>> {
        let (top, live) = (self.top_above(address)?, Registers::here().sp & !(WORD - 1));
        if live <= address && self.top_above(live).is_some() {
            return Some(live..top);
        }
        // Either `address` is below our own frame, or we are running on another stack and cannot
        // know which part of this one is live. The host may have protected the page, so ask the
        // kernel.
        let page = address & !(PAGE - 1);
        if memory::is_readable(page) { Some(page..page + PAGE) } else { None }
    }

    /// Verifies the pages down to `address`. False if `address` is not in the stack.
    #[cold]
    fn extend_to(&mut self, address: usize) -> bool {
        if self.top == 0 {
            let stack = match created_stack() {
                Some(stack) => stack,
                None => initial_stack(),
            };
            *self = StackBounds { floor: stack.start, verified: stack.end, top: stack.end };
        }
        if address < self.floor || address >= self.top {
            return false;
        }
        while self.verified > address {
            let page = (self.verified - 1) & !(PAGE - 1);
            if memory::word(page).is_none() {
                return false;
            }
            self.verified = page.max(self.floor);
        }
        true
    }
}

/// The stack of a thread that `pthread_create` made.
///
/// glibc and musl put the descriptor at the top of the stack's block, and keep the block's address
/// and size side by side in it. Their offset is private, so we look for the one pair of words that
/// describes a block ending just above the descriptor.
fn created_stack() -> Option<Range<usize>> {
    /// How many bytes of the descriptor are searched. That reaches the pair in every known layout.
    const SEARCHED: usize = 2048;
    /// The pair's offset in the descriptor, once any thread has found it.
    static FOUND_AT: AtomicUsize = AtomicUsize::new(0);

    // SAFETY: only reads the thread pointer.
    let descriptor = unsafe { libc::pthread_self() } as usize;
    let known = FOUND_AT.load(Relaxed);
    let (mut offset, last) = if known == 0 { (WORD, SEARCHED) } else { (known, known) };
    let mut block = memory::word(descriptor + offset)?;
    while offset <= last {
        let size = memory::word(descriptor + offset + WORD)?;
        if is_block_under(descriptor, block, size) {
            FOUND_AT.store(offset, Relaxed);
            return Some(block..descriptor);
        }
        (block, offset) = (size, offset + WORD);
    }
    None
}

/// Whether `block` and `size` could describe a stack's block that has `descriptor` near its top.
fn is_block_under(descriptor: usize, block: usize, size: usize) -> bool {
    /// The kernel maps nothing lower.
    const LOWEST: usize = 64 << 10;
    block >= LOWEST
        && block < descriptor
        && size > descriptor - block
        && size - (descriptor - block) <= arch::ABOVE_DESCRIPTOR
}

/// The stack that the process started on. It is never unmapped, and the kernel keeps a gap below it.
fn initial_stack() -> Range<usize> {
    /// Stands in for an unlimited stack.
    const LARGEST: u64 = 1 << 30;

    let mut limit = [LARGEST; 2];
    let arguments = [0, libc::RLIMIT_STACK as usize, 0, &raw mut limit as usize, 0, 0];
    // SAFETY: `limit` is laid out as an `rlimit64`. `getauxval` only searches an array, and leaves
    // `errno` alone when it finds the entry, as it does this one.
    let top = unsafe {
        syscall(libc::SYS_prlimit64, &arguments);
        // The kernel puts these random bytes on the stack, above the first frame.
        libc::getauxval(libc::AT_RANDOM) as usize & !(WORD - 1)
    };
    top.saturating_sub(limit[0].min(LARGEST) as usize)..top
}

/// Whether the caller runs on the alternate signal stack. It makes a system call.
pub(crate) fn is_on_alternate_stack() -> bool {
    alternate_top_above(Registers::here().sp).is_some()
}

/// The top of the alternate signal stack, if the live frame at `sp` is on it. Some hosts count a
/// guard page as part of that stack, so only what is above a live frame is certain to be readable.
#[cold]
pub(super) fn alternate_top_above(sp: usize) -> Option<usize> {
    let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: only fills `stack`.
    unsafe { syscall(libc::SYS_sigaltstack, &[0, &raw mut stack as usize, 0, 0, 0, 0]) };
    let bottom = stack.ss_sp as usize;
    if sp.wrapping_sub(bottom) < stack.ss_size { bottom.checked_add(stack.ss_size) } else { None }
}
