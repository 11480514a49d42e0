//! Parts for writing a [`Source`](crate::Source) that samples other threads or processes, or runs a
//! thread of its own. An item may be used in a signal handler only if it says "Any context".

pub use crate::background::{OwnThread, ProfilerScope};
use crate::kind::KindInternals;
pub use crate::os::PerProcess;
pub use crate::record::stack::{
    StackFrame, blocked_stack, interrupted_stack, labeled_stack, stack_from_frames,
};
pub use crate::record::tail_calls::StackMark;
pub use crate::recorder::{Draft, Outlet};
#[cfg(tuned)]
#[doc(hidden)]
pub use crate::source::pthread_hook;
pub use crate::symbols::{save_deleted_files, symbolize_from_saved_files};
use crate::{DynKind, Kind};
// Only the C API, `stackrec` and its preload library need these, and they depend on this exact version.
#[doc(hidden)]
pub use crate::{panic::catch_panic, recorder::Handover, source::BuiltIn, source::malloc};

/// Nanoseconds on the clock that times raw samples, for [`Event::ended`](crate::Event::ended).
/// Unlike an [`Instant`](std::time::Instant), it fits in an atomic. Any context.
#[inline]
pub fn now() -> u64 {
    crate::os::now()
}

/// How many of the sampler's signals the calling thread has taken, modulo 2³². A call that failed with
/// `EINTR` while this changed was interrupted by a sample, as with
/// [`Wall::itimer`](crate::Wall::itimer). Any context.
#[doc(hidden)]
#[inline]
pub fn sampling_signals() -> u32 {
    crate::os::local().sampling_signals.load(std::sync::atomic::Ordering::Relaxed)
}

/// For the hottest callers, such as an allocator: true if the kind is off, or sampling surely skips
/// this event. It makes no call, so its caller needs no stack frame if the rest is out of line.
/// Any context.
///
/// If it is false, [`Kind::sample`] must be called next, with the same values, to finish the same
/// draw. Any sampled event in between, of any kind and an allocation's included, biases the totals.
#[inline(always)]
pub fn skips<const N: usize>(kind: &'static Kind<N>, values: [i64; N]) -> bool {
    <&DynKind>::from(kind).gate().rate().skips(&values)
}

/// Not a public API: what the preload library shares with this crate.
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod os {
    pub use stack_recorder_core::engine::os::thread_id;

    pub use crate::os::{KeptErrno, innermost_thread_id, status_field};
}
