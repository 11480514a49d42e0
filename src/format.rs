//! Profiles as bytes and text. Most formats are methods of [`Profile`](crate::Profile).

#[cfg(feature = "firefox")]
pub use stack_recorder_profile::format::FirefoxProfile;
pub use stack_recorder_profile::format::{FlameGraph, Reader, SlowReport};
pub(crate) use stack_recorder_profile::internal::printable;
