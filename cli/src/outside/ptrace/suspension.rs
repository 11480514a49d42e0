//! Keeps Ctrl-Z from suspending us in the middle of a sample.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use signal_hook::consts::{SIGSTOP, SIGTSTP};
use signal_hook::{flag, low_level};

/// Puts off Ctrl-Z while it lives. A thread that we had stopped would stay so for as long as we do.
pub struct DeferredSuspension {
    is_asked_for: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
}

impl DeferredSuspension {
    pub fn new() -> std::io::Result<Self> {
        let deferred = Self { is_asked_for: Arc::default(), is_over: Arc::default() };
        flag::register(SIGTSTP, deferred.is_asked_for.clone())?;
        flag::register_conditional_default(SIGTSTP, deferred.is_over.clone())?;
        Ok(deferred)
    }

    pub fn is_asked_for(&self) -> bool {
        self.is_asked_for.load(Relaxed)
    }

    /// Returns when we are continued.
    pub fn suspend(&self) {
        self.is_asked_for.store(false, Relaxed);
        let _ = low_level::raise(SIGSTOP);
    }
}

impl Drop for DeferredSuspension {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
