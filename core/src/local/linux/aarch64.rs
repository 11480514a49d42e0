//! The thread pointer and TLS descriptors on aarch64, where static TLS is above the thread pointer.
//! Any context.

use std::arch::asm;
use std::num::NonZeroIsize;

use super::{Local, symbol};

/// A descriptor holds an offset or a pointer to the heap, and only their size tells them apart.
/// Linkers put a program at 2 MiB or higher, and the heap is above it. A library whose offset is
/// larger than this is treated as having dynamic TLS, which is slower but correct.
const MAX_OFFSET: usize = 1 << 20;

/// The block's offset from the thread pointer, if it is in static TLS.
#[inline]
pub(super) fn static_offset() -> Option<NonZeroIsize> {
    let (word, resolver): (usize, usize);
    // SAFETY: this is the ABI's sequence, with a load of the descriptor's second word in place of
    // the call of its resolver. In an executable, the linker replaces all four instructions with
    // ones that put the offset in `x0` and leave `x1` zero.
    unsafe {
        asm!(
            concat!("adrp x0, :tlsdesc:", symbol!("local")),
            concat!("ldr x1, [x0, :tlsdesc_lo12:", symbol!("local"), "]"),
            concat!("add x0, x0, :tlsdesc_lo12:", symbol!("local")),
            concat!(".tlsdesccall ", symbol!("local")),
            "ldr x0, [x0, 8]",
            out("x0") word,
            inout("x1") 0usize => resolver,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    if resolver == 0 || word < MAX_OFFSET { NonZeroIsize::new(word as isize) } else { None }
}

/// The cached offset, or zero. The compiler may reuse an earlier result, since both are right.
#[inline(always)]
pub(super) fn cached_offset() -> isize {
    let offset;
    // SAFETY: this is an atomic load of a word that no Rust reference to plain data covers.
    unsafe {
        asm!(
            concat!("adrp {0}, ", symbol!("local_offset")),
            concat!("ldr {0}, [{0}, :lo12:", symbol!("local_offset"), "]"),
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

#[inline]
pub(super) fn cached_offset_address() -> *mut isize {
    let address;
    // SAFETY: this only computes an address.
    unsafe {
        asm!(
            concat!("adrp {0}, ", symbol!("local_offset")),
            concat!("add {0}, {0}, :lo12:", symbol!("local_offset")),
            out(reg) address,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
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
