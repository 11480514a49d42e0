//! Recognizes the few x86-64 instructions that the unwinder needs where unwind tables are missing
//! or say too little. Any context.

use crate::unwind::platform::instruction::{Call, Exit};
use crate::unwind::platform::memory;
use crate::unwind::platform::rule::{Base, Rule, SavedFp, SavedReturn};

/// How many bytes before an address [`stub_rule`] and [`call_before`] look at.
pub const BEFORE: usize = 6;

/// How many bytes from an address on [`stub_rule`] and [`is_trampoline`] look at.
pub const AFTER: usize = 10;

/// How many bytes from an address on [`stub_slot`] looks at.
pub const STUB: usize = 16;

/// How many bytes from an address on [`exit_at`] and [`address_loaded_at`] look at.
pub const LONGEST_MATCH: usize = 7;

/// An instruction's address is a multiple of this.
pub const ALIGNMENT: usize = 1;

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// Whether this is the signal trampoline, or the byte before it, where a return to it is looked up.
pub fn is_trampoline(code: &[u8; AFTER]) -> bool {
    /// `mov rax, SYS_rt_sigreturn; syscall`
    const SIGRETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    matches!(*code, [_, rest @ ..] | [rest @ .., _] if rest == SIGRETURN)
}

/// The rule for the PLT, for which lld writes none.
pub fn stub_rule(before: &[u8], code: &[u8]) -> Option<Rule> {
    let pushed = match (before, code.strip_prefix(&ENDBR64).unwrap_or(code)) {
        // The PLT's header: `push [rip + x]; jmp [rip + y]`, reached with an index pushed.
        (_, [0xff, 0x35, _, _, _, _, 0xff, 0x25, ..]) => 1,
        ([0xff, 0x35, ..], [0xff, 0x25, ..]) => 2,
        // An entry: `jmp [rip + x]; push index; jmp header`.
        (_, [0xff, 0x25, ..] | [0xf2, 0xff, 0x25, ..] | [0x68, _, _, _, _, 0xe9, ..]) => 0,
        ([_, 0x68, ..], [0xe9, ..]) => 1,
        _ => return None,
    };
    Rule::offset_from(Base::Sp, 8 + 8 * pushed, SavedFp::Unchanged, SavedReturn::BelowCfa(8))
}

/// The word that holds the destination of the PLT entry at `address`, if `code` is one.
pub fn stub_slot(code: &[u8; STUB], address: usize) -> Option<usize> {
    // Before `jmp [rip + x]` there may be a `bnd` prefix, or mold's `mov r11d, index`.
    let ([0xf2, jump @ ..] | [0x41, 0xbb, _, _, _, _, jump @ ..] | jump) =
        code.strip_prefix(&ENDBR64).unwrap_or(code);
    let [0xff, 0x25, a, b, c, d, ..] = *jump else { return None };
    let next = address.wrapping_add(STUB - jump.len() + 6);
    Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize))
}

/// The jump or return that `code`, which is at `address`, begins with.
pub fn exit_at(code: &[u8], address: usize) -> Option<Exit> {
    let relative =
        |length: usize, distance: i32| (address + length).wrapping_add_signed(distance as isize);
    let target = match *code {
        [0xc3, ..] => return Some(Exit::Return),
        // `jmp` and the conditional jumps, short and near
        [0xeb | 0x70..=0x7f, distance, ..] => relative(2, (distance as i8).into()),
        [0xe9, a, b, c, d, ..] => relative(5, i32::from_le_bytes([a, b, c, d])),
        [0x0f, 0x80..=0x8f, a, b, c, d, ..] => relative(6, i32::from_le_bytes([a, b, c, d])),
        // `jmp [rip + x]`
        [0xff, 0x25, a, b, c, d, ..] => {
            memory::word(relative(6, i32::from_le_bytes([a, b, c, d])))?
        }
        _ => return None,
    };
    Some(Exit::Jump(target))
}

/// The call that `before`, the bytes before `return_address`, end with. `pointer_at` reads the
/// word through which a call goes.
pub fn call_before(
    before: [u8; BEFORE],
    return_address: usize,
    pointer_at: impl FnOnce(usize) -> Option<usize>,
) -> Option<Call> {
    let [_, _, displacement @ ..] = before;
    let target = return_address.wrapping_add_signed(i32::from_le_bytes(displacement) as isize);
    match before {
        [_, 0xe8, ..] => Some(Call::To(target)),
        [0xff, 0x15, ..] => Some(pointer_at(target).map_or(Call::Computed, Call::To)),
        // Through a register, or memory at no, an 8-bit or a 32-bit displacement from one.
        [.., 0xff, 0xd0..=0xd7 | 0x10..=0x17]
        | [.., 0xff, 0x14 | 0x50..=0x57, _]
        | [.., 0xff, 0x54, _, _]
        | [0xff, 0x90..=0x97, ..]
        | [0x94, ..] => Some(Call::Computed),
        _ => None,
    }
}

/// The number of the register through which `before` ends with a call, if it is one that calls preserve.
pub fn called_register(before: [u8; BEFORE]) -> Option<u8> {
    match before {
        [.., 0x41, 0xff, operand @ 0xd4..=0xd7] => Some(8 + (operand & 7)),
        [.., 0xff, operand @ (0xd3 | 0xd5)] => Some(operand & 7),
        _ => None,
    }
}

/// The value that `register` gets, if `code` begins with `mov register, [rip + x]` or with the `lea`
/// that a linker may put in its place.
pub fn address_loaded_at(code: &[u8], address: usize, register: u8) -> Option<usize> {
    let [prefix, opcode @ (0x8b | 0x8d), operand, a, b, c, d, ..] = *code else { return None };
    if (prefix, operand) != (0x48 | (register >> 3 << 2), (register & 7) << 3 | 0b101) {
        return None;
    }
    let place = (address + 7).wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize);
    if opcode == 0x8b { memory::word(place) } else { Some(place) }
}

/// How many bytes a prologue reserves for locals, given the code that follows `mov rbp, rsp`.
///
/// Compilers mix other instructions into a prologue, so this searches rather than decodes.
pub fn reserved_by(mut code: &[u8]) -> usize {
    /// A large frame is reserved in steps of this size, each touching the stack.
    const PROBE: usize = 4096;

    let mut reserved = 0;
    let mut in_probe_loop = false;
    loop {
        match *code {
            // `sub rsp, imm8`
            [0x48, 0x83, 0xec, size @ 0..0x80, ..] => return reserved + usize::from(size),
            // `sub rsp, imm32`
            [0x48, 0x81, 0xec, a, b, c, 0, ..] => match u32::from_le_bytes([a, b, c, 0]) as usize {
                PROBE if in_probe_loop => in_probe_loop = false,
                PROBE => reserved += PROBE,
                size => return reserved + size,
            },
            // `sub r11, imm32`, the end of a loop of such steps
            [0x49, 0x81, 0xeb, a, b, c, 0, ..] => {
                reserved += u32::from_le_bytes([a, b, c, 0]) as usize;
                in_probe_loop = true;
            }
            [] => return reserved,
            _ => {}
        }
        code = &code[1..];
    }
}
