//! Relocations, lazy stubs and hooks in assembly on x86-64. Any context.

use std::arch::naked_asm;

use object::elf::{R_X86_64_64, R_X86_64_COPY, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};

use super::loads::{DLOPEN, OPENS};
use super::module::SlotKind;

pub fn slot_kind(relocation: u32) -> Option<SlotKind> {
    match relocation {
        R_X86_64_JUMP_SLOT => Some(SlotKind::Jump),
        R_X86_64_GLOB_DAT => Some(SlotKind::Got),
        R_X86_64_64 => Some(SlotKind::Data),
        R_X86_64_COPY => Some(SlotKind::Copy),
        _ => None,
    }
}

/// Whether this code is a PLT's call of the loader. It pushes the slot's number, which mold has in
/// `r11`. No function begins so.
pub fn is_lazy_stub(code: [u8; 8]) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    matches!(code.strip_prefix(&ENDBR64).unwrap_or(&code), [0x68, ..] | [0x41, 0x53, ..])
}

/// # Safety
/// As for the C function.
#[unsafe(naked)]
pub unsafe extern "C" fn dlopen<const COPY: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "lock inc qword ptr [rip + {opens}]",
        "jmp qword ptr [rip + {import} + {next}]",
        ".cfi_endproc",
        opens = sym OPENS,
        import = sym DLOPEN,
        next = const 8 * COPY,
    )
}

/// Defines a hook that calls `$before` with its first four arguments, and then jumps to the import's
/// `next`. The real function sees the program as its caller, and no frame of ours.
macro_rules! jumping_hook {
    ($name:ident, $import:path, $before:path) => {
        /// # Safety
        /// As for the C function.
        #[unsafe(naked)]
        unsafe extern "C" fn $name<const COPY: usize>() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "sub rsp, 40",
                ".cfi_def_cfa_offset 48",
                "mov [rsp + 0], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "call {before}",
                "mov rdi, [rsp + 0]",
                "mov rsi, [rsp + 8]",
                "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]",
                "add rsp, 40",
                ".cfi_def_cfa_offset 8",
                "jmp qword ptr [rip + {import} + {next}]",
                ".cfi_endproc",
                before = sym $before,
                import = sym $import,
                next = const 8 * COPY,
            )
        }
    };
}
pub(crate) use jumping_hook;

/// Defines a hook that jumps to `$module::$body::<COPY>` with six arguments: its own first three, and
/// the program counter, stack pointer and frame pointer that its caller will have when it returns.
macro_rules! hook_with_caller {
    ($name:ident, $module:ident::$body:ident) => {
        /// # Safety
        /// As for the C function.
        #[unsafe(naked)]
        unsafe extern "C" fn $name<const COPY: usize>() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "mov rcx, [rsp]",
                "lea r8, [rsp + 8]",
                "mov r9, rbp",
                "jmp {body}",
                ".cfi_endproc",
                body = sym $module::$body::<COPY>,
            )
        }
    };
}
pub(crate) use hook_with_caller;

/// The code of a function that only jumps to `{target}`.
macro_rules! jump_to_target {
    () => {
        "endbr64; jmp {target}"
    };
}
pub(super) use jump_to_target;
