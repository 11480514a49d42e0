//! The built-in sources. They use only the public API and [`expert`](crate::expert).

mod contention;
mod heap;
pub mod sync;

pub use contention::Contention;
pub use heap::{Allocator, Heap};
