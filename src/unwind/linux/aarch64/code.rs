//! Recognizes the few AArch64 instructions that the unwinder needs where unwind tables are missing
//! or say too little. Any context.

use crate::unwind::platform::instruction::{Call, Exit};
use crate::unwind::platform::rule::{Base, Rule, SavedFp, SavedReturn};

/// How many bytes before an address [`stub_rule`] and [`call_before`] look at.
pub const BEFORE: usize = 16;

/// How many bytes from an address on [`stub_rule`] and [`is_trampoline`] look at.
pub const AFTER: usize = 9;

/// How many bytes from an address on [`stub_slot`] looks at.
pub const STUB: usize = 12;

/// How many bytes from an address on [`exit_at`] looks at.
pub const LONGEST_MATCH: usize = 4;

/// An instruction's address is a multiple of this.
pub const ALIGNMENT: usize = 4;

/// An entry of the PLT: `adrp x16`, `ldr x17, [x16]`, `add x16, x16` and `br x17`, as masks and values.
const ENTRY: [(u32, u32); 4] = [
    (0x9f00_001f, 0x9000_0010),
    (0xffc0_03ff, 0xf940_0211),
    (0xffc0_03ff, 0x9100_0210),
    (0xffff_ffff, 0xd61f_0220),
];

pub(super) fn instructions(code: &[u8]) -> impl Iterator<Item = u32> {
    code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes))
}

/// Whether this is the signal trampoline, or the byte before it, where a return to it is looked up.
pub fn is_trampoline(code: &[u8; AFTER]) -> bool {
    /// `mov x8, SYS_rt_sigreturn; svc 0`
    const SIGRETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    matches!(*code, [_, rest @ ..] | [rest @ .., _] if rest == SIGRETURN)
}

/// The rule for a PLT entry, for which linkers write none.
pub fn stub_rule(before: &[u8], code: &[u8]) -> Option<Rule> {
    /// `stp x16, x30, [sp, -16]!`, after which the PLT's header looks like an entry.
    const HEADER: u32 = 0xa9bf_7bf0;
    let instruction = instructions(code).next()?;
    let in_entry = ENTRY.iter().any(|&(mask, value)| instruction & mask == value)
        && instructions(before).all(|earlier| earlier != HEADER);
    Rule::offset_from(Base::Sp, 0, SavedFp::Unchanged, SavedReturn::InLink).filter(|_| in_entry)
}

/// The word that holds the destination of the PLT entry at `address`, if `code` is one.
pub fn stub_slot(code: &[u8; STUB], address: usize) -> Option<usize> {
    const BTI_C: u32 = 0xd503_245f;
    let mut words = instructions(code).zip((0..).step_by(4)).skip_while(|&(word, _)| word == BTI_C);
    let ((adrp, offset), (ldr, _)) = (words.next()?, words.next()?);
    let is_entry = [adrp, ldr].iter().zip(ENTRY).all(|(word, (mask, value))| word & mask == value);
    let pages = ((adrp << 8) as i32 >> 13 << 2 | (adrp >> 29 & 3) as i32) as isize;
    let page = (address.wrapping_add(offset) & !0xfff).wrapping_add_signed(pages << 12);
    is_entry.then_some(page.wrapping_add((ldr >> 10 & 0xfff) as usize * 8))
}

/// An instruction that always goes to one address.
pub enum Branch {
    Call(usize),
    Jump(usize),
}

/// Each `bl` and `b` in the code at `start`, with the address that follows it.
pub fn branches(code: &[u8], start: usize) -> impl Iterator<Item = (usize, Branch)> {
    instructions(code).enumerate().filter_map(move |(number, word)| {
        let address = start.wrapping_add(4 * number);
        // The low 26 bits are a signed count of instructions.
        let to = address.wrapping_add_signed(((word << 6) as i32 >> 4) as isize);
        let branch = match word >> 26 {
            0b10_0101 => Branch::Call(to),
            0b00_0101 => Branch::Jump(to),
            _ => return None,
        };
        Some((address.wrapping_add(4), branch))
    })
}

/// The jump or return that `code`, which is at `address`, begins with.
pub fn exit_at(code: &[u8], address: usize) -> Option<Exit> {
    match instructions(code).next()? {
        // `ret`, with or without authentication
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Some(Exit::Return),
        // `b`
        word @ 0x1400_0000..=0x17ff_ffff => {
            Some(Exit::Jump(address.wrapping_add_signed(((word << 6) as i32 >> 4) as isize)))
        }
        _ => None,
    }
}

/// The call that `before`, the bytes before `return_address`, end with.
pub fn call_before(
    before: [u8; BEFORE],
    return_address: usize,
    _pointer_at: impl FnOnce(usize) -> Option<usize>,
) -> Option<Call> {
    let last = &before[BEFORE - 4..];
    match branches(last, return_address.wrapping_sub(4)).next() {
        Some((_, Branch::Call(to))) => Some(Call::To(to)),
        // `blr`, with or without authentication
        _ => (instructions(last).next()? & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Computed),
    }
}

/// Compilers call a known function with `bl` here, so no register is worth following.
pub fn called_register(_: [u8; BEFORE]) -> Option<u8> {
    None
}

/// Never called, since [`called_register`] gives no register.
pub fn address_loaded_at(_: &[u8], _: usize, _: u8) -> Option<usize> {
    None
}

/// How many bytes a prologue reserves for locals, given the code after it sets the frame pointer.
pub fn reserved_by(code: &[u8]) -> usize {
    // `sub sp, sp, imm12`, which may be shifted left by 12
    let subtractions = instructions(code).filter(|word| word & 0xff80_03ff == 0xd100_03ff);
    subtractions.map(|word| ((word >> 10 & 0xfff) << ((word >> 22 & 1) * 12)) as usize).sum()
}
