//! Recognizes the AArch64 code at which a function has no frame record: it has not stored one yet, has
//! loaded it back, or never makes one. Any context.

use super::code::instructions;
use crate::unwind::platform::instruction::ReturnAddress;

/// How many bytes from an address on [`return_address`] looks at.
pub const AHEAD: usize = 24;

/// Go keeps the first word of a frame record below the stack pointer.
pub const RECORD_BELOW_SP: usize = 8;

/// How many instructions are searched for a prologue.
const PROLOGUE_REACH: usize = 512;

/// `add x29, sp, imm12`, of which `mov x29, sp` is a case, or Go's `sub x29, sp, 8`.
fn sets_frame_pointer(word: u32) -> bool {
    word & 0xbfc0_03ff == 0x9100_03fd
}

/// `stp x29, x30, [sp, x]`, with or without an update of the stack pointer.
fn stores_record(word: u32) -> bool {
    word & 0xff40_7fff == 0xa900_7bfd
}

/// The `size` in `stp x29, x30, [sp, -size]!`.
fn pushed_with_record(word: u32) -> Option<usize> {
    (word & 0xffe0_7fff == 0xa9a0_7bfd).then_some((128 - (word >> 15 & 0x7f) as usize) * 8)
}

/// `add sp, sp, imm12` or `sub sp, sp, imm12`.
fn moves_stack_pointer(word: u32) -> bool {
    word & 0xbf80_03ff == 0x9100_03ff
}

/// Where the return address is, if `code` shows that the frame pointer does not lead to it. `code`
/// starts at the next instruction to run.
///
/// This skips instructions that leave the link register alone, up to a `ret` or a prologue.
pub fn return_address(code: &[u8], is_leaf: bool) -> Option<ReturnAddress> {
    // A function that has made a call has lost its link register, so it must have a record.
    if !is_leaf {
        return None;
    }
    let mut place = ReturnAddress::InLink;
    for word in instructions(code) {
        match word {
            // `ret`, with or without authentication
            0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => return Some(place),
            _ if pushed_with_record(word).is_some() => return Some(place),
            _ if stores_record(word) || sets_frame_pointer(word) => {
                return Some(ReturnAddress::InLinkWithFrame);
            }
            // Hints, among them `bti` and those that sign and authenticate the link register
            _ if word & 0xffff_f01f == 0xd503_201f => {}
            _ if moves_stack_pointer(word) => place = ReturnAddress::InLinkWithFrame,
            _ => return None,
        }
    }
    None
}

/// Whether `code` may hold an instruction that makes a frame.
pub fn may_make_frame(code: &[u8]) -> bool {
    // A store of a pair, or of one register, that lowers the stack pointer
    let pushes = |word: u32| word & 0x3bc0_03e0 == 0x2980_03e0 || word & 0x3be0_0fe0 == 0x3800_0fe0;
    instructions(code).any(|word| stores_record(word) || moves_stack_pointer(word) || pushes(word))
}

/// Whether the function at `entry` sets the frame pointer before `pc`. `word_at` reads an instruction.
pub fn has_set_frame_pointer(
    entry: usize,
    pc: usize,
    mut word_at: impl FnMut(usize) -> Option<u32>,
) -> bool {
    (entry..pc)
        .step_by(4)
        .take(PROLOGUE_REACH)
        .any(|at| word_at(at).is_some_and(sets_frame_pointer))
}

/// How far above its record the frame at `pc` ends, if the nearest prologue before `pc` makes the frame
/// and stores the record in one instruction. `word_at` reads an instruction.
pub fn frame_above_record(
    pc: usize,
    mut word_at: impl FnMut(usize) -> Option<u32>,
) -> Option<usize> {
    let mut earlier = (1..=PROLOGUE_REACH).map_while(|count| word_at(pc.checked_sub(4 * count)?));
    let size = pushed_with_record(earlier.find(|&word| stores_record(word))?)?;
    let has_pushed_before = earlier.next().is_some_and(|word| may_make_frame(&word.to_le_bytes()));
    (!has_pushed_before).then_some(size)
}
