//! Profiles as bytes and text. Most formats are methods of [`Profile`](crate::Profile).

pub use stack_recorder_profile::format::*;
pub(crate) use stack_recorder_profile::internal::perfetto;
