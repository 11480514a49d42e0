//! AArch64's registers, system calls and stack switch. Any context.

pub(super) mod code;
pub(super) mod no_frame;

use std::arch::asm;
use std::ffi::{c_long, c_void};
use std::mem::offset_of;

use libc::ucontext_t;

use super::WORD;
use crate::unwind::Registers;

pub(super) const DWARF_VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
pub(super) const DWARF_PC: gimli::Register = gimli::AArch64::PC;
pub(super) const DWARF_SP: gimli::Register = gimli::AArch64::SP;
pub(super) const DWARF_FP: gimli::Register = gimli::AArch64::X29;
pub(super) const DWARF_RETURN: gimli::Register = gimli::AArch64::X30;

/// Where a signal's saved registers are, from its trampoline's stack pointer.
pub(super) const SIGNAL_PC: usize = CONTEXT + offset_of!(ucontext_t, uc_mcontext.pc);
pub(super) const SIGNAL_SP: usize = CONTEXT + offset_of!(ucontext_t, uc_mcontext.sp);
pub(super) const SIGNAL_FP: usize = CONTEXT + offset_of!(ucontext_t, uc_mcontext.regs) + 29 * WORD;
/// `None` where there is no link register.
pub(super) const SIGNAL_LINK: Option<usize> = Some(SIGNAL_FP + WORD);

const CONTEXT: usize = size_of::<libc::siginfo_t>();

/// The kernel supplies the signal trampoline, and an emulator may put it in no module.
pub(super) const HAS_LOOSE_TRAMPOLINE: bool = true;

/// How far a thread's stack block may reach above its descriptor: all of its static TLS is there.
pub(super) const ABOVE_DESCRIPTOR: usize = 4 << 20;

/// The registers of the code that a signal interrupted; `None` for a null context.
///
/// # Safety
///
/// `ucontext` is null or points to a `ucontext_t`, whose registers may hold anything.
pub(crate) unsafe fn interrupted_registers(ucontext: *const c_void) -> Option<Registers> {
    // SAFETY: the caller passes null or a `ucontext_t`.
    let saved = &unsafe { ucontext.cast::<ucontext_t>().as_ref() }?.uc_mcontext;
    let (fp, lr) = (saved.regs[29] as usize, saved.regs[30] as usize);
    Some(Registers { pc: saved.pc as usize, sp: saved.sp as usize, fp, lr })
}

#[inline]
pub(super) fn link_register(registers: &Registers) -> Option<usize> {
    Some(registers.lr)
}

/// A return address without its pointer authentication code.
#[inline]
pub(super) fn strip(mut address: usize) -> usize {
    // SAFETY: `xpaclri` changes only the link register, and is a no-op on older processors.
    unsafe { asm!("hint #7", inout("lr") address, options(pure, nomem, nostack, preserves_flags)) };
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
            "ldr q0, [{from}, #.Lcopied]",
            "str q0, [{to}, #.Lcopied]",
            ".set .Lcopied, .Lcopied + 16",
            ".endr",
            bytes = const BYTES,
            from = in(reg) from,
            to = in(reg) to,
            out("v0") _,
            options(nostack, preserves_flags),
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
            "svc 0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1],
            in("x2") arguments[2],
            in("x3") arguments[3],
            in("x4") arguments[4],
            in("x5") arguments[5],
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
            "adrp {0}, :got:_dl_find_object",
            "ldr {0}, [{0}, :got_lo12:_dl_find_object]",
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
        // `bti c`, for builds that enforce branch targets.
        "hint #34",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// Makes a Valgrind client request. Outside Valgrind it does nothing and gives zero.
pub(super) fn valgrind_request(request: &[usize; 6]) -> usize {
    let result;
    // SAFETY: the rotations add up to two whole turns, so natively nothing changes.
    unsafe {
        asm!(
            "ror x12, x12, #3",
            "ror x12, x12, #13",
            "ror x12, x12, #51",
            "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") request,
            inout("x3") 0usize => result,
            options(nostack),
        );
    }
    result
}
