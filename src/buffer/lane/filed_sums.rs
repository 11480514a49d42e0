//! Adds up the entries of a log that are there only because they were recorded inside an operation.
//! Recorders then get one sample for each row and latency, and not one for each request. For the
//! collector.

use foldhash::HashMap;

use super::row::{Row, Visitor};
use crate::buffer::arena::InArena;
use crate::buffer::operations::{Filing, OperationCell, OperationRef, Wanted};
use crate::kind::MAX_VALUES;

/// With this many sums, they are reported and begun again, so that they stay in the cache.
const MAX_SUMS: usize = 4096;

struct Sum {
    row: InArena<Row>,
    /// The first cell that was still open.
    open: Option<OperationRef>,
    values: [i64; MAX_VALUES],
}

/// The key has the addresses of the row and of `Sum::open`.
#[derive(Default)]
pub(super) struct FiledSums(HashMap<(usize, usize, Filing), Sum>);

impl FiledSums {
    /// The row's table must live until [`report`](Self::report).
    pub fn add(
        &mut self,
        row: InArena<Row>,
        cell: &OperationCell,
        values: &[i64],
        visitor: &mut Visitor<'_>,
    ) {
        let mut filing = Filing::NONE;
        let open = filing.advance(Some(cell), Wanted::ALL, None);
        let new = || Sum { row, open: open.map(OperationCell::share), values: [0; MAX_VALUES] };
        let key = (row.as_ptr().addr(), OperationCell::address(open), filing);
        let sums = &mut self.0.entry(key).or_insert_with(new).values;
        if sums.iter().zip(values).any(|(sum, &value)| sum.checked_add(value).is_none()) {
            return row.report(values, None, (Some(&filing), open), visitor);
        }
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        if self.0.len() == MAX_SUMS {
            self.report(visitor);
        }
    }

    pub fn report(&mut self, visitor: &mut Visitor<'_>) {
        for ((_, _, filing), Sum { row, open, values }) in self.0.drain() {
            let values = &values[..row.sums().len()];
            row.report(values, None, (Some(&filing), open.as_deref()), visitor);
        }
    }
}
