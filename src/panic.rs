//! Catching a panic in code that the application supplied.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `work`, and turns a panic into its message.
///
/// Nothing unwinds out of this function. [`catch_unwind`] alone does not promise that: it hands
/// back the panic's payload, which can be any value, and dropping that value may panic again.
///
/// # Errors
/// If `work` panicked. The caller must not rely on whatever `work` was changing.
pub fn catch_panic<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str);
        let message = message.or(payload.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message").to_owned();
        dispose(payload);
        message
    })
}

/// Drops a payload. If that panics, the second payload is leaked, since a chain of them need not
/// end. The exception is a message from `panic!`, which is known to drop quietly.
fn dispose(payload: Box<dyn Any + Send>) {
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload)))
        && !second.is::<String>()
        && !second.is::<&str>()
    {
        std::mem::forget(second);
    }
}
