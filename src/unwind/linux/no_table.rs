//! Finds the caller of a frame that has no unwind table, as in generated code and in Go. Everything
//! here runs in any context, if the [`ProcessMemory`] does.
//!
//! Such code usually keeps a *frame record*: two words, the caller's frame pointer and the return
//! address, at which the frame pointer points. But the register may also hold junk, or still point at
//! the record of a function further out. So the code is first checked for signs that it has no record
//! now, and a record is believed only if it passes every test in [`by_record`].

use super::WORD;
use super::arch::{self, code, no_frame};
use super::instruction::{Call, ReturnAddress};
use super::process_memory::{Code, ProcessMemory, call_returning_to, instruction_reader};
use super::rule::HAS_LINK;
use super::step::may_be_code;

/// How far into a function [`has_made_no_frame`] looks. Functions without a frame are short.
const LONGEST_FRAMELESS: usize = 1024;

/// A frame pointer that is further above the stack pointer is taken to point into another stack.
const LARGEST_FRAME: usize = 1 << 20;

/// The largest frame that [`skips_a_caller`] searches. A runtime enters its code through a small one.
const LARGEST_ENTRY_FRAME: usize = 8 << 10;

/// The registers of one frame.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FrameRegisters {
    /// The next instruction to run: in any frame but a leaf, a return address as it was stored.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The frame pointer, if it is known.
    pub fp: Option<usize>,
    /// AArch64's link register, if it is known. It is read only in a leaf.
    pub link: Option<usize>,
    /// Whether the frame was stopped at any instruction, by a sample or a signal, and not in a call.
    pub is_leaf: bool,
}

/// The outcome of a step.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Caller {
    /// The caller's registers.
    pub registers: FrameRegisters,
    /// Where on the stack the caller's frame pointer was saved. `None` if it is unchanged.
    pub fp_slot: Option<usize>,
    /// Whether the stack pointer is the caller's, and not only the least that it can be. It always is on
    /// x86-64. On AArch64 a frame may reach above its record.
    pub is_sp_known: bool,
}

impl FrameRegisters {
    fn in_call(pc: usize, sp: usize, fp: Option<usize>) -> Self {
        Self { pc, sp, fp, link: None, is_leaf: false }
    }
}

/// The caller of a frame that no unwind table covers. `None` if it cannot be known. Any context.
///
/// Every step but a leaf's raises the stack pointer, so a walk ends. In Go, a frame pointer of zero
/// marks the root.
pub fn step_without_table(
    frame: &FrameRegisters,
    memory: &mut impl ProcessMemory,
) -> Option<Caller> {
    let mut ahead = [0; no_frame::AHEAD];
    let length = memory.read_code(frame.pc, &mut ahead);
    if let Some(place) = no_frame::return_address(ahead.get(..length)?, frame.is_leaf) {
        let caller = return_by(place, frame, memory)?;
        return is_return_address(caller.registers.pc, memory).then_some(caller);
    }
    if frame.is_leaf
        && let Some(caller) = frameless_leaf(frame, memory)
    {
        return Some(caller);
    }
    by_record(frame, memory)
}

/// The caller, if the return address is at `place`. Nothing is checked.
pub(super) fn return_by(
    place: ReturnAddress,
    frame: &FrameRegisters,
    memory: &mut impl ProcessMemory,
) -> Option<Caller> {
    let (pc, sp) = match place {
        ReturnAddress::InLink | ReturnAddress::InLinkWithFrame => (frame.link?, frame.sp),
        ReturnAddress::AboveSp(height) => {
            let sp = frame.sp.checked_add(height + WORD)?;
            (memory.stack_word(sp - WORD)?, sp)
        }
    };
    let registers = FrameRegisters::in_call(arch::strip(pc), sp, frame.fp);
    Some(Caller { registers, fp_slot: None, is_sp_known: place != ReturnAddress::InLinkWithFrame })
}

/// The caller of a leaf that was called directly, and has made no frame since.
fn frameless_leaf(frame: &FrameRegisters, memory: &mut impl ProcessMemory) -> Option<Caller> {
    let place = if HAS_LINK { ReturnAddress::InLink } else { ReturnAddress::AboveSp(0) };
    let caller = return_by(place, frame, memory)?;
    code_before(caller.registers.pc, memory)?;
    let Call::To(entry) = call_returning_to(caller.registers.pc, memory)? else { return None };
    has_made_no_frame(entry, frame.pc, memory).then_some(caller)
}

