//! What `stackrec` and its preload library need from this crate, and no other user does.
//!
//! These items may change in any release, which is why they ask for this exact version.

pub use crate::symbols::generated::jitdump_paths;

/// Steps through the stack of another process, on Linux on x86-64 and AArch64.
#[cfg(tuned)]
pub mod unwind {
    pub use crate::unwind::other_process::{
        Call, Caller, Code, FrameLayout, FrameRegisters, LoadedSection, ProcessMemory,
        call_returning_to, is_signal_trampoline, step_from_plt, step_over_signal,
        step_without_table,
    };
}

/// What a sampler of other processes shares with the one behind [`Wall`](crate::Wall), so that their
/// profiles read alike.
#[cfg(tuned)]
pub mod time {
    use stack_recorder_profile::format::perfetto;

    pub use crate::source::sampler::platform::activity::Activity;
    pub use crate::source::sampler::platform::placeholder::{
        ENDED_THREADS, NOT_SAMPLED, UNREADABLE,
    };
    pub use crate::source::sampler::platform::scheduling::request_prompt_wakeups;
    pub use crate::source::sampler::platform::state;
    pub use crate::unwind::encoding::{LOST, TRUNCATED};

    /// The kind of a subscription, as the header of a trace describes it.
    pub fn trace_kind(subscription: &crate::Subscription) -> perfetto::Kind {
        crate::stream::feed::trace_kind(subscription.kind, &subscription.timeline)
    }
}
