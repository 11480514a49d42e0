//! What the tests need to know of x86-64.

/// The call behind `readlink`.
pub const READLINK: libc::c_long = libc::SYS_readlink;

pub fn fill_registers(context: &mut libc::ucontext_t, mut value: impl FnMut() -> usize) {
    context.uc_mcontext.gregs.fill_with(|| value() as i64);
}

pub fn point_at(context: &mut libc::ucontext_t, pc: usize, sp: usize) {
    context.uc_mcontext.gregs[libc::REG_RIP as usize] = pc as i64;
    context.uc_mcontext.gregs[libc::REG_RSP as usize] = sp as i64;
}
