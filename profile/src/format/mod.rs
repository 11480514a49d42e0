//! Profiles as bytes and text. Most of this module is methods of [`Profile`](crate::Profile).
//! Nothing in it may run in a signal handler or an allocator.
#![forbid(unsafe_code)]

mod error;
pub(crate) mod extension;
pub(crate) mod file;
#[cfg(feature = "firefox")]
mod firefox;
mod flame;
mod folded;
mod gperftools;
mod input;
mod limits;
mod lines;
pub(crate) mod perf;
pub mod perfetto;
mod pprof;
mod protobuf;
mod refused;
mod runtime;
mod slow;
mod summary;
pub(crate) mod task_dump;
pub(crate) mod text;
pub(crate) mod thread_dump;
mod trace_input;

use file::write_atomically;
#[cfg(feature = "firefox")]
pub use firefox::FirefoxProfile;
pub use flame::FlameGraph;
pub use input::Reader;
pub use slow::SlowReport;
use text::{escape_html, human_value, printable};

// The labels that tell a sample's process and thread.
const PROCESS_ID: &str = "process_id";
const PROCESS_NAME: &str = "process_name";
const THREAD_ID: &str = "thread_id";
const THREAD_NAME: &str = "thread_name";

/// The most sample types that a reader accepts. Each sample has a value for every type, so a small
/// file could otherwise expand into any amount of memory.
const MAX_SAMPLE_TYPES: usize = 1024;
