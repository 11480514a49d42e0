//! What programs do to their descriptors, for the tests of everything that keeps a file open.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// The program's open descriptors, and what each one is.
pub fn open_descriptors() -> BTreeMap<String, PathBuf> {
    let entries = Vec::from_iter(fs::read_dir("/proc/self/fd").unwrap().flatten());
    let describe = |entry: &fs::DirEntry| {
        Some((entry.file_name().into_string().unwrap(), fs::read_link(entry.path()).ok()?))
    };
    let all = entries.iter().filter_map(describe);
    all.filter(|(_, target)| !(target.starts_with("/proc") && target.ends_with("fd"))).collect()
}

/// Does as a daemon does: closes every descriptor from 3 to 599, and then uses those numbers for a
/// file of its own.
pub fn take_every_number() -> File {
    for number in 3..600 {
        // SAFETY: the tests that call this run alone, and keep no file open across it.
        unsafe { libc::close(number) };
    }
    let data = tempfile::tempfile().unwrap();
    for number in 3..600 {
        // SAFETY: as above.
        unsafe { libc::dup2(data.as_raw_fd(), number) };
    }
    data
}

/// Asserts that nobody has written to the file of [`take_every_number`], or closed a copy of it.
#[track_caller]
pub fn assert_untouched(data: &File) {
    assert_eq!(data.metadata().unwrap().len(), 0, "the program's file was written to");
    // SAFETY: this only asks.
    let closed = (3..600).filter(|&number| unsafe { libc::fcntl(number, libc::F_GETFD) } < 0);
    assert_eq!(Vec::from_iter(closed), [0; 0], "the program's descriptors were closed");
}

/// Puts a file at the lowest free number and closes it again, as a shell does for a redirection, at
/// least 100,000 times and until `is_enough`. Gives how often somebody else had a hand in it.
pub fn harmed_rounds_of_dup2(mut is_enough: impl FnMut() -> bool) -> usize {
    let file = File::open("/dev/null").unwrap();
    let lowest = File::open("/dev/null").unwrap().as_raw_fd();
    // SAFETY: the tests that call this run alone, and the number is free.
    let is_harmed = || unsafe {
        let was_taken = libc::fcntl(lowest, libc::F_GETFD) >= 0;
        was_taken | (libc::dup2(file.as_raw_fd(), lowest) < 0) | (libc::close(lowest) < 0)
    };
    (0..).take_while(|&round| round < 100_000 || !is_enough()).filter(|_| is_harmed()).count()
}
