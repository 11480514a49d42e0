//! Groups a profile's addresses into one question for each file, and stores a source's answer.

use std::collections::HashMap;

use super::async_frames::Places;
use super::copy::NameCopier;
use super::module::{ADVICE, Module};
use super::source::{ReadFrom, SymbolDetail, SymbolSource, Symbols};
use crate::profile::stand_in;
use crate::{Error, ErrorKind, Line, LocationId, Mapping, Profile};

/// The locations to look up in one file. A library that was loaded many times has many mappings,
/// and is still parsed only once.
#[derive(Default)]
pub(super) struct Batch {
    /// Positions in [`Profile::mappings`]. Empty in the batch of the addresses that have no mapping.
    mappings: Vec<usize>,
    entries: Vec<Entry>,
}

struct Entry {
    location: LocationId,
    /// Where the location would have been in the first of the batch's mappings.
    address: u64,
    /// The least that its name tells, or `None` if it has no name.
    detail: Option<SymbolDetail>,
    has_stand_in: bool,
}

/// A batch for each file, and last one for the unnamed addresses that have no mapping.
pub(super) fn batches(profile: &Profile) -> Vec<Batch> {
    let mappings = profile.mappings();
    let mut batches = Vec::<Batch>::new();
    let mut batch_of_file = HashMap::new();
    let mut batch_of_mapping = Vec::with_capacity(mappings.len());
    for (index, mapping) in mappings.iter().enumerate() {
        let batch = *batch_of_file.entry(Module(mapping).file_key()).or_insert_with(|| {
            batches.push(Batch::default());
            batches.len() - 1
        });
        batches[batch].mappings.push(index);
        batch_of_mapping.push(batch);
    }

    let mut unmapped = Batch::default();
    for location in profile.locations() {
        let detail_of = |line: Line<'_>| match line.file {
            "" => SymbolDetail::Partial,
            _ => SymbolDetail::Lines,
        };
        let detail = location.lines().map(detail_of).max();
        let has_stand_in = location.stand_in().is_some();
        let entry = |address| Entry { location: location.id(), address, detail, has_stand_in };
        if let Some(index) = location.mapping_index() {
            let batch = &mut batches[batch_of_mapping[index]];
            let offset = location.address().wrapping_sub(mappings[index].start);
            batch.entries.push(entry(mappings[batch.mappings[0]].start.wrapping_add(offset)));
        } else if location.address() != 0 && detail.is_none() {
            unmapped.entries.push(entry(location.address()));
        }
    }
    batches.push(unmapped);
    batches
}

impl Batch {
    fn mapping<'a>(&self, profile: &'a Profile) -> Option<&'a Mapping> {
        self.mappings.first().map(|&index| &profile.mappings()[index])
    }

    /// Whether some address has no name, and no source has yet claimed to know every function.
    pub fn lacks_names(&self, profile: &Profile) -> bool {
        self.mapping(profile).is_none_or(|mapping| !mapping.has_functions)
            && self.entries.iter().any(|entry| entry.detail.is_none())
    }

    /// The source's answer, or `None` if it has nothing to do with this batch.
    pub fn ask(
        &self,
        profile: &Profile,
        source: &mut dyn SymbolSource,
    ) -> Option<Result<Symbols, Error>> {
        let mut addresses = Vec::from_iter(self.entries.iter().map(|entry| entry.address));
        addresses.sort_unstable();
        addresses.dedup();
        source.look_up(self.mapping(profile), &addresses).transpose()
    }

    /// Puts an answer into the profile's locations, mappings and warnings, where it tells more than
    /// they have.
    pub fn store(&self, profile: &mut Profile, answer: Result<Symbols, Error>) {
        let module = self.mapping(profile).map(Module);
        let known = match module.as_deref() {
            Some(Mapping { has_functions: true, has_line_numbers: true, .. }) => return,
            Some(Mapping { has_functions: true, .. }) => SymbolDetail::Functions,
            _ => SymbolDetail::Partial,
        };
        // If an earlier lookup has read the file for every address, nothing is lost when this one cannot.
        let was_read = |entry: &Entry| entry.detail.is_some() || entry.has_stand_in;
        let lacks_file = match &answer {
            Ok(symbols) => symbols.read_from == ReadFrom::Exports,
            Err(error) => error.kind() == ErrorKind::Io,
        };
        if lacks_file && self.entries.iter().all(was_read) {
            return;
        }
        let is_program = self.mappings.first() == Some(&0) && module.is_some_and(|it| it.is_file());

        // Each warning of a lookup starts with its subject, so that the next answer can replace it.
        let subject = module.map_or("code outside any mapping ".into(), |it| format!("{it} "));
        let with_subject = |problem: &str, text: String| match text.starts_with(&subject) {
            true => text,
            false => format!("{subject}{problem}: {text}"),
        };
        profile.header.warnings.retain(|warning| !warning.starts_with(&subject));
        let Symbols { names, bias, read_from, detail, is_stripped, warning } = match answer {
            Ok(symbols) => symbols,
            Err(error) => {
                return profile
                    .add_warning(with_subject("lacks function names", error.to_string()));
            }
        };
        if let Some(warning) = warning {
            profile.add_warning(with_subject("lacks some names", warning));
        }
        // The system's libraries are usually stripped, so only a stripped program gets a warning.
        if is_program && is_stripped && known == SymbolDetail::Partial {
            profile.add_warning(format!(
                "{subject}is stripped, so it has few function names. {ADVICE}"
            ));
        }

        let lines_of =
            |entry: &Entry| names.get(entry.address.wrapping_sub(bias)).unwrap_or_default();
        let places = (read_from != ReadFrom::Other)
            .then(|| Places::new(&names, self.entries.iter().flat_map(lines_of)));
        let mut copier = NameCopier::new(&names, places);
        // A name that is as detailed as the new one stays, since it may have been trimmed or renamed.
        for entry in &self.entries {
            let lines = lines_of(entry);
            let is_name = |line| {
                let function = names.line(line).function;
                self.mapping(profile).is_none_or(|it| !stand_in::is_stand_in(function, it))
            };
            let is_better = |old: SymbolDetail| detail > old.max(known) && is_name(&lines[0]);
            if !lines.is_empty() && entry.detail.is_none_or(is_better) {
                let lines = copier.copy(profile, lines);
                profile.locations.all_mut()[entry.location.index()].lines = lines;
            } else if read_from == ReadFrom::HeldFile
                && !was_read(entry)
                && let Some(mapping) = self.mapping(profile)
            {
                let name = stand_in::for_file(mapping).into_owned();
                profile.set_lines(entry.location, [Line::new(&name)]);
            }
        }
        for &index in &self.mappings {
            let mapping = &mut profile.mappings[index];
            mapping.has_functions |= detail >= SymbolDetail::Functions;
            mapping.has_filenames |= detail == SymbolDetail::Lines;
            mapping.has_line_numbers |= detail == SymbolDetail::Lines;
            mapping.has_inline_frames |= detail == SymbolDetail::Lines;
        }
    }
}
