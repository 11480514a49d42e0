//! Keeps open the files in `/proc` that round after round reads, since opening and closing one costs
//! three times as much as reading it. Only the sampler's thread runs this, and only if it has a
//! descriptor table of its own.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;

/// A file is kept once it has been opened this often between two calls of `close_unused`.
const OPENS_TO_KEEP: u32 = 4;

/// No descriptor with a higher number is kept. Each open file holds a page of the kernel's memory.
const MAX_DESCRIPTOR: i32 = 256;

/// A thread's number in `/proc`, and the name of one of its files.
pub(super) type Key = (u32, &'static str);

#[derive(Default)]
pub(super) struct KeptFiles(HashMap<Key, Entry>);

#[derive(Default)]
struct Entry {
    file: Option<File>,
    /// The reads since the last call of `close_unused`.
    uses: u32,
}

impl KeptFiles {
    /// Reads the file's present contents, if it is kept and its thread has not ended.
    pub fn read(&mut self, key: Key, to: &mut [u8]) -> Option<usize> {
        let entry = self.0.get_mut(&key)?;
        let file = entry.file.take()?;
        let len = file.read_at(to, 0).ok()?;
        *entry = Entry { file: Some(file), uses: entry.uses + 1 };
        Some(len)
    }

    /// Takes a file that had to be opened, and either keeps or closes it.
    pub fn offer(&mut self, key: Key, file: File) {
        let entry = self.0.entry(key).or_default();
        entry.uses += 1;
        // SAFETY: `sysconf` has no preconditions.
        let limit = || unsafe { libc::sysconf(libc::_SC_OPEN_MAX) };
        let number = file.as_raw_fd();
        let keeps = entry.uses >= OPENS_TO_KEEP
            && number <= MAX_DESCRIPTOR
            && libc::c_long::from(number) < limit() / 2;
        entry.file = keeps.then_some(file);
    }

    /// Closes the files that have not been read since the last call.
    pub fn close_unused(&mut self) {
        self.0.retain(|_, entry| std::mem::take(&mut entry.uses) > 0 && entry.file.is_some());
    }

    pub fn close_all(&mut self) {
        self.0.clear();
    }
}
