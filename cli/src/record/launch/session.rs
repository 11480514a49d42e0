//! The folder in which each of the command's processes leaves a trace.
//!
//! The header of the preload library's `session.rs` has the protocol. A process may have become
//! another user's, so anyone may add a file here who knows the folder's name. That is random, and
//! is only in the command's environment.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{Flock, FlockArg};
use stack_recorder::expert::symbolize_from_saved_files;
use stack_recorder::format::Reader;
use tempfile::TempDir;

use crate::failure::{Failure, Result};
use crate::record::results::temporary_file;

pub const VARIABLE: &str = "STACKREC_RECORD";

/// How long processes that still run get to finish their traces. They look ten times a second.
const PATIENCE: Duration = Duration::from_secs(3);

const MAX_COMPLAINTS: usize = 10;
const MAX_COMPLAINT_BYTES: u64 = 1 << 10;

pub struct Session {
    folder: TempDir,
    /// The processes record for as long as we have its lock.
    recording: Flock<File>,
    request: OsString,
}

pub struct Collected {
    /// The traces one after another, with names only for files that are gone.
    pub all: File,
    pub traces: usize,
    pub still_running: usize,
    pub complaints: Vec<String>,
}

impl Session {
    /// `words` are the kinds and the options, as the preload library spells them.
    pub fn new(place: &Path, words: &[&str], interval: Option<Duration>) -> Result<Self> {
        let make = || {
            // The standard library seeds this from the kernel's generator.
            let secret = format!("run-{:016x}", RandomState::new().hash_one(0));
            let folder = tempfile::Builder::new().prefix(&secret).tempdir_in(place)?;
            let recording = File::create_new(folder.path().join("recording"))?;
            let recording = Flock::lock(recording, FlockArg::LockExclusiveNonblock)
                .map_err(|(_, errno)| errno)?;
            recording.set_permissions(Permissions::from_mode(0o444))?;
            fs::set_permissions(&folder, Permissions::from_mode(0o1733))?;
            Ok((folder, recording))
        };
        let (folder, recording) = make().map_err(|error| unusable(place, &error))?;
        let interval = interval.unwrap_or_default().as_nanos();
        let mut request = OsString::from(format!("{}:{interval}:", words.join(",")));
        request.push(folder.path());
        Ok(Self { folder, recording, request })
    }

    /// The value of [`VARIABLE`].
    pub fn request(&self) -> &OsString {
        &self.request
    }

    /// Ends the recording, and removes the folder.
    pub fn end(self) -> Result<Collected> {
        let Self { folder, recording, .. } = self;
        let mut paths = list(folder.path()).map_err(|error| unusable(folder.path(), &error))?;
        paths.sort();
        let with = |extension: &'static str| {
            let paths =
                paths.iter().filter(move |path| path.extension() == Some(extension.as_ref()));
            paths.filter_map(|path| open(path))
        };
        let still_running = with("pftrace").filter(is_being_written).count();
        drop(recording);

        let mut complaints: Vec<String> = with("error").filter_map(read_complaint).collect();
        let (mut all, mut traces) = (temporary_file()?, 0);
        let (reader, deadline) = (Reader::new().size_limit(u64::MAX), Instant::now() + PATIENCE);
        for trace in with("pftrace") {
            while is_being_written(&trace) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            // Other names come later, so that a library which many processes share is read only once.
            let name_deleted = |profile: &mut _| symbolize_from_saved_files(profile, folder.path());
            if trace.metadata().is_ok_and(|trace| trace.len() > 0) {
                match reader.copy_trace("a process's trace", trace, &all, name_deleted) {
                    Ok(_) => traces += 1,
                    Err(error) => complaints.push(error.to_string()),
                }
            }
        }
        all.rewind().map_err(|error| unusable(&std::env::temp_dir(), &error))?;
        if let more @ 1.. = complaints.len().saturating_sub(MAX_COMPLAINTS) {
            complaints.truncate(MAX_COMPLAINTS);
            complaints.push(format!("{more} more processes are not recorded"));
        }
        Ok(Collected { all, traces, still_running, complaints })
    }
}

fn unusable(folder: &Path, error: &io::Error) -> Failure {
    Failure::Failed(format!("cannot keep traces in {}: {error}; set TMPDIR", folder.display()))
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Only a plain file, since a process with fewer privileges than ours may have made it.
fn open(path: &Path) -> Option<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    file.ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
}

fn is_being_written(trace: &File) -> bool {
    !trace.try_clone().is_ok_and(|trace| Flock::lock(trace, FlockArg::LockSharedNonblock).is_ok())
}

fn read_complaint(file: File) -> Option<String> {
    let mut text = Vec::new();
    file.take(MAX_COMPLAINT_BYTES).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned()).filter(|text| !text.is_empty())
}
