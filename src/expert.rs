//! Parts for writing a [`Source`](crate::Source) that samples other threads, or runs a thread of
//! its own.

pub use crate::collect::own::{OwnThread, ProfilerScope};
pub use crate::os::PerProcess;
pub use crate::panic::catch_panic;
pub use crate::record::stack::{blocked_stack, interrupted_stack, labeled_stack, named_stack};
pub use crate::record::tail_calls::StackMark;
pub use crate::recorder::{Draft, Handover, Outlet};
pub use crate::symbols::{save_deleted_files, symbolize_from_saved_files};

/// Nanoseconds on the clock that times raw samples, for [`Event::ended`](crate::Event::ended).
/// Unlike an [`Instant`](std::time::Instant), it fits in an atomic. Any context.
#[inline]
pub fn now() -> u64 {
    crate::os::now()
}

/// How many of the sampler's signals the calling thread has taken, modulo 2³². A call that failed with
/// `EINTR` while this changed was interrupted by a sample, as with
/// [`Wall::itimer`](crate::Wall::itimer). Any context.
#[inline]
pub fn sampling_signals() -> u32 {
    crate::os::local().sampling_signals.load(std::sync::atomic::Ordering::Relaxed)
}
