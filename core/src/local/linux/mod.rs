//! Finds the calling thread's [`Local`] on Linux, in any context.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use super::Local;

/// The name of the thread-local block. It carries the version, so that two versions of this crate
/// can be linked into one program.
macro_rules! local_symbol {
    () => {
        concat!(
            "stack_recorder_local_",
            env!("CARGO_PKG_VERSION_MAJOR"),
            "_",
            env!("CARGO_PKG_VERSION_MINOR")
        )
    };
}
use local_symbol;

// In a library loaded by `dlopen`, the first touch of a `thread_local!` calls `malloc`. The
// initial-exec model does not, and stable Rust offers it only through assembly.
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
    concat!(".globl ", local_symbol!()),
    concat!(".hidden ", local_symbol!()),
    concat!(".type ", local_symbol!(), ",%object"),
    ".balign 8",
    concat!(local_symbol!(), ":"),
    ".zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The calling thread's words. The reference must stay on this thread. Any context.
#[inline(always)]
pub fn local() -> &'static Local {
    // SAFETY: the block above is large enough, aligned, starts as zeros, which is a valid `Local`,
    // and lasts as long as the thread.
    unsafe { &*arch::local_address() }
}
