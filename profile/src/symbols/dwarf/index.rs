//! Remembers which parts of a file's DWARF describe which addresses, so that a later search reads only
//! those parts.
//!
//! An index may name too many parts but never too few. Each part is then read as in the first search,
//! and in the same order, so the index changes no result.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashMap;

use super::Result;
use super::ranges::indexes_in;
use super::sections::AllRestarts;
use crate::symbols::buffer::Buffer;

/// A line table or a tree of entries up to this size is read whole, which takes less than 0.1 ms.
const LARGEST_UNINDEXED: usize = 16 << 10;

/// Parts within this many bytes of DWARF share one [`Span`], if their code is close too.
const STRIDE: u32 = 8 << 10;

/// Code is close if no more than this many bytes lie between.
const CODE_GAP: u64 = 8 << 10;

/// In a damaged file, every part may name the same long list of ranges. So units have at most this many
/// spans, and parts of a unit about one for each byte. The last span then takes in what follows.
const MAX_UNIT_SPANS: usize = 1 << 20;

/// A compressed section keeps about this many pieces, however short of room the index is.
const FEW_PIECES: usize = 8;

#[derive(Default)]
pub(in crate::symbols) struct Index {
    pub(super) restarts: AllRestarts,
    /// Where each unit starts, in the module's own DWARF and in that which it shares with others.
    pub(super) unit_starts: [Option<Arc<Buffer<usize>>>; 2],
    /// The parts are units, by their numbers.
    pub(super) units: Option<Spans>,
    pub(super) insides: Insides,
}

impl Index {
    pub fn bytes(&self) -> usize {
        let restarts = self.restarts.values().map(|restarts| restarts.bytes());
        let starts = self.unit_starts.iter().flatten().map(|starts| starts.bytes());
        let spans = self.units.iter().chain(self.insides.0.values()).map(|spans| spans.0.bytes());
        let tables = self.insides.0.capacity() * size_of::<((usize, Inside), Spans)>();
        tables + restarts.chain(starts).chain(spans).sum::<usize>()
    }

    /// Gives up half of the restarts or half of the insides of units, whichever take more room. Later
    /// searches then read more. False if there is nothing to give up.
    pub fn coarsen(&mut self) -> bool {
        let size = |spans: &Spans| spans.0.bytes();
        let of_insides: usize = self.insides.0.values().map(size).sum();
        let many = self.restarts.values_mut().filter(|it| it.piece_count() > FEW_PIECES);
        let many = Vec::from_iter(many);
        if many.iter().map(|restarts| restarts.bytes()).sum::<usize>() > of_insides {
            many.into_iter().for_each(|restarts| *restarts = Arc::new(restarts.every_other()));
            return true;
        }
        let mut sizes = Vec::from_iter(self.insides.0.values().map(size));
        sizes.sort_unstable();
        let Some(&median) = sizes.get(sizes.len() / 2) else { return false };
        // The largest units stay, since they take the longest to read again.
        self.insides.0.retain(|_, spans| size(spans) > median);
        self.insides.0.shrink_to_fit();
        true
    }
}

/// Something in a unit that consists of parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Inside {
    /// The parts are sequences, by their offsets after the header.
    Lines,
    /// The parts are functions, by their offsets in the unit.
    Entries,
    /// The same in the other half of a split unit.
    SplitEntries,
}

/// The parts of each large unit that a search has read, by the unit's number.
#[derive(Default)]
pub(super) struct Insides(HashMap<(usize, Inside), Spans>);

impl Insides {
    /// Has `read` go through the parts that may describe the `sorted` addresses, in something of `size`
    /// bytes. It is to read the parts that start in a range of offsets, add them to the spans, and give
    /// the offset at which it stopped.
    pub fn read_parts(
        &mut self,
        (key, size): ((usize, Inside), usize),
        sorted: &[u64],
        mut read: impl FnMut(RangeInclusive<usize>, &mut Spans) -> Result<usize>,
    ) -> Result<()> {
        let mut found = Spans::default();
        if let Some(known) = self.0.get(&key) {
            let mut reached = 0;
            for parts in known.parts_with(sorted) {
                if *parts.end() >= reached {
                    reached = read(reached.max(*parts.start())..=*parts.end(), &mut found)?;
                }
            }
        } else {
            read(0..=usize::MAX, &mut found)?;
            if size > LARGEST_UNINDEXED && u32::try_from(size).is_ok() {
                self.0.insert(key, found);
            }
        }
        Ok(())
    }
}

/// The code of some parts, in the order of the parts.
#[derive(Default)]
pub(super) struct Spans(Buffer<Span>);

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    first_part: u32,
    last_part: u32,
}

impl Spans {
    /// Notes that the part at `offset` describes `code`.
    pub fn add_at_offset(&mut self, offset: usize, code: Range<u64>) {
        self.add(offset as u32, code, STRIDE, offset);
    }

    /// Notes that the unit with this number describes `code`.
    pub fn add_unit(&mut self, number: usize, code: Range<u64>) {
        self.add(number as u32, code, 0, MAX_UNIT_SPANS);
    }

    fn add(&mut self, part: u32, Range { start, end }: Range<u64>, stride: u32, most: usize) {
        let is_full = self.0.len() >= most;
        let is_close = |last: &Span| {
            part.wrapping_sub(last.first_part) <= stride
                && start.max(last.start).saturating_sub(end.min(last.end)) <= CODE_GAP
        };
        if let Some(last) = self.0.last_mut()
            && (is_full || is_close(last))
        {
            (last.start, last.end, last.last_part) =
                (last.start.min(start), last.end.max(end), part);
        } else {
            self.0.push(Span { start, end, first_part: part, last_part: part });
        }
    }

    pub fn code(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|span| span.start..span.end)
    }

    /// The parts that may describe any of the `sorted` addresses. A part may come several times in a row.
    pub fn parts_with(&self, sorted: &[u64]) -> impl Iterator<Item = RangeInclusive<usize>> {
        let spans = self.0.iter().filter(|it| !indexes_in(sorted, &(it.start..it.end)).is_empty());
        spans.map(|span| span.first_part as usize..=span.last_part as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_share_a_list_of_ranges_do_not_multiply_it() {
        let (mut spans, starts) = (Spans::default(), (0..100).map(|range| range << 20));
        for offset in 0..1000 {
            starts.clone().for_each(|start| spans.add_at_offset(offset, start..start + 1));
        }
        assert!(spans.0.len() <= 1000, "{} spans", spans.0.len());
        for start in starts {
            let mut parts = Vec::from_iter(spans.parts_with(&[start]).flatten());
            parts.dedup();
            assert_eq!(parts, Vec::from_iter(0..1000));
        }
    }
}
