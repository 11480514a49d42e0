//! Recognizes the x86-64 code at which a function has no frame record: it has not pushed one yet, has
//! popped it, or never makes one. Any context.

use crate::unwind::platform::instruction::ReturnAddress;

/// How many bytes from an address on [`return_address`] looks at.
pub const AHEAD: usize = 24;

/// A frame record is never below the stack pointer.
pub const RECORD_BELOW_SP: usize = 0;

/// Where the return address is, if `code` shows that the frame pointer does not lead to it. `code`
/// starts at the next instruction to run.
///
/// This skips instructions whose effect on the stack is known, up to a `ret` or a prologue.
pub fn return_address(mut code: &[u8], is_leaf: bool) -> Option<ReturnAddress> {
    // What follows a call that never returns may be the next function's prologue.
    let mut may_be_prologue = is_leaf;
    let mut height = 0isize;
    loop {
        let length = match *code {
            // `ret`, `ret imm16` and `rep ret`
            [0xc3 | 0xc2, ..] | [0xf3, 0xc3, ..] if is_leaf || height > 0 => break,
            // `push rbp`
            [0x55, ..] if may_be_prologue => break,
            // `mov rbp, rsp`, in both encodings, which follows that push
            [0x48, 0x89, 0xe5, ..] | [0x48, 0x8b, 0xec, ..] if may_be_prologue => {
                height = 8;
                break;
            }
            // `sub rsp, imm8`, `call register` and `add rsp, imm8`: all of Python 3.12's trampoline
            [0x48, 0x83, operation @ (0xec | 0xc4), size @ 0..0x80, ..] => {
                height += if operation == 0xc4 { isize::from(size) } else { -isize::from(size) };
                may_be_prologue = false;
                4
            }
            [0xff, 0xd0..=0xd7, ..] => {
                may_be_prologue = false;
                2
            }
            // `nop`, conditional jumps, `vzeroupper` and `endbr64`
            [0x90, ..] => 1,
            [0x70..=0x7f, ..] => 2,
            [0x0f, 0x80..=0x8f, ..] => 6,
            [0xc5, 0xf8, 0x77, ..] => 3,
            [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,
            // `cmp register, imm8`, as V8 counts arguments, and `cmp rsp, [r14 or r15 + x]`, as Go
            // checks its stack and HotSpot polls for a safepoint
            [0x48, 0x83, 0xf8..=0xff, ..] | [0x49, 0x3b, 0x66 | 0x67, ..] => 4,
            [0x49, 0x3b, 0xa6 | 0xa7, ..] => 7,
            // `mov [rsp + x], eax`, as HotSpot probes its stack
            [0x89, 0x84, 0x24, ..] => 7,
            _ => return None,
        };
        code = code.get(length..)?;
    }
    usize::try_from(height).ok().map(ReturnAddress::AboveSp)
}

/// Whether `code` may hold an instruction that makes a frame. This searches rather than decodes.
pub fn may_make_frame(code: &[u8]) -> bool {
    // `mov rbp, rsp`, `lea rbp, [rsp + x]` and `sub rsp, x`
    code.windows(3).any(|bytes| {
        matches!(bytes, [0x48, 0x89, 0xe5] | [0x48, 0x8b | 0x81 | 0x83, 0xec])
            || matches!(bytes, [0x48, 0x8d, 0x2c | 0x6c | 0xac])
    })
}

/// Never called, since a step always finds the caller's stack pointer here.
pub fn has_set_frame_pointer(_: usize, _: usize, _: impl FnMut(usize) -> Option<u32>) -> bool {
    false
}

/// A call pushes the return address, so a frame ends with its record.
pub fn frame_above_record(_: usize, _: impl FnMut(usize) -> Option<u32>) -> Option<usize> {
    Some(16)
}
