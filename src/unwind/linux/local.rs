//! Walks the calling thread's stack, and logs the slots that the result depends on as [`Probe`]s,
//! by which `buffer::stack_cache` recognizes the stack next time. Any context.

use super::bounds::{self, StackBounds};
use super::step::{StackMemory, follow_rules};
use super::unloadable::{self, ModuleCheck, UnloadableModules};
use super::{Registers, WORD, memory};
use crate::unwind::{Frame, Origin, Probe, Walk, WalkInputs};

/// Writes the stack at `regs` into `frames`, leaf first. Any context.
///
/// `frames` has room for the depth limit and one more: a stack that is cut short for any reason
/// ends in [`Frame::TRUNCATED`], and the leaf is always kept.
///
/// The result has [`WalkInputs`] if the walk began at [`Origin::Here`], ended at the root or the depth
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
    let mut stack =
        LocalStack { bounds, low: 0, words: 0, regs: &regs, probes, log: ReadLog::EMPTY };
    let mut attempts = 0;
    loop {
        stack.start_at(regs.sp, here);
        let mut outcome = follow_rules(regs.pc, regs.sp, &mut stack, frames);
        let mut modules = Some(UnloadableModules::NONE);
        if outcome.unloadable {
            attempts += 1;
            // Beyond a signal frame or off our own stack the registers may be junk, so the frames
            // that they lead to are not known to be live.
            let live = here && !stack.log.is_uncacheable;
            // SAFETY: `live` is true only with `Origin::Here`, for which the caller passes the
            // registers of a live frame.
            modules = match unsafe { unloadable::verify(&mut outcome, frames, live) } {
                ModuleCheck::Loaded(modules) => modules,
                ModuleCheck::Stale if attempts < unloadable::ATTEMPTS => continue,
                ModuleCheck::Stale => None,
            };
        }
        let inputs = if here && outcome.whole { stack.inputs(modules) } else { None };
        return Walk { frames: outcome.frames, inputs };
    }
}

/// The calling thread's stack, which is read directly where that is known to be safe.
struct LocalStack<'a> {
    bounds: &'a mut StackBounds,
    /// `words` words from the aligned address `low` may be read directly.
    low: usize,
    words: usize,
    regs: &'a Registers,
    probes: &'a mut [Probe],
    log: ReadLog,
}

/// What the walk has depended on so far.
struct ReadLog {
    /// How many slots were read. This may exceed the length of `probes`.
    reads: usize,
    /// The bitwise or of the slots' numbers, which tells whether they all fit in a probe's 16 bits.
    slot_bits: usize,
    uses_fp: bool,
    /// Whether the walk used something that probes cannot describe: memory outside the stack above
    /// its first stack pointer, a signal frame, or the link register.
    is_uncacheable: bool,
}

impl ReadLog {
    const EMPTY: ReadLog =
        ReadLog { reads: 0, slot_bits: 0, uses_fp: false, is_uncacheable: false };
}

impl LocalStack<'_> {
    /// Begins a walk. If the frame at `sp` is `live`, everything above it may be read directly.
    #[inline]
    fn start_at(&mut self, sp: usize, live: bool) {
        (self.log, self.words) = (ReadLog::EMPTY, 0);
        if live && let Some(top) = self.bounds.top_above(sp) {
            self.open(sp, top);
        } else {
            self.log.is_uncacheable = true;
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
        self.log.is_uncacheable = true;
        if !address.is_multiple_of(WORD) {
            return None;
        }
        let Some(part) = self.bounds.readable_around(address) else { return memory::word(address) };
        self.open(part.start, part.end);
        // SAFETY: the address is aligned, and in a readable part of this thread's stack.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    #[inline]
    fn inputs(&self, modules: Option<UnloadableModules>) -> Option<WalkInputs> {
        let ReadLog { reads, slot_bits, uses_fp, is_uncacheable } = self.log;
        if is_uncacheable || reads > self.probes.len() || slot_bits > u16::MAX as usize {
            return None;
        }
        Some(WalkInputs { probes: reads, uses_fp, modules: modules? })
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
        let value = unsafe { (address as *const usize).read_volatile() };
        if self.log.reads < self.probes.len() {
            self.probes[self.log.reads] = Probe::new(slot, value);
        }
        self.log.reads += 1;
        self.log.slot_bits |= slot;
        Some(value)
    }

    #[inline]
    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        self.log.uses_fp = true;
        Some(self.regs.fp)
    }

    #[inline]
    fn link(&mut self) -> Option<usize> {
        self.log.is_uncacheable = true;
        super::arch::link_register(self.regs)
    }

    #[inline]
    fn cross_signal(&mut self) {
        self.log.is_uncacheable = true;
    }
}
