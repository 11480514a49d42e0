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

/// `stand_in` for another mapping of the same build, whose file may have another name.
pub(super) fn renamed(stand_in: &str, mapping: &Mapping) -> String {
    match stand_in.rsplit_once("+0x").filter(|_| !stand_in.ends_with(']')) {
        Some((_, offset)) => format!("{}+0x{offset}", mapping.file_name()),
        None => for_file(mapping).into_owned(),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{GroupBy, Line};

    #[test]
    fn copies_of_one_build_under_two_names_share_their_rows() {
        let [mut merged, other] = ["app", "copy"].map(|name| {
            let mut builder = Profile::builder();
            let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
            let mapping = builder.add_mapping(Mapping::new(name, 0x1000..0x2000, 0, "ab"));
            for stand_in in [format!("{name}+0x10"), format!("[{name}]")] {
                let stack = [builder.add_location(Some(mapping), 0x1018, &[Line::new(&stand_in)])];
                builder.add_sample(kind, &[1], &stack, &[]).unwrap();
            }
            builder.build()
        });
        merged.merge(&other).unwrap();
        let rows = merged.top("samples", GroupBy::Function).unwrap();
        let rows = Vec::from_iter(rows.iter().map(|row| (&*row.name, row.flat)));
        assert_eq!(rows, [("[app]", 2), ("app+0x10", 2)]);
        assert!(merged.locations().all(|location| location.lines().len() == 0));
    }
}
