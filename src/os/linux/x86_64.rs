//! The thread pointer and the cycle counter on x86-64.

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

/// The processor's cycle counter. Any context.
#[inline(always)]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The kernel's name for the clock that [`cycles`] reads.
pub(super) const CLOCK_SOURCE: &[u8] = b"tsc";
