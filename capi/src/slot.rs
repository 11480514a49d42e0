//! Room in the caller's memory for one of the library's guards. Any context.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Holds a `T` while `gate`, which the header reads inline, is not zero. The room is more than any
/// guard needs, so that one can grow without breaking programs.
#[repr(C)]
pub struct Slot<T, const WORDS: usize> {
    gate: u64,
    opaque: [MaybeUninit<u64>; WORDS],
    guard: PhantomData<T>,
}

impl<T, const WORDS: usize> Slot<T, WORDS> {
    /// Makes an empty slot of whatever is there.
    #[inline(always)]
    pub fn clear(place: &mut MaybeUninit<Self>) -> &mut Self {
        const { assert!(size_of::<T>() <= WORDS * 8 && align_of::<T>() <= align_of::<u64>()) };
        // SAFETY: `gate` comes first, and is the only field that must be initialized.
        unsafe {
            place.as_mut_ptr().cast::<u64>().write(0);
            place.assume_init_mut()
        }
    }

    #[inline(always)]
    pub fn put(&mut self, guard: T) {
        // SAFETY: `clear` has checked that it fits.
        unsafe { self.opaque.as_mut_ptr().cast::<T>().write(guard) };
        self.gate = 1;
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<T> {
        // SAFETY: `put` opened the gate, and closing it leaves this the only copy.
        (std::mem::take(&mut self.gate) != 0)
            .then(|| unsafe { self.opaque.as_ptr().cast::<T>().read() })
    }
}
