//! Reads what another process appends to a file, in a folder where anyone may have put anything.
//!
//! No descriptor is kept between reads, and a file that has not changed costs one system call.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};

/// How many bytes before the read position are compared, to tell a file that has grown from one that
/// was written anew.
const TAIL: usize = 256;

/// File times come from a coarse clock, and a process's start is known to a hundredth of a second.
const CLOCK_ERROR: Duration = Duration::from_millis(30);

/// Where a perf map or a jitdump is, or will be.
#[derive(Clone, Debug)]
pub struct FilePlace {
    path: PathBuf,
    folder: Option<Arc<File>>,
    owner: u32,
}

impl FilePlace {
    /// The file at `path`. It is read only while it is a regular file, not a symbolic link, and the user
    /// with the ID `owner` owns it.
    pub fn new(path: impl Into<PathBuf>, owner: u32) -> Self {
        Self { path: path.into(), folder: None, owner }
    }

    /// Looks for the last part of the path in this open folder. That still works when the path does
    /// not, as with one under `/proc/PID/root` after the process has ended.
    #[must_use]
    pub fn in_folder(self, folder: Arc<File>) -> Self {
        Self { folder: Some(folder), ..self }
    }

    fn relative(&self) -> (BorrowedFd<'_>, &Path) {
        match (&self.folder, self.path.file_name()) {
            (Some(folder), Some(name)) => (folder.as_fd(), name.as_ref()),
            _ => (AT_FDCWD, &self.path),
        }
    }

    fn status(&self) -> Result<FileStat, Errno> {
        let (folder, path) = self.relative();
        fstatat(folder, path, AtFlags::AT_SYMLINK_NOFOLLOW)
    }

    fn check(&self, status: &FileStat) -> Result<(), String> {
        if status.st_mode & libc::S_IFMT != libc::S_IFREG {
            Err("it is not a regular file".into())
        } else if status.st_uid != self.owner {
            Err(format!("it belongs to user {}, and the process to {}", status.st_uid, self.owner))
        } else {
            Ok(())
        }
    }
}

/// What tells one state of a file from another.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    device_and_inode: (u64, u64),
    length: u64,
    modified: Duration,
}

impl State {
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between targets")]
    fn of(status: &FileStat) -> Self {
        Self {
            device_and_inode: (status.st_dev as u64, status.st_ino as u64),
            length: status.st_size as u64,
            modified: Duration::new(status.st_mtime.max(0) as u64, status.st_mtime_nsec as u32),
        }
    }
}

pub struct GrowingFile {
    place: FilePlace,
    /// The file as it was when it was last opened.
    seen: Option<State>,
    /// How much of it has been used or skipped, and the bytes just before that.
    position: u64,
    tail: Vec<u8>,
    /// Whether it has not changed since before the process started.
    is_stale: bool,
    /// Why the file is not read, or not to its end.
    pub problem: Option<String>,
}

impl GrowingFile {
    pub fn new(place: FilePlace) -> Self {
        Self { place, seen: None, position: 0, tail: Vec::new(), is_stale: false, problem: None }
    }

    pub fn path(&self) -> &Path {
        &self.place.path
    }

    /// Whether the process has written this file.
    pub fn is_in_use(&self) -> bool {
        self.seen.is_some() && !self.is_stale
    }

    /// Opens the file, if it has changed since the last call and may be read. What it held before
    /// `started` is skipped.
    pub fn open_if_changed(&mut self, started: SystemTime) -> Option<Unread<'_>> {
        let opened = self.open().map_err(|problem| self.problem = Some(problem));
        let (file, state) = opened.ok()??;
        let is_same_file =
            self.seen.is_some_and(|it| it.device_and_inode == state.device_and_inode);
        if !is_same_file || tail_at(&file, self.position).as_ref() != Some(&self.tail) {
            self.position = 0;
        }
        let started = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        self.is_stale = state.modified < started.saturating_sub(CLOCK_ERROR);
        if self.is_stale {
            self.position = state.length;
        }
        (self.seen, self.problem) = (Some(state), None);
        Some(Unread { file, length: state.length, of: self })
    }

    fn open(&self) -> Result<Option<(File, State)>, String> {
        let status = match self.place.status() {
            Err(Errno::ENOENT | Errno::ESRCH) => return Ok(None),
            status => status.map_err(Errno::desc)?,
        };
        // Opening a device may have effects, so this is checked before as well as after.
        self.place.check(&status)?;
        if self.seen == Some(State::of(&status)) {
            return Ok(None);
        }
        let flags = OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let (folder, path) = self.place.relative();
        let file = File::from(openat(folder, path, flags, Mode::empty()).map_err(Errno::desc)?);
        let status = fstat(&file).map_err(Errno::desc)?;
        self.place.check(&status)?;
        Ok(Some((file, State::of(&status))))
    }

    /// Deletes the file, if the process wrote it and it is still the one that was read.
    pub fn remove(&self) -> std::io::Result<()> {
        let identity = |state: State| state.device_and_inode;
        let now = self.place.status().ok().filter(|status| self.place.check(status).is_ok());
        if self.is_in_use() && now.as_ref().map(State::of).map(identity) == self.seen.map(identity)
        {
            let (folder, path) = self.place.relative();
            unlinkat(folder, path, UnlinkatFlags::NoRemoveDir)?;
        }
        Ok(())
    }
}

fn tail_at(file: &File, position: u64) -> Option<Vec<u8>> {
    let mut tail = vec![0; position.min(TAIL as u64) as usize];
    let start = position - tail.len() as u64;
    file.read_exact_at(&mut tail, start).ok().map(|()| tail)
}

/// The part of an open file that has not been used yet.
pub struct Unread<'a> {
    file: File,
    length: u64,
    of: &'a mut GrowingFile,
}

impl Unread<'_> {
    pub fn is_at_start(&self) -> bool {
        self.of.position == 0
    }

    pub fn len(&self) -> u64 {
        self.length.saturating_sub(self.of.position)
    }

    /// Replaces `buffer` with the next `most` bytes, or as many as there are.
    pub fn peek(&self, most: usize, buffer: &mut Vec<u8>) -> std::io::Result<()> {
        buffer.resize(self.len().min(most as u64) as usize, 0);
        self.file.read_exact_at(buffer, self.of.position)
    }

    pub fn advance(&mut self, bytes: u64) {
        self.of.position += bytes;
    }
}

impl Drop for Unread<'_> {
    fn drop(&mut self) {
        self.of.tail = tail_at(&self.file, self.of.position).unwrap_or_default();
    }
}
