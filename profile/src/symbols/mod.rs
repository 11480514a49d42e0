//! Addresses to functions, files and lines, from a profile's mappings alone.
//!
//! `locate` finds a module's files and checks their build IDs, `layout` turns addresses in the
//! process into the file's own, and `lookup` asks `dwarf` and `table` about them. One module is
//! parsed at a time, and nothing of it is kept afterwards. The host and `saved` stand in for files that
//! have been deleted. All of this allocates and reads files.

mod async_frames;
pub(crate) mod binary;
mod compression;
pub mod deadlines;
pub(crate) mod demangle;
mod dwarf;
pub mod forks;
mod layout;
pub(crate) mod locate;
pub(crate) mod lookup;
pub mod own_frames;
pub(crate) mod process;
pub(crate) mod saved;
mod table;

use std::collections::HashMap;
use std::path::Path;

use crate::Error;
use crate::host::{OwnWork, host};
use crate::profile::{Line, LocationId, Mapping, Profile};
pub(crate) use binary::{Binary, Detail};
use locate::{CURE, Catalog, describe_build};
pub(crate) use lookup::{Module, Resolved, SourceLine};

impl Profile {
    /// Names the profile's addresses from the programs, libraries and debug files on this machine.
    ///
    /// A recorder does this itself unless told not to. A file is used only if it has the build ID
    /// that the profile recorded. What cannot be named keeps its address, and
    /// [`warnings`](Self::warnings) says why. Mappings that already have names are left alone.
    ///
    /// ```
    /// # let mut profile = stack_recorder_profile::Profile::builder().build();
    /// profile.symbolize();
    /// for warning in profile.warnings() {
    ///     eprintln!("{warning}");
    /// }
    /// ```
    pub fn symbolize(&mut self) {
        host()
            .open_files_privately(&mut || self.name_unnamed(|module, at| Some(module.resolve(at))));
    }

