//! Relocations, lazy stubs and the loader's hooks on aarch64. Any context.
//!
//! Each hook begins with `hint #34`, which is `bti c`, and leaves through `x16`, from which a branch
//! may land on another.

use std::arch::naked_asm;

use object::elf::{R_AARCH64_ABS64, R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT};

use super::loads::{DLOPEN, DLSYM, DLVSYM, OPENS, before_lookup};
use super::module::SlotKind;

pub fn slot_kind(relocation: u32) -> Option<SlotKind> {
    match relocation {
        R_AARCH64_JUMP_SLOT => Some(SlotKind::Jump),
        R_AARCH64_GLOB_DAT => Some(SlotKind::Got),
        R_AARCH64_ABS64 => Some(SlotKind::Data),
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

macro_rules! lookups {
    ($($name:ident: $import:ident),*) => {$(
        /// # Safety
        /// As for the C function.
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name<const COPY: usize>() {
            naked_asm!(
                ".cfi_startproc",
                "hint #34",
                "stp x2, x30, [sp, #-32]!",
                ".cfi_def_cfa_offset 32",
                ".cfi_offset x30, -24",
                "stp x0, x1, [sp, #16]",
                "bl {before_lookup}",
                "ldp x0, x1, [sp, #16]",
                "ldp x2, x30, [sp], #32",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x30",
                "adrp x16, {import}",
                "add x16, x16, :lo12:{import}",
                "ldr x16, [x16, #{next}]",
                "br x16",
                ".cfi_endproc",
                before_lookup = sym before_lookup,
                import = sym $import,
                next = const 8 * COPY,
            )
        }
    )*};
}

lookups!(dlsym: DLSYM, dlvsym: DLVSYM);
