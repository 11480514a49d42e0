//! The collector: reads the buffers, and feeds each recorder's store. Nothing here may run in a
//! signal handler or an allocator, except the hook for `fork`.
//!
//! ```text
//! buffers -> engine -> subscriber -> (interpreter) -> store -> export -> Profile
//!                                                       +----> trace_sink
//! ```
//!
//! There is one `engine` in a process, and one `subscriber` for each running recorder. The
//! subscriber's `filer` labels the samples of operations, keeping back those that are `pending` and
//! watching the operations that are `running`. It then applies the recorder's filters, and its `store`
//! adds up what passes in `sums`.

mod depth;
mod enabled;
mod engine;
pub(crate) mod exit;
mod export;
mod filer;
mod interpreter;
mod owned;
mod packed;
mod peak;
mod pending;
mod running;
mod store;
mod subscriber;
mod sums;
mod trace_sink;
mod undecided;
mod unseen;

pub(crate) use engine::{Engine, FlushPace, ReadMode};
pub(crate) use export::export;
pub use interpreter::Record;
pub(crate) use peak::HighestPeak;
pub(crate) use store::{DataLoss, Store};
pub(crate) use subscriber::{Filter, Interpret, Settings, Subscriber};
pub(crate) use sums::SumKey;
pub(crate) use trace_sink::{LevelSet, TraceSink, both_sinks};
pub(crate) use undecided::Undecided;
pub(crate) use unseen::{Unseen, WhyUnseen};
