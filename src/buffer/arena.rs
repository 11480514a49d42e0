//! A bump allocator over its own mappings, freed all at once. Any context.

use std::alloc::Layout;
use std::cell::Cell;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::budget::Budget;
use crate::os;

/// The first chunk, and so the most that a thread which recorded once can cost.
const MIN_CHUNK: usize = 16 << 10;
/// Chunks double up to this, where the cost of `mmap` has vanished beside that of filling one.
const MAX_CHUNK: usize = 1 << 20;

/// A pointer to a value in an arena. It is a shared reference without a lifetime, which is sound
/// because it never leaves the table that owns the arena, except as a borrow of that table.
pub(super) struct InArena<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> InArena<T> {
    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.addr().get() as u64
    }

    /// # Safety
    /// The pointer is null or came from [`Self::as_ptr`], and its arena is alive.
    #[inline(always)]
    pub unsafe fn from_ptr(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }
}

impl<T: ?Sized> Clone for InArena<T> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for InArena<T> {}

impl<T: ?Sized> Deref for InArena<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the value was initialized when this was made, and its arena is alive, as the
        // type's documentation says.
        unsafe { self.0.as_ref() }
    }
}

/// The header at the start of each of an arena's mappings.
#[derive(Clone, Copy)]
struct Chunk {
    older: Option<NonNull<Chunk>>,
    len: usize,
}

/// Only the table's writer allocates. The collector touches only the atomics, until the writer has
/// left the table. The destructors of the values do not run.
pub(super) struct Arena {
    next: Cell<*mut u8>,
    room: Cell<usize>,
    /// What `recycle` was given.
    spare: Cell<Option<NonNull<[u8]>>>,
    newest: Cell<Option<NonNull<Chunk>>>,
    mapped: Cell<usize>,
    budget: &'static Budget,
    /// The bytes that still count against `budget`.
    charged: AtomicUsize,
    /// The bytes that a new table in steady use would take again, beyond its first chunks.
    fixed: AtomicUsize,
}

impl Arena {
    pub fn new(budget: &'static Budget) -> Self {
        Self {
            next: Cell::new(ptr::null_mut()),
            room: Cell::new(0),
            spare: Cell::new(None),
            newest: Cell::new(None),
            mapped: Cell::new(0),
            budget,
            charged: AtomicUsize::new(0),
            fixed: AtomicUsize::new(0),
        }
    }

    pub fn budget(&self) -> &'static Budget {
        self.budget
    }

    /// Zeroed room for `len` values.
    pub fn zeroed<T>(&self, len: usize) -> Option<NonNull<[T]>> {
        const { assert!(align_of::<T>() <= 8) };
        // Never zero, so that even an empty slice has an address in a chunk.
        let size = Layout::array::<T>(len).ok()?.size().max(1).next_multiple_of(8);
        let start = if size <= self.room.get() { self.bump(size) } else { self.grow(size)? };
        Some(NonNull::slice_from_raw_parts(NonNull::new(start)?.cast(), len))
    }

    #[inline(always)]
    fn bump(&self, size: usize) -> *mut u8 {
        self.room.set(self.room.get() - size);
        self.next.replace(self.next.get().wrapping_add(size))
    }

    pub fn put<T>(&self, value: T) -> Option<InArena<T>> {
        self.put_with_room(value, 0)
    }

    /// A value with `room` zeroed bytes straight after it.
    pub fn put_with_room<T>(&self, value: T, room: usize) -> Option<InArena<T>> {
        const { assert!(align_of::<T>() <= 8) };
        let place = self.zeroed::<u8>(size_of::<T>() + room)?.cast::<T>();
        // SAFETY: the place is fresh, aligned to 8 like every other, and large enough.
        unsafe { place.write(value) };
        Some(InArena(place))
    }

    /// Takes back room that [`zeroed`](Self::zeroed) gave, for use when the present chunk is full.
    /// Its pages are resident already, so they cost no more memory and no faults.
    ///
    /// # Safety
    /// The room is this arena's, and nothing uses it again.
    pub unsafe fn recycle<T>(&self, room: NonNull<[T]>) {
        let len = room.len() * size_of::<T>() / 8 * 8;
        if self.spare.get().is_none_or(|spare| spare.len() < len) {
            self.spare.set(Some(NonNull::slice_from_raw_parts(room.cast(), len)));
        }
    }

    /// Finds `size` bytes outside the present chunk.
    #[cold]
    fn grow(&self, size: usize) -> Option<*mut u8> {
        if let Some(spare) = self.spare.get().filter(|spare| spare.len() >= size) {
            // SAFETY: the caller of `recycle` gave this room up.
            unsafe { spare.cast::<u8>().write_bytes(0, spare.len()) };
            self.spare.set(None);
            return Some(self.take_from(spare.as_ptr().cast(), spare.len(), size));
        }
        // A small limit must leave room for many threads.
        let wanted = self.mapped.get().min(MAX_CHUNK).min(self.budget.limit() / 64);
        let len = wanted.max(size + size_of::<Chunk>()).next_multiple_of(MIN_CHUNK);
        if !self.budget.charge(len) {
            return None;
        }
        let Some(chunk) = os::map(len).map(NonNull::cast::<Chunk>) else {
            self.budget.refund(len);
            return None;
        };
        // SAFETY: the mapping is fresh, aligned and longer than its header.
        unsafe { chunk.write(Chunk { older: self.newest.replace(Some(chunk)), len }) };
        self.mapped.set(self.mapped.get() + len);
        self.charged.fetch_add(len, Relaxed);
        if self.budget.is_tight() && self.has_grown() {
            super::wake_collector();
        }
        Some(self.take_from(chunk.as_ptr().wrapping_add(1).cast(), len - size_of::<Chunk>(), size))
    }

    /// Takes `size` of the `len` bytes at `start`. Later values go after them, unless there is more
    /// room where they would have gone before.
    fn take_from(&self, start: *mut u8, len: usize, size: usize) -> *mut u8 {
        if len - size > self.room.get() {
            self.next.set(start.wrapping_add(size));
            self.room.set(len - size);
        }
        start
    }

    /// Leaves this many bytes out of [`has_grown`](Self::has_grown).
    pub fn set_fixed(&self, bytes: usize) {
        self.fixed.store(bytes, Relaxed);
    }

    /// Whether the arena is larger than a new table needs. The collector may ask at any time.
    pub fn has_grown(&self) -> bool {
        self.charged.load(Relaxed) > 2 * MIN_CHUNK + self.fixed.load(Relaxed)
    }

    /// Stops counting this arena against the limit. The collector may do this at any time.
    pub fn refund(&self) {
        self.budget.refund(self.charged.swap(0, Relaxed));
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.refund();
        while let Some(chunk) = self.newest.get() {
            // SAFETY: `grow` mapped the chunk and wrote its header, and nothing outlives the arena.
            unsafe {
                let Chunk { older, len } = chunk.read();
                self.newest.set(older);
                os::unmap(chunk.cast(), len);
            }
        }
    }
}
