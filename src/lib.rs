//! Record a stack and your own values from any context, into one profile with many sample types.

mod error;

pub use error::Error;
