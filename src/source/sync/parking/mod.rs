//! The queues in which threads sleep on a lock or a condition variable, with `parking_lot_core`'s
//! interface. They block, so they are not for signal handlers.
//!
//! That crate's own table of queues grows with the number of threads, and allocates while every
//! queue is locked. If the global allocator waited for one of our locks at that moment, it would
//! deadlock, whichever code had made the table grow. So on Linux the queues are ours, and never
//! allocate.

#[cfg(tuned)]
mod futex;
#[cfg(tuned)]
mod park;
#[cfg(tuned)]
mod queue;
#[cfg(tuned)]
mod table;

#[cfg(tuned)]
pub(super) use park::{park, unpark_filter, unpark_one};
#[cfg(not(tuned))]
pub(super) use parking_lot_core::{park, unpark_filter, unpark_one};
