//! The *cell* of an operation or a timed scope: when it began and ended, for as long as anything refers
//! to it. Times are nanoseconds on the monotonic clock. Any context, except what says otherwise.
//!
//! The collector finds open operations by scanning their pool, and takes a reference to each. Whoever
//! drops the last reference frees the cell, and no reference can be taken once the count is zero.

use std::cell::UnsafeCell;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use stack_recorder_core::engine::{OPERATIONS, RawOperation};

use super::{Name, Outcome};
use crate::buffer::budget::{Budget, HOLDS};
use crate::buffer::shards::{Place, Pooled, ShardedPool};
use crate::kind::{DynKind, KindInternals};
use crate::labels::encoding;
use crate::os::Local;

static CELLS: ShardedPool<OperationCell> = ShardedPool::new();

/// The bits of `OperationCell::end`, besides the time.
const ENDED: u64 = 1 << 63;
const CANCELLED: u64 = 1 << 62;
/// A recorder has shown the operation while it was open, and so must be told when it ends.
const OBSERVED: u64 = 1 << 61;
/// There was no room to tell it, so the end was recorded without the cell.
const UNLOGGED: u64 = 1 << 60;

/// The most cells that one keeps alive through `outer`. A loop that begins each operation just before
/// the last one ends would otherwise make an endless chain. At this length it begins another, and what
/// is nested in that one operation has no outer labels.
const MAX_CHAIN: u16 = 1024;

const ID_WORDS: usize = 8;

/// A `&OperationCell` that this module gives out is always backed by somebody's counted reference.
#[repr(C, align(128))]
pub(crate) struct OperationCell {
    /// This comes first, where the core's [`RawOperation`] changes it without a call.
    references: AtomicUsize,
    end: AtomicU64,
    /// Written before `references` leaves zero, and read only under a reference.
    header: UnsafeCell<Header>,
    id_len: AtomicUsize,
    id: [AtomicU64; ID_WORDS],
}

struct Header {
    /// `None` for a timed scope.
    name: Option<&'static Name>,
    start: u64,
    /// For an operation, the outermost that was open around it. For a scope, the innermost.
    outer: Option<OperationRef>,
    /// How many cells `outer` leads to.
    chain: u16,
    /// That of the kind `OPERATIONS`, which tells apart the cells that a forked child has inherited.
    generation: u32,
    place: Place,
}

// SAFETY: `header` is written only while the cell has no references, and so no readers.
unsafe impl Sync for OperationCell {}

// SAFETY: every field may be zero, a freed cell has no `outer`, and the size is 128.
unsafe impl Pooled for OperationCell {
    #[inline(always)]
    fn budget() -> Option<&'static Budget> {
        Some(&HOLDS)
    }
}

#[inline(always)]
fn generation() -> u32 {
    <&DynKind>::from(&OPERATIONS).generation().load(Relaxed)
}

impl OperationCell {
    /// The innermost operation of the calling thread. It stays entered, and so alive, until the code
    /// that has called the profiler goes on.
    ///
    /// # Safety
    /// `local` is the calling thread's, and the result is not kept past the profiler's call.
    #[inline(always)]
    pub unsafe fn current(local: &Local) -> Option<&Self> {
        // SAFETY: the word is null or a cell, whose reference belongs to whoever has entered it.
        unsafe { local.operation.load(Relaxed).cast::<Self>().as_ref() }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: somebody's reference keeps the header from changing.
        unsafe { &*self.header.get() }
    }

