//! Parts for writing a [`Source`](crate::Source) that samples other threads, or runs a thread of
//! its own. The built-in sources use nothing else that is not at the crate's root.

pub use crate::collect::own::{OwnThread, ProfilerScope, with_own_descriptors};
pub use crate::os::PerProcess;
pub use crate::panic::catch_panic;
pub use crate::record::mark::StackMark;
pub use crate::record::stack::{
    blocked_stack, interrupted_stack, labeled_stack, named_stack, stack_hash,
};
pub use crate::recorder::Draft;

/// Nanoseconds on the clock that times raw samples, for [`Event::ended`](crate::Event::ended).
/// Unlike an [`Instant`](std::time::Instant), it fits in an atomic. Any context.
#[inline]
pub fn now() -> u64 {
    crate::os::now()
}
