//! Collects the mappings and locations of a trace that is being read, and the symbols that name
//! them.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::Profile;
use crate::format::perfetto::message::ModuleSymbols;
use crate::format::perfetto::symbols::{
    AddressesByMapping, FUNCTIONS, LINES, StandIns, add_static_locks, rooted,
};
use crate::profile::{Line, LocationRow, Mapping, path, to_hex};
use crate::symbols::static_locks;

/// A file as `ModuleSymbols` names it: by its rooted path and its build ID.
type FileName = (String, String);

/// What the trace's `ModuleSymbols` packets say about one file.
#[derive(Default)]
struct Symbols {
    /// The lowest `symbol_detail` of any of those packets. `None` if there was no packet.
    detail: Option<u32>,
    /// For each relative PC that was looked up, its number among the profile's lists of lines.
    lines: HashMap<u64, u32>,
}

/// Which file a mapping holds, and where.
struct Placement {
    /// An index into `Modules::symbols`.
    file: usize,
    /// What to add to a relative PC to get an address.
    shift: u64,
}

/// The mappings read so far. A file that several processes loaded, each at its own address, becomes
/// one mapping.
#[derive(Default)]
pub(super) struct Modules {
    /// The profile that is being made. So far it has only mappings, locations and stacks.
    pub profile: Profile,
    /// The index of each of the profile's mappings, by that mapping moved to address zero.
    mappings: HashMap<Mapping, u32>,
    /// One for each of the profile's mappings.
    placements: Vec<Placement>,
    files: HashMap<FileName, usize>,
    symbols: Vec<Symbols>,
}

impl Modules {
    /// Returns the mapping's index in the profile. The relative PCs of its frames are offsets in
    /// the file, plus `load_bias`.
    pub fn add_mapping(&mut self, mapping: Mapping, load_bias: u64) -> u32 {
        let limit = mapping.limit.wrapping_sub(mapping.start);
        let at_zero = Mapping { start: 0, limit, ..mapping.clone() };
        if let Some(&known) = self.mappings.get(&at_zero) {
            return known;
        }
        let file = self.file((rooted(&mapping.path), mapping.build_id.clone()));
        let index = self.profile.mappings.len() as u32;
        let shift = mapping.start.wrapping_sub(mapping.file_offset).wrapping_sub(load_bias);
        self.placements.push(Placement { file, shift });
        self.profile.mappings.push(mapping);
        self.mappings.insert(at_zero, index);
        index
    }

    fn file(&mut self, name: FileName) -> usize {
        *self.files.entry(name).or_insert_with(|| {
            self.symbols.push(Symbols::default());
            self.symbols.len() - 1
        })
    }

    /// Without a mapping, the relative PC is the address.
    pub fn add_location(&mut self, mapping: Option<u32>, relative_pc: u64, name: &str) -> u32 {
        let shift = mapping.map_or(0, |index| self.placements[index as usize].shift);
        let lines = self.profile.intern_lines((!name.is_empty()).then(|| Line::new(name)));
        let address = relative_pc.wrapping_add(shift);
        self.profile.locations.intern(LocationRow { address, mapping, lines, is_folded: false })
    }

    pub fn add_symbols(&mut self, module: &ModuleSymbols, detail: u32) {
        let file = self.file((rooted(&path::to_text(&module.path)), to_hex(&module.build_id)));
        let symbols = &mut self.symbols[file];
        symbols.detail = Some(symbols.detail.map_or(detail, |known| known.min(detail)));
        for address in &module.addresses {
            let texts = address.lines.iter().map(|line| {
                (
                    [&line.function, &line.system_name, &line.file]
                        .map(|of| String::from_utf8_lossy(of)),
                    line.line,
                )
            });
            let texts: Vec<_> = texts.collect();
            let lines = texts.iter().map(|([function, system_name, file], line)| Line {
                system_name,
                ..Line::new(function).at(file, (*line).into())
            });
            let lines = self.profile.intern_lines(lines);
            symbols.lines.insert(address.relative_pc.unwrap_or(0), lines);
        }
    }

    /// The lines that the trace gave a location, if it was looked up.
    fn lines_of(&self, row: &LocationRow) -> Option<u32> {
        self.lines_at(row.mapping? as usize, row.address)
    }

