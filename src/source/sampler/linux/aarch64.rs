//! Reads the registers of an interrupted thread on aarch64. Any context.

use libc::{c_long, ucontext_t};

use super::state;

/// `svc #0`.
const SYSTEM_CALL: u32 = 0xd400_0001;

/// The stack pointer of the interrupted code.
pub(super) fn stack_pointer(context: &ucontext_t) -> usize {
    context.uc_mcontext.sp as usize
}

/// The value of the `state` label for the moment at which the signal came.
///
/// # Safety
/// `context` is one that the kernel gave to a handler on this thread.
pub(super) unsafe fn interrupted_state(context: &ucontext_t) -> &'static str {
    let (pc, registers) = (context.uc_mcontext.pc, &context.uc_mcontext.regs);
    let is_call = |address: u64| {
        let mut instruction = 0u32;
        let to = libc::iovec { iov_base: (&raw mut instruction).cast(), iov_len: 4 };
        let from = libc::iovec { iov_base: address as *mut _, iov_len: 4 };
        // SAFETY: the kernel checks what it reads, which may be execute-only, and writes 4 bytes.
        unsafe { libc::process_vm_readv(crate::os::thread_id() as _, &to, 1, &from, 1, 0) };
        instruction == SYSTEM_CALL
    };
    // To restart a call, the kernel steps back to it. Either way x8 still has its number.
    let has_failed = registers[0] as i64 == -i64::from(libc::EINTR);
    match is_call(pc) || (has_failed && is_call(pc.wrapping_sub(4))) {
        true => state::blocked_in(registers[8] as c_long),
        false => state::RUNNING,
    }
}

/// Whether the thread pointer leads to the C library's data. Go leaves that register alone here.
#[inline(always)]
pub(super) fn has_thread_locals() -> bool {
    true
}
