//! Tells whether the calling thread has the same stack as at an earlier moment, without unwinding.
//! Making a [`Fingerprint`] allocates, so it must not be done in a signal handler.
//!
//! A walk depends only on its first registers and on the stack slots that it reads. If none of those
//! has changed, it would find the same frames.

use std::cell::Cell;

use super::step::{StackMemory, follow_rules};
use super::{Registers, StackBounds, WORD};
use crate::unwind::Frame;

/// The slots are compared this many at a time. The last group is padded by repeating its last slot.
const GROUP: usize = 4;

thread_local! {
    /// Kept because finding them takes a system call for each page.
    static BOUNDS: Cell<StackBounds> = const { Cell::new(StackBounds::UNKNOWN) };
}

/// The address of a stack slot, and the word that was in it.
type Slot = (usize, usize);

/// Everything that one walk depended on.
pub(crate) struct Fingerprint {
    pc: usize,
    sp: usize,
    /// The frame pointer register, if the walk used it.
    fp: Option<usize>,
    /// In the order in which they were read.
    slots: Box<[[Slot; GROUP]]>,
}

impl Fingerprint {
    /// Walks at most `depth` frames. `None` if the stack is not the thread's own, cannot be followed,
    /// or has a frame in a library that another could replace.
    ///
    /// # Safety
    /// `regs` come from [`Registers::here`] in a frame of this thread that is still live.
    pub unsafe fn new(regs: &Registers, depth: usize) -> Option<Self> {
        let mut bounds = BOUNDS.get();
        let top = bounds.top_above(regs.sp);
        BOUNDS.set(bounds);
        let top = top?;
        let mut stack = LoggedStack { regs, top, fp: None, slots: Vec::new() };
        let mut frames = vec![Frame::TRUNCATED; depth + 1];
        let outcome = follow_rules(regs.pc, regs.sp, &mut stack, &mut frames);
        // A stack may be cut short only by the depth limit.
        let is_whole =
            outcome.frames > depth || frames[..outcome.frames].last() != Some(&Frame::TRUNCATED);
        let LoggedStack { fp, slots, .. } = stack;
        let pad = |group: &[Slot]| std::array::from_fn(|at| group[at.min(group.len() - 1)]);
        let slots = slots.chunks(GROUP).map(pad).collect();
        (is_whole && !outcome.unloadable).then_some(Self { pc: regs.pc, sp: regs.sp, fp, slots })
    }

    /// Whether a walk from `regs` would find the same frames. Any context.
    ///
    /// # Safety
    /// `regs` come from [`Registers::here`] in a frame of this thread that is still live.
    #[inline(always)]
    pub unsafe fn matches(&self, regs: &Registers) -> bool {
        // SAFETY: a slot is read only if all before it are unchanged. So it is one that a walk from
        // `regs` would read, in a live frame of this thread.
        let is_unchanged =
            |&(at, word): &Slot| unsafe { (at as *const usize).read_volatile() == word };
        self.sp == regs.sp
            && self.pc == regs.pc
            && self.fp.is_none_or(|fp| fp == regs.fp)
            && self.slots.iter().all(|group| group.iter().all(is_unchanged))
    }
}

/// The thread's own stack, from a live frame up to `top`, and a log of what was read from it.
struct LoggedStack<'a> {
    regs: &'a Registers,
    top: usize,
    fp: Option<usize>,
    slots: Vec<Slot>,
}

impl StackMemory for LoggedStack<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) || !(self.regs.sp..self.top).contains(&address) {
            return None;
        }
        // SAFETY: the address is aligned, and between a live frame and the top of its stack.
        let word = unsafe { (address as *const usize).read_volatile() };
        self.slots.push((address, word));
        Some(word)
    }

    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        self.fp = Some(self.regs.fp);
        self.fp
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    /// Whether this stack is that of the first call.
    #[inline(never)]
    fn is_first(first: &mut Option<Fingerprint>) -> bool {
        let regs = Registers::here();
        // SAFETY: the registers are this frame's.
        black_box(unsafe {
            first.get_or_insert_with(|| Fingerprint::new(&regs, 3).unwrap()).matches(&regs)
        })
    }

    #[test]
    fn one_other_return_address_at_the_same_depth_is_another_stack() {
        #[inline(never)]
        fn middle(first: &mut Option<Fingerprint>) -> bool {
            black_box(is_first(first))
        }
        #[inline(never)]
        fn both(first: &mut Option<Fingerprint>) -> [bool; 2] {
            black_box([middle(first), middle(first)])
        }
        crate::unwind::modules::refresh();
        let mut first = None;
        for _ in 0..black_box(3) {
            assert_eq!(both(&mut first), [true, false]);
        }
    }
}
