//! The frames that a sample gets when it has no stack, each of which says why. `docs/time.md`
//! explains them under "Frames in brackets".

pub(super) const SIGNALS_BLOCKED: &str = "[signals blocked]";
/// The time is known, but no sample fell into it.
pub const NOT_SAMPLED: &str = "[not sampled]";
/// CPU time that no live thread's clock has shown.
pub const ENDED_THREADS: &str = "[ended threads]";
pub(super) const WAITING_FOR_A_CORE: &str = "[waiting for a core]";
/// The kernel does not say where the thread is blocked.
pub const UNREADABLE: &str = "[/proc unreadable]";
