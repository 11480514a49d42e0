//! A thread's identity, small enough to copy in a signal handler. Any context.

use std::fmt;

use crate::{local, os};

/// A thread: the kernel's ID for it, and its name when it was looked at. It is a thread of this process
/// unless [`in_process`](Self::in_process) says otherwise.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Thread {
    id: u32,
    /// Zero for this process.
    process: u32,
    /// Padded with zeros. Linux keeps 15 bytes of a name.
    name: [u8; 16],
}

impl Thread {
    /// Stands for the thread of a value that has lost it.
    #[doc(hidden)]
    pub const UNKNOWN: Self = Self { id: 0, process: 0, name: [0; 16] };

    /// The thread with this ID and name, of which 16 bytes are kept. Any context.
    #[inline]
    pub fn new(id: u32, name: impl AsRef<[u8]>) -> Self {
        let mut padded = [0; 16];
        padded.iter_mut().zip(name.as_ref()).for_each(|(to, from)| *to = *from);
        Self { id, process: 0, name: padded }
    }

    /// The calling thread. Any context.
    pub fn current() -> Self {
        Self { id: os::thread_id(), process: 0, name: os::thread_name() }
    }

    /// The kernel's ID, as `gettid` gives it. Any context.
    #[inline]
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The thread with this ID and name in another process. It never has the labels of a thread of
    /// this process, and its samples get the label `process_id`. Zero means this process. Any context.
    #[inline]
    #[must_use]
    pub fn in_process(self, process_id: u32) -> Self {
        Self { process: process_id, ..self }
    }

    /// The ID of its process, or `None` for a thread of this one. Any context.
    #[inline]
    pub fn process_id(&self) -> Option<u32> {
        (self.process != 0).then_some(self.process)
    }

    /// The name, up to its last whole character. Any context.
    pub fn name(&self) -> &str {
        let bytes = self.name.split(|&byte| byte == 0).next().unwrap_or_default();
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

/// Whether the thread with this ID has surely ended. If so, no later thread can inherit its `Local`,
/// so what that pointed to may be freed or reused. Any context.
pub fn thread_is_gone(id: u32) -> bool {
    os::thread_is_gone(id) && local::forget_thread(id)
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Thread");
        fields.field("id", &self.id).field("name", &self.name());
        if let Some(process_id) = self.process_id() {
            fields.field("process_id", &process_id);
        }
        fields.finish()
    }
}
