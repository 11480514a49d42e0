//! Follows rules from the leaf to the root, over any source of stack words. Any context.

use super::rule::{Base, Rule};
use super::{PAGE, WORD, arch, cfi, modules, scratch, table};
use crate::unwind::Frame;

/// The stack that a walk reads.
pub trait Stack {
    /// The word at `address`, which may be anything at all.
    fn word(&mut self, address: usize) -> Option<usize>;

    /// The frame pointer of `frame`, at `sp`, when no frame nearer the leaf has saved it.
    fn unsaved_fp(&mut self, frame: Frame, sp: usize) -> Option<usize>;

    /// Notes that the walk is passing through a signal handler's frame.
    fn cross_signal(&mut self) {}
}

#[derive(Clone, Copy)]
pub struct Trace {
    /// How many frames were written, a final [`Frame::TRUNCATED`] included.
    pub frames: usize,
    /// Whether it ended at the root or the depth limit, rather than by losing its way.
    pub whole: bool,
    /// Whether it used rules that are right only if their module is still loaded.
    pub unloadable: bool,
}

/// One frame's registers.
struct Cursor {
    /// A return address minus one, or an exact program counter.
    address: usize,
    sp: usize,
    /// Where the frame pointer was last saved, or zero. Most code uses that register for other
    /// things, so it is read only when a rule needs it: a replay then depends on fewer slots.
    fp_slot: usize,
}

/// Writes at least the leaf, if `frames` has room for it and for [`Frame::TRUNCATED`].
#[inline]
pub fn trace(pc: usize, sp: usize, stack: &mut impl Stack, frames: &mut [Frame]) -> Trace {
    let mut cursor = Cursor { address: pc, sp, fp_slot: 0 };
    let (mut count, mut all_rules, mut whole) = (0, 0, true);
    while count + 1 < frames.len() {
        let (frame, rule) = match table::get_at_home(cursor.address) {
            Some(found) => found,
            None => look_further(cursor.address),
        };
        frames[count] = frame;
        count += 1;
        all_rules |= rule.0;
        if !rule.is_plain() && rule.is(Rule::ROOT) {
            return Trace { frames: count, whole, unloadable: Rule(all_rules).is_unloadable() };
        }
        if count + 1 < frames.len() && cursor.step(frame, rule, stack).is_none() {
            whole = false;
            break;
        }
    }
    if count < frames.len() {
        frames[count] = Frame::TRUNCATED;
        count += 1;
    }
    Trace { frames: count, whole, unloadable: Rule(all_rules).is_unloadable() }
}

impl Cursor {
    /// Moves to the caller's frame.
    #[inline]
    fn step(&mut self, frame: Frame, rule: Rule, stack: &mut impl Stack) -> Option<()> {
        self.sp = if rule.is_plain() {
            self.sp.wrapping_add(rule.offset())
        } else if rule.is(Rule::SIGNAL) {
            return self.step_over_signal(stack);
        } else {
            self.variable_cfa(frame, rule, stack)?
        };
        if rule.fp_below_cfa() != 0 {
            self.fp_slot = self.sp.wrapping_sub(rule.fp_below_cfa());
        }
        self.address = stack.word(self.sp.wrapping_sub(WORD))?.wrapping_sub(1);
        let could_be_code = self.address >= PAGE && self.address < Frame::ADDRESS_MASK as usize;
        if could_be_code { Some(()) } else { None }
    }

    #[inline]
    fn variable_cfa(&mut self, frame: Frame, rule: Rule, stack: &mut impl Stack) -> Option<usize> {
        let base = match rule.base()? {
            Base::Sp => self.sp,
            Base::Fp if self.fp_slot == 0 => stack.unsaved_fp(frame, self.sp)?,
            Base::Fp => stack.word(self.fp_slot)?,
        };
        let mut cfa = base.wrapping_add(rule.offset());
        if rule.is_indirect() {
            cfa = stack.word(cfa)?.wrapping_add(rule.addend());
            if rule.saves_fp_at_fp() {
                self.fp_slot = base;
            }
        }
        // A caller far below is on another stack; one just below, or here, is a junk register's.
        if self.sp.wrapping_sub(cfa) < PAGE { None } else { Some(cfa) }
    }

    #[inline]
    fn step_over_signal(&mut self, stack: &mut impl Stack) -> Option<()> {
        stack.cross_signal();
        self.fp_slot = self.sp.wrapping_add(arch::CONTEXT_FP);
        self.address = stack.word(self.sp.wrapping_add(arch::CONTEXT_PC))?;
        self.sp = stack.word(self.sp.wrapping_add(arch::CONTEXT_SP))?;
        Some(())
    }
}

#[cold]
fn look_further(address: usize) -> (Frame, Rule) {
    match table::get_displaced(address) {
        Some(found) => found,
        None => learn(address),
    }
}

/// Works out an address's module and rule, and remembers them if they will stay true.
#[inline(never)]
fn learn(address: usize) -> (Frame, Rule) {
    let mut found = (Frame::new(address, None), Rule::NONE);
    // Generated code comes here on every walk, so it is spared the system calls.
    if !modules::ever_covered(address) {
        return found;
    }
    scratch::run(&mut |buffer| {
        let Some(module) = modules::loaded_at(address, buffer) else { return };
        let description = cfi::describe(&module.image, address, buffer);
        let mut rule = description.map_or(Rule::NONE, |description| description.rule);
        if !module.image.permanent {
            // What we have just read may be another library's.
            if !module.image.is_loaded(buffer) {
                return;
            }
            rule = rule.in_unloadable_module();
        }
        found = (Frame::new(address, Some(module.id)), rule);
        if description.is_some() {
            table::insert(found.0, rule);
        }
    });
    found
}
