//! Unwinds from the leaf until the walk joins the last stack. Any context.
//!
//! This walk reads only the live part of the thread's own stack, and gives up on anything else. Most
//! frames have a [plain](Rule::is_plain) rule that is in its first place in the cache. They go through
//! a loop of about twenty instructions, and the others take the general step.

use super::kept::{KeptStack, ReturnAddress};
use crate::unwind::Frame;
use crate::unwind::platform::rule::{HAS_LINK, Rule};
use crate::unwind::platform::step::{self, Cursor, StackMemory};
use crate::unwind::platform::{Registers, WORD, arch, cache};

/// A frame that the walk has found, and how it left it.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub place: ReturnAddress,
    pub frame: Frame,
    pub rule: Rule,
    /// The frame's frame pointer. It is set only if the rule uses it.
    pub fp: usize,
}

impl Step {
    /// Where this frame saved its caller's frame pointer, if it did.
    #[inline(always)]
    pub fn saved_fp_at(&self, caller_slot: usize) -> Option<usize> {
        match self.rule.fp_below_cfa() {
            0 => self.rule.saves_fp_at_fp().then_some(self.fp),
            below => Some((caller_slot + WORD).wrapping_sub(below)),
        }
    }
}

/// Where a walk ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// At the kept frame [`Walk::joined`].
    Joined,
    Root,
    DepthLimit,
    /// At a frame whose caller could not be found.
    Broken,
    /// It would have to leave the live stack, or go down it. Its steps are of no use.
    Strayed,
}

pub(super) struct Walk<'a> {
    memory: LiveStack<'a>,
    /// As long as the depth limit. The first `count` are set, leaf first.
    steps: &'a mut [Step],
    count: usize,
    /// The frame that the walk has come to, and has not left.
    pub place: ReturnAddress,
    /// The number of the innermost kept frame that the walk may still join.
    pub joined: usize,
    /// The bitwise or of the rules.
    rules: u64,
    /// Whether any rule was not plain.
    pub has_varying_frames: bool,
}

impl<'a> Walk<'a> {
    /// # Safety
    ///
    /// `regs.sp` is aligned, and the stack is readable from there to `top`, which is higher.
    #[inline(always)]
    pub unsafe fn new(regs: &'a Registers, top: usize, steps: &'a mut [Step]) -> Self {
        let slot = regs.sp - WORD;
        Self {
            memory: LiveStack { regs, top, last_read: (0, 0), fp: 0, has_strayed: false },
            steps,
            count: 0,
            place: ReturnAddress::new(slot, slot, regs.pc.wrapping_add(1)),
            joined: 0,
            rules: 0,
            has_varying_frames: false,
        }
    }

    /// Leaf first.
    #[inline(always)]
    pub fn steps(&self) -> &[Step] {
        &self.steps[..self.count]
    }

    /// Whether the walk used rules that are right only if their module is still loaded.
    #[inline(always)]
    pub fn is_unloadable(&self) -> bool {
        Rule(self.rules).is_unloadable()
    }

    /// Walks until it joins one of the outer `intact` frames of `kept`, or else to the stack's end.
    #[inline(always)]
    pub fn run(&mut self, kept: &KeptStack<'_>, intact: usize) -> End {
        self.joined = intact;
        loop {
            let limit = kept.slot(self.joined).min(self.memory.top);
            if !self.follow_plain_rules(limit) {
                if let Err(end) = self.step() {
                    return end;
                }
                if self.place.slot() < limit {
                    continue;
                }
            }
            while kept.slot(self.joined) < self.place.slot() {
                self.joined -= 1;
            }
            let Some(word) = self.memory.word(self.place.address) else { return End::Strayed };
            self.place.word = word;
            if kept.slot(self.joined) == self.place.slot() {
                if self.may_join(kept) {
                    return End::Joined;
                }
                self.joined -= 1;
            }
        }
    }

