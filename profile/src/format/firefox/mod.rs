//! The Firefox Profiler's "processed" format, which `fxprof-processed-profile` writes.
//!
//! That viewer has one weight for a thread's samples, so each thread becomes a track for each kind.

mod entries;
mod frames;
mod spans;
mod threads;
mod tracks;

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::write_atomically;
use crate::{Error, Profile};

/// A profile as a timeline for the [Firefox Profiler](https://profiler.firefox.com). Needs the
/// feature `firefox`.
///
/// Each thread gets a track for each kind, weighted by the profile's default sample type or else the
/// kind's last. Spans and `Markers` become markers. The timeline is made of the
/// [raw samples](Profile::raw_samples); a profile without any shows its sums, all at the start.
///
/// ```no_run
/// use stack_recorder_profile::format::{FirefoxProfile, Reader};
///
/// let profile = Reader::new().raw_samples(true).process_labels(0).read("app.pftrace")?;
/// FirefoxProfile::new(&profile).reuse_threads(true).write("app.json.gz")?;
/// # Ok::<(), stack_recorder_profile::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use = "nothing is written until `write` is called"]
pub struct FirefoxProfile<'a> {
    profile: &'a Profile,
    name: Option<&'a str>,
    reuse_threads: bool,
    per_cpu_threads: bool,
}

impl<'a> FirefoxProfile<'a> {
    /// A timeline of `profile`. A sample's process is taken from the labels that
    /// [`Reader::process_labels`](super::Reader::process_labels) adds.
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, name: None, reuse_threads: false, per_cpu_threads: false }
    }

    /// What the viewer calls the profile. By default it is the program's name.
    pub fn name(self, name: &'a str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Whether threads of one name share their tracks if each ends before the next begins. A
    /// thread's life is taken to be from its first sample to its last.
    pub fn reuse_threads(self, reuse_threads: bool) -> Self {
        Self { reuse_threads, ..self }
    }

    /// Whether to add tracks for each processor, with the samples that were taken on it.
    pub fn per_cpu_threads(self, per_cpu_threads: bool) -> Self {
        Self { per_cpu_threads, ..self }
    }

    /// Writes gzipped JSON, which by custom ends in `.json.gz`, whole or not at all.
    ///
    /// # Errors
    ///
    /// If the file cannot be written.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), |out| self.write_to(out))
    }

    /// Writes gzipped JSON to a stream.
    ///
    /// # Errors
    ///
    /// If `out` fails, or if the profile was read from a small file and the timeline would be huge.
    pub fn write_to(&self, out: impl Write) -> io::Result<()> {
        let (timeline, places) = tracks::draw(self)?;
        let mut json = BufWriter::with_capacity(64 << 10, GzEncoder::new(out, Compression::fast()));
        places.write(timeline, &mut json)?;
        json.into_inner()?.finish()?.flush()
    }
}
