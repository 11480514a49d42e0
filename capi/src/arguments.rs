//! C's pointers as Rust's strings, slices and places for results.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::PathBuf;

use crate::status::{Failure, Status};

/// Where C wants a result.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A string from C, which by the header's contract is null, or ends in NUL and lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub const NULL: Self = Self(std::ptr::null());

    /// For C to read. It lasts as long as `text`.
    pub fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    /// Any context.
    fn bytes<'a>(self) -> Option<&'a [u8]> {
        // SAFETY: the header's contract.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// Any context.
    pub fn optional<'a>(self) -> Result<Option<&'a str>, Status> {
        self.bytes().map(str::from_utf8).transpose().map_err(|_| Status::ErrorInvalid)
    }

    /// Any context.
    pub fn get<'a>(self) -> Result<&'a str, Status> {
        self.optional()?.ok_or(Status::ErrorNull)
    }

    /// As much as is UTF-8, for a call that cannot fail. Any context.
    pub fn valid_part<'a>(self) -> Option<&'a str> {
        Some(self.bytes()?.utf8_chunks().next()?.valid())
    }

    pub fn named<'a>(self, argument: &str) -> Result<&'a str, Failure> {
        self.get().map_err(|status| Failure::of(status, argument))
    }

    /// On Unix, a path need not be UTF-8.
    pub fn path(self) -> Result<PathBuf, Failure> {
        #[cfg(unix)]
        let path: &std::ffi::OsStr =
            std::os::unix::ffi::OsStrExt::from_bytes(required(self.bytes(), "path")?);
        #[cfg(not(unix))]
        let path = self.named("path")?;
        Ok(path.into())
    }
}

pub fn required<T>(pointer: Option<T>, argument: &str) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::of(Status::ErrorNull, argument))
}

/// The place for a handle, which is null until the call succeeds.
pub fn handle<'a, T>(
    out: Out<'a, Option<Box<T>>>,
    argument: &str,
) -> Result<&'a mut Option<Box<T>>, Failure> {
    Ok(required(out, argument)?.write(None))
}

/// An empty array may be null. Any context.
///
/// # Safety
/// `start` is null, or points to `count` values that last for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T], Status> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Status::ErrorNull),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Status::ErrorInvalid),
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// C takes any pointer but null to mean that something is there.
pub fn start_or_null(bytes: &[u8]) -> *const std::ffi::c_void {
    if bytes.is_empty() { std::ptr::null() } else { bytes.as_ptr().cast() }
}
