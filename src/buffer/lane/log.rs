//! A table's log: a queue from one writer to the collector, for the records that a recorder wants
//! one by one rather than summed, and those inside an operation. Appending may run in any context.
//!
//! The log is a list of chunks rather than a ring of fixed size. So a quiet thread costs a page,
//! while a busy one can use the logs' whole share of memory when the collector is late. The writer
//! publishes each entry by storing the chunk's new `end`, and sets `next` only when it will never
//! touch the chunk again. Once `next` is set, the collector may free the chunk.

use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};

use stack_recorder_core::engine::write_payload;

use super::filed_sums::FiledSums;
use super::row::{Row, Visitor};
use super::shared::{AtomicPtr, AtomicUsize, ONE_ENTRY_PER_CHUNK};
use crate::PayloadWriter;
use crate::buffer::arena::InArena;
use crate::buffer::budget::LOGS;
use crate::buffer::clock::Timestamp;
use crate::buffer::operations::{OperationCell, OperationRef};
use crate::buffer::pool::{BlockId, Directory, Pool};
use crate::buffer::{Individual, Moment, NewRecord, wake_collector};
use crate::kind::{KindInternals, Loss, MAX_VALUES, RecordDetail};
use crate::os;
use crate::sampling::Chance;

/// Every entry reserves room for the largest payload, which wastes a sixteenth of a chunk this size.
const CHUNK: usize = 16 << 10;

/// A writer wakes the collector whenever it has filled this many chunks. A flood then keeps few
/// operations' cells alive, and is read while it is still in the cache.
const CHUNKS_TO_WAKE: u32 = 64;

static DIRECTORY: Directory = Directory::new();
static POOL: Pool = Pool { directory: &DIRECTORY, block_size: CHUNK, budget: Some(&LOGS) };

/// Gives the pages of unused chunks back to the kernel. For the collector.
pub(in crate::buffer) fn trim() {
    POOL.trim();
}

/// The header of a chunk. The entries follow it in its block.
struct Chunk {
    next: AtomicPtr<Chunk>,
    /// Where the entries end, in bytes from the start of the block.
    end: AtomicUsize,
    block: BlockId,
}

/// The header of one record. It is followed by a word for each bit that is set in `parts` (`CELL`,
/// `TIME`, `DURATION`, `CHANCE`), then the values, then the payload padded to whole words.
struct LogEntry {
    row: InArena<Row>,
    payload_len: u16,
    parts: u8,
    /// Whether a recorder wants this record by itself.
    is_individual: bool,
    cpu: u32,
}

const TIME: u8 = 1;
const DURATION: u8 = 2;
const CHANCE: u8 = 4;
/// The word is a counted reference, which the collector drops.
const CELL: u8 = 8;
const NO_CPU: u32 = u32::MAX;
const LARGEST_ENTRY: usize = size_of::<LogEntry>() + (4 + MAX_VALUES) * 8 + PayloadWriter::LIMIT;

pub(super) struct Log {
    /// Set once, by the writer.
    first: AtomicPtr<Chunk>,
    /// The chunk that the collector is reading, and its offset there. Only the collector uses this.
    reading: Cell<Option<(NonNull<Chunk>, usize)>>,
}

/// The writer's end of a log.
pub(super) struct Tail {
    chunk: *mut Chunk,
    end: usize,
    /// How many chunks it has begun, modulo 2³².
    chunks: u32,
}

impl Tail {
    /// No chunk yet. It looks full, so that the first `append` adds one.
    pub const NONE: Self = Self { chunk: ptr::null_mut(), end: CHUNK, chunks: 0 };
}

impl Log {
    pub fn new() -> Self {
        Self { first: AtomicPtr::new(ptr::null_mut()), reading: Cell::new(None) }
    }

