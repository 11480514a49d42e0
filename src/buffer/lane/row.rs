//! A row: the running sums of one kind, stack and context. A *context* is a thread and its labels.
//! Each function says whether it is for the writer, in any context, or for the collector.

use std::cell::Cell;
use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::AtomicI64;
use crate::buffer::arena::{Arena, InArena};
use crate::buffer::blocks::{Block, Outer, StackKey};
use crate::buffer::clock::Clock;
use crate::buffer::holds::TallyRef;
use crate::buffer::operations::{Filing, OperationCell};
use crate::buffer::{CollectedSample, Individual, Site};
use crate::hash::mix;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::Thread;
use crate::unwind::StackHash;

/// A thread and labels, stored once in their table.
///
/// Contexts are told apart by a seeded 64-bit hash alone, so that a record never compares text.
/// Among a million of them in one table, the chance that any two are confused is below 1e-7.
pub(in crate::buffer) struct Context {
    pub hash: u64,
    pub thread: Thread,
    pub labels: InArena<[u64]>,
}

pub(in crate::buffer) struct Sum {
    /// The sum of all that was added. Only the writer stores to it.
    total: AtomicI64,
    /// The part of `total` that has been reported. Only the collector uses it.
    seen: Cell<i64>,
}

impl Sum {
    pub fn zero() -> Self {
        Self { total: AtomicI64::new(0), seen: Cell::new(0) }
    }
}

/// The header of a row. Its sums follow it in the arena, and then the words of its stack that are
/// nearer the leaf than any [`Block`]. With many stacks a record's time goes to cache misses, so what
/// every record reads is kept together: the last five fields, and what follows them.
#[repr(C, align(8))]
pub(in crate::buffer) struct Row {
    pub older: Option<InArena<Row>>,
    /// A copy of this stack and context that can outlive the table, once a capture or a hold has
    /// needed one. It is in the operation of the latest of those. Only the writer uses it.
    pub site: Cell<Option<Site>>,
    /// The total of holds to which the row's latest hold was added. Only the writer uses it.
    pub tally: Cell<Option<TallyRef>>,
    pub kind: &'static DynKind,
    /// `None` for the table's own thread, under its first name and without labels.
    pub context: Option<InArena<Context>>,
    pub outer: Outer,
    /// The low bits of the hash of the row that the writer looked for after this one last time.
    /// Only the writer uses it.
    pub successor: Cell<u32>,
    /// How many sums and how many words follow.
    lengths: (u8, u8),
}

/// Where the collector sends what it reads from one thread's tables.
pub(in crate::buffer) struct Visitor<'a> {
    /// The thread's ID and name at its first record, for rows that have no context.
    pub thread: Thread,
    pub clock: &'a Clock,
    visit: &'a mut dyn FnMut(&CollectedSample<'_>),
    /// Room in which a row's stack is put together.
    frames: Vec<u64>,
}

impl<'a> Visitor<'a> {
    pub fn new(
        thread: Thread,
        clock: &'a Clock,
        visit: &'a mut dyn FnMut(&CollectedSample<'_>),
    ) -> Self {
        Self { thread, clock, visit, frames: Vec::new() }
    }
}

impl Row {
    /// A row at zero, for the stack that has `leaf` inside `outer`. Any context.
    pub fn new_in(
        arena: &Arena,
        kind: &'static DynKind,
        context: Option<InArena<Context>>,
        (leaf, outer): (&[u64], Outer),
        older: Option<InArena<Row>>,
    ) -> Option<InArena<Row>> {
        let (width, site, tally) = (kind.width(), Cell::new(None), Cell::new(None));
        let lengths = (width as u8, leaf.len() as u8);
        let row =
            Row { older, site, tally, kind, context, outer, successor: Cell::new(0), lengths };
        let row = arena.put_with_room(row, width * size_of::<Sum>() + size_of_val(leaf))?;
        // SAFETY: the room after the row is fresh, aligned to 8, and long enough for both.
        unsafe {
            let sums = row.as_ptr().add(1).cast::<Sum>();
            (0..width).for_each(|at| sums.add(at).write(Sum::zero()));
            sums.add(width).cast::<u64>().copy_from_nonoverlapping(leaf.as_ptr(), leaf.len());
        }
        Some(row)
    }

