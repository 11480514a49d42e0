//! Finds the function that a tail call has taken off the stack. Any context.
//!
//! A function whose last act is a call jumps to the callee, and no later walk can see it. So a
//! [`Mark`] is set while the function still runs. That must be cheap, so it only copies the
//! registers and the top few words of the stack. If the stack of that moment is needed later, it is
//! walked from the copy, and beyond the copy from the stack itself, where the callers' frames have
//! not changed.
//!
//! The marked function may instead have returned, and its caller gone on to call another. The two
//! stacks look the same in both cases, so a function is put back only if the machine code confirms
//! the tail call.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::instruction::Call;
use super::step::{StackMemory, follow_rules};
use super::{PAGE, Registers, StackBounds, WORD, arch, exits, inspect, memory};
use crate::hash;
use crate::unwind::Frame;

/// The copy must hold the frames that will have returned by the time it is used: that of the hook
/// which sets the mark, and those of two or three small wrappers around it. Unoptimized, the hook's
/// frame alone is large.
const COPIED_WORDS: usize = if cfg!(unoptimized) { 64 } else { 10 };

/// How many frames from the leaf of the marked stack are looked at.
const MARKED_FRAMES: usize = 8;

/// How many frames from the leaf of the later stack are looked at. That stack begins with the
/// profiler's own frames.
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
        // SAFETY: this frame is live, and the caller vouches for the thread.
        unsafe { self.set_at(pc, sp, fp) };
    }

    /// # Safety
    /// As for [`set`](Self::set), and the registers are those of a live frame of this thread.
    #[inline(always)]
    pub unsafe fn set_at(&self, pc: usize, sp: usize, fp: usize) {
        // A fiber's first frame may be empty, so only the byte below `sp` is sure to be mapped.
        if sp.wrapping_sub(1) % PAGE < PAGE - COPIED_WORDS * WORD {
            // SAFETY: the words are in the page of a live frame.
            unsafe { self.copy(pc, sp, fp) };
        } else {
            self.set_across_pages(pc, sp, fp);
        }
    }

    /// The case of [`set`](Self::set) in which the copy would cross into the next page. It finishes
    /// the work itself, so that `set` need not save registers around the call.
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
        // SAFETY: the caller guarantees that `COPIED_WORDS` words are readable at `sp`, and `words`
        // has that size.
        unsafe { arch::copy::<{ COPIED_WORDS * WORD }>(sp, self.words.as_ptr().cast()) };
    }

    /// Exchanges two marks of one thread.
    pub fn swap(&self, other: &Self) {
        self.pc.swap(&other.pc);
        self.sp.swap(&other.sp);
        self.fp.swap(&other.fp);
        self.words.swap(&other.words);
        self.bounds.swap(&other.bounds);
    }

    /// The frame that is missing from `later`, a stack of this thread, and the index that it should
    /// have there.
    ///
    /// The candidate is the marked stack's frame just inside the innermost call that both stacks
    /// have. It is missing if its function has left by a tail call.
    ///
    /// Without `hook`, the mark was set in a hook's own frame, in a library of hooks. With it, the mark
    /// was set in the frame that called a hook, and `hook` is in the one that `later` was taken in.
    ///
    /// # Safety
    /// The mark has been used on no other thread.
    #[inline(never)]
    pub unsafe fn lost_caller(
        &self,
        later: &[Frame],
        hook: Option<usize>,
    ) -> Option<(usize, Frame)> {
        if self.pc.get() == 0 {
            return None;
        }
        let marked = self.walk(Reach::LiveStack);
        let later = &later[..later.len().min(LATER_FRAMES)];
        let index_in_later = |frame| later.iter().position(|&other| other == frame);
        let (common, index) = (1..marked.len())
            .filter(|&at| marked[at] != Frame::TRUNCATED)
            .find_map(|at| Some((at, index_in_later(marked[at])?)))?;
        let (then, now) = (marked[common - 1], *later.get(index.checked_sub(1)?)?);
        // The candidate would be the marked stack's leaf. That is the hook, which has returned.
        if common == 1 && hook.is_none() {
            return None;
        }
        let caller = marked[common];
        let hooks = marked[0].module();
        let is_in_hooks = hook.is_none() && now.module() == hooks && then.module() != hooks;
        let is_copied = self.walk(Reach::Copy)[common] == caller;
        let candidate = Candidate { caller, then, now, is_in_hooks, is_copied, hook };
        candidate.is_tail_call().then_some((index, then))
    }

    /// The marked stack, padded with [`Frame::TRUNCATED`].
    fn walk(&self, reach: Reach) -> [Frame; MARKED_FRAMES + 1] {
        let mut frames = [Frame::TRUNCATED; MARKED_FRAMES + 1];
        follow_rules(self.pc.get(), self.sp.get(), &mut MarkedStack(self, reach), &mut frames);
        frames
    }
}

