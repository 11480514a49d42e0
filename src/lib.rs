//! Record a stack and your own values from any context, into one profile with many sample types.

mod error;
pub mod format;
pub mod profile;
mod symbols;
mod unwind;

pub use error::Error;
pub use profile::Profile;
