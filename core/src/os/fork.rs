//! Runs a function in the child of each `fork`. Not for signal handlers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A function to run in every forked child, from the first call of [`ForkHook::install`] on.
#[derive(Debug)]
pub struct ForkHook {
    // Not a `Once`, which a child could inherit half done and wait on for ever.
    installed: AtomicBool,
    in_child: extern "C" fn(),
}

impl ForkHook {
    /// A hook that is not installed yet.
    pub const fn new(in_child: extern "C" fn()) -> Self {
        Self { installed: AtomicBool::new(false), in_child }
    }

    /// Installs the hook, unless that was done before.
    #[inline]
    pub fn install(&self) {
        if !self.installed.load(Relaxed) && !self.installed.swap(true, Relaxed) {
            run_in_forked_children(self.in_child);
        }
    }
}

#[cfg(unix)]
fn run_in_forked_children(hook: extern "C" fn()) {
    type Handler = Option<extern "C" fn()>;
    unsafe extern "C" {
        fn pthread_atfork(prepare: Handler, parent: Handler, child: Handler) -> std::ffi::c_int;
    }
    // SAFETY: the hook is in the same binary as this call, and libc forgets it if that is unloaded.
    unsafe { pthread_atfork(None, None, Some(hook)) };
}

#[cfg(not(unix))]
fn run_in_forked_children(_: extern "C" fn()) {}
