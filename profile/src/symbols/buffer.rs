//! A vector whose memory goes back to the system when it is dropped.
//!
//! An allocator keeps what is freed, often in an arena that only one thread will use again. So what a
//! lookup needs in large amounts is mapped directly.

use std::ops::{Deref, DerefMut};
use std::{fmt, io, slice};

use memmap2::MmapMut;

use super::process::map_memory;

/// Up to this many bytes are not worth a system call and a mapping of their own.
const LARGEST_ON_HEAP: usize = 16 << 10;

/// No system has smaller pages.
const PAGE: usize = 4096;

pub(super) struct Buffer<T>(Items<T>);

enum Items<T> {
    Heap(Vec<T>),
    /// The mapping starts with this many items.
    Mapped(MmapMut, usize),
}

impl<T: Copy> Buffer<T> {
    #[inline]
    pub fn push(&mut self, item: T) {
        self.extend_from_slice(&[item]);
    }

    #[inline]
    pub fn extend_from_slice(&mut self, items: &[T]) {
        const { assert!(align_of::<T>() <= PAGE && size_of::<T>() > 0) };
        if items.len() > self.capacity() - self.len() {
            self.grow(self.len() + items.len());
        }
        match &mut self.0 {
            Items::Heap(vector) => vector.extend_from_slice(items),
            Items::Mapped(memory, len) => {
                let place = &mut memory[*len * size_of::<T>()..][..size_of_val(items)];
                // SAFETY: `place` has room for the items, and lies a whole number of items after the
                // start of a page, so it is aligned.
                unsafe { place.as_mut_ptr().cast::<T>().copy_from(items.as_ptr(), items.len()) };
                *len += items.len();
            }
        }
    }

    /// How much memory it keeps resident.
    pub fn bytes(&self) -> usize {
        match &self.0 {
            Items::Heap(vector) => vector.capacity() * size_of::<T>(),
            Items::Mapped(_, len) => (len * size_of::<T>()).next_multiple_of(PAGE),
        }
    }

    fn capacity(&self) -> usize {
        match &self.0 {
            Items::Heap(vector) => vector.capacity(),
            Items::Mapped(memory, _) => memory.len() / size_of::<T>(),
        }
    }

    #[cold]
    fn grow(&mut self, least: usize) {
        let size = least.saturating_mul(size_of::<T>());
        // Pages that are never written cost nothing, so a mapping grows in large steps. If nothing can
        // be mapped, the heap may still have room.
        let mapped = (size > LARGEST_ON_HEAP).then(|| map_memory(size.saturating_mul(4)).ok());
        let mut larger = Self(match mapped.flatten() {
            Some(memory) => Items::Mapped(memory, 0),
            None => Items::Heap(Vec::with_capacity(least.next_power_of_two())),
        });
        larger.extend_from_slice(self);
        *self = larger;
    }
}

impl Buffer<u8> {
    /// `len` zeroes. The length may come from a damaged file, so this can fail.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        Ok(Self(match len {
            ..=LARGEST_ON_HEAP => Items::Heap(vec![0; len]),
            _ => Items::Mapped(MmapMut::map_anon(len)?, len),
        }))
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self(Items::Heap(Vec::new()))
    }
}

impl<T: Copy> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.extend_from_slice(self);
        copy
    }
}

impl<T: Copy> FromIterator<T> for Buffer<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut buffer = Self::default();
        items.into_iter().for_each(|item| buffer.push(item));
        buffer
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            Items::Heap(vector) => vector,
            // SAFETY: the mapping is aligned to a page, and starts with `len` items that were written.
            Items::Mapped(memory, len) => unsafe {
                slice::from_raw_parts(memory.as_ptr().cast(), *len)
            },
        }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Items::Heap(vector) => vector,
            // SAFETY: as in `deref`, and the mapping is borrowed exclusively.
            Items::Mapped(memory, len) => unsafe {
                slice::from_raw_parts_mut(memory.as_mut_ptr().cast(), *len)
            },
        }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} items", self.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_survive_the_move_to_a_mapping_and_its_growth() {
        let items = || (0..100_000_u32).map(|item| [item; 3]);
        let buffer = Buffer::from_iter(items());
        assert!(
            matches!(buffer.0, Items::Mapped(..)) && buffer.clone().iter().copied().eq(items())
        );
    }
}
