//! The thread pointer on aarch64.

use super::{Local, local_symbol};

/// Any context.
#[inline(always)]
pub(super) fn local_address() -> *const Local {
    let address;
    // SAFETY: this is the ABI's initial-exec sequence. It reads two words that are constant for
    // the life of a thread.
    unsafe {
        std::arch::asm!(
            concat!("adrp {offset}, :gottprel:", local_symbol!()),
            concat!("ldr {offset}, [{offset}, :gottprel_lo12:", local_symbol!(), "]"),
            "mrs {address}, tpidr_el0",
            "add {address}, {address}, {offset}",
            address = out(reg) address,
            offset = out(reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
}