    /// `None` for a timed scope.
    #[inline(always)]
    pub fn name(&self) -> Option<&'static Name> {
        self.header().name
    }

    #[inline(always)]
    pub fn start(&self) -> u64 {
        self.header().start
    }

    #[inline(always)]
    pub fn outer(&self) -> Option<&Self> {
        self.header().outer.as_deref()
    }

    /// When and how it ended, if it has.
    #[inline(always)]
    pub fn end(&self) -> Option<(u64, Outcome)> {
        let end = self.end.load(Acquire);
        let outcome = if end & CANCELLED == 0 { Outcome::Finished } else { Outcome::Cancelled };
        (end & ENDED != 0).then_some((end % UNLOGGED, outcome))
    }

    /// Ends it, and says whether it was [observed](Self::observe). Call it once.
    #[inline(always)]
    pub fn close(&self, time: u64, is_finished: bool) -> bool {
        let end = ENDED | if is_finished { 0 } else { CANCELLED } | (time % UNLOGGED);
        self.end.fetch_add(end, Release) & OBSERVED != 0
    }

    /// Makes the record of the operation's end refer to this cell. False if it has ended already.
    pub fn observe(&self) -> bool {
        self.end
            .fetch_update(Relaxed, Relaxed, |end| (end & ENDED == 0).then_some(OBSERVED))
            .is_ok()
    }

    #[inline(always)]
    pub fn is_observed(&self) -> bool {
        self.end.load(Relaxed) & OBSERVED != 0
    }

    pub fn note_unlogged(&self) {
        self.end.fetch_or(UNLOGGED, Release);
    }

    pub fn is_unlogged(&self) -> bool {
        self.end.load(Acquire) & UNLOGGED != 0
    }

    pub fn set_id(&self, id: &str) {
        let id = encoding::prefix(id, ID_WORDS * 8).as_bytes();
        for (word, bytes) in self.id.iter().zip(id.chunks(8)) {
            let mut padded = [0; 8];
            padded[..bytes.len()].copy_from_slice(bytes);
            word.store(u64::from_le_bytes(padded), Relaxed);
        }
        self.id_len.store(id.len(), Release);
    }

    /// Empty if it has none. It allocates.
    pub fn id(&self) -> String {
        let len = self.id_len.load(Acquire);
        let bytes = self.id.iter().flat_map(|word| word.load(Relaxed).to_le_bytes());
        String::from_utf8_lossy(&Vec::from_iter(bytes.take(len))).into()
    }

    /// A new counted reference.
    #[inline(always)]
    pub fn share(&self) -> OperationRef {
        self.references.fetch_add(1, Relaxed);
        // SAFETY: this is a cell, and that reference is ours.
        OperationRef(unsafe { RawOperation::new(NonNull::from(self).cast()) })
    }

    /// Tells cells apart, for as long as they are alive. Zero for none.
    #[inline(always)]
    pub fn address(cell: Option<&Self>) -> usize {
        cell.map_or(0, |cell| ptr::from_ref(cell).addr())
    }
}

