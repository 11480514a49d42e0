//! The part of the buffers that a writer and the collector share: lanes, tables, rows and logs. The
//! protocol is described in [`super`]. The writer's side may run in any context. In tests, `model`
//! compiles these same files against loom's atomics.

mod filed_sums;
mod handoff;
mod log;
#[cfg(test)]
mod model;
mod row;
mod table;
mod walks;

pub(super) use handoff::{Lane, LaneReader};
pub(super) use log::trim as trim_logs;
pub(super) use row::{Row, Visitor};
pub(super) use table::{RowKey, Writer};

/// The types that `model` replaces with loom's.
mod shared {
    pub use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicUsize};

    pub(super) use crate::buffer::cell::UnsafeCell;

    pub const ONE_ENTRY_PER_CHUNK: bool = false;
}
