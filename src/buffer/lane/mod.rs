//! The part of the buffers that a writer and the collector share: lanes, tables, rows and logs.
//! The protocol is described in [`super`]. In tests, `model` compiles these same files against
//! loom's atomics.

mod handoff;
mod log;
#[cfg(test)]
mod model;
mod row;
mod table;

pub(super) use handoff::{Lane, LaneReader};
pub(super) use log::trim as trim_logs;
pub(super) use row::{Row, Visitor};
pub(super) use table::{Wanted, Writer};

/// What `model` replaces.
mod shared {
    pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicUsize};

    pub const ONE_ENTRY_A_CHUNK: bool = false;

    /// The standard cell, with loom's way of saying where an access begins and ends.
    pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub fn new(value: T) -> Self {
            Self(std::cell::UnsafeCell::new(value))
        }

        #[inline(always)]
        pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
            access(self.0.get())
        }
    }
}
