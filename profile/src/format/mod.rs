//! Profiles as bytes and text. Most of this module is methods of [`Profile`](crate::Profile).
#![forbid(unsafe_code)]

mod file;
#[cfg(feature = "firefox")]
mod firefox;
mod flame;
mod folded;
mod input;
mod limits;
pub(crate) mod perfetto;
mod pprof;
mod runtime;
mod summary;
mod text;

pub use file::write_atomically;
#[cfg(feature = "firefox")]
pub use firefox::FirefoxProfile;
pub use flame::FlameGraph;
pub use input::Reader;
pub use text::{human_value, printable};

/// The most that a reader takes. Each sample has a value for every one, so a small file could
/// otherwise multiply into any amount of memory.
const MAX_SAMPLE_TYPES: usize = 1024;
