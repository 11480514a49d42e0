//! Opens the file of a trace or a profile without destroying an older one, and without sharing it with
//! another writer.
//!
//! A writer holds a lock on its file for as long as it writes. A new writer opens the path without
//! truncating it, and tries to take that lock:
//!
//! | It finds | It does |
//! |---|---|
//! | An empty file, perhaps one that it has just created | Writes there |
//! | A file with content | Renames it to `NAME.old1.EXT` while it holds the lock, and starts over |
//! | A locked file | Tries `NAME.writer2.EXT` or `NAME.pid4711.EXT` in the same way, and so on |
//! | A pipe, a device, or a descriptor's link such as `/dev/stdout` | Writes there, or fails if it is locked |

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::background::Descriptor;
use crate::os;

/// How many older files [`Keep::Few`] keeps for a path.
const KEPT: usize = 5;

/// A trace that was written for less time than this may come from a crash loop.
const BRIEF_RUN: Duration = Duration::from_secs(600);

/// The most recorders that can write at once for one path: one for each worker of a large server.
const MAX_WRITERS: usize = 1024;

/// How often one name is tried. An attempt is repeated only if the file was renamed meanwhile.
const MAX_ATTEMPTS: usize = 100;

/// The kernel's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;

/// What a file is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// It is only appended to, and only its owner can read it.
    Trace,
    /// It is [rewritten](OutputFile::rewrite) whole, and has the permissions of any new file.
    Profile,
}

/// Which of the other files that were written for the same path are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// [`KEPT`] for each of the writers that run at once, so that a service which restarts cannot
    /// fill the disk.
    Few,
    /// Every one, because they may be from different programs, as under `cargo test`.
    All,
}

pub(crate) struct OutputFile {
    file: Descriptor<File>,
    /// Where the file is, if another writer has the path that was asked for.
    pub other_path: Option<PathBuf>,
    /// Whether it is a pipe, a device or a descriptor's file, where we cannot take anything back.
    pub is_stream: bool,
}

impl OutputFile {
    /// Opens and locks the file. An error's message ends with what the user can do about it. The
    /// kind `AlreadyExists` means that an older file is in the way and cannot be renamed.
    pub fn open(path: &Path, content: Content, keep: Keep) -> io::Result<Self> {
        // `/proc/thread-self` must be resolved on the calling thread, since `Descriptor::open`
        // opens the file on another.
        let of_caller = path.starts_with("/proc/thread-self").then(|| in_real_folder(path));
        let path = of_caller.as_deref().unwrap_or(path);
        let (mut other_path, mut is_descriptors) = (None, false);
        let file = Descriptor::open(|| {
            let Some(target) = follow_links(path) else {
                // What the program has written there must stay, so it is only appended to.
                is_descriptors = true;
                return claim_stream(open(path, Content::Trace)?);
            };
            // `path` is opened rather than `target`, so that the kernel follows the links itself
            // and can refuse those that it does not trust.
            if let Some(file) = claim(path, &target, content, keep)? {
                return Ok(file);
            }
            for writer in 2..=MAX_WRITERS {
                let sibling = tagged(&target, &writer_tag(writer, keep));
                if let Some(file) = claim(&sibling, &sibling, content, keep)? {
                    other_path = Some(sibling);
                    return Ok(file);
                }
            }
            Err(io::Error::new(
                ErrorKind::ResourceBusy,
                format!("{MAX_WRITERS} recorders are writing it; choose another path"),
            ))
        })?;
        let is_stream = is_descriptors || !file.with(File::metadata)?.is_file();
        Ok(Self { file, other_path, is_stream })
    }

    pub fn is_removed(&self) -> bool {
        !self.is_stream && self.file.with(File::metadata).map_or(true, |it| os::is_removed(&it))
    }

