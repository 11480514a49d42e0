//! A table: a lane's rows, with the indexes by which its writer finds them. A *row* has the running
//! sums of one kind, stack and *context*, which is a thread and its labels. [`crate::buffer`]
//! explains lanes and the protocol. Everything may run in any context, except what says that it is
//! for the collector.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Release};

use super::log::{Log, Tail};
use super::row::{Context, Row, StoredStack, Sum, Visitor};
use super::shared::{AtomicPtr, UnsafeCell};
use crate::buffer::NewRecord;
use crate::buffer::arena::{Arena, InArena};
use crate::buffer::budget::Budget;
use crate::buffer::index::Index;
use crate::buffer::site::hash_frames;
use crate::buffer::stack_cache::StackCache;
use crate::kind::{DynKind, KindInternals, Loss, RecordDetail};
use crate::os::Thread;
use crate::unwind::{self, Frame, Origin, Probe, Registers, StackBounds};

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

/// The row that was last used with a cached stack, which is nearly always the next one wanted.
type LastRow = Cell<InArena<Row>>;

/// What only the writer touches.
struct WriterState {
    stack_cache: StackCache<LastRow>,
    rows: Index<Row>,
    stacks: Index<StoredStack>,
    contexts: Index<Context>,
    /// The writer's copy of `Table::rows`.
    newest: Option<InArena<Row>>,
    tail: Tail,
    /// Room for an unwind, which a signal handler's stack may not have.
    frames: NonNull<[Frame]>,
    probes: NonNull<[Probe]>,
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
            stack_cache: StackCache::new(arena)?,
            rows: Index::new(arena)?,
            stacks: Index::new(arena)?,
            contexts: Index::new(arena)?,
            newest: None,
            tail: Tail::NONE,
            // The extra frame is for `Frame::TRUNCATED`.
            frames: arena.zeroed(depth + 1)?,
            // A probe is a stack slot that the walk read. For each frame that is a return address,
            // and at times a saved frame pointer too.
            probes: arena.zeroed(depth * 2)?,
        })
    }
}

/// Calls its argument with each word of a record's encoded labels.
type WriteLabels<'a> = &'a dyn Fn(&mut dyn FnMut(u64));

/// What picks a record's row besides its stack: the kind, the thread and the labels.
pub(in crate::buffer) struct RowKey<'a> {
    pub kind: &'static DynKind,
    pub thread: &'a Thread,
    /// A hash of the thread and the labels. It is zero for the table's own thread, under its first
    /// name and without labels.
    pub hash: u64,
    /// What `hash` would be without the labels.
    pub hash_without_labels: u64,
    /// Called only if the table has not seen `hash` before.
    pub labels: WriteLabels<'a>,
}

/// A table while its lane is claimed. Every method may run in any context, and gives `None` at the
/// memory limit.
pub(in crate::buffer) struct Writer<'a> {
    table: &'a Table,
    own: &'a mut WriterState,
}

