//! Memory for the descriptions of modules, which is never given back. Any context.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use crate::os;

const CHUNK: usize = 64 << 10;
const ALIGNMENT: usize = 16;

/// The chunk that is being used up. Its first word counts the bytes that have been claimed.
static CURRENT: AtomicPtr<AtomicUsize> = AtomicPtr::new(null_mut());

/// `length` zeroes, or `None` if nothing can be mapped.
pub fn zeroed(length: usize) -> Option<&'static mut [u8]> {
    let start = claim(length.checked_next_multiple_of(ALIGNMENT)?)?;
    // SAFETY: these bytes are mapped for good, and were claimed by this call alone.
    Some(unsafe { std::slice::from_raw_parts_mut(start, length) })
}

pub fn copy(bytes: &[u8]) -> Option<&'static [u8]> {
    let kept = zeroed(bytes.len())?;
    kept.copy_from_slice(bytes);
    Some(kept)
}

/// `text` has no zero in it.
pub fn copy_terminated(text: &[u8]) -> Option<&'static CStr> {
    let kept = zeroed(text.len() + 1)?;
    kept[..text.len()].copy_from_slice(text);
    CStr::from_bytes_with_nul(kept).ok()
}

pub fn keep<T>(value: T) -> Option<&'static T> {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    let place = zeroed(size_of::<T>())?.as_mut_ptr().cast::<T>();
    // SAFETY: the place is large enough, aligned, mapped for good, and nobody else's.
    unsafe {
        place.write(value);
        Some(&*place)
    }
}

fn claim(size: usize) -> Option<*mut u8> {
    if size > CHUNK / 4 {
        return Some(os::map(size)?.as_ptr());
    }
    let chunk = CURRENT.load(Acquire);
    // SAFETY: a chunk is never unmapped, and starts with its count.
    if let Some(claimed) = unsafe { chunk.as_ref() } {
        let offset = claimed.fetch_add(size, Relaxed);
        if offset + size <= CHUNK {
            return Some(chunk.cast::<u8>().wrapping_add(offset));
        }
    }
    // If two threads get here at once, the rest of one's chunk is never touched.
    let chunk = os::map(CHUNK)?.as_ptr();
    // SAFETY: the chunk is new, and aligned to a page.
    unsafe { chunk.cast::<AtomicUsize>().write(AtomicUsize::new(ALIGNMENT + size)) };
    CURRENT.store(chunk.cast(), Release);
    Some(chunk.wrapping_add(ALIGNMENT))
}
