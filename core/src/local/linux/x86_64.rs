//! The thread pointer and TLS descriptors on x86-64, where static TLS is below the thread pointer.
//! Any context.

use std::arch::{asm, naked_asm};
use std::num::NonZeroIsize;

use super::Local;

/// The block's offset from the thread pointer, if it is in static TLS.
#[inline]
pub(super) fn static_offset() -> Option<NonZeroIsize> {
    NonZeroIsize::new(read_descriptor().min(0))
}

/// Declares the block, and gives its offset, which is negative, or for dynamic TLS a pointer, which is
/// positive. It is naked because the compiler never copies such a function, and with it the block.
// SAFETY: it changes only `rax` and the flags. In an executable, the linker replaces the `lea` with a
// `mov` of the offset. Otherwise it gives the address of the descriptor, whose second word is read.
#[unsafe(naked)]
extern "C" fn read_descriptor() -> isize {
    naked_asm!(
        ".pushsection .tbss,\"awT\",%nobits",
        ".balign {align}",
        "2: .zero {size}",
        ".popsection",
        ".cfi_startproc",
        "lea 2b@TLSDESC(%rip), %rax",
        "test %rax, %rax",
        "js 3f",
        "mov 8(%rax), %rax",
        "3: ret",
        ".cfi_endproc",
        align = const align_of::<Local>(),
        size = const size_of::<Local>(),
        // The Intel parser takes no relocation on a numbered label.
        options(att_syntax),
    )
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
