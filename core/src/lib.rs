//! What a library needs to declare kinds of sample and record them. It has no dependencies.

mod error;
mod label_value;
#[doc(hidden)]
pub mod local;

pub use error::{Error, ErrorKind};
pub use label_value::LabelValue;
