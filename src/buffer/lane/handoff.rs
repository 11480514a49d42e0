//! A lane: how a writer claims its table, and how the collector takes a table away. [`Lane`] and
//! [`Claim`] may run in any context, and [`LaneReader`] is for the collector.
//!
//! A *lane* is a place for one table of sums, with a flag that admits one record at a time. A
//! thread has four, so that a signal handler which interrupts a record writes to another table. The
//! *writer* is that thread. [`crate::buffer`] has the whole protocol.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::row::Visitor;
use super::shared::{AtomicBool, AtomicPtr};
use super::table::{Table, Writer};
use crate::buffer::budget::Budget;

pub(in crate::buffer) struct Lane {
    /// True while a record is under way on this lane.
    busy: AtomicBool,
    /// Only the writer changes this from null to a table, and only the collector changes it back.
    table: AtomicPtr<Table>,
}

impl Lane {
    /// Any context.
    pub fn new() -> Self {
        Self { busy: AtomicBool::new(false), table: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Claims the lane for one record. `None` if this call has interrupted another record on the
    /// lane. Any context.
    #[inline(always)]
    pub fn claim(&self) -> Option<Claim<'_>> {
        // This must be a swap, not a store. Otherwise the load of `table` could happen before the
        // collector can see `busy`, and the collector could free the table that was loaded.
        if self.busy.swap(true, AcqRel) { None } else { Some(Claim(self)) }
    }
}

/// The right to write to a lane. It clears `busy` when it drops, even if a payload panics.
pub(in crate::buffer) struct Claim<'a>(&'a Lane);

impl Claim<'_> {
    /// Runs `write` on the lane's table. If there is none, one is made with the depth that `depth`
    /// gives. `None` if that is zero, or at the memory limit. Any context.
    #[inline(always)]
    pub fn write<R>(
        self,
        (depth, budget): (fn() -> usize, &'static Budget),
        write: impl FnOnce(&mut Writer<'_>) -> Option<R>,
    ) -> Option<R> {
        let table = match NonNull::new(self.0.table.load(Acquire)) {
            Some(table) => table,
            None => self.add_table(depth(), budget)?,
        };
        // SAFETY: the lane is claimed, so we are the table's only writer, and the collector will
        // not free a table that a claim may have loaded.
        unsafe { table.as_ref().write(write) }
    }

    #[cold]
    fn add_table(&self, depth: usize, budget: &'static Budget) -> Option<NonNull<Table>> {
        if depth == 0 {
            return None;
        }
        let table = Table::new(depth, budget)?;
        self.0.table.store(table.as_ptr(), Release);
        Some(table)
    }
}

impl Drop for Claim<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.busy.store(false, Release);
    }
}

/// The collector's side of one lane. Every method must be given that same lane, and a lane must
/// have only one reader.
#[derive(Default)]
pub(in crate::buffer) struct LaneReader {
    /// A table that was taken from the lane, but that the writer may still be using.
    retired: Option<NonNull<Table>>,
}

impl LaneReader {
    /// The tables that may hold something, oldest first.
    fn tables<'a>(&'a self, lane: &'a Lane) -> impl Iterator<Item = &'a Table> {
        let tables = self.retired.into_iter().chain(NonNull::new(lane.table.load(Acquire)));
        // SAFETY: only this reader frees them, and it is borrowed meanwhile.
        tables.map(|table| unsafe { table.as_ref() })
    }

    /// Reports everything that is new.
    pub fn drain(&mut self, lane: &Lane, visitor: &mut Visitor<'_>) {
        self.finish_retired(lane, visitor);
        self.tables(lane).for_each(|table| table.drain(visitor));
    }

    /// Reports the individual records that are new, which is cheap when there are none.
    pub fn drain_logs(&mut self, lane: &Lane, visitor: &mut Visitor<'_>) {
        self.finish_retired(lane, visitor);
        self.tables(lane).for_each(|table| table.drain_log(visitor));
    }

    /// Whether retiring would give back more than the next record would take again.
    pub fn has_grown(&self, lane: &Lane) -> bool {
        self.tables(lane).any(|table| table.arena.has_grown())
    }

    /// Whether a table keeps fewer frames than `depth`. That happens if a writer was making it
    /// while the depth was raised.
    pub fn is_shallower_than(&self, lane: &Lane, depth: usize) -> bool {
        self.tables(lane).any(|table| table.depth < depth)
    }

    pub fn is_empty(&self, lane: &Lane) -> bool {
        self.tables(lane).next().is_none()
    }

    /// Takes the table from the lane, reports all that is new, and frees it: now if no writer is in
    /// it, and otherwise in a later call.
    pub fn retire(&mut self, lane: &Lane, visitor: &mut Visitor<'_>) {
        let current = NonNull::new(lane.table.load(Acquire));
        // If there is a current table, this frees the retired one, so there are never two.
        self.finish_retired(lane, visitor);
        if let Some(table) = current {
            // Give the table's bytes back to the memory budget before the swap. The writer's next
            // table must find room at once, however late the old one is unmapped.
            // SAFETY: only this reader frees the table.
            unsafe { table.as_ref() }.arena.refund();
            self.retired = NonNull::new(lane.table.swap(ptr::null_mut(), AcqRel));
            self.finish_retired(lane, visitor);
        }
        // A retired table that the writer is still in comes first in `tables`. Report what it has
        // so far. A table that the writer has made since can wait for the next call.
        self.tables(lane)
            .take(usize::from(self.retired.is_some()))
            .for_each(|table| table.drain(visitor));
    }

    /// Reads the retired table one last time and frees it, if the writer has left it.
    fn finish_retired(&mut self, lane: &Lane, visitor: &mut Visitor<'_>) {
        // A plain load of `busy` would not do. A later claim's swap reads from this
        // compare-and-swap, and that is what makes the claim see that the table has gone.
        let has_writer_left = |_: &mut _| {
            !lane.table.load(Acquire).is_null()
                || lane.busy.compare_exchange(false, false, AcqRel, Acquire).is_ok()
        };
        if let Some(table) = self.retired.take_if(has_writer_left) {
            // SAFETY: since `table` was taken from the lane, the writer has made a new table or
            // `busy` has been false. Either way the writer has left `table`, and cannot find it.
            unsafe { Table::finish(table, visitor) };
        }
    }

    /// Reports and frees everything.
    ///
    /// # Safety
    /// The lane's thread is gone, though it may have died in the middle of a record.
    pub unsafe fn finish(&mut self, lane: &Lane, visitor: &mut Visitor<'_>) {
        // A thread that died in a record left `busy` set. This is a swap because a store would not
        // acquire what the thread wrote before it last cleared `busy`.
        lane.busy.swap(false, AcqRel);
        self.retire(lane, visitor);
    }
}
