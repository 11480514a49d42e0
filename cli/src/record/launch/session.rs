//! The folder in which each of the command's processes leaves a trace.
//!
//! `stackrec record -- COMMAND` preloads a library into those processes, and names this folder in
//! their environment. The header of that library's `session.rs` has the protocol. A process may
//! have switched to another user, so anyone who knows the folder's name may add a file to it. The
//! name is random, and appears only in the command's environment.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{Flock, FlockArg};
use stack_recorder::expert::symbolize_from_saved_files;
use stack_recorder::format::Reader;
use tempfile::TempDir;

use super::late_names::{Jitdump, name_generated_code};
use crate::failure::{Failure, Result};
use crate::record::results::temporary_file;

pub const VARIABLE: &str = "STACKREC_RECORD";

/// How long processes that are still running get to finish their traces. They check ten times a
/// second whether the recording has ended.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

const MAX_ERRORS: usize = 10;
const MAX_ERROR_BYTES: u64 = 1 << 10;

pub struct Session {
    folder: TempDir,
    /// The processes record for as long as we hold this lock.
    recording: Flock<File>,
    request: OsString,
}

pub struct Collected {
    /// The traces, one after another. Only the addresses in files that have been deleted are
    /// symbolized yet.
    pub all: File,
    pub traces: usize,
    pub still_running: usize,
    /// Why some processes could not be recorded, or lack names.
    pub errors: Vec<String>,
}

impl Session {
    /// `words` are the kinds and the options, as the preload library spells them.
    pub fn new(parent: &Path, words: &[&str], interval: Option<Duration>) -> Result<Self> {
        let make = || {
            // The standard library seeds this from the kernel's generator.
            let secret = format!("run-{:016x}", RandomState::new().hash_one(0));
            let folder = tempfile::Builder::new().prefix(&secret).tempdir_in(parent)?;
            let recording = File::create_new(folder.path().join("recording"))?;
            let recording = Flock::lock(recording, FlockArg::LockExclusiveNonblock)
                .map_err(|(_, errno)| errno)?;
            recording.set_permissions(Permissions::from_mode(0o444))?;
            fs::set_permissions(&folder, Permissions::from_mode(0o1733))?;
            Ok((folder, recording))
        };
        let (folder, recording) = make().map_err(|error| unusable(parent, &error))?;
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

        let mut errors: Vec<String> = with("error").filter_map(read_error).collect();
        let jitdumps = Vec::from_iter(paths.iter().filter_map(|path| read_jitdump_note(path)));
        let (mut all, mut traces, mut hints) = (temporary_file()?, 0, Vec::new());
        let (reader, deadline) =
            (Reader::new().size_limit(u64::MAX), Instant::now() + FINISH_TIMEOUT);
        for trace in with("pftrace") {
            while is_being_written(&trace) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
            // Copies of deleted files exist only in this folder, so they are used now. Other files
            // are symbolized later, so that a library which many processes share is read only once.
            let Some(status) = trace.metadata().ok().filter(|it| it.len() > 0) else { continue };
            let mut hint = None;
            let symbolize = |profile: &mut _| {
                symbolize_from_saved_files(profile, folder.path());
                hint = name_generated_code(profile, status.uid(), &jitdumps);
            };
            match reader.copy_trace("a process's trace", trace, &all, symbolize) {
                Ok(warnings) => {
                    traces += 1;
                    // A process that lived to end its trace has put the same advice there.
                    hints.extend(hint.filter(|_| !warnings.iter().any(|it| it.contains("[jit "))));
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        all.rewind().map_err(|error| unusable(&std::env::temp_dir(), &error))?;
        if let more @ 1.. = errors.len().saturating_sub(MAX_ERRORS) {
            errors.truncate(MAX_ERRORS);
            errors.push(format!("{more} more processes are not recorded"));
        }
        errors.extend(hints.into_iter().take(MAX_ERRORS));
        Ok(Collected { all, traces, still_running, errors })
    }
}

fn unusable(folder: &Path, error: &io::Error) -> Failure {
    Failure::Failed(format!("cannot keep traces in {}: {error}; set TMPDIR", folder.display()))
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

/// Opens `path` only if it is a regular file, since a process with fewer privileges than ours may
/// have put a link or a pipe there.
fn open(path: &Path) -> Option<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    file.ok().filter(|file| file.metadata().is_ok_and(|found| found.is_file()))
}

/// A process holds an exclusive lock on its trace until the trace is complete.
fn is_being_written(trace: &File) -> bool {
    !trace.try_clone().is_ok_and(|trace| Flock::lock(trace, FlockArg::LockSharedNonblock).is_ok())
}

fn read_error(file: File) -> Option<String> {
    let mut text = Vec::new();
    file.take(MAX_ERROR_BYTES).read_to_end(&mut text).ok()?;
    Some(String::from_utf8_lossy(&text).into_owned()).filter(|text| !text.is_empty())
}

/// Reads a `TIME-PID.jitdump`, which holds a path.
fn read_jitdump_note(note: &Path) -> Option<Jitdump> {
    let name = note.file_name()?.to_str()?.strip_suffix(".jitdump")?;
    let (process_id, mut path) = (name.split_once('-')?.1.parse().ok()?, Vec::new());
    open(note)?.take(libc::PATH_MAX as u64).read_to_end(&mut path).ok()?;
    Some(Jitdump { process_id, path: OsString::from_vec(path).into() })
}
