//! A sink that keeps the latest profiles in a folder.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::sink::{Sink, SinkError};
use crate::background::with_own_descriptors;
use crate::{Error, Profile};

/// The year 9999, beyond which a date cannot be written.
const MAX_TIMESTAMP: Duration = Duration::from_secs(253_370_764_800);

/// Writes each profile to a file such as `profile-20260131T235950.000000Z-1234.pb.gz`, which has its
/// start and the process's ID, and removes the oldest such files beyond a count and a size.
///
/// Other files are left alone, and the newest profile is always kept. Processes that share a folder
/// share its limits.
///
/// ```no_run
/// use stack_recorder::serve::Folder;
///
/// let sink = Folder::new("/var/log/app/profiles")?.max_files(360).max_bytes(64 << 20);
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a sink does nothing until it is given to `Continuous`"]
pub struct Folder {
    path: PathBuf,
    max_files: usize,
    max_bytes: u64,
}

impl Folder {
    /// Creates the folder if need be.
    ///
    /// # Errors
    /// If it cannot be created.
    pub fn new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let created = fs::create_dir_all(path).and_then(|()| std::path::absolute(path));
        let path = created.map_err(|cause| {
            Error::new(format!("cannot create the folder {path:?}: {cause}; choose another path"))
                .with_kind(crate::ErrorKind::Io)
                .caused_by(cause)
        })?;
        Ok(Self { path, max_files: 1000, max_bytes: 1 << 30 })
    }

    /// The most profiles to keep; 1,000 by default.
    pub fn max_files(mut self, count: usize) -> Self {
        self.max_files = count;
        self
    }

    /// The most bytes of profiles to keep; 1 GiB by default.
    pub fn max_bytes(mut self, bytes: u64) -> Self {
        self.max_bytes = bytes;
        self
    }

    /// Removes the oldest profiles that are beyond the limits, but never the one just `written`.
    fn remove_oldest(&self, written: &Path) -> io::Result<()> {
        let mut older: Vec<(PathBuf, u64)> = fs::read_dir(&self.path)?
            .flatten()
            .filter(|entry| entry.file_name().to_str().is_some_and(is_profile_name))
            .filter_map(|entry| Some((entry.path(), entry.metadata().ok()?.len())))
            .filter(|(path, _)| path != written)
            .collect();
        older.sort();
        let mut bytes = fs::metadata(written).map_or(0, |file| file.len());
        // The count starts at 2, since `written` is the first file.
        for (count, (path, size)) in (2..).zip(older.iter().rev()) {
            bytes = bytes.saturating_add(*size);
            if count > self.max_files || bytes > self.max_bytes {
                match fs::remove_file(path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

impl Sink for Folder {
    fn send(&mut self, profile: &Profile) -> Result<(), SinkError> {
        let start = profile.start_time().unwrap_or_else(SystemTime::now);
        let start =
            humantime::format_rfc3339_micros(start.clamp(UNIX_EPOCH, UNIX_EPOCH + MAX_TIMESTAMP));
        let start = start.to_string().replace(['-', ':'], "");
        let path = self.path.join(format!("profile-{start}-{}.pb.gz", std::process::id()));
        let removed = with_own_descriptors(|| {
            // Someone may have removed the folder. If it cannot be made again, `write_pprof`
            // reports that.
            let _ = fs::create_dir_all(&self.path);
            profile.write_pprof(&path).map(|()| self.remove_oldest(&path))
        })?;
        if let Err(error) = removed {
            log::warn!("cannot remove old profiles from {:?}: {error}", self.path);
        }
        Ok(())
    }
}

/// Whether `Folder` could have written a file with this name.
fn is_profile_name(name: &str) -> bool {
    let shape: String = name.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    let process = shape.strip_prefix("profile-00000000T000000.000000Z-0");
    process.is_some_and(|rest| rest.trim_start_matches('0') == ".pb.gz")
}
