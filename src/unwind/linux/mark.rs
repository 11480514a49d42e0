//! Finds the function that a tail call has taken off the stack. Any context.
//!
//! A function whose last act is a call jumps there, and no later walk can see it. A [`Mark`] is set
//! while the function still runs. It must be cheap, so it only copies the registers and the top few
//! words of the stack. If they are needed, the stack of that moment is walked later: from the copy,
//! and beyond the copy from the stack itself, where the callers' frames have not changed.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::trace::{Stack, trace};
use super::{PAGE, Registers, StackBounds, WORD, arch, memory, remote};
use crate::hash;
use crate::unwind::Frame;

/// The copy holds the frames that will have returned: the hook's that sets the mark, and those of
/// two or three small wrappers around it. Unoptimized, the hook's frame alone is large.
const COPIED_WORDS: usize = if cfg!(unoptimized) { 64 } else { 10 };

/// How many frames from the leaf of the marked stack are looked at.
const MARKED_FRAMES: usize = 8;

/// How many from the leaf of the later stack are, which begins with the profiler's own.
const LATER_FRAMES: usize = 24;

/// The top of a thread's stack at some earlier moment. Zeros are a mark that was never set.
#[derive(Debug)]
pub(crate) struct Mark {
    pc: Cell<usize>,
    sp: Cell<usize>,
    fp: Cell<usize>,
    words: Cell<[usize; COPIED_WORDS]>,
    bounds: Cell<StackBounds>,
}

impl Mark {
    pub const fn new() -> Self {
        Self {
            pc: Cell::new(0),
            sp: Cell::new(0),
            fp: Cell::new(0),
            words: Cell::new([0; COPIED_WORDS]),
            bounds: Cell::new(StackBounds::UNKNOWN),
        }
    }

    /// Marks the stack of the function that this is inlined into.
    ///
    /// # Safety
    /// Here and in [`lost_caller`](Self::lost_caller), the mark has been used on no other thread.
    #[inline(always)]
    pub unsafe fn set(&self) {
        let Registers { pc, sp, fp, .. } = Registers::here();
        if sp % PAGE <= PAGE - COPIED_WORDS * WORD {
            // SAFETY: the words are in the page of a live frame.
            unsafe { self.copy(pc, sp, fp) };
        } else {
            self.set_across_pages(pc, sp, fp);
        }
    }

    /// This does all the rest, so that the usual case saves no registers for the call.
    #[cold]
    #[inline(never)]
    fn set_across_pages(&self, pc: usize, sp: usize, fp: usize) {
        let mut bounds = self.bounds.get();
        match bounds.top_above(sp) {
            // SAFETY: the words are between a live frame and the top of this thread's stack.
            Some(top) if top - sp >= COPIED_WORDS * WORD => unsafe { self.copy(pc, sp, fp) },
            _ => self.pc.set(0),
        }
        self.bounds.set(bounds);
    }

    /// # Safety
    /// [`COPIED_WORDS`] are readable at `sp`.
    #[inline(always)]
    unsafe fn copy(&self, pc: usize, sp: usize, fp: usize) {
        self.pc.set(pc);
        self.sp.set(sp);
        self.fp.set(fp);
        // SAFETY: the caller's promise, and `words` has that size.
        unsafe { arch::copy::<{ COPIED_WORDS * WORD }>(sp, self.words.as_ptr().cast()) };
    }

    /// The frame that is missing from `later`, a stack of this thread, and the index that it should
    /// have there.
    ///
    /// The first frame that both stacks have is a call that has not returned since the mark. If the
    /// two are in different functions just inside that call, the marked one has left by a tail call.
    #[inline(never)]
    pub unsafe fn lost_caller(&self, later: &[Frame]) -> Option<(usize, Frame)> {
        if self.pc.get() == 0 {
            return None;
        }
        let mut marked = [Frame::TRUNCATED; MARKED_FRAMES + 1];
        let count = trace(self.pc.get(), self.sp.get(), &mut MarkedStack(self), &mut marked).frames;
        let later = &later[..later.len().min(LATER_FRAMES)];
        let index_in_later = |frame| later.iter().position(|&other| other == frame);
        let (common, index) = (1..count)
            .filter(|&at| marked[at] != Frame::TRUNCATED)
            .find_map(|at| Some((at, index_in_later(marked[at])?)))?;
        let (then, now) = (marked[common - 1], *later.get(index.checked_sub(1)?)?);
        // The marked stack's leaf is the hook, which has returned.
        (common > 1 && !are_in_one_function(then, now)).then_some((index, then))
    }
}

struct MarkedStack<'a>(&'a Mark);

impl Stack for MarkedStack<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let words: &Cell<[usize]> = &self.0.words;
        let index = address.checked_sub(self.0.sp.get())? / WORD;
        if let Some(copied) = words.as_slice_of_cells().get(index) {
            return Some(copied.get());
        }
        let mut bounds = self.0.bounds.get();
        let is_readable = bounds.readable_around(address).is_some();
        self.0.bounds.set(bounds);
        match is_readable {
            // SAFETY: the address is aligned, and in a readable part of this thread's stack.
            true => Some(unsafe { (address as *const usize).read_volatile() }),
            false => memory::word(address),
        }
    }

    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        Some(self.0.fp.get())
    }
}

/// Reading the unwind tables takes microseconds, so answers are remembered.
fn are_in_one_function(first: Frame, second: Frame) -> bool {
    /// Each entry is a pair's hash, with the answer in place of its lowest bit.
    static ANSWERS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

    if first.module() != second.module() {
        return false;
    }
    let pair = hash::mix(first.to_bits(), second.to_bits());
    let entry = &ANSWERS[(pair >> 32) as usize % ANSWERS.len()];
    let known = entry.load(Relaxed);
    if known | 1 == pair | 1 {
        return known & 1 != 0;
    }
    // Without an answer, the stack is left as it is.
    let Some(description) = remote::describe(first.address() as usize) else { return true };
    let answer = description.function.contains(&(second.address() as usize));
    entry.store(pair & !1 | u64::from(answer), Relaxed);
    answer
}
