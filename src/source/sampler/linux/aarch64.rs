//! System calls, registers and the handlers' entry on aarch64. Any context.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::mem::offset_of;

use libc::{c_long, siginfo_t, ucontext_t};

use super::alt_stack::{LEAST_ROOM, SPARE_BYTES, SPARE_STACKS, SPARES, SPARES_IN_USE};
use super::handler;
use super::state;

/// The `libc` crate does not have these numbers for every C library.
pub(super) const CALLS: &[(c_long, &str)] =
    &[(38, "blocked in renameat"), (71, "blocked in sendfile"), (84, "blocked in sync_file_range")];

/// `svc #0`.
const SYSTEM_CALL: u32 = 0xd400_0001;

/// Defines a signal handler that runs the function of that name in `handler` with enough stack.
macro_rules! handlers {
    ($($name:ident),*) => {$(
        /// # Safety
        /// As for the function of this name in `handler`.
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name(_: i32, _: *mut siginfo_t, _: *mut c_void) {
            naked_asm!(
                ".cfi_startproc",
                // `bti c`, for builds that enforce branch targets.
                "hint #34",
                "adrp x3, {handler}",
                "add x3, x3, :lo12:{handler}",
                "b {enter}",
                ".cfi_endproc",
                handler = sym handler::$name,
                enter = sym enter,
            )
        }
    )*};
}

handlers!(on_cpu_timer, on_alarm);

/// Calls the handler in the fourth argument with the first three. If the alternate stack has little
/// room, it moves to a spare stack first, and if none is free it returns. It uses no stack for that,
/// because there may be none.
///
/// # Safety
/// As for the handler.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        // A branch through x16 may land on `bti c`.
        "mov x16, x3",
        "cbz x2, 5f",
        // Off the alternate stack, the difference is huge.
        "ldr x9, [x2, {bottom}]",
        "mov x10, sp",
        "sub x9, x10, x9",
        "mov x11, {least_room}",
        "cmp x9, x11",
        "b.hs 5f",
        // Claim a spare stack: x12 moves over the flags, and x13 counts.
        "adrp x12, {in_use}",
        "add x12, x12, :lo12:{in_use}",
        "mov x13, 1",
        "mov w14, 1",
        "2:",
        "ldaxrb w9, [x12]",
        "cbnz w9, 3f",
        "stxrb w9, w14, [x12]",
        "cbnz w9, 2b",
        "b 4f",
        "3:",
        "add x12, x12, 1",
        "add x13, x13, 1",
        "cmp x13, {spares}",
        "b.ls 2b",
        "clrex",
        "ret",
        "4:",
        "adrp x9, {stacks}",
        "add x9, x9, :lo12:{stacks}",
        "add x9, x9, x13, lsl {spare_shift}",
        "mov sp, x9",
        // A debugger's backtrace ends here. The interrupted registers are in the context.
        ".cfi_undefined x30",
        "stp x10, x12, [sp, -32]!",
        "str x30, [sp, 16]",
        "blr x16",
        "ldr x30, [sp, 16]",
        "ldp x10, x12, [sp]",
        "mov sp, x10",
        ".cfi_restore x30",
        "stlrb wzr, [x12]",
        "ret",
        "5:",
        "br x16",
        ".cfi_endproc",
        bottom = const offset_of!(ucontext_t, uc_stack.ss_sp),
        least_room = const LEAST_ROOM,
        spares = const SPARES,
        spare_shift = const SPARE_BYTES.ilog2(),
        in_use = sym SPARES_IN_USE,
        stacks = sym SPARE_STACKS,
    )
}

/// The interrupted code's.
pub(super) fn stack_pointer(context: &ucontext_t) -> usize {
    context.uc_mcontext.sp as usize
}

/// What the thread was doing when the signal came.
///
/// # Safety
/// The context is one that the kernel gave to a handler on this thread.
pub(super) unsafe fn interrupted_state(context: &ucontext_t) -> &'static str {
    let (pc, registers) = (context.uc_mcontext.pc, &context.uc_mcontext.regs);
    let is_call = |address: u64| {
        let mut instruction = 0u32;
        let to = libc::iovec { iov_base: (&raw mut instruction).cast(), iov_len: 4 };
        let from = libc::iovec { iov_base: address as *mut _, iov_len: 4 };
        // SAFETY: the kernel checks what it reads, which may be execute-only, and writes 4 bytes.
        unsafe { libc::process_vm_readv(super::kernel::thread_id() as _, &to, 1, &from, 1, 0) };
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
