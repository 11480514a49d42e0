//! Lets one Ctrl-C end a part of the work, such as a recording or a download, and the next the program.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

/// While this lives, the first Ctrl-C only makes [`has_come`](Self::has_come) true.
pub struct Interrupt(&'static AtomicBool);

impl Interrupt {
    pub fn catch() -> io::Result<Self> {
        /// Whether a Ctrl-C now ends the program. Each one sets it.
        static IS_FATAL: OnceLock<Arc<AtomicBool>> = OnceLock::new();
        let is_new = IS_FATAL.get().is_none();
        let is_fatal = IS_FATAL.get_or_init(Arc::default);
        if is_new {
            flag::register_conditional_default(SIGINT, is_fatal.clone())?;
            flag::register(SIGINT, is_fatal.clone())?;
        }
        is_fatal.store(false, Relaxed);
        Ok(Self(is_fatal))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
