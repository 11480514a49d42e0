//! A table: a lane's rows, with the indexes by which its writer finds them. A *row* has the running
//! sums of one kind, stack and *context*, which is a thread and its labels. [`crate::buffer`]
//! explains lanes and the protocol. Everything may run in any context, except what says that it is
//! for the collector.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};

use super::log::{Log, Tail};
use super::row::{Context, Row, Visitor};
use super::shared::{AtomicPtr, UnsafeCell};
use super::walks::Walks;
use crate::buffer::arena::{Arena, InArena};
use crate::buffer::blocks::{Blocks, Outer, StackKey};
use crate::buffer::budget::Budget;
use crate::buffer::index::Index;
use crate::buffer::operations::OperationCell;
use crate::buffer::{NewRecord, RecordLabels};
use crate::kind::{DynKind, KindInternals, Loss, RecordDetail};
use crate::os::Thread;

/// A table is stored at the start of its own arena.
pub(super) struct Table {
    /// The newest row.
    rows: AtomicPtr<Row>,
    log: Log,
    pub arena: Arena,
    /// The most frames that a stack keeps.
    pub depth: usize,
    private: UnsafeCell<WriterState>,
}

/// What only the writer touches.
pub(super) struct WriterState {
    pub walks: Walks,
    pub rows: Index<Row>,
    blocks: Blocks,
    contexts: Index<Context>,
    /// The writer's copy of `Table::rows`.
    newest: Option<InArena<Row>>,
    tail: Tail,
}

impl Table {
    /// `None` at the memory limit. Any context.
    #[cold]
    pub fn new(depth: usize, budget: &'static Budget) -> Option<NonNull<Self>> {
        let arena = Arena::new(budget);
        let table = arena.zeroed::<Self>(1)?.cast::<Self>();
        let private = UnsafeCell::new(WriterState::new(&arena, depth)?);
        let rows = AtomicPtr::new(ptr::null_mut());
        // SAFETY: the place is fresh, aligned and large enough.
        unsafe { table.write(Self { rows, log: Log::new(), arena, depth, private }) };
        Some(table)
    }

    /// # Safety
    /// The caller has claimed the lane in which it found this table. Any context.
    #[inline(always)]
    pub unsafe fn write<R>(&self, write: impl FnOnce(&mut Writer<'_>) -> R) -> R {
        self.private.with_mut(
            #[inline(always)]
            // SAFETY: a claim is exclusive, and the collector keeps out of the private part.
            |own| write(&mut Writer { table: self, own: unsafe { &mut *own } }),
        )
    }

    fn rows(&self) -> impl Iterator<Item = InArena<Row>> {
        // SAFETY: the pointer is null or a complete row of this table.
        std::iter::successors(unsafe { InArena::from_ptr(self.rows.load(Acquire)) }, |row| {
            row.older
        })
    }

    /// For the collector.
    pub fn drain_log(&self, visitor: &mut Visitor<'_>) {
        self.log.drain(visitor);
    }

    /// For the collector.
    pub fn drain(&self, visitor: &mut Visitor<'_>) {
        self.log.drain(visitor);
        self.rows().for_each(|row| row.drain(visitor));
    }

    /// Drains the table for the last time, and unmaps it. For the collector.
    ///
    /// # Safety
    /// No writer is in the table or can find it, and the caller does not use it again.
    pub unsafe fn finish(table: NonNull<Self>, visitor: &mut Visitor<'_>) {
        // SAFETY: the caller guarantees that the table is ours alone. The arena is moved out of the
        // table before it unmaps the table's memory.
        unsafe {
            let this = table.as_ref();
            this.drain(visitor);
            // The arena runs no destructors, so the rows' references are dropped here. They are the
            // writer's, and `with_mut` lets loom check that it has left.
            this.private.with_mut(|_| {
                this.rows().for_each(|row| drop((row.site.take(), row.tally.take())))
            });
            this.log.free();
            drop(ptr::read(&raw const (*table.as_ptr()).arena));
        }
    }
}

impl WriterState {
    fn new(arena: &Arena, depth: usize) -> Option<Self> {
        Some(Self {
            walks: Walks::new(arena, depth)?,
            rows: Index::new(arena)?,
            blocks: Blocks::new(arena)?,
            contexts: Index::new(arena)?,
            newest: None,
            tail: Tail::NONE,
        })
    }
}

/// What picks a record's row besides its stack: the kind, the thread and the labels.
#[derive(Clone, Copy)]
pub(in crate::buffer) struct RowKey<'a> {
    pub kind: &'static DynKind,
    pub thread: &'a Thread,
    /// A hash of the thread and the labels. It is zero for the table's own thread, under its first
    /// name and without labels.
    pub hash: u64,
    /// What `hash` would be without the labels.
    pub hash_without_labels: u64,
    /// Read only if the table has not seen `hash` before.
    pub labels: RecordLabels<'a>,
}

/// A table while its lane is claimed. Every method may run in any context, and gives `None` at the
/// memory limit.
pub(in crate::buffer) struct Writer<'a> {
    pub(super) table: &'a Table,
    pub(super) own: &'a mut WriterState,
}

