//! The thread pointer on x86-64.

use super::{Local, local_symbol};

/// Any context.
#[inline(always)]
pub(super) fn local_address() -> *const Local {
    let address;
    // SAFETY: this is the ABI's initial-exec sequence. It reads two words that are constant for
    // the life of a thread.
    unsafe {
        std::arch::asm!(
            "mov {address}, qword ptr fs:[0]",
            concat!("add {address}, qword ptr [rip + ", local_symbol!(), "@GOTTPOFF]"),
            address = out(reg) address,
            options(pure, nomem, nostack),
        );
    }
    address
}
