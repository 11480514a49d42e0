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

impl<T> InArena<T> {
    /// # Safety
    /// The value came from [`Arena::put_with_tail`], with a tail that is valid as `len` of these.
    #[inline(always)]
    pub unsafe fn tail<U>(&self, len: usize) -> &[U] {
        // SAFETY: the caller guarantees that `len` values of `U` follow this one, and the arena is
        // alive.
        unsafe { std::slice::from_raw_parts(self.as_ptr().add(1).cast(), len) }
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

/// Only the table's writer allocates. The collector touches only `charged`, until the writer has
/// left the table. The destructors of the values do not run.
pub(super) struct Arena {
    next: Cell<*mut u8>,
    room: Cell<usize>,
    newest: Cell<Option<NonNull<Chunk>>>,
    mapped: Cell<usize>,
    budget: &'static Budget,
    /// The bytes that still count against `budget`.
    charged: AtomicUsize,
}

impl Arena {
    pub fn new(budget: &'static Budget) -> Self {
        Self {
            next: Cell::new(ptr::null_mut()),
            room: Cell::new(0),
            newest: Cell::new(None),
            mapped: Cell::new(0),
            budget,
            charged: AtomicUsize::new(0),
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
        if size > self.room.get() {
            self.grow(size)?;
        }
        self.room.set(self.room.get() - size);
        let start = self.next.replace(self.next.get().wrapping_add(size));
        Some(NonNull::slice_from_raw_parts(NonNull::new(start)?.cast(), len))
    }

    pub fn put<T>(&self, value: T) -> Option<InArena<T>> {
        let place = self.zeroed::<T>(1)?.cast();
        // SAFETY: the place is fresh, aligned and large enough.
        unsafe { place.write(value) };
        Some(InArena(place))
    }

    /// A value with `len` others straight after it, for [`InArena::tail`].
    pub fn put_with_tail<T, U>(
        &self,
        value: T,
        len: usize,
        item: impl Fn(usize) -> U,
    ) -> Option<InArena<T>> {
        const { assert!(align_of::<T>() <= 8 && size_of::<T>().is_multiple_of(align_of::<U>())) };
        const { assert!(align_of::<U>() <= 8) };
        let size = Layout::array::<U>(len).ok()?.size() + size_of::<T>();
        let place = self.zeroed::<u8>(size)?.cast::<T>();
        // SAFETY: the place is fresh, aligned to 8 like every other, and has room for all of them.
        unsafe {
            place.write(value);
            (0..len).for_each(|at| place.add(1).cast::<U>().add(at).write(item(at)));
        }
        Some(InArena(place))
    }

    pub fn copy<T: Copy>(&self, values: &[T]) -> Option<InArena<[T]>> {
        let place = self.zeroed::<T>(values.len())?;
        // SAFETY: the place is fresh, aligned and of the same length.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), place.cast().as_ptr(), values.len()) };
        Some(InArena(place))
    }

    pub fn repeat<T>(&self, len: usize, value: impl Fn() -> T) -> Option<InArena<[T]>> {
        let place = self.zeroed::<T>(len)?;
        for at in 0..len {
            // SAFETY: the place is fresh and aligned, and `at` is inside it.
            unsafe { place.cast::<T>().add(at).write(value()) };
        }
        Some(InArena(place))
    }

    #[cold]
    fn grow(&self, size: usize) -> Option<()> {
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
        self.next.set(chunk.as_ptr().wrapping_add(1).cast());
        self.room.set(len - size_of::<Chunk>());
        self.mapped.set(self.mapped.get() + len);
        self.charged.fetch_add(len, Relaxed);
        Some(())
    }

    /// Whether the arena is larger than a new table needs. The collector may ask at any time.
    pub fn has_grown(&self) -> bool {
        self.charged.load(Relaxed) > 2 * MIN_CHUNK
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
