//! What the tests need to know of aarch64.

/// The call behind `readlink`.
pub const READLINK: libc::c_long = libc::SYS_readlinkat;

pub fn fill_registers(context: &mut libc::ucontext_t, mut value: impl FnMut() -> usize) {
    context.uc_mcontext.regs.fill_with(|| value() as u64);
}

pub fn point_at(context: &mut libc::ucontext_t, pc: usize, sp: usize) {
    (context.uc_mcontext.pc, context.uc_mcontext.sp) = (pc as u64, sp as u64);
}