/// A cell that is taken from the pool, but has no references.
pub(crate) struct SpareCell(Place, &'static OperationCell);

impl SpareCell {
    #[inline(always)]
    fn take() -> Option<Self> {
        CELLS.take().map(|(place, cell)| Self(place, cell))
    }
}

impl Drop for SpareCell {
    fn drop(&mut self) {
        // SAFETY: the place is from the pool, and nothing refers to the cell.
        unsafe { CELLS.give_back(self.0) };
    }
}

/// A counted reference to a cell.
#[derive(Clone)]
#[repr(transparent)]
pub(crate) struct OperationRef(RawOperation);

impl OperationRef {
    /// The cell of an operation that begins inside `around`. `None` at the memory limit.
    #[inline(always)]
    pub fn operation(
        name: &'static Name,
        start: u64,
        around: Option<&OperationCell>,
        spare: Option<SpareCell>,
    ) -> Option<Self> {
        let is_open = |cell: &&OperationCell| cell.end().is_none();
        let outermost =
            around.and_then(|cell| cell.outer().filter(is_open).or(around.filter(is_open)));
        let outer = outermost.filter(|cell| cell.header().chain < MAX_CHAIN);
        Some(Self::new(spare.or_else(SpareCell::take)?, Some(name), start, outer))
    }

    /// The cell of a timed scope that begins inside `operation`. `None` at the memory limit.
    pub fn scope(start: u64, operation: Option<&OperationCell>) -> Option<Self> {
        Some(Self::new(SpareCell::take()?, None, start, operation))
    }

    #[inline(always)]
    fn new(
        spare: SpareCell,
        name: Option<&'static Name>,
        start: u64,
        outer: Option<&OperationCell>,
    ) -> Self {
        let SpareCell(place, cell) = *ManuallyDrop::new(spare);
        let chain = outer.map_or(0, |outer| outer.header().chain + 1);
        let (outer, generation) = (outer.map(OperationCell::share), generation());
        // SAFETY: the cell is ours and has no references, so nobody reads the header.
        unsafe { cell.header.get().write(Header { name, start, outer, chain, generation, place }) };
        cell.end.store(0, Relaxed);
        cell.id_len.store(0, Relaxed);
        cell.references.store(1, Release);
        // SAFETY: this is a cell, and that reference is ours. Cells get memory only once this engine is
        // the installed one.
        Self(unsafe { RawOperation::new(NonNull::from(cell).cast()) })
    }

    /// Gives up the reference and keeps the cell, if nothing else refers to it and it refers to nothing.
    #[inline(always)]
    pub fn into_spare(self) -> Result<SpareCell, Self> {
        let Header { ref outer, place, .. } = *self.header();
        let is_last = outer.is_none()
            && self.references.load(Relaxed) == 1
            && self.references.compare_exchange(1, 0, Acquire, Relaxed).is_ok();
        if !is_last {
            return Err(self);
        }
        // SAFETY: the handle is a cell's address, which stays mapped.
        Ok(SpareCell(place, unsafe { ManuallyDrop::new(self).0.as_ptr().cast().as_ref() }))
    }

    /// # Safety
    /// This engine is the installed one.
    #[inline(always)]
    pub unsafe fn from_raw(raw: RawOperation) -> Self {
        Self(raw)
    }

    #[inline(always)]
    pub fn into_raw(self) -> RawOperation {
        self.0
    }
}

impl Deref for OperationRef {
    type Target = OperationCell;

    #[inline(always)]
    fn deref(&self) -> &OperationCell {
        // SAFETY: the handle is a cell's address, and counts as a reference to it.
        unsafe { self.0.as_ptr().cast().as_ref() }
    }
}

/// # Safety
/// `count` begins a cell whose last reference has just gone.
pub(crate) unsafe fn free(mut count: NonNull<AtomicUsize>) {
    // This is a loop, since dropping a long chain by recursion could overflow a signal's stack.
    loop {
        // SAFETY: nobody else can reach the cell, since a count of zero cannot be pinned. Its reference
        // to the outer cell is given up here by hand.
        unsafe {
            let header = &mut *count.cast::<OperationCell>().as_ref().header.get();
            let (outer, place) = (ManuallyDrop::new(header.outer.take()), header.place);
            CELLS.give_back(place);
            let Some(outer) = &*outer else { return };
            count = outer.0.as_ptr();
            if count.as_ref().fetch_sub(1, AcqRel) != 1 {
                return;
            }
        }
    }
}

/// The operations that have not ended, each with its name.
pub(crate) fn open_operations() -> impl Iterator<Item = (OperationRef, &'static Name)> {
    let open = CELLS.taken().filter(|cell| cell.end.load(Relaxed) & ENDED == 0);
    // SAFETY: these are cells, which get memory only once this engine is the installed one.
    let pinned = open.filter_map(|cell| unsafe { RawOperation::pin(NonNull::from(cell).cast()) });
    pinned.map(OperationRef).filter_map(|cell| {
        let name = cell.name().filter(|_| cell.header().generation == generation())?;
        cell.end().is_none().then_some((cell, name))
    })
}

/// Gives the pages of unused cells back to the kernel. For the collector.
pub(crate) fn trim() {
    CELLS.trim();
}