    /// Appends a record. `None` at the memory limit. `tail` must be this log's. Any context.
    #[inline(always)]
    pub fn append(
        &self,
        tail: &mut Tail,
        row: InArena<Row>,
        record: &NewRecord<'_>,
        (is_individual, cell): (bool, Option<&OperationCell>),
    ) -> Option<()> {
        if tail.end > CHUNK - LARGEST_ENTRY || ONE_ENTRY_PER_CHUNK {
            self.add_chunk(tail)?;
        }
        // The reference is taken first, since a payload may end the operation.
        let cell = cell.map(OperationCell::share);
        let mut entry = LogEntry { row, payload_len: 0, parts: 0, is_individual, cpu: NO_CPU };
        // SAFETY: the chunk has room for the largest entry past its published end, which is aligned
        // and which the collector does not read. Its bytes are initialized, if only by the kernel.
        unsafe {
            let start = tail.chunk.byte_add(tail.end).cast::<LogEntry>();
            let mut next = start.add(1).cast::<u64>();
            if cell.is_some() {
                (next, entry.parts) = (next.add(1), CELL);
            }
            if record.kind.wants(RecordDetail::Moment) {
                let end = match record.span {
                    Some((end, _)) => Timestamp::at(end),
                    None => Timestamp::now(),
                };
                next.cast::<Timestamp>().write(end);
                (next, entry.parts) = (next.add(1), entry.parts | TIME);
                if let Some((_, duration)) = record.span {
                    next.write(duration);
                    (next, entry.parts) = (next.add(1), entry.parts | DURATION);
                }
                entry.cpu = os::current_cpu().unwrap_or(NO_CPU);
            }
            if record.chance != Chance::CERTAIN {
                next.cast::<Chance>().write(record.chance);
                (next, entry.parts) = (next.add(1), entry.parts | CHANCE);
            }
            for at in 0..row.sums().len() {
                // Volatile, or the compiler calls `memcpy` for what is usually one word.
                next.cast::<i64>().write_volatile(*record.values.get(at)?);
                next = next.add(1);
            }
            if is_individual && let Some(write) = record.payload {
                let (len, was_cut) = write_payload(&mut *next.cast(), write);
                if was_cut {
                    record.kind.losses().count(Loss::CutPayload);
                }
                (next, entry.payload_len) = (next.add(len.div_ceil(8)), len as u16);
            }
            if let Some(cell) = cell {
                start.add(1).cast::<OperationRef>().write(cell);
            }
            start.write(entry);
            tail.end = next.addr() - tail.chunk.addr();
            (*tail.chunk).end.store(tail.end, Release);
        }
        Some(())
    }

    #[cold]
    fn add_chunk(&self, tail: &mut Tail) -> Option<()> {
        let block = POOL.take()?;
        let (chunk, end) = (POOL.address(block).cast::<Chunk>(), size_of::<Chunk>());
        // SAFETY: the new block is ours, and the collector keeps the old one until it sees the link.
        unsafe {
            let next = AtomicPtr::new(ptr::null_mut());
            chunk.write(Chunk { next, end: AtomicUsize::new(end), block });
            let link = if tail.chunk.is_null() { &self.first } else { &(*tail.chunk).next };
            link.store(chunk, Release);
        }
        *tail = Tail { chunk, end, chunks: tail.chunks.wrapping_add(1) };
        if tail.chunks.is_multiple_of(CHUNKS_TO_WAKE) {
            wake_collector();
        }
        Some(())
    }

