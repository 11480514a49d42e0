//! Reads samply's marker files, in which a program lists spans of its own.
//!
//! A thread makes such a file known by mapping it as executable. Its name is `marker-….txt`, and each
//! line is `START END NAME`, with times in nanoseconds on `CLOCK_MONOTONIC`.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{FileStat, Mode, fstat, fstatat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use stack_recorder_profile::internal::symbols::MapsEntry;

use super::folders::{Folders, owner};
use super::output::{Output, Who};
use super::procfs::Task;

const MAX_FILES: usize = 1024;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The files are held open, and read at the end.
#[derive(Default)]
pub struct MarkerFiles(Vec<MarkerFile>);

struct MarkerFile {
    file: File,
    folder: Arc<File>,
    name: OsString,
    who: Who,
}

pub fn is_marker_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"marker-") && name.ends_with(b".txt")
}

impl MarkerFiles {
    /// Adds the file that `task` has mapped, if that is a regular file of its user's.
    pub fn add(&mut self, task: Task, who: Who, mapped: &MapsEntry, folders: &mut Folders) {
        let mut open = || {
            let (user, folder) = (owner(task)?, folders.of(task, &mapped.path)?);
            let is_right = |found: FileStat| {
                let is_regular = found.st_mode & libc::S_IFMT == libc::S_IFREG;
                is_regular && found.st_ino == mapped.inode && found.st_uid == user
            };
            let name = mapped.path.file_name()?;
            // Opening a device may have effects, so this is checked before as well as after.
            let is_new = self.0.iter().all(|known| !fstat(&known.file).is_ok_and(is_right));
            fstatat(&folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)
                .ok()
                .filter(|&it| is_new && is_right(it))?;
            let flags = OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK;
            let file = File::from(openat(&folder, name, flags, Mode::empty()).ok()?);
            fstat(&file).is_ok_and(is_right).then(|| MarkerFile {
                file,
                folder,
                name: name.into(),
                who,
            })
        };
        let file = if self.0.len() < MAX_FILES { open() } else { None };
        self.0.extend(file);
    }

    /// Records the markers that had begun by the time `end`.
    pub fn record(&self, end: u64, output: &mut Output) {
        for MarkerFile { file, who, .. } in &self.0 {
            for line in BufReader::new(file.take(MAX_FILE_BYTES)).split(b'\n').map_while(Result::ok)
            {
                let line = String::from_utf8_lossy(&line);
                if let Some((start, stop, name)) = parse(&line).filter(|marker| marker.0 <= end) {
                    output.add_marker(*who, name, start..stop.min(end));
                }
            }
        }
    }

    /// Deletes the files, unless others have taken their places.
    pub fn remove(&self) {
        let identity = |found: FileStat| (found.st_dev, found.st_ino);
        for MarkerFile { file, folder, name, .. } in &self.0 {
            let at_path = fstatat(folder, &**name, AtFlags::AT_SYMLINK_NOFOLLOW);
            if at_path.map(identity) == fstat(file).map(identity) {
                let _ = unlinkat(folder, &**name, UnlinkatFlags::NoRemoveDir);
            }
        }
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.trim().splitn(3, ' ');
    let (start, end) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    fields.next().filter(|_| start <= end).map(|name| (start, end, name))
}
