//! Reads the registers of an interrupted thread on x86-64. Any context.

use libc::{REG_RAX, REG_RCX, REG_RIP, ucontext_t};

use super::state;

/// The stack pointer of the interrupted code.
pub(super) fn stack_pointer(context: &ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
}

/// The value of the `state` label for the moment at which the signal came.
///
/// # Safety
/// `context` is one that the kernel gave to a handler on this thread.
pub(super) unsafe fn interrupted_state(context: &ucontext_t) -> &'static str {
    let register = |name: i32| context.uc_mcontext.gregs[name as usize];
    // `syscall` leaves the address after itself in rcx. To restart a call, the kernel steps back
    // over those two bytes and puts the number in rax again; otherwise the number is gone.
    match register(REG_RCX).wrapping_sub(register(REG_RIP)) {
        0 if register(REG_RAX) == -i64::from(libc::EINTR) => state::BLOCKED,
        2 => state::blocked_in(register(REG_RAX)),
        _ => state::RUNNING,
    }
}

/// Whether the thread pointer leads to the C library's data, `errno` included. Go without cgo points
/// it at a few words of its own.
#[inline(always)]
pub(super) fn has_thread_locals() -> bool {
    let first_word: usize;
    // SAFETY: this reads the word at the thread pointer, which every runtime has mapped.
    unsafe {
        std::arch::asm!(
            "mov {}, qword ptr fs:[0]",
            out(reg) first_word,
            options(readonly, nostack, preserves_flags),
        );
    }
    // The ABI has that word point at itself. Go leaves it zero.
    first_word != 0
}
