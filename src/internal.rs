//! What `stackrec` needs from this crate, and no other user does.
//!
//! These items may change in any release, which is why it asks for this exact version.

/// Steps through the stack of another process, on Linux on x86-64 and AArch64.
#[cfg(tuned)]
pub mod unwind {
    pub use crate::unwind::other_process::{
        Call, Caller, Code, FrameLayout, FrameRegisters, LoadedSection, ProcessMemory,
        call_returning_to, is_signal_trampoline, step_from_plt, step_over_signal,
        step_without_table,
    };
}
