//! Follows rules from the leaf to the root, over any source of stack words. A [`Rule`] says how to
//! find a frame's caller. Any context.

use super::no_table::FrameRegisters;
use super::own_memory::OwnMemory;
use super::rule::{Base, HAS_LINK, Rule};
use super::{PAGE, WORD, arch, cache, cfi, memory, modules, scratch};
use crate::unwind::Frame;

/// The memory and the registers of the stack that a walk reads.
pub trait StackMemory {
    /// The word at `address`, or `None` if it cannot be read. `address` may be junk.
    fn word(&mut self, address: usize) -> Option<usize>;

    /// The word at `address`, from which an indirect rule finds the caller's stack pointer.
    #[inline(always)]
    fn saved_cfa(&mut self, address: usize) -> Option<usize> {
        self.word(address)
    }

    /// The frame pointer that a frame nearer the leaf saved at `address`.
    #[inline(always)]
    fn saved_fp(&mut self, address: usize) -> Option<usize> {
        self.word(address)
    }

    /// The frame pointer of `frame`, at `sp`, when no frame nearer the leaf has saved it.
    fn unsaved_fp(&mut self, frame: Frame, sp: usize) -> Option<usize>;

    /// The link register at the leaf.
    fn link(&mut self) -> Option<usize> {
        None
    }

    /// Notes that the walk passes a signal handler's frame, or goes on at a lower address.
    fn switch_stack(&mut self) {}

    /// Whether the walk may go on from a frame that has no unwind table. Such a step depends on code
    /// that may change, so a walk that is recognized later by its words alone must not take it.
    fn allow_step_without_table(&mut self) -> bool {
        false
    }
}

/// The outcome of [`follow_rules`].
#[derive(Clone, Copy)]
pub struct WalkOutcome {
    /// How many frames were written, a final [`Frame::TRUNCATED`] included.
    pub frames: usize,
    /// Whether the walk ended at the root or the depth limit, rather than at a frame whose caller
    /// could not be found.
    pub whole: bool,
    /// Whether the walk used rules that are right only if their module is still loaded.
    pub unloadable: bool,
}

/// One frame's registers, in the form that needs the fewest instructions for a step. Each step
/// waits for the loads of the one before, so every instruction between two loads adds to the time.
pub struct Cursor {
    /// One more than the address to look up: a return address, as it is stored.
    next: usize,
    /// One word less than the stack pointer: on x86-64, where that return address was stored.
    pub slot: usize,
    /// Where the frame pointer was last saved, or zero. Most code uses that register for other
    /// things, so the slot is read only when a rule needs it.
    pub fp_slot: usize,
    link: Link,
}

/// Where the link register's value can be found. It is known only for the leaf and for a frame that
/// a signal interrupted.
#[derive(Clone, Copy)]
enum Link {
    AtLeaf,
    InSlot(usize),
    Lost,
}

/// Writes the stack at `pc` and `sp` into `frames`, leaf first. It writes at least the leaf, if
/// `frames` has room for that and for [`Frame::TRUNCATED`].
#[inline]
pub fn follow_rules(
    pc: usize,
    sp: usize,
    stack: &mut impl StackMemory,
    frames: &mut [Frame],
) -> WalkOutcome {
    let (next, slot) = (pc.wrapping_add(1), sp.wrapping_sub(WORD));
    let mut cursor = Cursor { next, slot, fp_slot: 0, link: Link::AtLeaf };
    let (mut count, mut all_rules, mut whole) = (0, 0, true);
    while whole && count + 1 < frames.len() {
        let (frame, rule) = match cache::get_primary(cursor.next) {
            Some(found) => found,
            None => look_up_slow(cursor.next.wrapping_sub(1)),
        };
        frames[count] = frame;
        count += 1;
        // Only the flag for an unloadable module is read from this union.
        all_rules |= rule.0;
        whole = cursor.step(frame, rule, stack);
        if !whole && rule.is(Rule::ROOT) {
            let unloadable = Rule(all_rules).is_unloadable();
            return WalkOutcome { frames: count, whole: true, unloadable };
        }
        if !whole {
            whole = cursor.step_without_table(rule, frames, count, stack);
        }
    }
    // Only a walk that reached the root has returned by now. Any other stack is cut short.
    if count < frames.len() {
        frames[count] = Frame::TRUNCATED;
        count += 1;
    }
    WalkOutcome { frames: count, whole, unloadable: Rule(all_rules).is_unloadable() }
}

