//! Systems that have neither forks nor signals.

use crate::panic::catch_panic;

/// On Windows `process::exit` ends the other threads before any handler could run.
pub(crate) fn run_at_exit(_: extern "C" fn()) {}

/// Dropping this lets the thread run on.
#[derive(Debug)]
pub(crate) struct QuietThread(std::thread::JoinHandle<bool>);

impl QuietThread {
    pub fn spawn(
        name: &str,
        stack_bytes: usize,
        body: Box<dyn FnOnce() + Send>,
    ) -> std::io::Result<Self> {
        let body = || catch_panic(body).is_ok();
        std::thread::Builder::new().name(name.into()).stack_size(stack_bytes).spawn(body).map(Self)
    }

    /// Waits for it, and says whether it ended without a panic.
    pub fn join(self) -> bool {
        self.0.join().unwrap_or(false)
    }
}
