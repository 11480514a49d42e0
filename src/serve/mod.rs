//! Profiles of a running service. Each part has a feature, and uses only the public API.
//!
//! | Feature | Item | Job |
//! |---|---|---|
//! | `control` | `control::listen` | A Unix socket for `stackrec ps`, `record --pid` and `threads` |
#![deny(unsafe_code)]

#[cfg(all(feature = "control", target_os = "linux"))]
pub mod control;
#[cfg(feature = "control")]
mod sources;

#[cfg(feature = "control")]
pub use sources::Sources;

/// Locks, poisoned or not: a profiler must not turn one panic into a second.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
