//! Keeps one of the library's guards, such as a `Timer`, in a struct that the C caller owns.
//! Any context.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

/// Holds a `T` while `gate`, which the C header's inline functions read, is not zero. `opaque` is
/// larger than any guard needs, so that a guard can grow without breaking compiled programs.
#[repr(C)]
pub struct Slot<T, const WORDS: usize> {
    gate: u64,
    opaque: [MaybeUninit<u64>; WORDS],
    guard: PhantomData<T>,
}

impl<T, const WORDS: usize> Slot<T, WORDS> {
    /// Initializes an empty slot, without reading or dropping what was there.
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
        // SAFETY: `clear` has checked that a `T` fits in `opaque`.
        unsafe { self.opaque.as_mut_ptr().cast::<T>().write(guard) };
        self.gate = 1;
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<T> {
        // SAFETY: `gate` is not zero only after `put` has written a guard, and setting it to zero
        // keeps that guard from being read twice.
        (std::mem::take(&mut self.gate) != 0)
            .then(|| unsafe { self.opaque.as_ptr().cast::<T>().read() })
    }
}
