//! Rebinding where the format of modules is not known to us: nothing is changed.

use super::{Gap, Import};

/// Nothing is ever passed to [`Import::on_module`].
pub(crate) enum KnownModule {}

#[derive(Debug)]
pub(crate) struct Rebinding(());

impl Rebinding {
    #[allow(dead_code, reason = "not every source has imports here")]
    pub fn expect(_: &'static [&'static Import]) {}

    pub fn start(_: &'static [&'static Import]) -> Self {
        Self(())
    }

    pub fn gap(&self) -> Option<Gap> {
        Some(Gap::total("imports can be rebound only on Linux, on x86-64 and aarch64"))
    }
}
