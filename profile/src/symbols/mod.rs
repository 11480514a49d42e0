//! Turns addresses into functions, files and lines, from a profile's mappings alone.
//!
//! `batch` puts one question for each file to a [`SymbolSource`]. The sources in `lookup`, `held`, `saved`
//! and `fetched` read ELF files: `locate` finds a module's files and checks their build IDs, `layout` turns
//! addresses in the process into the file's own, and `go`, `dwarf`, `table` and `plt` name those. What has
//! no name is grouped by `function_ranges`. One module is parsed at a time, and nothing parsed is kept. While
//! a recorder runs, `cache` keeps what was `learned`: finished `names` and small indexes, for as long as
//! each file has the same `stamp`.
//!
//! Some work on stacks has to wait for names. `timeouts`, `branch_points` and `wakers` finish the stacks
//! of async tasks, `sleeps` tells locks from condition variables, `static_locks` names locks, and `own_frames`
//! drops the frames that `own_code` recognizes as the profiler's.
//!
//! All of this allocates and reads files, so none of it may run in a signal handler.

mod async_frames;
mod batch;
pub(crate) mod binary;
pub mod branch_points;
mod buffer;
pub(crate) mod cache;
mod compression;
mod copy;
pub(crate) mod debug_frame;
pub(crate) mod demangle;
mod dwarf;
pub(crate) mod fetched;
pub(crate) mod function_ranges;
#[cfg(target_os = "linux")]
pub(crate) mod generated;
pub(crate) mod go;
pub(crate) mod held;
mod inflate;
mod layers;
mod layout;
mod learned;
mod locate;
mod lookup;
pub(crate) mod module;
mod names;
pub(crate) mod own_code;
pub mod own_frames;
mod plt;
pub(crate) mod process;
pub(crate) mod saved;
pub mod sleeps;
pub(crate) mod source;
mod stamp;
pub(crate) mod static_locks;
mod table;
pub mod timeouts;
pub(crate) mod unidentified;
mod wakers;

use std::path::Path;

use crate::host::OwnWork;
use crate::{Error, ErrorKind, Mapping, Profile};
use batch::batches;
use locate::FileIndex;
use lookup::InstalledFiles;
use module::{Module, describe_build};
pub use source::{SymbolDetail, SymbolSource, Symbols};

/// # Symbolizing
impl Profile {
    /// Names the profile's addresses from the programs, libraries and debug files on this machine.
    ///
    /// A recorder does this itself unless told not to. A file is used only if it has the build ID
    /// that the profile recorded. What cannot be named keeps its address, and
    /// [`warnings`](Self::warnings) says why. Mappings that already have names are left alone. The
    /// profiles of gperftools and jemalloc record no build IDs, so any file at the path is used.
    ///
    /// ```
    /// # let mut profile = stack_recorder_profile::Profile::builder().build();
    /// profile.symbolize();
    /// for warning in profile.warnings() {
    ///     eprintln!("{warning}");
    /// }
    /// ```
    pub fn symbolize(&mut self) {
        let _own_work = OwnWork::begin();
        unidentified::adopt_build_ids(self);
        self.symbolize_with_files(&mut InstalledFiles::new());
    }

    /// Names the addresses and the static locks, from a source that reads ELF files.
    fn symbolize_with_files(&mut self, files: &mut dyn SymbolSource) {
        static_locks::name_from_files(self, files);
        self.symbolize_with(files);
    }

    /// Names the profile's addresses from a source of your own.
    ///
    /// The source is asked, on the calling thread, about each mapping in which some address has no
    /// name, and then about the unnamed addresses that have no mapping. To use several sources, call
    /// this once for each: an earlier source's names stay, unless a later one
    /// [knows more](SymbolDetail). [`SymbolSource`] has an example.
    pub fn symbolize_with(&mut self, source: &mut dyn SymbolSource) {
        let _own_work = OwnWork::begin();
        for batch in batches(self) {
            if batch.lacks_names(self)
                && let Some(answer) = batch.ask(self, source)
            {
                batch.store(self, answer);
            }
        }
        self.finish_frames();
    }

    /// Names the profile's addresses from `path`: an unstripped program or library, its debug file,
    /// or a folder that has such files at any depth.
    ///
    /// Files are matched to mappings by build ID, so they may have any name, and the profile may come
    /// from another machine. A mapping without a build ID is matched by its file name. Mappings with
    /// no match are left as they are, for another call or for [`symbolize`](Self::symbolize).
    ///
    /// ```no_run
    /// # let mut profile = stack_recorder_profile::Profile::builder().build();
    /// profile.symbolize_from("releases/1.4.2/server.debug")?;
    /// # Ok::<(), stack_recorder_profile::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Io`](ErrorKind::Io) if `path` cannot be read, [`InvalidData`](ErrorKind::InvalidData) if it is
    /// not a sound ELF file, and [`InvalidInput`](ErrorKind::InvalidInput) if it is stripped or of
    /// another build than anything in the profile. The profile is then unchanged.
    pub fn symbolize_from(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        let _own_work = OwnWork::begin();
        let path = path.as_ref();
        let error = |kind, why: &str| {
            Error::new(format!("cannot take symbols from {path:?}: {why}")).with_kind(kind)
        };
        let mut files = FileIndex::read(path).map_err(|cause| {
            let is_from_system = cause.raw_os_error().is_some();
            let kind = if is_from_system { ErrorKind::Io } else { ErrorKind::InvalidData };
            error(kind, &cause.to_string()).caused_by(cause)
        })?;

        // Mappings that have names are asked about too, since a debug file can add their lines.
        let answer = |batch: batch::Batch| Some((batch.ask(self, &mut files)?, batch));
        let answers = Vec::from_iter(batches(self).into_iter().filter_map(answer));
        let is_useful = |symbols: &Symbols| !symbols.is_stripped;
        if !answers.iter().any(|(answer, _)| answer.as_ref().is_ok_and(is_useful)) {
            let stripped = "it is stripped. Give the unstripped file or its debug file";
            return Err(match answers.into_iter().next() {
                Some((Err(error), _)) => error,
                Some(_) => error(ErrorKind::InvalidInput, stripped),
                None => error(ErrorKind::InvalidInput, &self.explain_mismatch(path, &files)),
            });
        }
        for (answer, batch) in answers {
            batch.store(self, answer);
        }
        static_locks::name_from_files(self, &mut files);
        self.finish_frames();
        Ok(())
    }

    /// Says why none of the `files` at `path` belongs to this profile.
    fn explain_mismatch(&self, path: &Path, files: &FileIndex) -> String {
        let has_same_name = |mapping: &&Mapping| path.file_name() == mapping.file().file_name();
        let Some(wanted) = self.mappings().iter().find(has_same_name).or(self.mappings().first())
        else {
            return "the profile has no mappings, so its addresses belong to no file".into();
        };
        let found = match files.build_ids().next() {
            Some(build_id) if !path.is_dir() => format!("it has {}", describe_build(build_id)),
            _ => "no file in it has the build ID of a mapping".into(),
        };
        let advice = match wanted.build_id.as_str() {
            "" => "Give a file of that name",
            _ => "Give the files of that build",
        };
        format!("{found}, and the profile is of {}. {advice}", Module(wanted))
    }

    /// Does the work on stacks that has to wait until their frames have names.
    pub(crate) fn finish_frames(&mut self) {
        async_frames::warn_if_missing(self);
        sleeps::confirm(self);
        timeouts::resolve(self);
        branch_points::merge(self);
        wakers::drop_drivers(self);
        own_frames::trim(self);
        wakers::trim(self);
        self.drop_indexes();
    }
}
