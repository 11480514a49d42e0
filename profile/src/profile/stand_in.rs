//! Stand-ins for the names of addresses that a lookup could not name.
//!
//! Such an address is stored with one line, whose function is the file and the offset at which the
//! function starts: `redis-server+0x4a2f0`. Every format can hold that, and every viewer groups by it.
//! If not even the function's start is known, the stand-in is `[redis-server]`, which only notes that
//! the file has been read.
//!
//! A stand-in is no name: [`Location::lines`](super::Location::lines) leaves it out, and any later lookup
//! may replace it.

use std::borrow::Cow;

use super::{LineRow, LocationRow, Mapping, Profile};

/// An address as its file's name and its offset in that file.
pub(crate) fn for_address(mapping: &Mapping, address: u64) -> String {
    let offset = match address.checked_sub(mapping.start) {
        Some(inside) => inside.wrapping_add(mapping.file_offset),
        // A function may start before a mapping that has only a part of the file's code.
        None => mapping.file_offset.checked_sub(mapping.start - address).unwrap_or(address),
    };
    format!("{}+{offset:#x}", mapping.file_name())
}

/// The file's name in brackets.
pub(crate) fn for_file(mapping: &Mapping) -> Cow<'_, str> {
    match mapping.file_name() {
        name if name.starts_with('[') => name.into(),
        name => format!("[{name}]").into(),
    }
}

/// Whether `function` is a stand-in for an address in `mapping`.
pub(crate) fn is_stand_in(function: &str, mapping: &Mapping) -> bool {
    match function.trim_end_matches(|c: char| c.is_ascii_hexdigit()).strip_suffix("+0x") {
        Some(file_name) => file_name == mapping.file_name(),
        None => function.starts_with('[') && function == for_file(mapping),
    }
}

impl Profile {
    /// The location's stand-in, if it has one.
    pub(crate) fn stand_in(&self, location: &LocationRow) -> Option<&str> {
        let [line] = self.lines.get(location.lines) else { return None };
        let mapping = &self.mappings[location.mapping? as usize];
        let function = self.functions.get(line.function);
        let name =
            self.strings.get(function.file).is_empty().then(|| self.strings.get(function.name));
        name.filter(|name| is_stand_in(name, mapping))
    }

    /// The location's lines, innermost first. Empty if it has no name.
    pub(crate) fn named_lines(&self, location: &LocationRow) -> &[LineRow] {
        if self.stand_in(location).is_some() { &[] } else { self.lines.get(location.lines) }
    }
}
