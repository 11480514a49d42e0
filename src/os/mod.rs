//! What the library asks of the operating system. The platform is chosen here, once.
//!
//! Functions marked "Any context" take no lock, call no `malloc` and keep `errno`.

mod linux;
mod local;
mod process;
mod thread;

pub(crate) use linux::*;
pub(crate) use local::Local;
pub use process::PerProcess;
pub(crate) use process::{ForkHook, lock};
pub use thread::Thread;
