//! Finds the row of the calling thread's stack: by a shortcut, by unwinding the frames that have
//! changed, or by unwinding them all. Any context.

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::row::Row;
use super::table::{RowKey, Writer};
use crate::buffer::arena::{Arena, InArena};
use crate::buffer::blocks::{BlockPath, StackKey};
use crate::buffer::shortcuts::Shortcuts;
use crate::kind::KindInternals;
use crate::unwind::{self, Frame, LastStack, Origin, Registers, StackBounds, Unwound};

/// What a table's writer keeps from one walk to the next.
pub(super) struct Walks {
    /// Each leads to the row that was last used with its stack, which is nearly always the next one
    /// wanted.
    shortcuts: Shortcuts<Cell<InArena<Row>>>,
    /// This lives in the table's arena, as long as `self` does.
    last_stack: Option<LastStack<'static>>,
    /// How many records have wanted `last_stack` while there was none.
    whole_walks: u32,
    /// The row of the stack that `last_stack` gave last, and that stack's length.
    last_row: Option<(InArena<Row>, usize)>,
    /// Room for a stack, which a signal handler's own may not have.
    frames: NonNull<[Frame]>,
}

impl Walks {
    pub fn new(arena: &Arena, depth: usize) -> Option<Self> {
        // The extra frame is for `Frame::TRUNCATED`.
        let (shortcuts, frames) = (Shortcuts::new(arena)?, arena.zeroed(depth + 1)?);
        Some(Self { shortcuts, last_stack: None, whole_walks: 0, last_row: None, frames })
    }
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
        // SAFETY: the registers are live, and only this thread has ever written to this table.
        if let Some(shortcut) = unsafe { self.own.walks.shortcuts.find(registers) } {
            let last = shortcut.target.get();
            if !last.kind.is(key.kind) || last.context_hash() != key.hash {
                shortcut.target.set(self.row_beside(last, &{ *key })?);
            }
            return Some(shortcut.target.get());
        }
        let Some(last_stack) = &mut self.own.walks.last_stack else {
            self.add_last_stack();
            // SAFETY: the caller passes live registers and this lane's bounds.
            return unsafe { self.row_by_walk(registers, Origin::Here, bounds, &{ *key }) };
        };
        // SAFETY: the registers are live, and only this thread has ever written to this table. The
        // bounds are those of the lane, which is claimed, and the room is the writer's own. Finding
        // a row touches neither the room nor `last_stack`, so the frames stay as they are.
        let (frames, Unwound { hash, unchanged, .. }) = unsafe {
            let (bounds, room) = (&mut *bounds.as_ptr(), self.own.walks.frames.as_mut());
            let unwound = last_stack.walk(registers, bounds, room);
            (&*ptr::from_ref(Frame::as_bits(unwound.frames)), unwound)
        };
        let previous = self.own.walks.last_row.take();
        let outer = previous.map_or(BlockPath::ROOT, |(row, len)| BlockPath::of(len, row.outer));
        let rows = self.own.rows.len();
        let row = self.row(&outer.key(frames, hash, unchanged), key)?;
        self.own.walks.last_row = Some((row, frames.len()));

        // With many stacks, the longest wait of a record is for its slot in the index. Programs
        // tend to repeat their sequences, so the slot that was wanted next last time is fetched now.
        if let Some((previous, _)) = previous {
            previous.successor.set(Row::hash_of(key.kind, hash, key.hash) as u32);
        }
        self.own.rows.prefetch(row.successor.get());

        if self.own.walks.shortcuts.note_walk(frames.len() - unchanged, rows)
            && rows == self.own.rows.len()
            && let Some(last_stack) = &self.own.walks.last_stack
        {
            // SAFETY: the registers are live, and only this thread has ever written to this table.
            unsafe {
                self.own.walks.shortcuts.add(
                    &self.table.arena,
                    registers,
                    last_stack,
                    Cell::new(row),
                )
            };
        }
        Some(row)
    }

    /// Gives the table a last stack, for its later records. That triples the size of a new table, so
    /// once many threads have tables only one in steady use gets it, and none when memory is short.
    #[cold]
    fn add_last_stack(&mut self) {
        const STEADY_WALKS: u32 = 256;
        let (arena, budget) = (&self.table.arena, self.table.arena.budget());
        self.own.walks.whole_walks = self.own.walks.whole_walks.saturating_add(1);
        let needed = if budget.used() < budget.limit() / 8 { 2 } else { STEADY_WALKS };
        if self.own.walks.whole_walks >= needed
            && let Some(words) = LastStack::words(self.table.depth)
            && !budget.would_be_tight(2 * words * size_of::<u64>())
            && let Some(mut room) = arena.zeroed(words)
        {
            arena.set_fixed(words * size_of::<u64>());
            // SAFETY: the room is fresh and zeroed, and the arena outlives the writer's state.
            self.own.walks.last_stack = LastStack::new(self.table.depth, unsafe { room.as_mut() });
        }
    }

    /// The row of a stack that is unwound from the leaf to the root.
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
        // SAFETY: the room is the writer's own, and zeros are valid frames.
        let frames = unsafe { self.own.walks.frames.as_mut() };
        // SAFETY: the bounds are this lane's, which is claimed, and with `Origin::Here` the
        // registers are live.
        let len = unsafe { unwind::walk(registers, origin, &mut *bounds.as_ptr(), frames) };
        self.row(&StackKey::whole(Frame::as_bits(frames.get(..len)?)), key)
    }
}
