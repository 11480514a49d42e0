//! The thread pointer and TLS descriptors on x86-64, where static TLS is below the thread pointer.
//! Any context.

use std::arch::asm;
use std::num::NonZeroIsize;

use super::{Local, symbol};

/// The block's offset from the thread pointer, if it is in static TLS.
#[inline]
pub(super) fn static_offset() -> Option<NonZeroIsize> {
    let word: isize;
    // SAFETY: in an executable, the linker replaces the `lea` with a `mov` of the offset, which is
    // negative. Otherwise it gives the descriptor's address. The descriptor's second word is then
    // the offset, or for dynamic TLS a pointer, which is positive.
    unsafe {
        asm!(
            concat!("lea rax, [rip + ", symbol!("local"), "@TLSDESC]"),
            "test rax, rax",
            "js 2f",
            "mov rax, qword ptr [rax + 8]",
            "2:",
            out("rax") word,
            options(pure, nomem, nostack),
        );
    }
    NonZeroIsize::new(word.min(0))
}

/// The cached offset, or zero. The compiler may reuse an earlier result, since both are right.
#[inline(always)]
pub(super) fn cached_offset() -> isize {
    let offset;
    // SAFETY: this is an atomic load of a word that no Rust reference to plain data covers.
    unsafe {
        asm!(
            concat!("mov {}, qword ptr [rip + ", symbol!("local_offset"), "]"),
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
            concat!("lea {}, [rip + ", symbol!("local_offset"), "]"),
            out(reg) address,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    address
}

#[inline(always)]
pub(super) fn add_thread_pointer(offset: isize) -> *const Local {
    let address;
    // SAFETY: the word at `fs:0` is the thread pointer, which is constant for the life of a thread.
    unsafe {
        asm!("add {}, qword ptr fs:[0]", inout(reg) offset => address, options(pure, nomem, nostack));
    }
    address
}
