//! Where records go: per-thread buffers that any context can write and the collector can read.
//!
//! # The protocol
//!
//! **Lanes.** A thread has four *lanes*. A record claims the first that is free, with one swap of
//! its `busy` flag, and frees it when done. A signal handler that interrupts a record finds that
//! lane busy and takes the next. So a lane has one writer at a time, which need not be re-entrant.
//!
//! **Tables.** A lane points at a *table*: an arena holding one *row* of running sums for each
//! (kind, stack, labels) that was recorded. A row is complete before it is linked into the table's
//! list, with a release store, and after that only its sums change. The writer never resets them.
//! The collector keeps, beside each sum, the value that it saw last, and reports the difference.
//! A value is therefore reported exactly once however the two interleave, neither ever waits for
//! the other, and a record on a known row needs no memory and no help.
//!
//! **Logs.** A record that must stay individual goes to the table's *log* instead of its row's sums.
//! The log is a queue of chunks with one writer and one reader. When it has no room, the values go
//! to the sums after all.
//!
//! **Retiring.** To get memory back, the collector swaps a lane's table for null, and the next
//! record starts a new one. A writer may still be inside the old table, so the collector goes on
//! reading it until it knows better: either the lane has a new table, or a read-modify-write finds
//! `busy` clear. In the second case the writer's next claim reads from that operation, and so sees
//! the null. One more reading after that is the last, and the table is unmapped. An idle or
//! blocked thread takes no part in this.
//!
//! **Threads.** A thread's first record pushes its lanes on a list that the collector adopts. There
//! is no destructor: the collector frees them once the kernel says that the thread is gone. A row
//! keeps the name that its thread had; `naming` says how a new name is noticed.
//!
//! **Sites and holds.** What outlives a table lives in pools. A *site* is an immutable, counted copy
//! of a stack, its thread and its labels. A *tally* names a site, and has the total of the *holds*
//! that were made there. `holds` has their protocol.
//!
//! **Limits.** Each kind of memory has a share of the limit. A record that would pass it drops its
//! labels, then its stack, and ends in counters inside its kind, which need no memory.
//!
//! Everything here may run in any context, except what says that it is the collector's.

mod arena;
pub(crate) mod budget;
mod capture;
mod cell;
pub(crate) mod clock;
pub(crate) mod holds;
mod index;
mod lane;
mod naming;
mod pool;
mod reader;
mod sample;
mod shortcut;
mod site;
mod threads;
mod write;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use capture::{capture, hold};
pub(crate) use holds::keys;
pub(crate) use reader::Reader;
pub(crate) use sample::{Individual, Moment, Place, Record, Sample};
pub(crate) use site::{CAPTURES, Site};
use stack_recorder_core::engine::STACK_DEPTH;
pub(crate) use write::{record, record_here};

/// The deepest stack that a recorder can ask for.
pub(crate) const MAX_DEPTH: usize = 1024;

/// The most frames that a stack keeps, or zero while no recorder runs. Any context.
pub(crate) fn depth() -> usize {
    STACK_DEPTH.load(Relaxed)
}

/// Forgets the parent's threads and their tables, which other threads may have been writing.
/// Any context.
pub(crate) fn after_fork_in_child() {
    STACK_DEPTH.store(0, Relaxed);
    threads::forget_all();
    budget::TABLES.forget();
    budget::LOGS.forget();
}