impl Writer<'_> {
    /// The row of the calling thread's stack.
    ///
    /// # Safety
    /// The registers are those of a live frame of the calling thread, and `bounds` are this lane's.
    #[inline(always)]
    pub unsafe fn row_here(
        &mut self,
        registers: &Registers,
        bounds: &Cell<StackBounds>,
        key: &RowKey<'_>,
    ) -> Option<InArena<Row>> {
        // SAFETY: the registers are live, and only this thread has ever written to this table and
        // its cache.
        match unsafe { self.own.stack_cache.find(registers) } {
            Some(cached) => {
                let last = cached.target.get();
                if last.is_for(key.kind, key.hash) {
                    return Some(last);
                }
                let row = self.row(last.stack, key)?;
                cached.target.set(row);
                Some(row)
            }
            // SAFETY: the caller passes live registers and this lane's bounds.
            None => unsafe { self.row_by_walk(registers, Origin::Here, bounds, key) },
        }
    }

    /// The row of a stack that must be unwound.
    ///
    /// # Safety
    /// `bounds` are this lane's. With [`Origin::Here`], the registers are those of a live frame of
    /// the calling thread. With [`Origin::Interrupted`], they may be junk.
    #[inline(never)]
    pub unsafe fn row_by_walk(
        &mut self,
        registers: &Registers,
        origin: Origin,
        bounds: &Cell<StackBounds>,
        key: &RowKey<'_>,
    ) -> Option<InArena<Row>> {
        // SAFETY: the room is the writer's own, and zeros are valid frames and probes.
        let (frames, probes) = unsafe { (self.own.frames.as_mut(), self.own.probes.as_mut()) };
        let probes = if origin == Origin::Here { probes } else { &mut [] };
        // SAFETY: the bounds are this lane's, which is claimed, and with `Origin::Here` the
        // registers are live.
        let walk =
            unsafe { unwind::walk(*registers, origin, &mut *bounds.as_ptr(), frames, probes) };
        let frames = Frame::as_bits(frames.get(..walk.frames)?);
        let (stack, seen_before) = self.stack(frames, hash_frames(frames))?;
        let row = self.row(stack, key)?;
        // Caching a stack doubles its memory, so only stacks that recur are cached.
        let arena = &self.table.arena;
        if let Some(inputs) = &walk.inputs
            && seen_before
            && !arena.budget().is_tight()
        {
            // SAFETY: only a walk from a live frame gives its inputs.
            unsafe { self.own.stack_cache.add(arena, registers, (inputs, probes), Cell::new(row)) };
        }
        Some(row)
    }

    /// The row of a stack that was captured earlier.
    pub fn row_of(&mut self, frames: &[u64], hash: u64, key: &RowKey<'_>) -> Option<InArena<Row>> {
        let (stack, _) = self.stack(frames, hash)?;
        self.row(stack, key)
    }

    /// The row that has the same stack, kind and thread as `row`, but no labels.
    pub fn row_without_labels(
        &mut self,
        row: InArena<Row>,
        key: &RowKey<'_>,
    ) -> Option<InArena<Row>> {
        self.row(row.stack, &RowKey { hash: key.hash_without_labels, ..*key })
    }

    /// The stored stack, and whether it was there already.
    fn stack(&mut self, frames: &[u64], hash: u64) -> Option<(InArena<StoredStack>, bool)> {
        let is_match = |stack: &StoredStack| stack.hash == hash && *stack.frames == *frames;
        if let Some(stack) = self.own.stacks.find(hash, is_match) {
            return Some((stack, true));
        }
        let arena = &self.table.arena;
        self.own.stacks.reserve(arena)?;
        let stack = arena.put(StoredStack { hash, frames: arena.copy(frames)? })?;
        self.own.stacks.insert(stack, |_| false);
        Some((stack, false))
    }

    /// Finds or adds the row. If there is no room for its labels, gives the row without them.
    #[inline(never)]
    fn row(&mut self, stack: InArena<StoredStack>, key: &RowKey<'_>) -> Option<InArena<Row>> {
        let mut hash = key.hash;
        loop {
            let is_match =
                |row: &Row| row.stack.address() == stack.address() && row.is_for(key.kind, hash);
            let found = self.own.rows.find(Row::hash_of(key.kind, stack, hash), is_match);
            let row = found.or_else(|| self.add_row_for(stack, key, hash));
            if row.is_some() && hash != key.hash {
                key.kind.losses().count(Loss::Labels);
            }
            if row.is_some() || hash == key.hash_without_labels {
                return row;
            }
            hash = key.hash_without_labels;
        }
    }

    #[cold]
    fn add_row_for(
        &mut self,
        stack: InArena<StoredStack>,
        key: &RowKey<'_>,
        hash: u64,
    ) -> Option<InArena<Row>> {
        let labeled = hash != key.hash_without_labels;
        if labeled && self.table.arena.budget().is_too_full_for_labels() {
            return None;
        }
        let context = match self.own.contexts.find(hash, |context| context.hash == hash) {
            None if hash != 0 => Some(self.add_context(
                hash,
                *key.thread,
                if labeled { key.labels } else { &|_| {} },
            )?),
            found => found,
        };
        self.add_row(key.kind, stack, context)
    }

    fn add_context(
        &mut self,
        hash: u64,
        thread: Thread,
        labels: WriteLabels<'_>,
    ) -> Option<InArena<Context>> {
        let arena = &self.table.arena;
        self.own.contexts.reserve(arena)?;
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
        self.own.contexts.insert(context, |_| false);
        Some(context)
    }

    /// Starts a row at zero, in place of any with the same key, and shows it to the collector.
    fn add_row(
        &mut self,
        kind: &'static DynKind,
        stack: InArena<StoredStack>,
        context: Option<InArena<Context>>,
    ) -> Option<InArena<Row>> {
        let arena = &self.table.arena;
        self.own.rows.reserve(arena)?;
        let context_hash = context.map_or(0, |context| context.hash);
        let (older, sums) = (self.own.newest, arena.repeat(kind.width(), Sum::zero)?);
        let (site, tally) = (Cell::new(None), Cell::new(None));
        let row =
            arena.put(Row { older, context, site, tally, stack, kind, context_hash, sums })?;
        let is_match =
            |old: &Row| old.stack.address() == stack.address() && old.is_for(kind, context_hash);
        self.own.rows.insert(row, is_match);
        self.own.newest = Some(row);
        self.table.rows.store(row.as_ptr(), Release);
        Some(row)
    }

    /// Adds a record to its row's sums, or to the log if a recorder wants the kind's records one by
    /// one.
    #[inline(always)]
    pub fn add(&mut self, row: InArena<Row>, record: &NewRecord<'_>) {
        if record.kind.wants(RecordDetail::Record) {
            if self.table.log.append(&mut self.own.tail, row, record).is_some() {
                return;
            }
            record.kind.losses().count(Loss::Detail);
        }
        if let Err(at) = row.add(record.values, 0) {
            self.add_past_overflow(row, record.values, at);
        }
    }

    /// Adds the values from `at` on to a newer row with the same key. The full row is left as it
    /// is, because a sum that wrapped would hide from the collector how much was added.
    #[cold]
    fn add_past_overflow(&mut self, full: InArena<Row>, values: &[i64], at: usize) {
        let Row { kind, stack, context, context_hash, .. } = *full;
        let is_match =
            |row: &Row| row.stack.address() == stack.address() && row.is_for(kind, context_hash);
        let newest = self.own.rows.find(Row::hash_of(kind, stack, context_hash), is_match);
        // The stack cache may have given a row that an earlier overflow has already replaced.
        let Err(at) = newest.unwrap_or(full).add(values, at) else { return };
        match self.add_row(kind, stack, context) {
            Some(fresh) => _ = fresh.add(values, at),
            None => kind.losses().add(values, at),
        }
    }
}
