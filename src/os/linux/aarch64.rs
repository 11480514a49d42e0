//! The thread pointer and the cycle counter on aarch64.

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

/// The architecture's virtual counter. Any context.
#[inline(always)]
pub(crate) fn cycles() -> u64 {
    let count;
    // SAFETY: Linux lets every process read this register.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) count, options(nomem, nostack, preserves_flags))
    };
    count
}

/// The kernel's name for the clock that [`cycles`] reads.
pub(super) const CLOCK_SOURCE: &[u8] = b"arch_sys_counter";
