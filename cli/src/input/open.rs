//! Opens one input, wherever it is, and gives it to the reader of its format.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use stack_recorder::format::Reader;
use stack_recorder::{Error, Profile};
use stack_recorder_profile::internal::other_tools::{cannot_read, is_perf_data, lacks_build_ids};

use super::{is_standard_input, name};
use crate::download::{self, Credentials};
use crate::failure::{Failure, Result};
#[cfg(target_os = "linux")]
use crate::outside::read_perf_data;

/// Enough of an input to recognize perf.data, even gzipped.
const HEAD_BYTES: u64 = 4096;

/// How inputs are read.
pub struct Opener {
    pub reader: Reader,
    pub credentials: Credentials,
    /// Whether names may be taken from this machine's files.
    pub has_local_symbols: bool,
}

/// A profile as it was read.
pub struct Opened {
    pub profile: Profile,
    /// Its format has only addresses, which mean less as the machine's files change.
    pub is_never_named: bool,
}

impl Opener {
    pub fn open(&self, path: &Path) -> Result<Opened> {
        if let Some(url) = download::url(path) {
            let opened = self.read(path, &mut download::open(url, &self.credentials)?, None);
            return opened.map_err(|error| match Failure::from(error) {
                // The message may quote a line of what the server sent.
                Failure::Failed(message) => Failure::Failed(self.credentials.redact(&message)),
                failure => failure,
            });
        } else if is_standard_input(path) {
            return Ok(self.read(path, &mut io::stdin().lock(), None)?);
        }
        // `perf record --threads` and `--kcore` write a folder, whose header is in this file.
        let in_folder = File::open(path.join("data")).ok().filter(|file| {
            let mut head = [0; 8];
            (&*file).read_exact(&mut head).is_ok() && is_perf_data(&head)
        });
        let file = File::open(in_folder.map_or(path.into(), |_| path.join("data")));
        let file = file.map_err(|cause| cannot_read(&name(path), cause))?;
        Ok(self.read(path, &mut &file, Some(&file))?)
    }

    /// `file` is what `input` reads, if that was opened by its path.
    fn read(
        &self,
        path: &Path,
        input: &mut dyn Read,
        file: Option<&File>,
    ) -> std::result::Result<Opened, Error> {
        let (name, mut head) = (name(path), Vec::new());
        input.take(HEAD_BYTES).read_to_end(&mut head).map_err(|cause| cannot_read(&name, cause))?;
        if is_perf_data(&head) {
            let profile = read_perf_data(
                (&name, &self.reader),
                (&head, input, file),
                self.has_local_symbols,
            )?;
            return Ok(Opened { profile, is_never_named: true });
        }
        let metadata = file.and_then(|file| file.metadata().ok()).filter(|it| it.is_file());
        let profile = match metadata {
            Some(_) => self.reader.read(path)?,
            None => self.reader.read_from(&name, head.chain(input))?,
        };
        if !lacks_build_ids(&profile) {
            return Ok(Opened { profile, is_never_named: false });
        }
        let written = metadata.and_then(|it| it.modified().ok()).filter(|_| self.has_local_symbols);
        let is_newer = |path: &Path| {
            let changed = path.metadata().and_then(|it| it.modified()).ok();
            changed.zip(written).is_some_and(|(changed, written)| changed > written)
        };
        let changed =
            profile.mappings().iter().filter(|it| !it.has_functions && is_newer(&it.file()));
        let changed = Vec::from_iter(changed.map(|mapping| mapping.path.clone()));
        let mut builder = profile.into_builder();
        for path in changed {
            builder.add_warning(format!(
                "{path:?} is newer than the profile, which has no build IDs: \
                 if it was rebuilt, its names are wrong. Give the old build to --symbols"
            ));
        }
        Ok(Opened { profile: builder.build(), is_never_named: true })
    }
}

/// The library refuses perf.data by its name.
#[cfg(not(target_os = "linux"))]
fn read_perf_data(
    (name, reader): (&str, &Reader),
    (head, ..): (&[u8], &mut dyn Read, Option<&File>),
    _: bool,
) -> std::result::Result<Profile, Error> {
    reader.read_from(name, head)
}
