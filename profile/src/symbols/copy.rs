//! Copies names into a profile, and reads each string and function only once.

use super::async_frames::Places;
use super::names::Names;
use crate::profile::{FunctionRow, LineRow, Profile};

const NOT_COPIED: u32 = u32::MAX;

pub(super) struct NameCopier<'a> {
    names: &'a Names,
    places: Option<Places>,
    /// The profile's number for each string of `names`.
    strings: Vec<u32>,
    /// The same for each function, unless its name depends on the line.
    functions: Vec<u32>,
    rows: Vec<LineRow>,
}

impl<'a> NameCopier<'a> {
    pub fn new(names: &'a Names, places: Option<Places>) -> Self {
        let (strings, functions) = names.counts();
        let (strings, functions) = (vec![NOT_COPIED; strings], vec![NOT_COPIED; functions]);
        Self { names, places, strings, functions, rows: Vec::new() }
    }

    /// The profile's number for these lines of `names`.
    pub fn copy(&mut self, profile: &mut Profile, lines: &[LineRow]) -> u32 {
        self.rows.clear();
        for line in lines {
            let function = match self.functions[line.function as usize] {
                NOT_COPIED => self.function(profile, line),
                known => known,
            };
            self.rows.push(LineRow { function, ..*line });
        }
        profile.lines.intern(&self.rows)
    }

    fn function(&mut self, profile: &mut Profile, line: &LineRow) -> u32 {
        let row = self.names.function(line.function);
        let placed = self.places.as_ref().and_then(|places| places.name(self.names, line));
        let name = match &placed {
            Some(placed) => profile.strings.intern(&placed.name),
            None => self.string(profile, row.name),
        };
        let [system_name, file] = [row.system_name, row.file].map(|id| self.string(profile, id));
        let function = profile.functions.intern(FunctionRow { name, system_name, file, ..row });
        if placed.is_none_or(|placed| !placed.depends_on_line) {
            self.functions[line.function as usize] = function;
        }
        function
    }

    fn string(&mut self, profile: &mut Profile, id: u32) -> u32 {
        let copied = &mut self.strings[id as usize];
        if *copied == NOT_COPIED {
            *copied = profile.strings.intern(self.names.string(id));
        }
        *copied
    }
}