impl Writer<'_> {
    /// The row that has the same stack, kind and thread as `row`, but no labels.
    pub fn row_without_labels(
        &mut self,
        row: InArena<Row>,
        key: &RowKey<'_>,
    ) -> Option<InArena<Row>> {
        self.row_beside(row, &RowKey { hash: key.hash_without_labels, ..*key })
    }

    /// The row that has the same stack as `row`, for this key.
    #[inline(never)]
    pub(super) fn row_beside(
        &mut self,
        row: InArena<Row>,
        key: &RowKey<'_>,
    ) -> Option<InArena<Row>> {
        self.row(&StackKey::stored(row.leaf(), row.outer), key)
    }

    /// Finds or adds the row. If there is no room for its labels, gives the row without them.
    #[inline(always)]
    pub fn row(&mut self, stack: &StackKey<'_>, key: &RowKey<'_>) -> Option<InArena<Row>> {
        match self.find(key.kind, stack, key.hash) {
            // With copies, the fast path need not put either in memory.
            None => self.row_slow(*stack, &{ *key }),
            found => found,
        }
    }

    #[inline(always)]
    fn find(&self, kind: &DynKind, stack: &StackKey<'_>, context: u64) -> Option<InArena<Row>> {
        self.own.rows.find(
            Row::hash_of(kind, stack.hash, context),
            #[inline(always)]
            |row| row.is_for(kind, stack, context),
        )
    }

    #[inline(never)]
    fn row_slow(&mut self, stack: StackKey<'_>, key: &RowKey<'_>) -> Option<InArena<Row>> {
        let row = self.add_row_for(&stack, key, key.hash);
        if row.is_some() || key.hash == key.hash_without_labels {
            return row;
        }
        let hash = key.hash_without_labels;
        let row =
            self.find(key.kind, &stack, hash).or_else(|| self.add_row_for(&stack, key, hash))?;
        key.kind.losses().count(Loss::Labels);
        Some(row)
    }

    fn add_row_for(
        &mut self,
        stack: &StackKey<'_>,
        key: &RowKey<'_>,
        hash: u64,
    ) -> Option<InArena<Row>> {
        let labeled = hash != key.hash_without_labels;
        if labeled && self.table.arena.budget().is_too_full_for_labels() {
            return None;
        }
        let context =
            match hash {
                0 => None,
                _ => Some(self.own.contexts.find(hash, |context| context.hash == hash).or_else(
                    || self.add_context(hash, *key.thread, labeled.then_some(key.labels)),
                )?),
            };
        self.own.rows.reserve(&self.table.arena)?;
        let stored = self.own.blocks.store(&self.table.arena, stack)?;
        let row = self.add_row(key.kind, context, stored)?;
        self.own.rows.insert(Row::hash_of(key.kind, stack.hash, hash), row);
        Some(row)
    }

    fn add_context(
        &mut self,
        hash: u64,
        thread: Thread,
        labels: Option<RecordLabels<'_>>,
    ) -> Option<InArena<Context>> {
        let arena = &self.table.arena;
        self.own.contexts.reserve(arena)?;
        let labels = |out: &mut dyn FnMut(u64)| labels.iter().for_each(|labels| labels.write(out));
        let mut len = 0;
        labels(&mut |_| len += 1);
        let mut room = arena.zeroed::<u64>(len)?;
        // SAFETY: the room is fresh, and zeros are valid words.
        let mut rest = unsafe { room.as_mut() }.iter_mut();
        labels(&mut |word| {
            if let Some(place) = rest.next() {
                *place = word;
            }
        });
        // SAFETY: the room is in this arena, and is not written again.
        let labels = unsafe { InArena::from_ptr(room.as_ptr()) }?;
        let context = arena.put(Context { hash, thread, labels })?;
        self.own.contexts.insert(hash, context);
        Some(context)
    }

    /// Starts a row at zero, and shows it to the collector.
    fn add_row(
        &mut self,
        kind: &'static DynKind,
        context: Option<InArena<Context>>,
        stack: (&[u64], Outer),
    ) -> Option<InArena<Row>> {
        let row = Row::new_in(&self.table.arena, kind, context, stack, self.own.newest)?;
        self.own.newest = Some(row);
        self.table.rows.store(row.as_ptr(), Release);
        Some(row)
    }

    /// Adds a record to its row's sums, or to the log if a recorder wants the kind's records one by
    /// one, or if it has a `cell`. Says whether it went to the log.
    #[inline(always)]
    pub fn add(
        &mut self,
        row: InArena<Row>,
        record: &NewRecord<'_>,
        cell: Option<&OperationCell>,
    ) -> bool {
        let is_individual = record.kind.wants(RecordDetail::Record);
        if is_individual || cell.is_some() {
            if self
                .table
                .log
                .append(&mut self.own.tail, row, record, (is_individual, cell))
                .is_some()
            {
                return true;
            }
            record.kind.losses().count(if is_individual { Loss::Detail } else { Loss::Labels });
        }
        if let Err(at) = row.add(record.values, 0) {
            self.add_past_overflow(row, record.values, at);
        }
        false
    }

    /// Adds the values from `at` on to a newer row with the same key. The full row is left as it
    /// is, because a sum that wrapped would hide from the collector how much was added.
    #[cold]
    fn add_past_overflow(&mut self, full: InArena<Row>, values: &[i64], at: usize) {
        let (stack, context) = (StackKey::stored(full.leaf(), full.outer), full.context_hash());
        // A shortcut may have given a row that an earlier overflow has already replaced.
        let newest = self.find(full.kind, &stack, context).unwrap_or(full);
        let Err(at) = newest.add(values, at) else { return };
        let Some(fresh) = self.add_row(full.kind, full.context, (full.leaf(), full.outer)) else {
            return full.kind.losses().add(values, at);
        };
        self.own.rows.replace(Row::hash_of(full.kind, stack.hash, context), newest, fresh);
        _ = fresh.add(values, at);
    }
}
