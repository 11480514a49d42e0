//! The built-in sources. They use only the public API and [`expert`](crate::expert).

mod r#await;
mod contention;
mod cpu;
mod heap;
mod sampler;
pub mod sync;
mod threads;
mod wall;

pub use r#await::{Await, Tracked};
pub use contention::Contention;
pub use cpu::Cpu;
pub use heap::{Allocator, Heap};
pub use threads::Threads;
pub use wall::Wall;