    /// The hash by which a table finds a row. Any context.
    #[inline(always)]
    pub fn hash_of(kind: &DynKind, stack_hash: StackHash, context_hash: u64) -> u64 {
        mix(stack_hash.0, std::ptr::from_ref(kind).addr() as u64 ^ context_hash)
    }

    /// Zero if the row has no context. Any context.
    #[inline(always)]
    pub fn context_hash(&self) -> u64 {
        self.context.map_or(0, |context| context.hash)
    }
}

impl InArena<Row> {
    /// Any context.
    #[inline(always)]
    pub fn sums(&self) -> &[Sum] {
        // SAFETY: `new_in`, which makes every row, put that many sums after it.
        unsafe { slice::from_raw_parts(self.as_ptr().add(1).cast(), self.lengths.0.into()) }
    }

    /// The words of the stack that are inside its blocks, leaf first. Any context.
    #[inline(always)]
    pub fn leaf(&self) -> &[u64] {
        // SAFETY: `new_in` put that many words after the sums.
        unsafe {
            let start = self.as_ptr().add(1).cast::<Sum>().add(self.lengths.0.into());
            slice::from_raw_parts(start.cast(), self.lengths.1.into())
        }
    }

    /// The runs of words that make up the stack, leaf first. Any context.
    pub fn stack_parts(&self) -> impl Iterator<Item = &[u64]> + Clone {
        std::iter::once(self.leaf()).chain(Block::chain(&self.outer))
    }

    /// Whether this is the row for that kind, stack and context. Any context.
    #[inline(always)]
    pub fn is_for(&self, kind: &DynKind, stack: &StackKey<'_>, context_hash: u64) -> bool {
        self.kind.is(kind)
            && self.context_hash() == context_hash
            && stack.is(self.leaf(), self.outer)
    }

    /// Adds the values from index `at` on. Stops at one whose sum would overflow, and gives its
    /// index. For the writer. Any context.
    #[inline(always)]
    pub fn add(&self, values: &[i64], mut at: usize) -> Result<(), usize> {
        let sums = self.sums();
        while let (Some(sum), Some(&value)) = (sums.get(at), values.get(at)) {
            let Some(total) = sum.total.load(Relaxed).checked_add(value) else { return Err(at) };
            sum.total.store(total, Relaxed);
            at += 1;
        }
        Ok(())
    }

    /// Reports what was added since the last call. For the collector.
    pub fn drain(&self, visitor: &mut Visitor<'_>) {
        let mut changes = [0; MAX_VALUES];
        for (sum, change) in self.sums().iter().zip(&mut changes) {
            let total = sum.total.load(Relaxed);
            // Writing `seen` takes the cache line from the writer, so leave it if nothing changed.
            if total != sum.seen.get() {
                *change = total.saturating_sub(sum.seen.replace(total));
            }
        }
        if changes != [0; MAX_VALUES] {
            self.report(&changes[..self.sums().len()], None, (None, None), visitor);
        }
    }

    /// For the collector.
    pub fn report(
        &self,
        values: &[i64],
        individual: Option<Individual<'_>>,
        (filing, cell): (Option<&Filing>, Option<&OperationCell>),
        to: &mut Visitor<'_>,
    ) {
        let context = self.context.as_deref();
        to.frames.clear();
        self.stack_parts().for_each(|part| to.frames.extend_from_slice(part));
        (to.visit)(&CollectedSample {
            kind: self.kind,
            frames: &to.frames,
            thread: context.map_or(to.thread, |context| context.thread),
            labels: context.map_or(&[], |context| &context.labels),
            values,
            individual,
            filing,
            cell,
        });
    }
}
