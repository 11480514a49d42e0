//! Turns the pointers that C passes into Rust's strings, slices and out-parameters. Only the
//! functions marked "Any context" may run in a signal handler.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::path::PathBuf;

use crate::status::{Failure, Status};

/// An out-parameter: where C wants a result written.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A string from C, which by the header's contract is null, or ends in NUL and lasts for the call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub const NULL: Self = Self(std::ptr::null());

    /// A pointer for C to read, which is valid for as long as `text` is.
    pub fn of(text: &CStr) -> Self {
        Self(text.as_ptr())
    }

    /// The bytes before the NUL, or `None` for a null pointer. Any context.
    fn bytes<'a>(self) -> Option<&'a [u8]> {
        // SAFETY: the header requires a string that ends in NUL and lasts for the call.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// A string that may be null, and otherwise must be UTF-8. Any context.
    pub fn optional<'a>(self) -> Result<Option<&'a str>, Status> {
        self.bytes().map(str::from_utf8).transpose().map_err(|_| Status::ErrorInvalid)
    }

    /// A string that must be UTF-8, and not null. Any context.
    pub fn get<'a>(self) -> Result<&'a str, Status> {
        self.optional()?.ok_or(Status::ErrorNull)
    }

    /// The string up to its first byte that is not UTF-8, for a call that cannot fail. Any context.
    pub fn valid_prefix<'a>(self) -> Option<&'a str> {
        Some(self.bytes()?.utf8_chunks().next()?.valid())
    }

    /// As [`get`](Self::get), with an error message that names the argument.
    pub fn required_str<'a>(self, argument: &str) -> Result<&'a str, Failure> {
        self.get().map_err(|status| Failure::bad_argument(status, argument))
    }

    /// On Unix, a path need not be UTF-8.
    pub fn path(self) -> Result<PathBuf, Failure> {
        #[cfg(unix)]
        let path: &std::ffi::OsStr =
            std::os::unix::ffi::OsStrExt::from_bytes(required(self.bytes(), "path")?);
        #[cfg(not(unix))]
        let path = self.required_str("path")?;
        Ok(path.into())
    }
}

/// Fails with a message that names the argument if its pointer is null.
pub fn required<T>(pointer: Option<T>, argument: &str) -> Result<T, Failure> {
    pointer.ok_or_else(|| Failure::bad_argument(Status::ErrorNull, argument))
}

/// Sets the out-parameter for a handle to null, so that it is null if the call fails.
pub fn handle_out<'a, T>(
    out: Out<'a, Option<Box<T>>>,
    argument: &str,
) -> Result<&'a mut Option<Box<T>>, Failure> {
    Ok(required(out, argument)?.write(None))
}

/// A C array as a slice. An empty array may be null. Any context.
///
/// # Safety
/// `start` is null, or points to `count` values that last for `'a`.
#[inline(always)]
pub unsafe fn array<'a, T>(start: *const T, count: usize) -> Result<&'a [T], Status> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() => Err(Status::ErrorNull),
        _ if count > isize::MAX as usize / size_of::<T>() => Err(Status::ErrorInvalid),
        // SAFETY: `start` is not null, so the caller vouches for `count` values there.
        _ => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
    }
}

/// A payload's pointer for C, which the header says is null if there is no payload.
pub fn start_or_null(bytes: &[u8]) -> *const std::ffi::c_void {
    if bytes.is_empty() { std::ptr::null() } else { bytes.as_ptr().cast() }
}