/// Whether a return address is neither in the first page, nor beyond what a [`Frame`] can hold.
#[inline(always)]
pub fn may_be_code(next: usize) -> bool {
    next > PAGE && next <= Frame::ADDRESS_MASK as usize
}

// Each step returns whether it succeeded, because in a debug build `Option` and `?` take too much
// of a signal stack.
impl Cursor {
    /// For a step from a frame whose rule is known already, and whose link register is not.
    #[inline(always)]
    pub fn in_caller(slot: usize, fp_slot: usize) -> Self {
        Self { next: 0, slot, fp_slot, link: Link::Lost }
    }

    /// Moves from this frame to its caller. False if it has none, or that cannot be found.
    #[cfg_attr(not(unoptimized), inline(always))]
    pub fn step(&mut self, frame: Frame, rule: Rule, stack: &mut impl StackMemory) -> bool {
        if rule.is_plain() {
            self.slot = self.slot.wrapping_add(rule.plain_offset());
            self.return_by(rule, stack)
        } else if rule.is(Rule::SIGNAL) {
            self.step_over_signal(stack)
        } else {
            self.find_variable_slot(frame, rule, stack) && self.return_by(rule, stack)
        }
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    fn sp(&self) -> usize {
        self.slot.wrapping_add(WORD)
    }

    /// Completes a step by loading the return address. `slot` must already be the caller's.
    #[cfg_attr(not(unoptimized), inline(always))]
    fn return_by(&mut self, rule: Rule, stack: &mut impl StackMemory) -> bool {
        if rule.fp_below_cfa() != 0 {
            self.fp_slot = self.sp().wrapping_sub(rule.fp_below_cfa());
        }
        let next = match self.link {
            _ if !rule.returns_by_link() => {
                stack.word(self.slot.wrapping_sub(rule.return_distance()))
            }
            Link::AtLeaf => stack.link(),
            Link::InSlot(slot) => stack.word(slot),
            Link::Lost => None,
        };
        let Some(next) = next else { return false };
        (self.next, self.link) = (arch::strip(next), Link::Lost);
        may_be_code(self.next)
    }

    /// Moves `slot` over a frame whose size is not fixed.
    #[cfg_attr(not(unoptimized), inline(always))]
    fn find_variable_slot(
        &mut self,
        frame: Frame,
        rule: Rule,
        stack: &mut impl StackMemory,
    ) -> bool {
        let base = match rule.base() {
            Some(Base::Fp) if self.fp_slot != 0 => stack.saved_fp(self.fp_slot),
            Some(Base::Fp) => stack.unsaved_fp(frame, self.sp()),
            Some(Base::Sp) => Some(self.sp()),
            None => None,
        };
        let Some(base) = base else { return false };
        let before = self.slot;
        if rule.is_standard_frame() {
            // With the offset a constant, the processor need not wait for the rule to arrive.
            self.slot = base.wrapping_add(WORD);
        } else if rule.is_indirect() {
            let Some(word) = stack.saved_cfa(base.wrapping_add(rule.offset())) else {
                return false;
            };
            self.slot = word.wrapping_add(rule.addend()).wrapping_sub(WORD);
            if rule.saves_fp_at_fp() {
                self.fp_slot = base;
            }
        } else {
            self.slot = base.wrapping_add(rule.offset()).wrapping_sub(WORD);
        }
        // Callers are at higher addresses. One that is far below is on another stack, but one that
        // is just below, or at the same place, comes from a junk register.
        if self.slot <= before {
            stack.switch_stack();
        }
        before.wrapping_sub(self.slot) >= PAGE || rule.returns_by_link()
    }

    /// Moves to the caller of the last of `count` frames, if its rule says that it has no unwind table.
    #[cfg_attr(not(unoptimized), inline(always))]
    fn step_without_table(
        &mut self,
        rule: Rule,
        frames: &[Frame],
        count: usize,
        stack: &mut impl StackMemory,
    ) -> bool {
        if !rule.lacks_table() || !stack.allow_step_without_table() {
            return false;
        }
        // The cursor is copied, so that the walk's loop can keep it in registers.
        let link = if HAS_LINK { self.link } else { Link::Lost };
        let (copy, mut caller) = (Self { link, ..*self }, None);
        if cfg!(unoptimized) {
            // This step is then too much for a signal stack.
            scratch::run(&mut |_| caller = copy.caller_without_table(&frames[..count], stack));
        } else {
            caller = copy.caller_without_table(&frames[..count], stack);
        }
        let Some(caller) = caller else { return false };
        *self = Self { link: Link::Lost, ..caller };
        true
    }

    /// The caller of the last of `frames`, which has no unwind table.
    #[cold]
    #[inline(never)]
    fn caller_without_table(&self, frames: &[Frame], stack: &mut impl StackMemory) -> Option<Self> {
        let (frame, is_leaf) = match *frames {
            [] => return None,
            [leaf] => (leaf, true),
            [.., callee, frame] => (frame, is_signal_frame(callee)),
        };
        let fp = match self.fp_slot {
            0 => stack.unsaved_fp(frame, self.sp()),
            slot => stack.saved_fp(slot),
        };
        let link = match self.link {
            Link::AtLeaf => stack.link(),
            Link::InSlot(slot) => stack.word(slot),
            Link::Lost => None,
        };
        let pc = self.next.wrapping_sub(is_leaf.into());
        let registers = FrameRegisters { pc, sp: self.sp(), fp, link, is_leaf };
        let caller = OwnMemory::new(stack).step_without_table(frame, &registers)?;
        Some(Self {
            next: caller.registers.pc,
            slot: caller.registers.sp.wrapping_sub(WORD),
            fp_slot: caller.fp_slot.unwrap_or(self.fp_slot),
            link: Link::Lost,
        })
    }

    #[cfg_attr(not(unoptimized), inline(always))]
    fn step_over_signal(&mut self, stack: &mut impl StackMemory) -> bool {
        stack.switch_stack();
        let context = self.sp();
        let Some(pc) = stack.word(context.wrapping_add(arch::SIGNAL_PC)) else { return false };
        let Some(sp) = stack.word(context.wrapping_add(arch::SIGNAL_SP)) else { return false };
        (self.next, self.slot) = (pc.wrapping_add(1), sp.wrapping_sub(WORD));
        self.fp_slot = context.wrapping_add(arch::SIGNAL_FP);
        if let Some(offset) = arch::SIGNAL_LINK {
            self.link = Link::InSlot(context.wrapping_add(offset));
        }
        true
    }
}

fn is_signal_frame(frame: Frame) -> bool {
    (frame.module().is_some() || arch::HAS_LOOSE_TRAMPOLINE)
        && look_up_slow(frame.address() as usize).1.is(Rule::SIGNAL)
}

/// The frame and the rule of an address that was not in its first-choice entry of the cache.
#[cold]
pub fn look_up_slow(address: usize) -> (Frame, Rule) {
    match cache::get_displaced(address) {
        Some(found) => found,
        None => derive_and_cache(address),
    }
}

/// Works out an address's module and rule, and caches them if they will stay true.
#[inline(never)]
fn derive_and_cache(address: usize) -> (Frame, Rule) {
    let mut found = (Frame::new(address, None), Rule::NO_TABLE);
    if modules::last_at(address).is_none() {
        if arch::HAS_LOOSE_TRAMPOLINE && is_trampoline(address) {
            return (found.0, Rule::SIGNAL);
        }
        // JIT code is never cached, and so comes here on every walk. This spares it the system
        // calls of a scratch stack.
        if !modules::may_find(address) {
            return found;
        }
    }
    scratch::run(&mut |buffer| {
        let Some(module) = modules::loaded_at(address, buffer) else { return };
        let info = cfi::unwind_info(module.image, address, buffer);
        let mut rule = info.as_ref().map_or(Rule::NONE, |info| info.rule);
        if !module.image.permanent {
            // If the library was replaced meanwhile, the tables that we have just read are
            // another's.
            if !module.is_loaded_using(buffer) {
                found.1 = Rule::NONE;
                return;
            }
            rule = rule.in_unloadable_module();
        }
        module.note_frame();
        found = (Frame::new(address, Some(module.id)), rule);
        if info.is_some() {
            cache::insert(found.0, rule);
        }
    });
    found
}

fn is_trampoline(address: usize) -> bool {
    let mut code = [0; arch::code::AFTER];
    memory::read(address, &mut code).is_some() && arch::code::is_trampoline(&code)
}
