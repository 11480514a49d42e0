//! Unwinds from the leaf until the walk joins the last stack. Any context.
//!
//! This walk reads only the live part of the thread's own stack, and gives up on anything else. Most
//! frames have a [plain](Rule::is_plain) rule, and take about twenty instructions.

use super::kept::{KeptStack, ReturnAddress};
use super::side_reads::SideReads;
use crate::unwind::Frame;
use crate::unwind::platform::rule::{HAS_LINK, Rule};
use crate::unwind::platform::step::{self, Cursor, StackMemory};
use crate::unwind::platform::{Registers, WORD, arch, cache};

/// A frame that the walk has found, and the rule by which it left it.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub place: ReturnAddress,
    pub frame: Frame,
    pub rule: Rule,
}

/// Where a walk ended.
#[derive(Clone, Copy)]
pub(super) enum End {
    /// At the kept frame with this number, which it found at this place.
    Joined(usize, ReturnAddress),
    Root,
    DepthLimit,
    /// At a frame whose caller could not be found.
    Broken,
    /// It would have to leave the live stack or go down it, or the rule cache changed meanwhile. Its
    /// steps are of no use.
    GaveUp,
}

/// The outcome of [`walk`].
pub(super) struct Changes<'a> {
    pub end: End,
    /// Leaf first.
    pub steps: &'a [Step],
    /// Whether some rule is right only if its module is still loaded.
    pub is_unloadable: bool,
}

/// Walks until it joins one of the outer `intact` frames of `kept`, or else to the stack's end.
/// `room` is as long as the depth limit.
///
/// # Safety
///
/// `regs.sp` is aligned, and the stack is readable from there to [`KeptStack::top`], which is higher.
/// `intact` is at most what `kept` has just counted.
#[inline(always)]
pub(super) unsafe fn walk<'a>(
    regs: &Registers,
    (kept, intact): (&KeptStack<'_>, usize),
    side_reads: &mut SideReads<'_>,
    room: &'a mut [Step],
) -> Changes<'a> {
    let (batch, depth, all) = (cache::Batch::begin(), room.len(), room.as_mut_ptr_range());
    let mut place = ReturnAddress::new(regs.sp - WORD, regs.sp - WORD, regs.pc.wrapping_add(1));
    // `joined` is the innermost kept frame that the walk could still join, and `goal` is its slot.
    let (mut next_step, mut rules, mut joined) = (all.start, 0, intact);
    let mut stack = LiveStack::new(regs, kept.top(), side_reads);
    // SAFETY: the steps before `next_step` have been written, and the loop ends when they fill the
    // room. `joined` only goes down from `intact`, and not below zero, whose slot is the top. Any rule
    // leads to a return address that is aligned, above the slot before, and not above its own slot. It
    // is read only if that is below the top.
    unsafe {
        let steps_before = |end: *mut Step| {
            std::slice::from_raw_parts(all.start.cast_const(), end.offset_from_unsigned(all.start))
        };
        let mut goal = kept.slot(joined);
        let end = loop {
            if next_step == all.end {
                break End::DepthLimit;
            }
            let next = arch::strip(place.word);
            let (frame, rule) = match batch.get_primary(next) {
                Some(found) => found,
                None if step::may_be_code(next) => step::look_up_slow(next - 1),
                None => break End::Broken,
            };
            next_step.write(Step { place, frame, rule });
            (next_step, rules) = (next_step.add(1), rules | rule.0);
            if rule.is_plain() {
                let slot = place.slot() + rule.plain_offset();
                place = ReturnAddress::new(slot, slot - rule.return_distance(), 0);
            } else {
                match stack.step(steps_before(next_step)) {
                    Ok(caller) => place = caller,
                    Err(end) => break end,
                }
            }
            if place.slot() >= goal {
                if place.slot() >= kept.top() {
                    break End::GaveUp;
                }
                while kept.slot(joined) < place.slot() {
                    joined -= 1;
                }
                if kept.slot(joined) == place.slot() {
                    let inner = steps_before(next_step);
                    // Without a link register the return address is in the slot, so it has been
                    // compared.
                    if (!HAS_LINK || kept.has_return_address(joined, place.read().word))
                        && kept.has_room(inner.len() + joined, depth)
                        && stack.has_needed_fp(inner, place.slot())
                    {
                        break End::Joined(joined, place.read());
                    }
                    joined -= 1;
                }
                goal = kept.slot(joined);
            }
            place = place.read();
        };
        let end = if batch.is_valid() { end } else { End::GaveUp };
        Changes { end, steps: steps_before(next_step), is_unloadable: Rule(rules).is_unloadable() }
    }
}

