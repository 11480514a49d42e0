//! The frames that a sample gets when it has no stack, each of which says why. `docs/time.md`
//! explains them under "Frames in brackets".

pub(super) const SIGNALS_BLOCKED: &str = "[signals blocked]";
pub(super) const NOT_SAMPLED: &str = "[not sampled]";
pub(super) const ENDED_THREADS: &str = "[ended threads]";
pub(super) const WAITING_FOR_A_CORE: &str = "[waiting for a core]";
pub(super) const UNREADABLE: &str = "[/proc unreadable]";
