//! The cycle counter on x86-64.

/// The processor's cycle counter. Any context.
#[inline(always)]
pub(crate) fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The kernel's name for the clock that [`cycles`] reads.
pub(super) const CLOCK_SOURCE: &[u8] = b"tsc";

/// Starts to load the cache line at this address, which need not be valid. Any context.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    unsafe { std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0) };
}