/// How far a walk of the marked stack reads.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Copy,
    LiveStack,
}

struct MarkedStack<'a>(&'a Mark, Reach);

impl StackMemory for MarkedStack<'_> {
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let words: &Cell<[usize]> = &self.0.words;
        let index = address.checked_sub(self.0.sp.get())? / WORD;
        if let Some(copied) = words.as_slice_of_cells().get(index) {
            return Some(copied.get());
        }
        if self.1 == Reach::Copy {
            return None;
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

/// A possible tail call: just inside `caller`, the marked stack has `then` and the later stack has
/// `now`.
struct Candidate {
    caller: Frame,
    then: Frame,
    now: Frame,
    /// Whether `now` is in a library of hooks, and `then` is not.
    is_in_hooks: bool,
    /// Whether `caller` came from the copy, and not from the stack as it is now.
    is_copied: bool,
    hook: Option<usize>,
}

impl Candidate {
    /// Reading the code and the unwind tables takes microseconds, so answers are remembered.
    fn is_tail_call(&self) -> bool {
        /// Each entry is a candidate's hash, with the answer in place of its lowest bit.
        static ANSWERS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

        let callees = hash::mix(self.then.to_bits(), self.now.to_bits());
        let flags = u64::from(self.is_copied) | u64::from(self.hook.is_some()) << 1;
        let key =
            hash::mix(callees ^ flags ^ u64::from(self.is_in_hooks) << 2, self.caller.to_bits());
        let entry = &ANSWERS[(key >> 32) as usize % ANSWERS.len()];
        let known = entry.load(Relaxed);
        if known | 1 == key | 1 {
            return known & 1 != 0;
        }
        // Without an answer, the stack is left as it is.
        let Some(answer) = self.examine() else { return false };
        entry.store(key & !1 | u64::from(answer), Relaxed);
        answer
    }

    /// Decides from the machine code. `None` if the code or its unwind tables cannot be read.
    #[cold]
    fn examine(&self) -> Option<bool> {
        let function =
            |frame: Frame| Some(inspect::unwind_info(frame.address() as usize)?.function);
        let (then, now) = (function(self.then)?, function(self.now)?);
        // Code that already has a frame at its first instruction is the cold part of some function,
        // not a function that can be called.
        if then == now || exits::has_frame_at(now.start) {
            return Some(false);
        }
        // Profiles leave out the frames of hooks. If the later stack has only such frames inside
        // `caller`, and `caller` came from the copy, then the stack that the profile shows is a part
        // of the marked stack, and so really existed.
        let is_in_hook = self.is_in_hooks || self.hook.is_some_and(|hook| now.contains(&hook));
        let is_marked_stack = is_in_hook && self.is_copied;
        let may_call_it = match inspect::call_returning_to(self.caller.address() as usize + 1)? {
            // Every call from here enters the marked function, so only a jump can have left it.
            Call::To(target) if exits::through_stub(target) == then.start => return Some(true),
            Call::To(target) => is_marked_stack || exits::leads_to(target, then.start),
            Call::Computed => true,
        };
        // This call can lead to several functions, and may have been made since the mark. So the
        // marked function must have a way to the later one, and must not have returned instead.
        let is_linked = may_call_it && exits::leads_to(then.start, now.start);
        Some(is_linked && (is_marked_stack || exits::never_returns(then)))
    }
}
