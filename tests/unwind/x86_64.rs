//! What the tests need to know of x86-64.

/// The call behind `readlink`.
pub const READLINK: libc::c_long = libc::SYS_readlink;

/// Sets every register, and gives the program counter.
pub fn fill_registers(context: &mut libc::ucontext_t, mut value: impl FnMut() -> usize) -> u64 {
    context.uc_mcontext.gregs.fill_with(|| value() as i64);
    context.uc_mcontext.gregs[libc::REG_RIP as usize] as u64
}
