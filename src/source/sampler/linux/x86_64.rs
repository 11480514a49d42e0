//! System calls, registers and the handlers' entry on x86-64. Any context.

use std::arch::naked_asm;
use std::ffi::c_void;
use std::mem::offset_of;

use libc::{REG_RAX, REG_RCX, REG_RIP, c_long, siginfo_t, ucontext_t};

use super::alt_stack::{LEAST_ROOM, SPARE_BYTES, SPARE_STACKS, SPARES, SPARES_IN_USE};
use super::handler;
use super::state::{self, calls};

#[rustfmt::skip]
pub(super) const CALLS: &[(c_long, &str)] = calls![
    SYS_epoll_wait "epoll_wait", SYS_poll "poll", SYS_select "select", SYS_pause "pause",
    SYS_open "open", SYS_stat "stat", SYS_lstat "lstat", SYS_mkdir "mkdir", SYS_rmdir "rmdir",
    SYS_rename "rename", SYS_renameat "renameat", SYS_unlink "unlink", SYS_sendfile "sendfile",
    SYS_sync_file_range "sync_file_range", SYS_fork "fork", SYS_vfork "vfork",
];

/// Defines a signal handler that runs the function of that name in `handler` with enough stack.
macro_rules! handlers {
    ($($name:ident),*) => {$(
        /// # Safety
        /// As for the function of this name in `handler`.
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
        "test rdx, rdx",
        "jz 4f",
        // Off the alternate stack, the difference is huge.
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

/// The interrupted code's.
pub(super) fn stack_pointer(context: &ucontext_t) -> usize {
    context.uc_mcontext.gregs[libc::REG_RSP as usize] as usize
}

/// What the thread was doing when the signal came.
///
/// # Safety
/// The context is one that the kernel gave to a handler on this thread.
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
