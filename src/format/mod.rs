//! Profiles as bytes and text. Most of this module is methods of [`Profile`](crate::Profile).
#![forbid(unsafe_code)]

mod file;
mod flame;
mod folded;
mod input;
pub(crate) mod perfetto;
mod pprof;
mod runtime;
mod summary;
mod text;

pub use file::write_atomically;
pub use flame::FlameGraph;
pub use input::Reader;
pub use text::{human_value, printable};
