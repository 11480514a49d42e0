//! A row: the running sums of one kind, stack and context. A *context* is a thread and its labels.
//! Each function says whether it is for the writer, in any context, or for the collector.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::AtomicI64;
use crate::buffer::arena::InArena;
use crate::buffer::clock::Clock;
use crate::buffer::holds::TallyRef;
use crate::buffer::index::Hashed;
use crate::buffer::{CollectedSample, Individual, Site};
use crate::hash::mix;
use crate::kind::{DynKind, KindInternals, MAX_VALUES};
use crate::os::Thread;

/// A stack, stored once in its table.
pub(in crate::buffer) struct StoredStack {
    pub hash: u64,
    pub frames: InArena<[u64]>,
}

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

/// The fields that every record reads come last, next to each other, so that they tend to share a
/// cache line.
#[repr(C)]
pub(in crate::buffer) struct Row {
    pub older: Option<InArena<Row>>,
    pub context: Option<InArena<Context>>,
    /// A copy of this stack and context that can outlive the table, once a capture or a hold has
    /// needed one. Only the writer uses it.
    pub site: Cell<Option<Site>>,
    /// The total of holds to which the row's latest hold was added. Only the writer uses it.
    pub tally: Cell<Option<TallyRef>>,
    pub stack: InArena<StoredStack>,
    pub kind: &'static DynKind,
    /// Zero for the table's own thread, under its first name and without labels.
    pub context_hash: u64,
    pub sums: InArena<[Sum]>,
}

/// Where the collector sends what it reads from one thread's tables.
pub(in crate::buffer) struct Visitor<'a> {
    /// The thread's ID and name at its first record, for rows that have no context.
    pub thread: Thread,
    pub clock: &'a Clock,
    pub visit: &'a mut dyn FnMut(&CollectedSample<'_>),
}

impl Row {
    /// Any context.
    #[inline(always)]
    pub fn hash_of(kind: &DynKind, stack: InArena<StoredStack>, context_hash: u64) -> u64 {
        mix(stack.address(), std::ptr::from_ref(kind).addr() as u64 ^ context_hash)
    }

    /// Whether this is the row of its stack for that kind and context. Any context.
    #[inline(always)]
    pub fn is_for(&self, kind: &DynKind, context_hash: u64) -> bool {
        self.kind.is(kind) && self.context_hash == context_hash
    }

    /// Adds the values from index `at` on. Stops at one whose sum would overflow, and gives its
    /// index. For the writer. Any context.
    #[inline(always)]
    pub fn add(&self, values: &[i64], mut at: usize) -> Result<(), usize> {
        while let (Some(sum), Some(&value)) = (self.sums.get(at), values.get(at)) {
            let Some(total) = sum.total.load(Relaxed).checked_add(value) else { return Err(at) };
            sum.total.store(total, Relaxed);
            at += 1;
        }
        Ok(())
    }

    /// Reports what was added since the last call. For the collector.
    pub fn drain(&self, visitor: &mut Visitor<'_>) {
        let mut changes = [0; MAX_VALUES];
        for (sum, change) in self.sums.iter().zip(&mut changes) {
            let total = sum.total.load(Relaxed);
            // Writing `seen` takes the cache line from the writer, so leave it if nothing changed.
            if total != sum.seen.get() {
                *change = total.saturating_sub(sum.seen.replace(total));
            }
        }
        if changes != [0; MAX_VALUES] {
            self.report(&changes[..self.sums.len()], None, visitor);
        }
    }

    /// For the collector.
    pub fn report(&self, values: &[i64], individual: Option<Individual<'_>>, to: &mut Visitor<'_>) {
        let context = self.context.as_deref();
        (to.visit)(&CollectedSample {
            kind: self.kind,
            frames: &self.stack.frames,
            thread: context.map_or(to.thread, |context| context.thread),
            labels: context.map_or(&[], |context| &context.labels),
            values,
            individual,
        });
    }
}

impl Hashed for StoredStack {
    fn hash(&self) -> u64 {
        self.hash
    }
}

impl Hashed for Context {
    fn hash(&self) -> u64 {
        self.hash
    }
}

impl Hashed for Row {
    fn hash(&self) -> u64 {
        Self::hash_of(self.kind, self.stack, self.context_hash)
    }
}
