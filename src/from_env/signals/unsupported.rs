//! What `mod.rs` provides, for systems that have no signals.

use crate::Error;

pub(super) struct Signals;

impl Signals {
    pub fn watch(_: bool) -> Result<Self, Error> {
        Ok(Self)
    }

    pub fn save_if_immune(&self, _: impl Fn() + Send + Sync + 'static) {}
}
