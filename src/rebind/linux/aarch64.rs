//! Relocations, lazy stubs and hooks in assembly on aarch64. Any context.
//!
//! Each hook begins with `hint #34`, which is `bti c`, and leaves through `x16`, from which a branch
//! may land on another.

use std::arch::naked_asm;

use object::elf::{R_AARCH64_ABS64, R_AARCH64_COPY, R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT};

use super::loads::{DLOPEN, OPENS};
use super::module::SlotKind;

pub fn slot_kind(relocation: u32) -> Option<SlotKind> {
    match relocation {
        R_AARCH64_JUMP_SLOT => Some(SlotKind::Jump),
        R_AARCH64_GLOB_DAT => Some(SlotKind::Got),
        R_AARCH64_ABS64 => Some(SlotKind::Data),
        R_AARCH64_COPY => Some(SlotKind::Copy),
        _ => None,
    }
}

/// Whether this code is a PLT's call of the loader. It pushes `x16`, which has the slot's address. No
/// function begins so.
pub fn is_lazy_stub(code: [u8; 8]) -> bool {
    const BTI_C: [u8; 4] = 0xd503_245f_u32.to_le_bytes();
    const PUSH_X16_X30: [u8; 4] = 0xa9bf_7bf0_u32.to_le_bytes();
    code.strip_prefix(&BTI_C).unwrap_or(&code).starts_with(&PUSH_X16_X30)
}

/// # Safety
/// As for the C function.
#[unsafe(naked)]
pub unsafe extern "C" fn dlopen<const COPY: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "hint #34",
        "adrp x16, {opens}",
        "add x16, x16, :lo12:{opens}",
        "2:",
        "ldxr x17, [x16]",
        "add x17, x17, #1",
        "stxr w9, x17, [x16]",
        "cbnz w9, 2b",
        "adrp x16, {import}",
        "add x16, x16, :lo12:{import}",
        "ldr x16, [x16, #{next}]",
        "br x16",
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
                "hint #34",
                "stp x29, x30, [sp, #-48]!",
                ".cfi_def_cfa_offset 48",
                ".cfi_offset x29, -48",
                ".cfi_offset x30, -40",
                "stp x0, x1, [sp, #16]",
                "stp x2, x3, [sp, #32]",
                "bl {before}",
                "ldp x0, x1, [sp, #16]",
                "ldp x2, x3, [sp, #32]",
                "ldp x29, x30, [sp], #48",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "adrp x16, {import}",
                "add x16, x16, :lo12:{import}",
                "ldr x16, [x16, #{next}]",
                "br x16",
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
                "hint #34",
                "mov x3, x30",
                "mov x4, sp",
                "mov x5, x29",
                "b {body}",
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
        "hint #34; b {target}"
    };
}
pub(super) use jump_to_target;