/// The thread's stack above its live frame, for the steps that need more than a plain rule does.
struct LiveStack<'a, 'b> {
    regs: &'a Registers,
    top: usize,
    side_reads: &'a mut SideReads<'b>,
    /// Where the frame pointer was saved after the first `fp_steps` steps, or zero if it was still in
    /// its register. Few frames need it, so plain steps do not keep track of it.
    fp_slot: usize,
    fp_steps: usize,
}

impl<'a, 'b> LiveStack<'a, 'b> {
    /// Only for the arguments of [`walk`], whose caller vouches for them.
    #[inline(always)]
    fn new(regs: &'a Registers, top: usize, side_reads: &'a mut SideReads<'b>) -> Self {
        Self { regs, top, side_reads, fp_slot: 0, fp_steps: 0 }
    }

    #[inline(always)]
    fn word(&self, address: usize) -> Option<usize> {
        let is_live = address.is_multiple_of(WORD) && (self.regs.sp..self.top).contains(&address);
        // SAFETY: the address is aligned, and in the part of the stack that is readable.
        is_live.then(|| unsafe { (address as *const usize).read_volatile() })
    }

    /// Where the frame pointer of the frame at `slot` is saved. `inner` are the steps up to it.
    #[inline(always)]
    fn fp_slot_at(&self, inner: &[Step], mut slot: usize) -> usize {
        for step in inner.get(self.fp_steps..).unwrap_or_default().iter().rev() {
            if step.rule.fp_below_cfa() != 0 {
                return (slot + WORD).wrapping_sub(step.rule.fp_below_cfa());
            }
            slot = step.place.slot();
        }
        self.fp_slot
    }

    /// Leaves the last of `steps`, whose rule is not plain, and gives the place of its caller.
    #[cold]
    #[inline(never)]
    fn step(&mut self, steps: &[Step]) -> Result<ReturnAddress, End> {
        let (&Step { place, frame, rule }, inner) = steps.split_last().ok_or(End::GaveUp)?;
        let slot = place.slot();
        let mut cursor = Cursor::in_caller(slot, self.fp_slot_at(inner, slot));
        let mut memory = OneStep { stack: self, slot, last_read: 0, has_strayed: false };
        let has_caller = cursor.step(frame, rule, &mut memory);
        let OneStep { last_read: address, has_strayed, .. } = memory;
        (self.fp_slot, self.fp_steps) = (cursor.fp_slot, steps.len());
        match has_caller {
            _ if has_strayed || rule.returns_by_link() => Err(End::GaveUp),
            true if slot < address && address <= cursor.slot => {
                Ok(ReturnAddress::new(cursor.slot, address, 0))
            }
            true => Err(End::GaveUp),
            false if rule.is(Rule::ROOT) => Err(End::Root),
            false => Err(End::Broken),
        }
    }

    /// Whether the frame at `slot` has the frame pointer that the last walk went on with, if that
    /// walk used it.
    #[inline(always)]
    fn has_needed_fp(&mut self, inner: &[Step], slot: usize) -> bool {
        self.side_reads.needed_fp(slot).is_none_or(|needed| self.has_fp(inner, slot, needed))
    }

    #[inline(never)]
    fn has_fp(&mut self, inner: &[Step], slot: usize, needed: usize) -> bool {
        let address = self.fp_slot_at(inner, slot);
        let fp = if address == 0 { Some(self.regs.fp) } else { self.word(address) };
        fp == Some(needed) && address <= slot && self.side_reads.move_needed_fp(address)
    }
}

/// The memory of the step that leaves the frame at `slot`.
struct OneStep<'a, 'b, 'c> {
    stack: &'a mut LiveStack<'b, 'c>,
    slot: usize,
    /// After the step, this is where the return address is.
    last_read: usize,
    has_strayed: bool,
}

impl StackMemory for OneStep<'_, '_, '_> {
    #[inline(always)]
    fn word(&mut self, address: usize) -> Option<usize> {
        let word = self.stack.word(address);
        (self.last_read, self.has_strayed) = (address, self.has_strayed || word.is_none());
        word
    }

    #[inline(always)]
    fn saved_cfa(&mut self, address: usize) -> Option<usize> {
        let word = self.word(address)?;
        self.has_strayed |= address <= self.slot;
        self.has_strayed |= !self.stack.side_reads.add(self.slot, address, word);
        Some(word)
    }

    #[inline(always)]
    fn saved_fp(&mut self, address: usize) -> Option<usize> {
        let word = self.word(address)?;
        self.has_strayed |= address > self.slot;
        self.has_strayed |= !self.stack.side_reads.add(self.slot, address, word);
        Some(word)
    }

    #[inline(always)]
    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        self.has_strayed |= !self.stack.side_reads.add(self.slot, 0, self.stack.regs.fp);
        Some(self.stack.regs.fp)
    }

    #[inline(always)]
    fn switch_stack(&mut self) {
        self.has_strayed = true;
    }
}
