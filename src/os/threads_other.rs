//! What `threads_unix.rs` provides, for systems that have no signals.

use crate::panic::catch_panic;

/// Does nothing: on Windows, `process::exit` ends the other threads before any handler could run.
pub(crate) fn run_at_exit(_: extern "C" fn()) {}

/// Dropping this handle detaches the thread.
#[derive(Debug)]
pub(crate) struct RawThread(std::thread::JoinHandle<bool>);

impl RawThread {
    pub fn spawn(
        name: &str,
        stack_bytes: usize,
        body: Box<dyn FnOnce() + Send>,
    ) -> std::io::Result<Self> {
        let body = || catch_panic(body).is_ok();
        std::thread::Builder::new().name(name.into()).stack_size(stack_bytes).spawn(body).map(Self)
    }

    /// Waits for the thread, and returns whether it ended without a panic.
    pub fn join(self) -> bool {
        self.0.join().unwrap_or(false)
    }
}
