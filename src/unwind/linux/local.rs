//! Walks the whole of the calling thread's stack. Any context.

use super::bounds::{self, StackBounds};
use super::step::{StackMemory, follow_rules};
use super::{Registers, WORD, memory, unloadable};
use crate::unwind::{Frame, Origin};

/// Writes the stack at `regs` into `frames`, leaf first, and gives how many frames that is.
/// Any context.
///
/// `frames` has room for the depth limit and one more: a stack that is cut short for any reason
/// ends in [`Frame::TRUNCATED`], and the leaf is always kept.
///
/// # Safety
///
/// `bounds` has been used on no other thread. With [`Origin::Here`], `regs` come from
/// [`Registers::here`] in a frame of this thread that is still live.
#[inline(never)]
pub(crate) unsafe fn walk(
    regs: &Registers,
    origin: Origin,
    bounds: &mut StackBounds,
    frames: &mut [Frame],
) -> usize {
    let mut attempts = 0;
    loop {
        // SAFETY: the caller's promises are the same.
        let mut stack = unsafe { LocalStack::new(regs, origin, bounds) };
        let mut outcome = follow_rules(regs.pc, regs.sp, &mut stack, frames);
        attempts += 1;
        if !outcome.unloadable
            // SAFETY: a walk that has not strayed began at a live frame.
            || unsafe { unloadable::verify(&mut outcome, frames, !stack.has_strayed) }
            || attempts == unloadable::ATTEMPTS
        {
            return outcome.frames;
        }
    }
}

/// The calling thread's stack, which is read directly where that is known to be safe.
struct LocalStack<'a> {
    bounds: &'a mut StackBounds,
    /// `words` words from the aligned address `low` may be read directly.
    low: usize,
    words: usize,
    regs: &'a Registers,
    /// False while the walk has only gone up the thread's own stack from a live frame. Beyond a
    /// signal frame or a frame without a table, and off that stack, the registers may be junk, so the
    /// frames that they lead to are not known to be live.
    has_strayed: bool,
}

impl<'a> LocalStack<'a> {
    /// # Safety
    ///
    /// As for [`walk`].
    #[inline]
    unsafe fn new(regs: &'a Registers, origin: Origin, bounds: &'a mut StackBounds) -> Self {
        let mut stack = Self { bounds, low: 0, words: 0, regs, has_strayed: true };
        // Everything above a live frame may be read directly.
        if matches!(origin, Origin::Here) {
            if let Some(top) = stack.bounds.top_above(regs.sp) {
                stack.open(regs.sp, top);
                stack.has_strayed = false;
            } else if let Some(top) = bounds::alternate_top_above(regs.sp) {
                stack.open(regs.sp, top);
            }
        }
        stack
    }

    /// Allows direct reads of `low..top`, which is readable.
    #[inline]
    fn open(&mut self, low: usize, top: usize) {
        if low.is_multiple_of(WORD) {
            (self.low, self.words) = (low, (top - low) / WORD);
        }
    }

    /// Reads a word that is not known to be readable: one on a fiber's stack, in a part of our own
    /// stack that is not above a live frame, or at a junk address.
    #[cold]
    fn word_elsewhere(&mut self, address: usize) -> Option<usize> {
        self.has_strayed = true;
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let Some(part) = self.bounds.readable_around(address) else { return memory::word(address) };
        self.open(part.start, part.end);
        // SAFETY: the address is aligned, and in a readable part of this thread's stack.
        Some(unsafe { (address as *const usize).read_volatile() })
    }
}

impl StackMemory for LocalStack<'_> {
    #[inline]
    fn word(&mut self, address: usize) -> Option<usize> {
        // The rotation makes a misaligned address huge, so that one comparison checks everything.
        let slot = address.wrapping_sub(self.low).rotate_right(WORD.ilog2());
        if slot >= self.words {
            return self.word_elsewhere(address);
        }
        // SAFETY: the address is aligned, and in the range that `open` was told is readable.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    #[inline]
    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        Some(self.regs.fp)
    }

    #[inline]
    fn link(&mut self) -> Option<usize> {
        self.has_strayed = true;
        super::arch::link_register(self.regs)
    }

    #[inline]
    fn switch_stack(&mut self) {
        self.has_strayed = true;
    }

    #[inline]
    fn allow_step_without_table(&mut self) -> bool {
        self.has_strayed = true;
        true
    }
}
