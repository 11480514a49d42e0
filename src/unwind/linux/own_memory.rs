//! This process as a [`ProcessMemory`], and its step from a frame that has no unwind table. Any context,
//! if the stack's reads are.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::arch::{self, no_frame};
use super::inspect::unwind_info;
use super::no_table::{self, Caller, FrameRegisters};
use super::process_memory::{Code, ProcessMemory, call_returning_to, instruction_reader};
use super::rule::Base;
use super::step::{StackMemory, look_up_slow, may_be_code};
use super::{PAGE, WORD, executable, memory, modules};
use crate::unwind::Frame;

/// This process's code, and one of its stacks.
pub struct OwnMemory<'a, S> {
    stack: &'a mut S,
    /// The number of a page that has code, whether or not `executable` lists it yet.
    code_page: Option<usize>,
    /// The last address that was in no known code.
    missed: Option<usize>,
}

impl<'a, S: StackMemory> OwnMemory<'a, S> {
    pub fn new(stack: &'a mut S) -> Self {
        Self { stack, code_page: None, missed: None }
    }

    /// The caller of `frame`, which has these registers and no table.
    pub fn step_without_table(&mut self, frame: Frame, regs: &FrameRegisters) -> Option<Caller> {
        if frame.module().is_none() {
            let address = frame.address() as usize;
            let is_listed = executable::contains(address);
            // Junk registers and wrong tables also lead to addresses in no module.
            if !is_listed && !memory::is_readable(address & !(WORD - 1)) {
                return None;
            }
            executable::note_generated(is_listed);
            self.code_page = Some(address / PAGE);
        }
        let Some(mut caller) = no_table::step_without_table(regs, self) else {
            self.ask_about_missed();
            return None;
        };
        if !caller.is_sp_known {
            caller.registers.sp = self.true_sp(&caller.registers)?;
        }
        Some(caller)
    }

    /// Has the list of executable memory read, if one of `slots` may return to code that it lacks. The
    /// search ends at the first that returns to known code.
    pub fn ask_about_returns(&mut self, slots: impl Iterator<Item = usize>) {
        for slot in slots {
            let Some(word) = self.stack.word(slot).map(arch::strip) else { return };
            if may_be_code(word) {
                if self.code_at(word - 1).is_some() {
                    return;
                }
                self.ask_about_missed();
            }
        }
    }

    /// Has the list of executable memory read, if the step may have failed for lack of it.
    fn ask_about_missed(&mut self) {
        /// Every stack of a thread may end at the same junk, which is then read only once.
        static LAST_JUNK: AtomicUsize = AtomicUsize::new(0);

        let Some(missed) = self.missed.filter(|&it| it != LAST_JUNK.load(Relaxed)) else { return };
        match call_returning_to(missed + 1, self) {
            Some(_) => executable::note_generated(false),
            None => LAST_JUNK.store(missed, Relaxed),
        }
    }

    /// The stack pointer with which to go on from a caller for which only the least is known. If the
    /// caller's table needs the true one, that is found from the caller's own record, if it has one.
    fn true_sp(&mut self, caller: &FrameRegisters) -> Option<usize> {
        let (_, rule) = look_up_slow(caller.pc - 1);
        if rule.base() != Some(Base::Sp) {
            return Some(caller.sp);
        }
        let entry = unwind_info(caller.pc - 1)?.function.start;
        let has_record = !rule.is_indirect()
            && rule.fp_below_cfa() != 0
            && no_frame::has_set_frame_pointer(entry, caller.pc, instruction_reader(self));
        let record_height = rule.offset().checked_sub(rule.fp_below_cfa())?;
        caller.fp?.checked_sub(record_height).filter(|&sp| has_record && sp >= caller.sp)
    }
}

impl<S: StackMemory> ProcessMemory for OwnMemory<'_, S> {
    fn stack_word(&mut self, address: usize) -> Option<usize> {
        self.stack.word(address)
    }

    fn read_code(&mut self, address: usize, buffer: &mut [u8]) -> usize {
        match modules::last_at(address) {
            Some(module) if module.image.read(address, buffer).is_some() => buffer.len(),
            _ => memory::read_some(address, buffer),
        }
    }

    fn code_at(&mut self, address: usize) -> Option<Code> {
        if modules::last_at(address).is_some() {
            Some(Code::File)
        } else if self.code_page == Some(address / PAGE) || executable::contains(address) {
            Some(Code::Generated)
        } else {
            self.missed = Some(address);
            None
        }
    }

    fn has_table(&mut self, address: usize) -> bool {
        !look_up_slow(address).1.lacks_table()
    }

    fn pointer_at(&mut self, address: usize) -> Option<usize> {
        memory::word(address)
    }
}
