//! Preserves `errno` for the code that a signal handler or a hook has interrupted. Any context.

/// Restores the calling thread's `errno` when it is dropped, which must happen on the same thread.
#[derive(Debug)]
pub struct KeptErrno(i32);

impl KeptErrno {
    /// Saves `errno`. Any context.
    #[expect(clippy::new_without_default, reason = "a guard has no default value")]
    #[inline]
    pub fn new() -> Self {
        // SAFETY: the pointer is to this thread's own `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeptErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the pointer is to this thread's own `errno`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}
