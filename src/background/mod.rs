//! The profiler's background threads and files. This module keeps our threads and our work out of the
//! profiles, and our files out of the program's descriptor table.
//!
//! | File | Job |
//! |---|---|
//! | `scope` | Marks a thread as doing the profiler's work; only this may run in a signal handler |
//! | `channel` | Messages between threads |
//! | `table` | Which descriptor table a thread has |
//! | `thread` | Starts and joins our threads |
//! | `file_threads` | Threads that run closures in our descriptor table |
//! | `descriptor` | A file or socket that stays open in that table |

pub(crate) mod channel;
mod descriptor;
mod file_threads;
mod scope;
mod table;
mod thread;

pub(crate) use descriptor::Descriptor;
pub(crate) use file_threads::{FileThreads, with_own_descriptors};
pub use scope::ProfilerScope;
pub use thread::OwnThread;
