//! The replacement for `syscall` on AArch64. Any context.

use std::arch::naked_asm;

use super::{SYSCALL, intercept};

/// Jumps to the next `syscall`, unless the call is of `SYS_futex` and `intercept` has made it.
///
/// It is a jump, and so leaves no frame: `clone` and `rt_sigreturn` depend on the stack, and a thread
/// that sleeps on no lock has the stack that it would have without us.
///
/// # Safety
/// As for `syscall`.
#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn entry<const COPY: usize>() {
    naked_asm!(
        ".cfi_startproc",
        // `bti c`
        "hint #34",
        "adrp x16, :got:{import}",
        "ldr x16, [x16, :got_lo12:{import}]",
        "ldr x16, [x16, #8 * {copy}]",
        "cmp x0, #{futex}",
        "b.eq 2f",
        "br x16",
        // A frame record, then a `Call`, then the next `syscall`.
        "2:",
        "stp x29, x30, [sp, #-80]!",
        ".cfi_def_cfa_offset 80",
        ".cfi_offset x29, -80",
        ".cfi_offset x30, -72",
        "mov x29, sp",
        "stp x1, x2, [sp, #16]",
        "stp x3, x4, [sp, #32]",
        "stp x5, x6, [sp, #48]",
        "stp x30, x16, [sp, #64]",
        "add x0, sp, #16",
        "mov x1, x16",
        "bl {intercept}",
        "mov x9, x0",
        "mov x0, x1",
        "ldp x1, x2, [sp, #16]",
        "ldp x3, x4, [sp, #32]",
        "ldp x5, x6, [sp, #48]",
        "ldr x16, [sp, #72]",
        "ldp x29, x30, [sp], #80",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "cbz x9, 3f",
        "ret",
        "3:",
        "mov x0, #{futex}",
        "br x16",
        ".cfi_endproc",
        futex = const libc::SYS_futex,
        copy = const COPY,
        import = sym SYSCALL,
        intercept = sym intercept,
    )
}
