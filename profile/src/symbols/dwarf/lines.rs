//! Finds addresses in a unit's line table.

use std::ops::{Range, RangeInclusive};

use foldhash::HashMap;
use gimli::Reader as _;

use super::Result;
use super::index::Spans;
use super::line_program::run_sequence;
use super::ranges::ExecutableSections;
use super::units::Unit;

/// A place in the source.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// A number in the unit's table of files.
    pub file: Option<u64>,
    pub line: u32,
}

/// A search of one unit's line table.
pub(super) struct Lines<'a, 'data> {
    unit: Unit<'a, 'data>,
    code: &'a ExecutableSections,
    sorted: &'a [u64],
    placed: Placed,
    found: Vec<(usize, Place)>,
}

impl<'a, 'data> Lines<'a, 'data> {
    pub fn new(unit: Unit<'a, 'data>, code: &'a ExecutableSections, sorted: &'a [u64]) -> Self {
        Self { unit, code, sorted, placed: Placed::default(), found: Vec::new() }
    }

    /// The size of the table, without its header.
    pub fn size(&self) -> usize {
        self.unit.line_program.as_ref().map_or(0, |it| it.header().raw_program_buf().len())
    }

    /// Reads the sequences that start at these `offsets`, and adds the live ones to `spans`. Gives the
    /// offset of the next sequence.
    pub fn read(&mut self, offsets: RangeInclusive<usize>, spans: &mut Spans) -> Result<usize> {
        let (unit, sorted, size) = (self.unit, self.sorted, self.size());
        let Some(header) = unit.line_program.as_ref().map(|it| it.header()) else { return Ok(0) };
        let mut program = header.raw_program_buf();
        program.skip(*offsets.start())?;
        while !program.is_empty() && size - program.len() <= *offsets.end() {
            let (offset, mut live) = (size - program.len(), None::<Range<u64>>);
            // The previous row, and the first address that the sequence has not passed.
            let (mut previous, mut next) = (None, sorted.len());
            run_sequence(header, &mut program, |row| {
                if let Some(place) = previous {
                    while sorted.get(next).is_some_and(|&address| address < row.address) {
                        if self.placed.insert(next) {
                            self.found.push((next, place));
                        }
                        next = self.placed.first_missing_from(next);
                    }
                    live = live.take().map(|code| code.start..row.address);
                } else if self.code.contains(row.address) {
                    next = sorted.partition_point(|&address| address < row.address);
                    live = Some(row.address..row.address);
                }
                previous = Some(Place { file: Some(row.file), line: row.line as u32 });
            })?;
            if let Some(code) = live {
                spans.add_at_offset(offset, code);
            }
        }
        Ok(size - program.len())
    }

    /// The place of each address that a live sequence covers, by ascending index. Where sequences
    /// overlap, the first one counts.
    pub fn places(mut self) -> Vec<(usize, Place)> {
        self.found.sort_unstable_by_key(|&(index, _)| index);
        self.found
    }
}

/// The indexes of the addresses that have a place already.
///
/// A damaged table can cover the same addresses any number of times, so runs of them must be skipped
/// quickly. Each index maps to a later one, such that all the indexes in between are in the set.
#[derive(Default)]
struct Placed(HashMap<usize, usize>);

impl Placed {
    /// Adds an index, and says whether it is new.
    fn insert(&mut self, index: usize) -> bool {
        let count = self.0.len();
        self.0.entry(index).or_insert(index + 1);
        self.0.len() > count
    }

    fn first_missing_from(&mut self, mut index: usize) -> usize {
        let mut missing = index;
        while let Some(&later) = self.0.get(&missing) {
            missing = later;
        }
        // Point the whole chain at the result, so that the next search takes one step.
        while let Some(later) = self.0.get_mut(&index) {
            index = std::mem::replace(later, missing);
        }
        missing
    }
}

/// The path of the unit's file with this number.
pub(super) fn path_of(unit: Unit<'_, '_>, file: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    // Folder 0 is the one in which the compiler ran.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let name = unit.attr_string(file.path_name()).ok()?;
    let mut parts = [unit.comp_dir, folder, Some(name)].into_iter().flatten();
    parts.try_fold(String::new(), |path, part| Some(join(path, &part.to_string_lossy().ok()?)))
}

/// Like `Path::join`, but for the system that the file was compiled on, which may be Windows.
fn join(folder: String, name: &str) -> String {
    let is_windows = |path: &str| path.starts_with('\\') || path.get(1..3) == Some(":\\");
    let is_absolute = name.starts_with('/') || name.get(1..3) == Some(":/") || is_windows(name);
    if is_absolute || folder.is_empty() {
        return name.to_owned();
    }
    let separator = if is_windows(&folder) { '\\' } else { '/' };
    format!("{}{separator}{name}", folder.strip_suffix(separator).unwrap_or(&folder))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_that_have_a_place_are_skipped_in_one_step() {
        let mut placed = Placed::default();
        assert!((3..100).chain([101]).all(|index| placed.insert(index)));
        assert!(!placed.insert(50));
        assert_eq!([2, 3, 100, 101].map(|it| placed.first_missing_from(it)), [2, 100, 100, 102]);
        assert!((3..100).all(|index| placed.0[&index] == 100));
    }
}