    fn lines_at(&self, mapping: usize, address: u64) -> Option<u32> {
        let Placement { file, shift } = *self.placements.get(mapping)?;
        self.symbols[file].lines.get(&address.wrapping_sub(shift)).copied()
    }

    /// Whether another lookup could name the location: it was never looked up, or it was not found
    /// in a file that had no symbol table.
    fn lacks_name(&self, mapping: u32, row: &LocationRow) -> bool {
        let detail = self.symbols[self.placements[mapping as usize].file].detail;
        let may_get_name = |lines| {
            self.profile.named_lines(&LocationRow { lines, ..*row }).is_empty()
                && detail < Some(FUNCTIONS)
        };
        row.lines == 0 && self.lines_of(row).is_none_or(may_get_name)
    }

    /// An address as a location with the lines that the trace gave it, if it was looked up.
    fn location_at(&self, mapping: usize, address: u64) -> Option<LocationRow> {
        let lines = self.lines_at(mapping, address)?;
        Some(LocationRow { address, mapping: Some(mapping as u32), lines, is_folded: false })
    }

    /// The stand-ins that the trace has for these addresses.
    pub fn stand_ins(&self, by_mapping: &AddressesByMapping) -> StandIns {
        let all = by_mapping.iter().enumerate();
        let all = all.flat_map(|(mapping, (_, of))| of.keys().map(move |&at| (mapping, at)));
        let with_stand_in = |(mapping, address)| {
            let stand_in = self.profile.stand_in(&self.location_at(mapping, address)?)?;
            Some(((mapping, address), stand_in.to_owned()))
        };
        all.filter_map(with_stand_in).collect()
    }

    /// The addresses of these stacks and these static locks that may yet get names.
    pub fn unnamed<'a>(
        &self,
        stacks: impl Iterator<Item = u32>,
        static_locks: impl Iterator<Item = (&'a str, u64)>,
    ) -> AddressesByMapping {
        let each = |mapping: &Mapping| (mapping.clone(), BTreeMap::new());
        let mut modules: Vec<_> = self.profile.mappings.iter().map(each).collect();
        for stack in stacks {
            for (depth, &location) in self.profile.stacks.get(stack).iter().enumerate() {
                let row = self.profile.locations.get(location);
                if let Some(mapping) = row.mapping.filter(|&mapping| self.lacks_name(mapping, row))
                {
                    *modules[mapping as usize].1.entry(row.address).or_default() |= depth > 0;
                }
            }
        }
        let is_named = |mapping, address| {
            self.location_at(mapping, address)
                .is_some_and(|at| !self.profile.named_lines(&at).is_empty())
        };
        add_static_locks(&mut modules, static_locks, is_named);
        modules
    }

    /// Names the static locks in the finished `profile`, which was made from `self.profile`.
    pub fn name_static_locks(&self, profile: &mut Profile) {
        static_locks::name(profile, |profile, mapping, addresses| {
            let name_at = |&address: &u64| {
                let line = profile.named_lines(&self.location_at(mapping, address)?).last()?;
                Some(profile.strings.get(profile.functions.get(line.function).name).to_owned())
            };
            Some(addresses.iter().map(name_at).collect())
        });
    }

    /// Gives the locations their names. A mapping counts as symbolized only if all of its addresses
    /// were looked up, which they were not if one of its processes was killed.
    pub fn apply_symbols(&mut self) {
        let detail = |of: &Placement| self.symbols[of.file].detail.unwrap_or(0);
        let mut details: Vec<u32> = self.placements.iter().map(detail).collect();
        for id in 0..self.profile.locations.len() {
            let row = *self.profile.locations.get(id);
            match (self.lines_of(&row), row.mapping) {
                (Some(lines @ 1..), _) => {
                    self.profile.locations.all_mut()[id as usize].lines = lines;
                }
                (None, Some(mapping)) => details[mapping as usize] = 0,
                _ => {}
            }
        }
        for (mapping, detail) in self.profile.mappings.iter_mut().zip(details) {
            mapping.has_functions = detail >= FUNCTIONS;
            mapping.has_filenames = detail >= LINES;
            mapping.has_line_numbers = detail >= LINES;
            mapping.has_inline_frames = detail >= LINES;
        }
    }
}
