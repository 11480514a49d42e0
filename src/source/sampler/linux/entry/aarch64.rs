//! The entry points of our signal handlers on aarch64. Each makes sure that there is enough stack,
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
        // A branch through x16 may land on `bti c`.
        "mov x16, x3",
        "cbz x2, 5f",
        // Compute the room that is left. Off the alternate stack the result is huge, so there is no
        // switch.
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
