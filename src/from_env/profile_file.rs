//! Writes a profile to its file. Not for a signal handler.
//!
//! Looking up the names of a large program takes seconds, and an ending process may not have them. So
//! the profile is written twice: at once with addresses, and then with names.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stack_recorder_profile::internal::Format;

use crate::collect::exit;
use crate::format::{FlameGraph, printable};
use crate::recorder::output_file::{Content, Keep, OutputFile};
use crate::symbols::OpenFiles;
use crate::{Error, ErrorKind, Profile};

/// With less time left than this, the process could end in the middle of rewriting the file.
const TIME_TO_REWRITE: Duration = Duration::from_millis(200);

const NO_NAMES: &str = "the process ended before names were looked up and saved: stackrec finds \
                        them for a .pb.gz file, as long as the program's file is there";

pub(super) struct ProfileFile {
    file: OutputFile,
    /// The path that was asked for.
    path: PathBuf,
    format: Format,
    /// `None` if the application wants no names.
    symbolize: Option<fn(&mut Profile)>,
    /// Names are looked up after the recorder has stopped, and the program may have been rebuilt.
    _modules: Arc<OpenFiles>,
}

impl ProfileFile {
    /// Takes the name, with a file that stays empty until [`write`](Self::write).
    pub fn create(
        path: PathBuf,
        format: Format,
        symbolize: Option<fn(&mut Profile)>,
    ) -> Result<Self, Error> {
        let file = open(&path).map_err(|cause| failure("create", &path, cause))?;
        Ok(Self { file, path, format, symbolize, _modules: OpenFiles::hold() })
    }

    pub fn can_be_rewritten(&self) -> bool {
        !self.file.is_stream
    }

    pub fn write(&mut self, mut profile: Profile) -> Result<(), Error> {
        // Somebody may have removed the empty file.
        if self.file.is_removed()
            && let Ok(file) = open(&self.path)
        {
            self.file = file;
        }
        let Some(symbolize) = self.symbolize else { return self.store(self.encode(&profile)) };

        // If this fails, so will the second attempt, which reports it.
        let unnamed = self.can_be_rewritten().then(|| self.store_unnamed(&profile)).flatten();
        let is_stored = unnamed.is_some();
        exit::note_collected();
        // Only pprof keeps what it takes to find the names later.
        if !is_stored || self.format != Format::Pprof {
            exit::allow_more_time();
        }
        symbolize(&mut profile);
        let named = self.encode(&profile);
        if is_stored && exit::time_left().is_some_and(|left| left < TIME_TO_REWRITE) {
            return Ok(());
        }
        // Names make the file larger, so a full disk may have room only for what was there.
        self.store(named).inspect_err(|_| drop(unnamed.map(|bytes| self.file.rewrite(&bytes))))
    }

    /// Returns the file's new content, if it was written.
    fn store_unnamed(&self, profile: &Profile) -> Option<Vec<u8>> {
        let mut unnamed = profile.clone().into_builder();
        unnamed.add_warning(NO_NAMES);
        self.encode(&unnamed.build()).ok().filter(|bytes| self.file.rewrite(bytes).is_ok())
    }

    fn encode(&self, profile: &Profile) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        match self.format {
            Format::Pprof => profile.write_pprof_to(&mut bytes)?,
            Format::Folded => profile.write_folded_to(&mut bytes)?,
            Format::Svg => bytes = FlameGraph::new(profile).to_svg().into(),
            Format::Html => bytes = FlameGraph::new(profile).to_html().into(),
            #[cfg(feature = "firefox")]
            Format::Firefox => crate::format::FirefoxProfile::new(profile).write_to(&mut bytes)?,
            _ => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(bytes)
    }

    fn store(&self, encoded: io::Result<Vec<u8>>) -> Result<(), Error> {
        let stored = encoded.and_then(|bytes| self.file.rewrite(&bytes));
        stored.map_err(|cause| failure("write", self.actual_path(), cause))
    }

    fn actual_path(&self) -> &Path {
        self.file.other_path.as_ref().unwrap_or(&self.path)
    }
}

fn open(path: &Path) -> io::Result<OutputFile> {
    OutputFile::open(path, Content::Profile, Keep::All)
}

fn failure(verb: &str, path: &Path, cause: io::Error) -> Error {
    let is_busy = cause.kind() == io::ErrorKind::ResourceBusy;
    let path = path.to_string_lossy();
    Error::new(format!("cannot {verb} the profile {}: {cause}", printable(&path)))
        .with_kind(if is_busy { ErrorKind::InUse } else { ErrorKind::Io })
        .caused_by(cause)
}
