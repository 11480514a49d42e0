//! The replacement for `syscall` on x86-64. Any context.

use std::arch::naked_asm;

use super::{SYSCALL, intercept};

/// Jumps to the next `syscall`, unless the call is of `SYS_futex` and `intercept` has made it.
///
/// It is a jump, and so leaves no frame: `clone`, `vfork` and `rt_sigreturn` depend on the stack, and
/// a thread that sleeps on no lock has the stack that it would have without us.
///
/// # Safety
/// As for `syscall`.
#[unsafe(naked)]
pub(super) unsafe extern "C-unwind" fn entry<const COPY: usize>() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "cmp rdi, {futex}",
        "je 3f",
        "2:",
        "mov r11, qword ptr [rip + {import}@GOTPCREL]",
        "jmp qword ptr [r11 + 8 * {copy}]",
        // Build a `Call`, last field first. Seven words also align the stack.
        "3:",
        "push qword ptr [rsp]",
        ".cfi_adjust_cfa_offset 8",
        "push qword ptr [rsp + 16]",
        ".cfi_adjust_cfa_offset 8",
        ".irp register, r9, r8, rcx, rdx, rsi",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, rsp",
        "mov rsi, qword ptr [rip + {import}@GOTPCREL]",
        "mov rsi, qword ptr [rsi + 8 * {copy}]",
        "call {intercept}@PLT",
        "mov r11, rdx",
        ".irp register, rsi, rdx, rcx, r8, r9, rdi, rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "mov edi, {futex}",
        // A zero in `rax` also tells a variadic function that no argument is in a vector register.
        "test rax, rax",
        "jz 2b",
        "mov rax, r11",
        "ret",
        ".cfi_endproc",
        futex = const libc::SYS_futex,
        copy = const COPY,
        import = sym SYSCALL,
        intercept = sym intercept,
    )
}
