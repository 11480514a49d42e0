//! The cycle counter on aarch64.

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
