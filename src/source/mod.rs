//! The built-in sources. Each module says which of its parts may run in a signal handler.
//!
//! | Module | Job |
//! |---|---|
//! | `sampler` | Samples every thread of the process, for the next three |
//! | `wall`, `cpu`, `threads` | [`Wall`], [`Cpu`] and [`Threads`]: the settings of the sampler's clients |
//! | `await` | [`Await`] and [`Tasks`]: where async tasks wait |
//! | `latency` | [`Latency`]: turns operations on, and keeps the slowest |
//! | `contention` | [`Contention`], and the hook through which a lock reports to it |
//! | [`sync`] | Locks that call that hook |
//! | `heap` | [`Heap`] and [`Allocator`] |
//! | `built_in` | The names by which users ask for these sources |
//!
//! They record through the public API and [`expert`](crate::expert), as a source in another crate
//! would. They use private parts of the engine only for these jobs:
//!
//! | Module | Private parts | For |
//! |---|---|---|
//! | `sampler` | `unwind`, and a `Stack`'s frames | Recognizing the wait that a woken thread is still inside |
//! | | `os`, `unwind::read_word`, the channel between our threads | Thread IDs, `errno`, signals, alternate stacks and requests |
//! | `await` | A `Stack`'s frames and labels, and the names of the leaves that symbolization rewrites | Comparing branches, and building a stack from several |
//! | | `unwind::Fingerprint`, the labels' hash, the cycle counter | Timing a wait at a known stack without capturing it |
//! | | `collect::Undecided` | Showing time whose stack is not known yet |
//! | `contention` | `record::tail_calls` | Restoring a holder that made a tail call |
//! | `heap` | A keyed hold that returns its stack's hash | Choosing the label `bytes` without a second unwind |
//! | | The filter of held keys | Ending a free in a tail call |
//! | | `rebind`, the thread's own words, `collect::WhyUnseen` | Seeing `malloc`, counting a block once, and withholding totals |
//! | `await`, `contention`, `latency` | `buffer::operations` | Recording in a waiter's operation, and finding those that are open |
//! | `threads` | The profile crate's `thread_dump` | Formatting a dump as text |
//! | `await`, `heap`, `sync` | `hash::mix` | Fingerprints, and the random time between fair unlocks |

mod r#await;
mod built_in;
mod contention;
mod cpu;
mod heap;
mod latency;
pub(crate) mod sampler;
pub mod sync;
mod threads;
mod wall;

#[cfg(any(feature = "control", feature = "http"))]
pub(crate) use r#await::Findable;
pub use r#await::{Await, Tasks, Tracked};
pub(crate) use r#await::{drop_tracker, poll_task};
pub use built_in::BuiltIn;
pub use contention::Contention;
#[cfg(tuned)]
pub use contention::pthread::pthread_hook;
pub use cpu::Cpu;
pub use heap::{Allocator, Heap, malloc};
pub use latency::Latency;
pub(crate) use latency::offer_slowest;
pub use threads::Threads;
pub use wall::Wall;
