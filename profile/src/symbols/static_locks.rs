//! Names the locks that are in static variables.
//!
//! A recorder labels such a lock with its module's file name and its offset, as in `shop+0x5a2c8`.
//! The offset is counted as an unnamed frame's is, so a file that names frames can name it too.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::source::SymbolSource;
use crate::{Mapping, Profile};

const LABEL: &str = "lock";

/// Replaces each such label with the variable's name, if `files` has it. What cannot be read is left
/// as it is: the lookup of the frames has already warned of that.
pub(super) fn name(profile: &mut Profile, files: &mut dyn SymbolSource) {
    // For each mapping, the labels' strings and the addresses that they stand for.
    let mut wanted = BTreeMap::<usize, BTreeMap<u64, u32>>::new();
    let rows = (0..profile.label_sets.len()).flat_map(|set| profile.label_sets.get(set));
    for row in rows.filter(|row| row.number.is_none() && profile.strings.get(row.key) == LABEL) {
        if let Some((mapping, address)) = place_of(profile.strings.get(row.text), &profile.mappings)
        {
            wanted.entry(mapping).or_default().insert(address, row.text);
        }
    }
    let mut names = HashMap::default();
    for (mapping, labels) in wanted {
        let addresses = Vec::from_iter(labels.keys().copied());
        let Ok(Some(found)) = files.look_up(Some(&profile.mappings[mapping]), &addresses) else {
            continue;
        };
        for (address, label) in labels {
            if let Some([.., line]) = found.names.get(address.wrapping_sub(found.bias)) {
                names.insert(label, profile.strings.intern(found.names.line(line).function));
            }
        }
    }
    if !names.is_empty() {
        let key = profile.strings.intern(LABEL);
        profile.rewrite_labels(|row| {
            row.text = names.get(&row.text).filter(|_| row.key == key).copied().unwrap_or(row.text);
        });
    }
}

/// The mapping and the address that a label stands for. `None` for any other label, and if the profile
/// has several builds with that file name.
fn place_of(label: &str, mappings: &[Mapping]) -> Option<(usize, u64)> {
    let (file_name, offset) = label.rsplit_once("+0x")?;
    let offset = u64::from_str_radix(offset, 16).ok()?;
    let mut named = mappings.iter().enumerate().filter(|(_, it)| it.file_name() == file_name);
    let (index, first) = named.next()?;
    let is_same_build = |other: &Mapping| {
        other.build_id == first.build_id && (!first.build_id.is_empty() || other.path == first.path)
    };
    let address = offset.wrapping_sub(first.file_offset).wrapping_add(first.start);
    named.all(|(_, other)| is_same_build(other)).then_some((index, address))
}
