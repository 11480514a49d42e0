//! The operations that one recorder has seen while they were still running.
//!
//! An operation is counted once, with its whole latency, by the record of its end. But one that has hung
//! must show before that. In a `snapshot`, a `stop` or a trace it is a level: a count of one, and its
//! age. A `take` gets the age for good and no count, and the record of the end is then lessened by what
//! was taken. So a recorder's takes add up to the exact count and latency.
//!
//! An operation is *observed* before the buffers are read, and shown after. If the record of its end was
//! read in between, it is not shown, so it never counts twice.

use foldhash::HashMap;
use stack_recorder_core::engine::OPERATIONS;

use crate::buffer::CollectedSample;
use crate::buffer::operations::{
    Filing, Name, OperationCell, OperationRef, Wanted, open_operations,
};

struct Observed {
    cell: OperationRef,
    name: &'static Name,
    /// How much of its latency is in the recorder's earlier profiles.
    taken: u64,
}

/// By the address of the cell.
#[derive(Default)]
pub(super) struct RunningOperations(HashMap<usize, Observed>);

impl RunningOperations {
    /// Observes the operations that began before this time.
    pub fn observe(&mut self, before: u64) {
        for (cell, name) in open_operations() {
            if cell.start() < before && cell.observe() {
                let address = OperationCell::address(Some(&cell));
                self.0.entry(address).or_insert(Observed { cell, name, taken: 0 });
            }
        }
    }

    /// Forgets an operation whose end has been read, and gives how much of its latency was taken.
    pub fn end(&mut self, cell: &OperationCell) -> u64 {
        self.0.remove(&OperationCell::address(Some(cell))).map_or(0, |observed| observed.taken)
    }

    /// Gives `add` each operation's time since it was last taken, without a count.
    pub fn take(&mut self, now: u64, mut add: impl FnMut(&CollectedSample<'_>)) {
        for observed in self.0.values_mut() {
            observed.taken += observed.show(0, now, &mut add);
        }
    }

    /// Gives `add` each operation as a level.
    pub fn show(&self, now: u64, mut add: impl FnMut(&CollectedSample<'_>)) {
        self.0.values().for_each(|observed| _ = observed.show(1, now, &mut add));
    }

    /// Forgets the operations whose end was recorded whole, for lack of room in a log. Gives `add` what
    /// must be withdrawn because it was taken before.
    pub fn forget_unlogged(&mut self, now: u64, mut add: impl FnMut(&CollectedSample<'_>)) {
        for (_, observed) in self.0.extract_if(|_, observed| observed.cell.is_unlogged()) {
            observed.give([0, -(observed.taken as i64)], now, &mut add);
        }
        self.0.shrink_to(4 * self.0.len());
    }
}

impl Observed {
    /// Returns the time that it has shown.
    fn show(&self, count: i64, now: u64, add: impl FnOnce(&CollectedSample<'_>)) -> u64 {
        let end = self.cell.end().map_or(now, |(end, _)| end);
        let time = end.saturating_sub(self.cell.start() + self.taken);
        self.give([count, time as i64], now, add);
        time
    }

    fn give(&self, values: [i64; 2], now: u64, add: impl FnOnce(&CollectedSample<'_>)) {
        let mut filing = Filing::NONE;
        filing.advance(Some(&self.cell), Wanted::ALL, Some(now));
        let plain = CollectedSample::at(None, (&OPERATIONS).into(), &values);
        add(&CollectedSample { frames: &self.name.stack, filing: Some(&filing), ..plain });
    }
}
