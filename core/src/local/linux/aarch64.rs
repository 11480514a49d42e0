//! The thread pointer and TLS descriptors on aarch64, where static TLS is above the thread pointer.
//! Any context.

use std::arch::{asm, naked_asm};
use std::num::NonZeroIsize;

use super::Local;

/// A descriptor holds an offset or a pointer to the heap, and only their size tells them apart.
/// Linkers put a program at 2 MiB or higher, and the heap is above it. A library whose offset is
/// larger than this is treated as having dynamic TLS, which is slower but correct.
const MAX_OFFSET: usize = 1 << 20;

/// The block's offset from the thread pointer, if it is in static TLS.
#[inline]
pub(super) fn static_offset() -> Option<NonZeroIsize> {
    let Descriptor { word, resolver } = read_descriptor();
    if resolver == 0 || word < MAX_OFFSET { NonZeroIsize::new(word as isize) } else { None }
}

/// The two words of a TLS descriptor, as they are returned in `x0` and `x1`.
#[repr(C)]
struct Descriptor {
    word: usize,
    /// Zero in an executable, which has no descriptor.
    resolver: usize,
}

/// Declares the block, and reads its descriptor. It is naked because the compiler never copies such a
/// function, and with it the block.
// SAFETY: it changes only `x0` and `x1`. From `adrp` on it is the ABI's sequence, with a load of the
// descriptor's second word in place of the call of its resolver. In an executable, the linker replaces
// all four instructions with ones that put the offset in `x0` and leave `x1` alone.
#[unsafe(naked)]
extern "C" fn read_descriptor() -> Descriptor {
    naked_asm!(
        ".pushsection .tbss,\"awT\",%nobits",
        ".balign {align}",
        "2: .zero {size}",
        ".popsection",
        ".cfi_startproc",
        // `bti c`, in the spelling that every assembler takes.
        "hint #34",
        "mov x1, #0",
        "adrp x0, :tlsdesc:2b",
        "ldr x1, [x0, :tlsdesc_lo12:2b]",
        "add x0, x0, :tlsdesc_lo12:2b",
        // This is `.tlsdesccall`, which takes no numbered label.
        ".reloc ., R_AARCH64_TLSDESC_CALL, 2b",
        "ldr x0, [x0, 8]",
        "ret",
        ".cfi_endproc",
        align = const align_of::<Local>(),
        size = const size_of::<Local>(),
    )
}

#[inline(always)]
pub(super) fn add_thread_pointer(offset: isize) -> *const Local {
    let thread_pointer: *const Local;
    // SAFETY: this reads a register that is constant for the life of a thread.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) thread_pointer, options(pure, nomem, nostack, preserves_flags));
    }
    thread_pointer.wrapping_byte_offset(offset)
}