    /// Replaces the content of a [`Content::Profile`]. That is done in place, which keeps the lock,
    /// and works after the program has given up its right to the folder.
    pub fn rewrite(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.with(|mut file| {
            if self.is_stream {
                return file.write_all(bytes);
            }
            file.rewind()?;
            file.write_all(bytes)?;
            file.set_len(bytes.len() as u64)
        })
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.with(|mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What tells the file of the second or a later writer from the first's.
fn writer_tag(writer: usize, keep: Keep) -> String {
    match (keep, writer) {
        (Keep::Few, _) => format!("writer{writer}"),
        (Keep::All, 2) => format!("pid{}", std::process::id()),
        (Keep::All, _) => format!("pid{}-{}", std::process::id(), writer - 1),
    }
}

fn open(path: &Path, content: Content) -> io::Result<File> {
    let opened = match content {
        Content::Trace => os::open_to_append(path),
        Content::Profile => File::options().write(true).create(true).truncate(false).open(path),
    };
    opened.map_err(|cause| {
        let cure = match cause.kind() {
            ErrorKind::NotFound => "create its folder first",
            _ => "choose another path",
        };
        io::Error::new(cause.kind(), format!("{cause}; {cure}"))
    })
}

/// Returns a locked, empty file at `path`, whose links end at `target`. Returns `None` if another
/// writer has the file.
fn claim(path: &Path, target: &Path, content: Content, keep: Keep) -> io::Result<Option<File>> {
    for _ in 0..MAX_ATTEMPTS {
        let file = match open(path, content) {
            // It is another user's, such as that of a parent which has kept its privileges.
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && target.is_file()
                    && keep == Keep::All =>
            {
                return Ok(None);
            }
            opened => opened?,
        };
        if !file.metadata()?.is_file() {
            return claim_stream(file).map(Some);
        }
        if !os::try_lock(&file) {
            return Ok(None);
        }
        // The metadata is read under the lock, since the lock's last holder may have written to the
        // file or renamed it.
        let found = file.metadata()?;
        if !os::is_file_at(&found, target) {
            continue;
        }
        if found.len() == 0 {
            if content == Content::Trace {
                os::make_private(&file);
            }
            return Ok(Some(file));
        }
        keep_as_older(target, keep).map_err(|cause| {
            let message = format!(
                "the file that is there cannot be kept as {:?} ({cause}); move it away, or choose \
                 a path in a folder that this user can write",
                older(target, 1)
            );
            io::Error::new(ErrorKind::AlreadyExists, message)
        })?;
    }
    Ok(None)
}

/// Locks a pipe, a device or a descriptor's file. These cannot be renamed, and a second writer
/// cannot be given a file beside them. One that keeps nothing, such as `/dev/null`, can be shared.
fn claim_stream(file: File) -> io::Result<File> {
    if os::is_null_device(&file.metadata()?) || os::try_lock(&file) {
        return Ok(file);
    }
    let message = "another recorder is writing to it; give each recorder a path of its own";
    Err(io::Error::new(ErrorKind::ResourceBusy, message))
}

/// Renames the file to `old1`, after moving the older ones up to the first free number.
///
/// If no number is free, the oldest file is replaced. That alone would let a crash loop push out
/// the trace of the crash that began it. So if the second oldest is from a brief run, it is
/// replaced instead.
fn keep_as_older(path: &Path, keep: Keep) -> io::Result<()> {
    let most = if keep == Keep::All { usize::MAX } else { KEPT };
    let free = (1..=most).find(|&age| fs::symlink_metadata(older(path, age)).is_err());
    let last =
        free.unwrap_or_else(|| if is_brief(&older(path, KEPT - 1)) { KEPT - 1 } else { KEPT });
    for age in (1..last).rev() {
        fs::rename(older(path, age), older(path, age + 1))?;
    }
    fs::rename(path, older(path, 1))
}

/// On a file system that does not say when a file was created, every run counts as brief.
fn is_brief(trace: &Path) -> bool {
    let run = || {
        let file = fs::metadata(trace).ok()?;
        file.modified().ok()?.duration_since(file.created().ok()?).ok()
    };
    run().is_none_or(|run| run < BRIEF_RUN)
}

fn older(path: &Path, age: usize) -> PathBuf {
    tagged(path, &format!("old{age}"))
}

/// `app.pftrace` becomes `app.TAG.pftrace`, and `app.pb.gz` becomes `app.TAG.pb.gz`.
fn tagged(path: &Path, tag: &str) -> PathBuf {
    let stem = Path::new(path.file_stem().unwrap_or_default());
    let is_gzipped = path.extension().is_some_and(|last| last.eq_ignore_ascii_case("gz"));
    let inner = stem.extension().filter(|_| is_gzipped);
    let mut name = inner.and(stem.file_stem()).unwrap_or(stem.as_os_str()).to_owned();
    for part in [tag.as_ref()].into_iter().chain(inner).chain(path.extension()) {
        name.push(".");
        name.push(part);
    }
    path.with_file_name(name)
}

/// The name that a chain of symbolic links ends at, which need not exist. `None` if the chain leads
/// through one of a process's descriptors, whose file is not ours to rename.
fn follow_links(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let real = in_real_folder(&path);
        let folder = real.parent().unwrap_or(&real);
        if folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd") {
            return None;
        }
        let Ok(link) = fs::read_link(&path) else { break };
        path.pop();
        path.push(link);
    }
    Some(path)
}

/// The path with the links in its folder resolved, if that folder exists.
fn in_real_folder(path: &Path) -> PathBuf {
    let real = || Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?));
    real().unwrap_or_else(|| path.to_owned())
}
