//! Recognizes the AArch64 code at which a function has no frame record: it has not stored one yet, has
//! loaded it back, or never makes one. Any context.

use super::code::instructions;
use crate::unwind::platform::instruction::ReturnAddress;

/// How many bytes from an address on [`return_address`] looks at.
pub const AHEAD: usize = 24;

/// Go keeps the first word of a frame record below the stack pointer.
pub const RECORD_BELOW_SP: usize = 8;

/// `add x29, sp, imm12`, of which `mov x29, sp` is a case, or Go's `sub x29, sp, 8`.
fn sets_frame_pointer(word: u32) -> bool {
    word & 0xbfc0_03ff == 0x9100_03fd
}

/// `stp x29, x30, [sp, x]`, with or without an update of the stack pointer.
fn stores_record(word: u32) -> bool {
    word & 0xff40_7fff == 0xa900_7bfd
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
    for word in instructions(code) {
        match word {
            // `ret`, with or without authentication
            0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => return Some(ReturnAddress::InLink),
            _ if stores_record(word) || sets_frame_pointer(word) => {
                return Some(ReturnAddress::InLink);
            }
            // Hints, among them `bti` and those that sign and authenticate the link register
            _ if word & 0xffff_f01f == 0xd503_201f => {}
            // `add sp, sp, imm12` and `sub sp, sp, imm12`
            _ if word & 0xbf80_03ff == 0x9100_03ff => {}
            _ => return None,
        }
    }
    None
}

/// Whether `code` may hold an instruction that makes a frame.
pub fn may_make_frame(code: &[u8]) -> bool {
    instructions(code).any(|word| stores_record(word) || sets_frame_pointer(word))
}
