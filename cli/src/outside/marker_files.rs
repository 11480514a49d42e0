//! Reads samply's marker files, in which a program lists spans of its own.
//!
//! A thread makes such a file known by mapping it as executable. Its name is `marker-….txt`, and each
//! line is `START END NAME`, with times in nanoseconds on `CLOCK_MONOTONIC`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use stack_recorder_profile::internal::symbols::MapsEntry;

use super::output::{Output, Who};
use super::procfs::{self, Task};

const MAX_FILES: usize = 1024;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// The files are held open, and read at the end.
#[derive(Default)]
pub struct MarkerFiles(Vec<MarkerFile>);

struct MarkerFile {
    file: File,
    path: PathBuf,
    who: Who,
}

pub fn is_marker_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"marker-") && name.ends_with(b".txt")
}

impl MarkerFiles {
    /// Adds the file that `task` has mapped, if that is a regular file of its user's.
    pub fn add(&mut self, task: Task, who: Who, mapped: &MapsEntry) {
        let user =
            procfs::status(task.process).map_or(nix::unistd::geteuid().as_raw(), |it| it.user);
        let is_right = |found: fs::Metadata| {
            found.is_file() && found.ino() == mapped.inode && found.uid() == user
        };
        let open = |path: PathBuf| {
            path.symlink_metadata().is_ok_and(is_right).then_some(())?;
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let file = File::options().read(true).custom_flags(flags).open(&path).ok()?;
            file.metadata().is_ok_and(is_right).then_some(MarkerFile { file, path, who })
        };
        let is_known = |known: &MarkerFile| known.file.metadata().is_ok_and(is_right);
        if self.0.len() < MAX_FILES && !self.0.iter().any(is_known) {
            let in_root = procfs::in_root_of(task.thread, &mapped.path);
            self.0.extend(open(mapped.path.clone()).or_else(|| open(in_root)));
        }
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
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        for MarkerFile { file, path, .. } in &self.0 {
            if path.symlink_metadata().map(identity).ok() == file.metadata().map(identity).ok() {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    let mut fields = line.trim().splitn(3, ' ');
    let (start, end) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    fields.next().filter(|_| start <= end).map(|name| (start, end, name))
}
