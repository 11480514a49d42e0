//! The entry points of our signal handlers on x86-64. Each makes sure that there is enough stack,
//! and then calls the function of the same name in `handler`. Any context.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::mem::offset_of;

use libc::{siginfo_t, ucontext_t};

use super::alt_stack::{LEAST_ROOM, SPARE_BYTES, SPARE_STACKS, SPARES, SPARES_IN_USE};
use super::handler;

/// Defines a signal handler that runs the function of that name in `handler` with enough stack.
macro_rules! handlers {
    ($($name:ident),*) => {$(
        /// # Safety
        /// `info` and `context`, the second and third arguments, are each null or what the kernel
        /// gave to a handler on this thread.
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name(_: i32, _: *mut siginfo_t, _: *mut c_void) {
            naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "lea rcx, [rip + {handler}]",
                "jmp {enter}",
                ".cfi_endproc",
                handler = sym handler::$name,
                enter = sym enter,
            )
        }
    )*};
}

handlers!(on_cpu_timer, on_alarm);

/// Calls the handler in the fourth argument with the first three arguments. If the alternate stack
/// has little room, this switches to a spare stack first. If no spare stack is free, it returns
/// without a sample. It uses no stack to decide, because there may be none left.
///
/// # Safety
/// The first three arguments meet the handler's requirements.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "test rdx, rdx",
        "jz 4f",
        // Compute the room that is left. Off the alternate stack the result is huge, so there is no
        // switch.
        "mov rax, rsp",
        "sub rax, [rdx + {bottom}]",
        "cmp rax, {least_room}",
        "jae 4f",
        // Claim a spare stack: r8 moves over the flags, and r9 counts.
        "lea r8, [rip + {in_use}]",
        "mov r9d, 1",
        "2:",
        "mov al, 1",
        "xchg al, [r8]",
        "test al, al",
        "jz 3f",
        "inc r8",
        "inc r9d",
        "cmp r9d, {spares}",
        "jbe 2b",
        "ret",
        "3:",
        "shl r9, {spare_shift}",
        "lea rax, [rip + {stacks}]",
        "add r9, rax",
        "mov rax, rsp",
        "mov rsp, r9",
        // A debugger's backtrace ends here. The interrupted registers are in the context.
        ".cfi_undefined rip",
        "push rax",
        "push r8",
        "call rcx",
        "pop r8",
        "pop rsp",
        ".cfi_restore rip",
        "mov byte ptr [r8], 0",
        "ret",
        "4:",
        "jmp rcx",
        ".cfi_endproc",
        bottom = const offset_of!(ucontext_t, uc_stack.ss_sp),
        least_room = const LEAST_ROOM,
        spares = const SPARES,
        spare_shift = const SPARE_BYTES.ilog2(),
        in_use = sym SPARES_IN_USE,
        stacks = sym SPARE_STACKS,
    )
}