    /// Follows plain rules until it comes to a frame that needs the general step, or to a slot that
    /// is not below `limit`. In that case it gives true, and has not read that frame's word.
    #[inline(always)]
    fn follow_plain_rules(&mut self, limit: usize) -> bool {
        let (mut place, mut rules, mut is_at_limit) = (self.place, self.rules, false);
        let (mut count, batch) = (self.count, cache::Batch::begin());
        for step in &mut self.steps[count..] {
            let Some((frame, rule)) = batch.get_primary(arch::strip(place.word)) else { break };
            if !rule.is_plain() {
                break;
            }
            (step.place, step.frame, step.rule) = (place, frame, rule);
            (count, rules) = (count + 1, rules | rule.0);
            let slot = place.slot() + rule.plain_offset();
            place = ReturnAddress::new(slot, slot - rule.return_distance(), 0);
            if slot >= limit {
                is_at_limit = true;
                break;
            }
            // SAFETY: a plain rule leads to an aligned return address above the frame that it
            // leaves, and this one is below the top.
            place.word = unsafe { (place.address as *const usize).read_volatile() };
        }
        if !batch.is_valid() {
            return false;
        }
        (self.place, self.rules, self.count) = (place, rules, count);
        is_at_limit
    }

    /// Leaves one frame, whatever its rule.
    #[inline(never)]
    fn step(&mut self) -> Result<(), End> {
        let (place, next) = (self.place, arch::strip(self.place.word));
        if self.count == self.steps.len() {
            return Err(End::DepthLimit);
        }
        if self.count > 0 && !step::may_be_code(next) {
            return Err(End::Broken);
        }
        let (frame, rule) = step::look_up(next);
        let mut cursor = Cursor::in_caller(next, place.slot(), self.fp_slot());
        let has_caller = cursor.step(frame, rule, &mut self.memory);
        self.steps[self.count] = Step { place, frame, rule, fp: self.memory.fp };
        (self.count, self.rules) = (self.count + 1, self.rules | rule.0);
        self.has_varying_frames |= !rule.is_plain();

        let (address, word) = self.memory.last_read;
        self.place = ReturnAddress::new(cursor.slot, address, word);
        match has_caller {
            _ if self.memory.has_strayed || rule.returns_by_link() => Err(End::Strayed),
            true if address > place.slot() && cursor.slot < self.memory.top => Ok(()),
            true => Err(End::Strayed),
            false if rule.is(Rule::ROOT) => Err(End::Root),
            false => Err(End::Broken),
        }
    }

    /// Where the frame pointer of the frame at `place` is saved, or zero if it is still in its
    /// register. Few frames need it, so it is not kept track of.
    #[inline(always)]
    fn fp_slot(&self) -> usize {
        let mut caller_slot = self.place.slot();
        for step in self.steps().iter().rev() {
            if let Some(address) = step.saved_fp_at(caller_slot) {
                return address;
            }
            caller_slot = step.place.slot();
        }
        0
    }

    /// Whether the walk would go on from `place` as the last one did from kept frame `joined`, which
    /// is intact and has the same slot.
    #[inline(always)]
    fn may_join(&mut self, kept: &KeptStack<'_>) -> bool {
        let len = self.count + self.joined;
        // Without a link register the return address is in the slot, so it has been compared.
        (!HAS_LINK || arch::strip(kept.word(self.joined)) == arch::strip(self.place.word))
            && len <= kept.capacity()
            // Without the root, there must be enough frames to reach the depth limit.
            && (kept.has_root() || len >= self.steps.len())
            && kept.needed_fp(self.joined).is_none_or(|fp| self.has_fp(fp))
    }

    #[inline(never)]
    fn has_fp(&mut self, fp: usize) -> bool {
        match self.fp_slot() {
            0 => self.memory.regs.fp == fp,
            slot => self.memory.word(slot) == Some(fp),
        }
    }
}

/// The thread's stack above its live frame.
struct LiveStack<'a> {
    regs: &'a Registers,
    top: usize,
    /// The address and the word. After a step, that is the return address.
    last_read: (usize, usize),
    /// The frame pointer that was used last.
    fp: usize,
    has_strayed: bool,
}

impl StackMemory for LiveStack<'_> {
    #[inline(always)]
    fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(WORD) || !(self.regs.sp..self.top).contains(&address) {
            self.has_strayed = true;
            return None;
        }
        // SAFETY: the address is aligned, and in the part of the stack that is readable.
        self.last_read = (address, unsafe { (address as *const usize).read_volatile() });
        Some(self.last_read.1)
    }

    #[inline(always)]
    fn saved_fp(&mut self, address: usize) -> Option<usize> {
        self.fp = self.word(address)?;
        Some(self.fp)
    }

    #[inline(always)]
    fn unsaved_fp(&mut self, _: Frame, _: usize) -> Option<usize> {
        self.fp = self.regs.fp;
        Some(self.fp)
    }

    #[inline(always)]
    fn switch_stack(&mut self) {
        self.has_strayed = true;
    }
}
