//! What a sample needs in order to be labelled with the latency of an operation that has not ended yet.
//!
//! ```text
//!  the thread's `Local` ──┐
//!  a `Site` ──────────────┼──▶ cell: name, start, end ──outer──▶ cell ...
//!  an entry in a log ─────┘
//! ```
//!
//! An operation is no part of a row's key, or there would be a row for each request. A record inside
//! one goes to its table's log instead, with a counted reference to the operation's `cell`. By the time
//! that the collector reads the log, most operations have ended. It then *files* the record: it turns
//! the cell into labels (`filing`), and adds up the records that get the same. `collect::pending` keeps
//! the records of the others until they end.
//!
//! A timed scope that is to get the label `duration` has the same problem, and so gets a cell too. That
//! cell has no name, and its outer cell is the operation that the scope is in.

mod cell;
mod filing;
mod names;

pub(crate) use cell::{OperationCell, OperationRef, SpareCell, free, open_operations, trim};
pub(crate) use filing::{Filed, Filing, Outcome, Wanted};
pub(crate) use names::Name;
