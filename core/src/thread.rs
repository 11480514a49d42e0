//! A thread's identity, small enough to copy in a signal handler.

use std::fmt;

use crate::os;

/// A thread of this process: the kernel's ID for it, and its name when it was looked at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    id: u32,
    /// Padded with zeros. Linux keeps 15 bytes of a name.
    name: [u8; 16],
}

impl Thread {
    /// Stands for the thread of a value that has lost it.
    #[doc(hidden)]
    pub const UNKNOWN: Self = Self { id: 0, name: [0; 16] };

    /// The thread with this ID and name, of which 16 bytes are kept. Any context.
    #[inline]
    pub fn new(id: u32, name: impl AsRef<[u8]>) -> Self {
        let mut padded = [0; 16];
        padded.iter_mut().zip(name.as_ref()).for_each(|(to, from)| *to = *from);
        Self { id, name: padded }
    }

    /// The calling thread. Any context.
    pub fn current() -> Self {
        Self { id: os::thread_id(), name: os::thread_name() }
    }

    /// The kernel's ID, as `gettid` gives it. Any context.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The name, up to its last whole character. Any context.
    pub fn name(&self) -> &str {
        let bytes = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread").field("id", &self.id).field("name", &self.name()).finish()
    }
}
