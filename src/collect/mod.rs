//! The collector: reads the buffers, and feeds each recorder's store. Nothing here may run in a
//! signal handler or an allocator, except the hook for `fork`.

mod enabled;
mod engine;
mod export;
mod interpreter;
pub(crate) mod own;
mod store;
mod subscriber;
mod sums;

pub(crate) use engine::{Engine, Reading};
pub(crate) use export::export;
pub use interpreter::Record;
pub(crate) use store::Store;
pub(crate) use subscriber::{Filter, Interpret, Settings, Subscriber};
