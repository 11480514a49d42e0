//! Where threads sleep on a lock or a condition variable, with `parking_lot_core`'s interface.
//!
//! That crate's own table of queues grows with the number of threads, and allocates with every queue
//! locked. A global allocator that waits for a lock would then wait for itself, whoever it was that
//! made the table grow. So on Linux the queues are ours, and never allocate.

#[cfg(tuned)]
mod queue;
#[cfg(tuned)]
mod shared;

#[cfg(not(tuned))]
pub(super) use parking_lot_core::{park, unpark_filter, unpark_one};
#[cfg(tuned)]
pub(super) use queue::{park, unpark_filter, unpark_one};
