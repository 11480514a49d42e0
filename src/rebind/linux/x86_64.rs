//! Relocations, lazy stubs and the loader's hooks on x86-64. Any context.

use std::arch::naked_asm;

use object::elf::{R_X86_64_64, R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};

use super::loads::{DLOPEN, DLSYM, DLVSYM, OPENS, before_lookup};
use super::module::SlotKind;

pub fn slot_kind(relocation: u32) -> Option<SlotKind> {
    match relocation {
        R_X86_64_JUMP_SLOT => Some(SlotKind::Jump),
        R_X86_64_GLOB_DAT => Some(SlotKind::Got),
        R_X86_64_64 => Some(SlotKind::Data),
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

macro_rules! lookups {
    ($($name:ident: $import:ident),*) => {$(
        /// # Safety
        /// As for the C function.
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name<const COPY: usize>() {
            naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "push rdi",
                ".cfi_adjust_cfa_offset 8",
                "push rsi",
                ".cfi_adjust_cfa_offset 8",
                "push rdx",
                ".cfi_adjust_cfa_offset 8",
                "call {before_lookup}",
                "pop rdx",
                ".cfi_adjust_cfa_offset -8",
                "pop rsi",
                ".cfi_adjust_cfa_offset -8",
                "pop rdi",
                ".cfi_adjust_cfa_offset -8",
                "jmp qword ptr [rip + {import} + {next}]",
                ".cfi_endproc",
                before_lookup = sym before_lookup,
                import = sym $import,
                next = const 8 * COPY,
            )
        }
    )*};
}

lookups!(dlsym: DLSYM, dlvsym: DLVSYM);
