//! What differs between processors, for AArch64.

use framehop::UnwindRegsNative;
use framehop::aarch64::PtrAuthMask;
use gimli::{AArch64, Register, Vendor};
use perf_event_open_sys::bindings::{
    PERF_REG_ARM64_LR, PERF_REG_ARM64_PC, PERF_REG_ARM64_SP, PERF_REG_ARM64_X29,
};
use stack_recorder::internal::unwind::FrameRegisters;

pub const ELF_MACHINE: object::Architecture = object::Architecture::Aarch64;
pub const DWARF_VENDOR: Vendor = Vendor::AArch64;
pub const SP: Register = AArch64::SP;
pub const FP: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;

/// Whether a call leaves its return address in a register, and not on the stack.
pub const HAS_LINK: bool = true;

/// The registers that a perf sample holds, in the order of these bits.
pub const SAMPLED: u64 = 1 << PERF_REG_ARM64_X29
    | 1 << PERF_REG_ARM64_LR
    | 1 << PERF_REG_ARM64_SP
    | 1 << PERF_REG_ARM64_PC;

pub fn from_sample(words: &[u64]) -> Option<FrameRegisters> {
    let [fp, link, sp, pc] = <[u64; 4]>::try_from(words).ok()?.map(|word| word as usize);
    Some(FrameRegisters { pc, sp, fp: Some(fp), link: Some(link), is_leaf: true })
}

pub fn from_ptrace(registers: &libc::user_regs_struct) -> FrameRegisters {
    let words = [registers.regs[29], registers.regs[30], registers.sp, registers.pc];
    let [fp, link, sp, pc] = words.map(|word| word as usize);
    FrameRegisters { pc, sp, fp: Some(fp), link: Some(link), is_leaf: true }
}

/// The kernel has forgotten a system call by the time that it stops a thread for us, and the call's
/// result has replaced its first argument.
pub fn system_call(_: &mut libc::user_regs_struct) -> Option<(libc::c_long, &mut u64)> {
    None
}

pub fn to_framehop(frame: &FrameRegisters) -> UnwindRegsNative {
    let link = frame.link.filter(|_| frame.is_leaf);
    let [link, sp, fp] = [link, Some(frame.sp), frame.fp].map(|word| word.unwrap_or(0) as u64);
    let unsigned_bits = PtrAuthMask::from_max_known_address((1 << 48) - 1);
    UnwindRegsNative::new_with_ptr_auth_mask(unsigned_bits, link, sp, fp)
}

pub fn fp_of(registers: &UnwindRegsNative) -> u64 {
    registers.fp()
}
