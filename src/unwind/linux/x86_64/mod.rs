//! x86-64's registers, system calls and stack switch. Any context.

pub(super) mod code;
pub(super) mod no_frame;

use std::arch::asm;
use std::ffi::{c_long, c_void};
use std::mem::offset_of;

use crate::unwind::Registers;

pub(super) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::Default;
pub(super) const DWARF_PC: gimli::Register = gimli::X86_64::RA;
pub(super) const DWARF_SP: gimli::Register = gimli::X86_64::RSP;
pub(super) const DWARF_FP: gimli::Register = gimli::X86_64::RBP;
pub(super) const DWARF_RETURN: gimli::Register = gimli::X86_64::RA;

/// Where a signal's saved registers are, from its trampoline's stack pointer, which points at the
/// `ucontext_t`.
pub(super) const SIGNAL_PC: usize = in_context(libc::REG_RIP);
pub(super) const SIGNAL_SP: usize = in_context(libc::REG_RSP);
pub(super) const SIGNAL_FP: usize = in_context(libc::REG_RBP);
/// `None` where there is no link register.
pub(super) const SIGNAL_LINK: Option<usize> = None;

/// The C library supplies the signal trampoline, so it is in a module.
pub(super) const HAS_LOOSE_TRAMPOLINE: bool = false;

/// How far a thread's stack block may reach above its descriptor: its size and its alignment.
pub(super) const ABOVE_DESCRIPTOR: usize = 16 << 10;

const fn in_context(register: i32) -> usize {
    offset_of!(libc::ucontext_t, uc_mcontext.gregs) + register as usize * super::WORD
}

/// The registers of the code that a signal interrupted; `None` for a null context.
///
/// # Safety
///
/// `ucontext` is null or points to a `ucontext_t`, whose registers may hold anything.
pub(crate) unsafe fn interrupted_registers(ucontext: *const c_void) -> Option<Registers> {
    if ucontext.is_null() {
        return None;
    }
    // SAFETY: each offset is that of a register in the caller's `ucontext_t`.
    let at = |offset| unsafe { *ucontext.byte_add(offset).cast::<usize>() };
    Some(Registers { pc: at(SIGNAL_PC), sp: at(SIGNAL_SP), fp: at(SIGNAL_FP) })
}

#[inline]
pub(super) fn link_register(_: &Registers) -> Option<usize> {
    None
}

/// Return addresses are stored as they are.
#[inline]
pub(super) fn strip(address: usize) -> usize {
    address
}

/// Copies `BYTES`, a multiple of 16, from the stack. Rust may not read them, since they are other
/// functions' variables and padding.
///
/// # Safety
///
/// That many bytes are readable at `from`, and writable at `to`.
#[inline(always)]
pub(super) unsafe fn copy<const BYTES: usize>(from: usize, to: *mut u8) {
    // SAFETY: the caller guarantees `BYTES` readable bytes at `from` and writable bytes at `to`.
    unsafe {
        asm!(
            ".set .Lcopied, 0",
            ".rept {bytes} / 16",
            "movups .Lcopied({from}), %xmm0",
            "movups %xmm0, .Lcopied({to})",
            ".set .Lcopied, .Lcopied + 16",
            ".endr",
            bytes = const BYTES,
            from = in(reg) from,
            to = in(reg) to,
            out("xmm0") _,
            options(att_syntax, nostack, preserves_flags),
        );
    }
}

/// Makes a system call without touching `errno`. A failure is the negated error number.
///
/// # Safety
///
/// The arguments are valid for that system call, and its effects are sound.
#[inline]
pub(super) unsafe fn syscall(number: c_long, arguments: &[usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention; the caller answers for the call.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// The address of `_dl_find_object`, or zero if the C library has none. This is a weak reference
/// because `dlsym` takes the loader's lock.
#[inline]
pub(super) fn dl_find_object() -> usize {
    let address;
    // SAFETY: reads an entry of our own global offset table.
    unsafe {
        asm!(
            ".weak _dl_find_object",
            "mov {}, [rip + _dl_find_object@GOTPCREL]",
            out(reg) address,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    address
}

/// Calls `function(argument)` with the stack pointer at `top`.
///
/// # Safety
///
/// `top` is the 16-byte aligned end of enough memory that nothing else uses, and the call is sound.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call_on_stack(
    argument: *mut c_void,
    function: unsafe extern "C" fn(*mut c_void),
    top: usize,
) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Makes a Valgrind client request. Outside Valgrind it does nothing and gives zero.
pub(super) fn valgrind_request(request: &[usize; 6]) -> usize {
    let result;
    // SAFETY: the rotations add up to two whole turns, so natively only the flags change.
    unsafe {
        asm!(
            "rol rdi, 3",
            "rol rdi, 13",
            "rol rdi, 61",
            "rol rdi, 51",
            "xchg rbx, rbx",
            in("rax") request,
            inout("rdx") 0usize => result,
            options(nostack),
        );
    }
    result
}
