//! Where records go: per-thread buffers that any context can write and the collector can read.
//!
//! Everything here may run in a signal handler or an allocator, except what says that it is for the
//! collector.
//!
//! # The protocol
//!
//! There are two parties. The *writer* is a thread that records, in its own buffers. The
//! *collector* is whichever thread holds the engine's lock, and it reads every thread's buffers.
//! The writer never waits for the collector, and every value that it adds is reported exactly once.
//!
//! ```text
//! ThreadBuffers       Table
//! +-----------+       +------+    +----------+  older  +----------+
//! | Lane      |   +-->| rows |--->| Row      |-------->| Row      |--> ...
//! |   busy    |   |   |      |    |   total  |         |   total  |
//! |   table --+---+   |      |    |   seen   |         |   seen   |
//! | Lane      |       |      |    +----------+         +----------+
//! | Lane      |       |      |    +----------+  next   +----------+
//! | Lane      |       | log  |--->| Chunk    |-------->| Chunk    |
//! +-----------+       +------+    |   end    |         |   end    |
//!                                 +----------+         +----------+
//! ```
//!
//! | Field | The writer | The collector |
//! |---|---|---|
//! | `Lane::busy` | Sets it for the length of a record | Tests it before it frees a table |
//! | `Lane::table` | Fills it when it is null | Swaps it for null |
//! | `Table::rows` | Pushes each new row | Follows the list |
//! | `Sum::total` | Adds to it | Reads it |
//! | `Sum::seen` | | Stores the total that it has reported |
//! | `Chunk::end` | Advances it past each new entry | Reads the entries before it |
//! | `Chunk::next` | Sets it when it has left the chunk | Frees the chunk once it is set |
//!
//! ## Adding a value
//!
//! A *row* holds the running sums for one kind, stack and set of labels. Recording a value means
//! finding its row and adding to `total`. The writer fills a new row in completely before it
//! publishes the row with a release store to `rows`. After that, `total` is the only part that the
//! writer changes and the collector reads.
//!
//! Nobody resets `total`. The collector loads it, reports `total - seen`, and stores what it loaded
//! in `seen`. An addition that comes before the load is in this report, and one that comes after it
//! is in the next. Each field has one writer, so neither side needs a read-modify-write. If `total`
//! would overflow, the writer leaves the row as it is and starts another.
//!
//! A *table* is a list of rows, with the memory that they are in, the `blocks` of frames that their
//! stacks share, and the writer's private indexes for finding them. A record on a known row needs no memory, so it succeeds however late the
//! collector is.
//!
//! ## Signal handlers
//!
//! A signal handler may record while its thread is in the middle of changing a table. So a thread
//! has four *lanes*, each with a table of its own. A record claims the first lane whose `busy` it
//! can swap from false to true, and clears `busy` when it is done. The handler finds that lane busy
//! and takes the next. A table therefore has one writer at a time, and its code need not be
//! re-entrant.
//!
//! ## Records that must stay separate
//!
//! A record with a payload or a timestamp cannot be added to a sum. It goes to the table's *log*, a
//! queue of chunks, as an entry that points at its row. The writer publishes the entry with a
//! release store to the chunk's `end`. If the log has no room, the values go to the row's `total`
//! after all. They are never in both places. A record inside an operation goes to the log too, since
//! its labels are not known yet: see `operations`.
//!
//! ## Freeing a table
//!
//! To get memory back, the collector *retires* a table: it swaps `Lane::table` for null, and the
//! lane's next record starts a new table. But the writer may have loaded the old pointer just
//! before the swap. So the collector goes on reading the old table until it sees one of two things:
//!
//! 1. `Lane::table` is not null. The writer has made a new table, so it has left the old one.
//! 2. A compare-and-swap finds `busy` false. No record is under way. The swap in the next claim
//!    reads from this compare-and-swap, which orders that claim after the collector's own swap, so
//!    it cannot find the old table. A plain load of `busy` would not give that order.
//!
//! The collector then reads the table one last time, and unmaps it. The writer does nothing for
//! this, so an idle or blocked thread cannot hold memory up.
//!
//! ## Threads that start and exit
//!
//! A thread's first record pushes its lanes on the list `threads::NEW`, which the collector takes.
//! There is no destructor, because a thread may record after any destructor has run. The collector
//! reads and frees the lanes once the kernel says that the thread is gone. A row keeps the name
//! that its thread had; `thread_name` says how a new name is noticed.
//!
//! ## What outlives a table
//!
//! A *site* is an immutable, reference-counted copy of a stack, its thread and its labels. It is
//! what a `Stack` points at. A *hold* is a value that counts until it is released, such as a live
//! allocation. Both must survive the retiring of the table that made them, so they live in pools
//! that all threads share. `holds` has their protocol.
//!
//! ## The memory limit
//!
//! Tables, logs and holds each have a share of the limit (`budget`). A writer whose table grows while
//! theirs is over half full wakes the collector, which retires the large tables. A record for which there is no
//! room first drops its labels. If there is still none, it drops its stack, and its values go to
//! counters inside its kind, which need no memory. The collector reports those under `[lost]`.

mod arena;
mod blocks;
pub(crate) mod budget;
mod capture;
pub(crate) mod cell;
pub(crate) mod clock;
pub(crate) mod holds;
mod index;
mod lane;
pub(crate) mod operations;
mod pool;
mod quota;
mod reader;
mod sample;
pub(crate) mod shards;
mod shortcuts;
mod site;
mod thread_name;
mod threads;
mod wakeup;
mod write;

use std::sync::atomic::Ordering::Relaxed;

pub(crate) use capture::{capture, hold};
pub(crate) use holds::keys;
pub(crate) use reader::BufferReader;
use sample::RecordLabels;
pub(crate) use sample::{CollectedSample, Individual, Moment, NewRecord, StackSource};
pub(crate) use site::{CAPTURES, Site};
use stack_recorder_core::engine::STACK_DEPTH;
pub(crate) use threads::recording_thread_id;
pub(crate) use wakeup::{Sleeper, wake_collector};
pub(crate) use write::{record, write};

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
    holds::peak::after_fork_in_child();
    budget::TABLES.forget();
    budget::LOGS.forget();
}
