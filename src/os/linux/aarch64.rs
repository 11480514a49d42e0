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

/// Starts to load the cache line at this address, which need not be valid. Any context.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
    };
}
