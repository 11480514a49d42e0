//! What the tests need to know of aarch64.

/// The call behind `readlink`.
pub const READLINK: libc::c_long = libc::SYS_readlinkat;

/// Sets every register, and gives the program counter.
pub fn fill_registers(context: &mut libc::ucontext_t, mut value: impl FnMut() -> usize) -> u64 {
    let saved = &mut context.uc_mcontext;
    saved.regs.fill_with(|| value() as u64);
    (saved.sp, saved.pc) = (value() as u64, value() as u64);
    saved.pc
}
