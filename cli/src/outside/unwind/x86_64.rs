//! What differs between processors, for x86-64.

use framehop::UnwindRegsNative;
use gimli::{Register, Vendor, X86_64};
use perf_event_open_sys::bindings::{PERF_REG_X86_BP, PERF_REG_X86_IP, PERF_REG_X86_SP};
use stack_recorder::internal::unwind::FrameRegisters;

pub const ELF_MACHINE: object::Architecture = object::Architecture::X86_64;
pub const DWARF_VENDOR: Vendor = Vendor::Default;
pub const SP: Register = X86_64::RSP;
pub const FP: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;

/// Whether a call leaves its return address in a register, and not on the stack.
pub const HAS_LINK: bool = false;

/// The registers that a perf sample holds, in the order of these bits.
pub const SAMPLED: u64 = 1 << PERF_REG_X86_BP | 1 << PERF_REG_X86_SP | 1 << PERF_REG_X86_IP;

pub fn from_sample(words: &[u64]) -> Option<FrameRegisters> {
    let [fp, sp, pc] = <[u64; 3]>::try_from(words).ok()?.map(|word| word as usize);
    Some(FrameRegisters { pc, sp, fp: Some(fp), link: None, is_leaf: true })
}

pub fn from_ptrace(registers: &libc::user_regs_struct) -> FrameRegisters {
    let [pc, sp, fp] = [registers.rip, registers.rsp, registers.rbp].map(|word| word as usize);
    FrameRegisters { pc, sp, fp: Some(fp), link: None, is_leaf: true }
}

/// The number and the result of the system call from which a stopped thread is returning.
pub fn system_call(registers: &mut libc::user_regs_struct) -> Option<(libc::c_long, &mut u64)> {
    Some((registers.orig_rax as libc::c_long, &mut registers.rax)).filter(|call| call.0 >= 0)
}

pub fn to_framehop(frame: &FrameRegisters) -> UnwindRegsNative {
    UnwindRegsNative::new(frame.pc as u64, frame.sp as u64, frame.fp.unwrap_or(0) as u64)
}

pub fn fp_of(registers: &UnwindRegsNative) -> u64 {
    registers.bp()
}