    /// Asks `resolve` about each file in which some address has no name.
    fn name_unnamed(
        &mut self,
        resolve: impl Fn(Module<'_>, &[u64]) -> Option<Result<Resolved, Error>>,
    ) {
        for batch in batches(self) {
            let module = Module(&self.mappings()[batch.mappings[0]]);
            let is_wanted = !module.has_functions && batch.is_incomplete && module.is_file();
            if is_wanted && let Some(resolved) = resolve(module, &batch.addresses) {
                self.apply(&batch, resolved);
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
    /// If `path` cannot be read, is of another build than anything in the profile, or is stripped.
    /// The profile is then unchanged.
    pub fn symbolize_from(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        let _own_work = OwnWork::begin();
        let path = path.as_ref();
        let refusal = |why: String| Error::new(format!("cannot take symbols from {path:?}: {why}"));
        let catalog =
            Catalog::read(path).map_err(|cause| refusal(cause.to_string()).caused_by(cause))?;

        let mut results = Vec::new();
        for batch in batches(self) {
            let module = Module(&self.mappings()[batch.mappings[0]]);
            if let Some(files) = catalog.files_of(&module) {
                let resolved = module.resolve_in(&files, &batch.addresses);
                results.push((batch, resolved));
            }
        }
        let is_useful = |resolved: &Resolved| resolved.detail > Detail::Exports;
        if !results.iter().any(|(_, resolved)| resolved.as_ref().is_ok_and(is_useful)) {
            return Err(match results.into_iter().next() {
                Some((_, Err(error))) => error,
                Some(_) => {
                    refusal("it is stripped. Give the unstripped file or its debug file".into())
                }
                None => refusal(self.mismatch(path, &catalog)),
            });
        }
        for (batch, resolved) in results {
            self.apply(&batch, resolved);
        }
        self.finish_frames();
        Ok(())
    }

    /// Says why nothing in `catalog` belongs to this profile.
    fn mismatch(&self, path: &Path, catalog: &Catalog) -> String {
        let is_namesake = |mapping: &&Mapping| path.file_name() == mapping.file().file_name();
        let Some(wanted) = self.mappings().iter().find(is_namesake).or(self.mappings().first())
        else {
            return "the profile has no mappings, so its addresses belong to no file".into();
        };
        let found = match catalog.build_ids().next() {
            Some(build_id) if !path.is_dir() => format!("it has {}", describe_build(build_id)),
            _ => "no file in it has the build ID of a mapping".into(),
        };
        let cure = match wanted.build_id.as_str() {
            "" => "Give a file of that name",
            _ => "Give the files of that build",
        };
        format!("{found}, and the profile is of {}. {cure}", Module(wanted))
    }

    /// Puts what was found for a batch into its locations and mappings, where it is news.
    fn apply(&mut self, batch: &Batch, resolved: Result<Resolved, Error>) {
        let mapping = &self.mappings()[batch.mappings[0]];
        let known = match mapping {
            Mapping { has_functions: true, has_line_numbers: true, .. } => return,
            Mapping { has_functions: true, .. } => Detail::Functions,
            _ => Detail::Exports,
        };
        // Each of our warnings starts with its module, and an earlier one is now out of date.
        let subject = format!("{} ", Module(mapping));
        self.header.warnings.retain(|warning| !warning.starts_with(&subject));
        let Resolved { lines, detail, warning } = match resolved {
            Ok(resolved) => resolved,
            Err(error) => return self.add_warning(error.to_string()),
        };
        if let Some(warning) = warning {
            self.add_warning(warning);
        }
        // The system's libraries are stripped as a rule, so only the program is worth a word.
        if detail.max(known) == Detail::Exports && batch.mappings[0] == 0 {
            self.add_warning(format!("{subject}is stripped, so it has few function names. {CURE}"));
        }
        // A location keeps what is as good as the news, since it may have been trimmed or renamed.
        for (&(location, has), lines) in batch.locations.iter().zip(&lines) {
            if !lines.is_empty() && has.is_none_or(|has| detail > has.max(known)) {
                self.set_lines(location, lines.iter().map(Line::from));
            }
        }
        for &index in &batch.mappings {
            let mapping = &mut self.mappings_mut()[index];
            mapping.has_functions |= detail >= Detail::Functions;
            mapping.has_filenames |= detail == Detail::Lines;
            mapping.has_line_numbers |= detail == Detail::Lines;
            mapping.has_inline_frames |= detail == Detail::Lines;
        }
    }

    /// Does the work on stacks that has to wait until their frames have names.
    pub(crate) fn finish_frames(&mut self) {
        async_frames::warn_if_missing(self);
        deadlines::resolve(self);
        forks::merge(self);
        self.drop_own_frames();
    }

    fn drop_own_frames(&mut self) {
        self.trim_leaf_frames(|frames| {
            own_frames::count_at_leaf(frames.map(|frame| {
                let Line { function, file, .. } = frame.source();
                (function, file)
            }))
        });
        self.drop_indexes();
    }
}

/// All that is to be looked up in one file. A library that was loaded many times has many mappings,
/// and is still parsed only once.
#[derive(Default)]
struct Batch {
    mappings: Vec<usize>,
    /// Each location, and the least that its name tells, if it has one already.
    locations: Vec<(LocationId, Option<Detail>)>,
    /// Where each location would have been in the first of the mappings.
    addresses: Vec<u64>,
    /// Some location has no name.
    is_incomplete: bool,
}

fn batches(profile: &Profile) -> Vec<Batch> {
    let mappings = profile.mappings();
    let mut batches = Vec::<Batch>::new();
    let mut batch_of_file = HashMap::new();
    let mut batch_of_mapping = Vec::with_capacity(mappings.len());
    for (index, mapping) in mappings.iter().enumerate() {
        // Without a build ID, one path may have held different files.
        let start = if mapping.build_id.is_empty() { mapping.start } else { 0 };
        let limit = start.wrapping_add(Module(mapping).size());
        let batch = *batch_of_file
            .entry(Mapping { start, limit, ..mapping.clone() })
            .or_insert_with(|| {
                batches.push(Batch::default());
                batches.len() - 1
            });
        batches[batch].mappings.push(index);
        batch_of_mapping.push(batch);
    }
    for location in profile.locations() {
        let Some(index) = location.mapping_index() else { continue };
        let batch = &mut batches[batch_of_mapping[index]];
        let offset = location.address().wrapping_sub(mappings[index].start);
        let detail =
            |line: Line<'_>| if line.file.is_empty() { Detail::Exports } else { Detail::Lines };
        let has = location.lines().map(detail).max();
        batch.addresses.push(mappings[batch.mappings[0]].start.wrapping_add(offset));
        batch.locations.push((location.id(), has));
        batch.is_incomplete |= has.is_none();
    }
    batches
}

impl<'a> From<&'a SourceLine> for Line<'a> {
    fn from(source: &'a SourceLine) -> Self {
        let line = Line::new(&source.function).at(&source.file, source.line.into());
        Self { system_name: &source.symbol, ..line }
    }
}
