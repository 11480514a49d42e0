//! The little that labels need of the operating system: thread IDs, pages and a hook for `fork`. The
//! engine uses the same functions, so that both crates number threads alike.
//!
//! The C functions are declared by hand, since this crate has no dependencies and the standard
//! library links the C library anyway.

mod fork;
#[cfg_attr(
    all(
        target_os = "linux",
        any(target_arch = "aarch64", target_arch = "x86_64"),
        not(stack_recorder_portable)
    ),
    path = "linux.rs"
)]
#[cfg_attr(
    not(all(
        target_os = "linux",
        any(target_arch = "aarch64", target_arch = "x86_64"),
        not(stack_recorder_portable)
    )),
    path = "portable.rs"
)]
mod platform;

pub use fork::ForkHook;
pub use platform::*;
