//! Names the locks that are in static variables.
//!
//! A recorder labels such a lock with its module's file name and its offset, as in `shop+0x5a2c8`.
//! The offset is counted as an unnamed frame's is, so whatever names a file's frames can name it too.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::source::SymbolSource;
use crate::{Mapping, Profile};

const KEY: &str = "lock";

/// The file name and the offset in a label, if it is a static lock's.
pub(crate) fn parse<'a>(key: &str, value: &'a str) -> Option<(&'a str, u64)> {
    let (file_name, offset) = value.rsplit_once("+0x").filter(|_| key == KEY)?;
    Some((file_name, u64::from_str_radix(offset, 16).ok()?))
}

/// Finds the mappings that static locks are beside, by their file names.
pub(crate) struct FileNames<'a>(HashMap<&'a str, Option<(usize, &'a Mapping)>>);

impl<'a> FileNames<'a> {
    /// A name that several builds have is of no use.
    pub fn of(mappings: impl Iterator<Item = &'a Mapping>) -> Self {
        let mut names = HashMap::default();
        for (index, mapping) in mappings.enumerate() {
            let is_another_build = |(_, first): &mut (usize, &Mapping)| {
                first.build_id != mapping.build_id
                    || (first.build_id.is_empty() && first.path != mapping.path)
            };
            names
                .entry(mapping.file_name())
                .or_insert(Some((index, mapping)))
                .take_if(is_another_build);
        }
        Self(names)
    }

    /// The position of a lock's mapping, and the lock's address in the process.
    pub fn place(&self, (file_name, offset): (&str, u64)) -> Option<(usize, u64)> {
        let (index, mapping) = (*self.0.get(file_name)?)?;
        Some((index, offset.wrapping_sub(mapping.file_offset).wrapping_add(mapping.start)))
    }
}

/// Names the locks from ELF `files`. What cannot be read is left as it is, and the lookup of the frames
/// warns of that.
pub(super) fn name_from_files(profile: &mut Profile, files: &mut dyn SymbolSource) {
    name(profile, |profile, mapping, addresses| {
        let found = files.look_up(Some(&profile.mappings[mapping]), addresses).ok()??;
        let name_at = |address: &u64| {
            let line = found.names.get(address.wrapping_sub(found.bias))?.last()?;
            Some(found.names.line(line).function.to_owned())
        };
        Some(addresses.iter().map(name_at).collect())
    });
}

/// Replaces each such label with the variable's name. `look_up` gets the position of a mapping and
/// addresses in ascending order, and gives what it knows of each.
pub(crate) fn name(
    profile: &mut Profile,
    mut look_up: impl FnMut(&Profile, usize, &[u64]) -> Option<Vec<Option<String>>>,
) {
    // For each mapping, the addresses and the strings that stand for them.
    let mut wanted = BTreeMap::<usize, BTreeMap<u64, u32>>::new();
    let file_names = FileNames::of(profile.mappings.iter());
    let rows = (0..profile.label_sets.len()).flat_map(|set| profile.label_sets.get(set));
    for row in rows.filter(|row| row.number.is_none()) {
        let lock = parse(profile.strings.get(row.key), profile.strings.get(row.text));
        if let Some((mapping, address)) = lock.and_then(|lock| file_names.place(lock)) {
            wanted.entry(mapping).or_default().insert(address, row.text);
        }
    }
    let mut names = HashMap::default();
    for (mapping, labels) in wanted {
        let found = look_up(profile, mapping, &Vec::from_iter(labels.keys().copied()));
        for (label, name) in labels.into_values().zip(found.unwrap_or_default()) {
            names.extend(name.map(|name| (label, profile.strings.intern(&name))));
        }
    }
    if !names.is_empty() {
        let key = profile.strings.intern(KEY);
        profile.rewrite_labels(|row| {
            row.text = names.get(&row.text).filter(|_| row.key == key).copied().unwrap_or(row.text);
        });
    }
}