    /// Reports the entries published since the last call. For the collector.
    pub fn drain(&self, visitor: &mut Visitor<'_>) {
        let begin = |chunk| NonNull::new(chunk).map(|chunk| (chunk, size_of::<Chunk>()));
        let Some((chunk, at)) = self.reading.get().or_else(|| begin(self.first.load(Acquire)))
        else {
            return;
        };
        // The last chunk is found first, or a fast writer could keep the collector here for ever.
        let mut last = chunk;
        let mut cursor = Cursor { log: self, chunk, at, sums: FiledSums::default() };
        // SAFETY: chunks stay until this function frees them. Entries before `end` are complete,
        // and a chunk with a link has its final `end` and no writer.
        unsafe {
            while let Some(next) = NonNull::new(last.as_ref().next.load(Acquire)) {
                last = next;
            }
            loop {
                let chunk = cursor.chunk;
                let end = chunk.as_ref().end.load(Acquire);
                while cursor.at < end {
                    cursor.report_next(visitor);
                }
                if chunk == last {
                    return cursor.sums.report(visitor);
                }
                cursor.chunk = NonNull::new_unchecked(chunk.as_ref().next.load(Acquire));
                cursor.at = size_of::<Chunk>();
                cursor.save();
                POOL.give_back(chunk.as_ref().block);
            }
        }
    }

    /// Frees the last chunk.
    ///
    /// # Safety
    /// The writer has left the table, the log was drained after that, and it is not used again.
    pub unsafe fn free(&self) {
        if let Some((chunk, _)) = self.reading.take() {
            // SAFETY: draining left only this chunk, and the caller guarantees that nobody will use
            // it.
            unsafe { POOL.give_back(chunk.as_ref().block) };
        }
    }
}

/// The collector's position during one [`Log::drain`]. It is saved when it drops, so after a panic
/// in the visitor the next call goes on from the next entry. Saving it after every entry would keep
/// taking a cache line from the writer.
struct Cursor<'a> {
    log: &'a Log,
    chunk: NonNull<Chunk>,
    at: usize,
    sums: FiledSums,
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        self.save();
    }
}

impl Cursor<'_> {
    fn save(&self) {
        self.log.reading.set(Some((self.chunk, self.at)));
    }

    /// Moves past one entry, and then reports it.
    ///
    /// # Safety
    /// [`Log::append`] wrote an entry at this position, and its table is alive.
    unsafe fn report_next(&mut self, visitor: &mut Visitor<'_>) {
        // SAFETY: this reads the parts in the order in which they were written.
        unsafe {
            let start = self.chunk.byte_add(self.at).cast::<LogEntry>();
            let LogEntry { row, payload_len, parts, is_individual, cpu } = start.read();
            let cell = (parts & CELL != 0).then(|| start.add(1).cast::<OperationRef>().read());
            let words = start.add(1).cast::<u64>().add(cell.is_some().into());
            // `cpu` is the recording thread's processor, so it is left out of a record that was
            // made at another thread's stack.
            let owner = row.context.as_deref().map(|context| context.thread);
            let is_own = owner.is_none_or(|owner| {
                owner.id() == visitor.thread.id() && owner.process_id().is_none()
            });
            let moment = (parts & TIME != 0).then(|| Moment {
                end: visitor.clock.nanoseconds(words.cast::<Timestamp>().read()),
                duration: if parts & DURATION != 0 { words.add(1).read() } else { 0 },
                cpu: (is_own && cpu != NO_CPU).then_some(cpu),
                is_open: false,
            });
            let values = words.add((parts & !CELL).count_ones() as usize);
            let chance =
                if parts & CHANCE != 0 { values.sub(1).cast().read() } else { Chance::CERTAIN };
            let bytes = values.add(row.sums().len());
            let payload = slice::from_raw_parts(bytes.cast().as_ptr(), payload_len.into());
            let values = slice::from_raw_parts(values.cast().as_ptr(), row.sums().len());
            self.at += bytes.addr().get() + payload.len().next_multiple_of(8) - start.addr().get();
            match cell.as_deref() {
                // A recorder must see the very cell that it has observed.
                Some(cell) if !is_individual && !cell.is_observed() => {
                    self.sums.add(row, cell, values, visitor);
                }
                cell => {
                    let individual =
                        is_individual.then_some(Individual { moment, chance, payload });
                    row.report(values, individual, (None, cell), visitor);
                }
            }
        }
    }
}