/// Whether `pc` is shortly after `entry`, and nothing between them makes a frame. If `entry` comes from
/// a stale return address and is another function's, the leaf's own prologue lies between them.
#[inline(never)]
fn has_made_no_frame(entry: usize, pc: usize, memory: &mut impl ProcessMemory) -> bool {
    /// Pieces overlap by this much, so that no instruction is missed at an edge.
    const OVERLAP: usize = 4;
    const PIECE: usize = 128;

    if pc.wrapping_sub(entry) > LONGEST_FRAMELESS {
        return false;
    }
    let mut buffer = [0; PIECE + OVERLAP];
    (entry..pc).step_by(PIECE).all(|start| {
        let piece = &mut buffer[..(pc - start).min(PIECE + OVERLAP)];
        memory.read_code(start, piece) == piece.len() && !no_frame::may_make_frame(piece)
    })
}

/// The caller that the frame record names.
fn by_record(frame: &FrameRegisters, memory: &mut impl ProcessMemory) -> Option<Caller> {
    let record = frame.fp?;
    let height = record.checked_sub(frame.sp.saturating_sub(no_frame::RECORD_BELOW_SP))?;
    if !record.is_multiple_of(WORD) || height > LARGEST_FRAME {
        return None;
    }
    let pc = arch::strip(memory.stack_word(record.checked_add(WORD)?)?);
    let code = code_before(pc, memory)?;
    let fp = memory.stack_word(record)?;
    let has_table = code == Code::File && memory.has_table(pc - 1);
    let is_believed = match code {
        // HotSpot's interpreter pushes return addresses that follow no call.
        Code::Generated => true,
        Code::File if has_table => {
            call_returning_to(pc, memory).is_some() && !skips_a_caller(frame, record, memory)
        }
        // So does Go, for the first frame of a goroutine.
        Code::File => fp == 0 || call_returning_to(pc, memory).is_some(),
    };
    if !is_believed {
        return None;
    }
    // Only a table needs the stack pointer, so the search for a prologue is left out otherwise.
    let size = match has_table || !HAS_LINK {
        true => no_frame::frame_above_record(frame.pc, instruction_reader(memory)),
        false => None,
    };
    let registers =
        FrameRegisters::in_call(pc, record.checked_add(size.unwrap_or(2 * WORD))?, Some(fp));
    Some(Caller { registers, fp_slot: Some(record), is_sp_known: size.is_some() })
}

/// Whether the record seems to be that of a function further out. That is so if compiled code called
/// this frame's function, which then left the frame pointer alone. The true return address is then
/// below the record, and follows a call that could have led here.
fn skips_a_caller(frame: &FrameRegisters, record: usize, memory: &mut impl ProcessMemory) -> bool {
    if let Some(link) = frame.link.filter(|_| frame.is_leaf).map(arch::strip)
        && memory.stack_word(record + WORD).map(arch::strip) != Some(link)
        && returns_from_code_without_table(link, memory)
    {
        return true;
    }
    record.saturating_sub(frame.sp) > LARGEST_ENTRY_FRAME
        || (frame.sp..record).step_by(WORD).any(|slot| {
            let word = memory.stack_word(slot);
            word.is_none_or(|word| returns_from_code_without_table(arch::strip(word), memory))
        })
}

/// Whether `address` has a table, and follows a call that may have gone to code that has none.
fn returns_from_code_without_table(address: usize, memory: &mut impl ProcessMemory) -> bool {
    if code_before(address, memory) != Some(Code::File) {
        return false;
    }
    let is_possible = match call_returning_to(address, memory) {
        None => false,
        Some(Call::Computed) => true,
        Some(Call::To(callee)) => may_lack_table(callee, memory),
    };
    is_possible && memory.has_table(address - 1)
}

/// Whether a call of `callee`, which may be an entry of the PLT, can lead to code that has no table.
fn may_lack_table(mut callee: usize, memory: &mut impl ProcessMemory) -> bool {
    let mut entry = [0; code::STUB];
    if memory.read_code(callee, &mut entry) == code::STUB
        && let Some(slot) = code::stub_slot(&entry, callee)
    {
        let Some(destination) = memory.pointer_at(slot) else { return true };
        callee = destination;
    }
    match memory.code_at(callee) {
        None => false,
        Some(Code::Generated) => true,
        Some(Code::File) => !memory.has_table(callee),
    }
}

/// The kind of code that holds the call, if `return_address` is one.
fn code_before(return_address: usize, memory: &mut impl ProcessMemory) -> Option<Code> {
    if may_be_code(return_address) { memory.code_at(return_address - 1) } else { None }
}

fn is_return_address(address: usize, memory: &mut impl ProcessMemory) -> bool {
    match code_before(address, memory) {
        None => false,
        Some(Code::Generated) => true,
        Some(Code::File) => call_returning_to(address, memory).is_some(),
    }
}
