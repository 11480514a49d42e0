//! Walks the calling thread's stack, and logs the slots that the result depends on. Any context.

use super::bounds::{self, StackBounds};
use super::trace::{Stack, trace};
use super::unloadable::{self, Unloadable, Verdict};
use super::{Registers, WORD, memory};
use crate::unwind::{Frame, Origin, Probe, Replay, Walk};

/// Writes the stack at `regs` into `frames`, leaf first. Any context.
///
/// `frames` has room for the depth limit and one more: a stack that is cut short for any reason
/// ends in [`Frame::TRUNCATED`], and the leaf is always kept.
///
/// The result has [`Replay`] if the walk began at [`Origin::Here`], ended at the root or the depth
/// limit, crossed no signal frame, and read only slots of the thread's own stack that fit in
/// `probes`.
///
/// # Safety
///
/// `bounds` has been used on no other thread. With [`Origin::Here`], `regs` come from
/// [`Registers::here`] in a frame of this thread that is still live.
pub(crate) unsafe fn walk(
    regs: Registers,
    origin: Origin,
    bounds: &mut StackBounds,
    frames: &mut [Frame],
    probes: &mut [Probe],
) -> Walk {
    let here = matches!(origin, Origin::Here);
    let mut stack = OwnStack { bounds, low: 0, words: 0, regs: &regs, probes, log: Log::EMPTY };
    let mut attempts = 0;
    loop {
        stack.start_at(regs.sp, here);
        let mut trace = trace(regs.pc, regs.sp, &mut stack, frames);
        let mut modules = Some(Unloadable::NONE);
        if trace.unloadable {
            attempts += 1;
            // Beyond a signal frame or off our own stack the registers may be junk, so the frames
            // that they lead to are not known to be live.
            let live = here && !stack.log.strayed;
            // SAFETY: `live` is true only with `Origin::Here`, for which the caller passes the
            // registers of a live frame.
            modules = match unsafe { unloadable::verify(&mut trace, frames, live) } {
                Verdict::Loaded(modules) => modules,
                Verdict::Stale if attempts < unloadable::ATTEMPTS => continue,
                Verdict::Stale => None,
            };
        }
        let replay = if here && trace.whole { stack.replay(modules) } else { None };
        return Walk { frames: trace.frames, replay };
    }
}

/// The calling thread's stack, which is read directly where that is known to be safe.
struct OwnStack<'a> {
    bounds: &'a mut StackBounds,
    /// `words` words from the aligned address `low` may be read directly.
    low: usize,
    words: usize,
    regs: &'a Registers,
    probes: &'a mut [Probe],
    log: Log,
}

/// What the walk has depended on so far.
struct Log {
    /// How many slots were read. This may exceed the length of `probes`.
    reads: usize,
    /// The bitwise or of the slots' numbers, which tells whether they all fit in a probe's 16 bits.
    reach: usize,
    uses_fp: bool,
    /// Whether the walk used something that probes cannot describe: memory outside the stack above
    /// its first stack pointer, a signal frame, or the link register.
    strayed: bool,
}

impl Log {
    const EMPTY: Log = Log { reads: 0, reach: 0, uses_fp: false, strayed: false };
}

impl OwnStack<'_> {
    /// Begins a walk. If the frame at `sp` is `live`, everything above it may be read directly.
    #[inline]
    fn start_at(&mut self, sp: usize, live: bool) {
        (self.log, self.words) = (Log::EMPTY, 0);
        if live && let Some(top) = self.bounds.top_above(sp) {
            self.open(sp, top);
        } else {
            self.log.strayed = true;
            if live && let Some(top) = bounds::alternate_top_above(sp) {
                self.open(sp, top);
            }
        }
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
        self.log.strayed = true;
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let Some(part) = self.bounds.readable_around(address) else { return memory::word(address) };
        self.open(part.start, part.end);
        // SAFETY: the address is aligned, and in a readable part of this thread's stack.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    #[inline]
    fn replay(&self, modules: Option<Unloadable>) -> Option<Replay> {
        let Log { reads, reach, uses_fp, strayed } = self.log;
        if strayed || reads > self.probes.len() || reach > u16::MAX as usize {
            return None;
        }
        Some(Replay { probes: reads, uses_fp, modules: modules? })
    }
}

impl Stack for OwnStack<'_> {
    #[inline]
    fn word(&mut self, address: usize) -> Option<usize> {
        // The rotation makes a misaligned address huge, so that one comparison checks everything.
        let slot = address.wrapping_sub(self.low).rotate_right(WORD.ilog2());
        if slot >= self.words {
            return self.word_elsewhere(address);
        }
        // SAFETY: the address is aligned, and in the range that `open` was told is readable.
        let value = unsafe { (address as *const usize).read_volatile() };
        if self.log.reads < self.probes.len() {
            self.probes[self.log.reads] = Probe::new(slot, value);
        }
        self.log.reads += 1;
        self.log.reach |= slot;
        Some(value)
    }

    #[inline]
    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        self.log.uses_fp = true;
        Some(self.regs.fp)
    }

    #[inline]
    fn link(&mut self) -> Option<usize> {
        self.log.strayed = true;
        super::arch::link_register(&self.regs)
    }

    #[inline]
    fn cross_signal(&mut self) {
        self.log.strayed = true;
    }
}
