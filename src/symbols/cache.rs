//! Shares one cache of names among the running recorders, and frees it after the last has stopped.

use std::sync::{Arc, Mutex, Weak};

pub(crate) use stack_recorder_profile::internal::symbols::NameCache;

use crate::os::{PerProcess, lock};

/// A forked child has its own, since the parent's may be locked or half changed.
static CURRENT: PerProcess<Mutex<Weak<NameCache>>> = PerProcess::new();

/// The cache that running recorders share, or a new one.
pub(crate) fn hold_name_cache() -> Arc<NameCache> {
    let mut current = lock(CURRENT.get());
    let held = current.upgrade().unwrap_or_default();
    *current = Arc::downgrade(&held);
    held
}

pub(super) fn current() -> Option<Arc<NameCache>> {
    lock(CURRENT.get_if_made()?).upgrade()
}
