//! Holds a file's stacks of addresses and its list of mappings, and makes a profile's stacks of them.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use foldhash::HashMap;

use crate::format::error::invalid_data;
use crate::format::limits::{self, Input, MEMORY};
use crate::profile::path::to_text;
use crate::profile::table::Lists;
use crate::symbols::process::maps_line::MapsLine;
use crate::symbols::unidentified;
use crate::{LocationId, Mapping, ProfileBuilder};

/// Stacks with `N` values each.
pub(super) struct Stacks<'a, const N: usize> {
    input: &'a Input,
    /// Leaf first. Each address is inside an instruction.
    addresses: Lists<u64>,
    /// By the stack's number. Estimates are rounded only once they are summed.
    values: Vec<[f64; N]>,
    /// The files' code, by its first address.
    code: BTreeMap<u64, Mapping>,
    /// Where the last mapping of any kind ends.
    end_of_mappings: Option<u64>,
    /// About how much memory these tables take, and the profile will take.
    bytes: u64,
}

impl<'a, const N: usize> Stacks<'a, N> {
    pub fn new(input: &'a Input) -> Self {
        let (addresses, values, code) = Default::default();
        Self { input, addresses, values, code, end_of_mappings: None, bytes: 0 }
    }

    fn charge(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes += bytes as u64;
        MEMORY.check(self.bytes, self.input.size())
    }

    pub fn add(&mut self, addresses: &[u64], values: [f64; N]) -> io::Result<()> {
        let id = self.addresses.intern(addresses) as usize;
        if id >= self.values.len() {
            self.values.resize(id + 1, [0.0; N]);
            self.charge(16 * addresses.len() + 128)?;
        }
        self.values[id].iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        Ok(())
    }

    /// Takes a line of the list of mappings. One that is no mapping is skipped, as pprof skips it.
    pub fn add_mapping(&mut self, line: &[u8]) -> io::Result<()> {
        let Some(mapped) = MapsLine::parse(line.trim_ascii()) else { return Ok(()) };
        let Range { start, end } = mapped.addresses;
        self.end_of_mappings = self.end_of_mappings.max(Some(end));
        if !mapped.is_executable || mapped.path.is_empty() {
            return Ok(());
        }
        let path = to_text(&mapped.path);
        self.charge(2 * path.len() + 256)?;
        // Nothing says which kernel's `[vdso]` it was, so that is not looked up.
        let has_functions = path.starts_with('[');
        let mapping = Mapping::new(path, start..end, mapped.file_offset, "");
        self.code.insert(start, Mapping { has_functions, ..mapping });
        limits::check_mappings(self.code.len())
    }

    /// Calls `add_sample` with each stack and its values. The frames at the leaf that are in files for
    /// which `is_dropped` is true are left out, unless the stack has no others.
    pub fn finish(
        mut self,
        builder: &mut ProfileBuilder,
        is_dropped: impl Fn(&Mapping) -> bool,
        mut add_sample: impl FnMut(&mut ProfileBuilder, &[LocationId], [i64; N]) -> io::Result<()>,
    ) -> io::Result<()> {
        let end_of_mappings = self.end_of_mappings.ok_or_else(|| {
            invalid_data("it ends before its list of libraries; copy or record it again")
        })?;
        // The program is the lowest file, so it comes first, where viewers look for it.
        let code = Vec::from_iter(std::mem::take(&mut self.code).into_values());
        let mut ids = vec![None; code.len()];
        if let Some(program) = code.first() {
            ids[0] = Some(builder.add_mapping(program.clone()));
        }
        let file_at = |address: u64| {
            let at = code.partition_point(|mapping| mapping.start <= address).checked_sub(1)?;
            (address < code[at].limit).then_some(at)
        };

        let (mut locations, mut stack) = (HashMap::default(), Vec::new());
        for id in 0..self.values.len() {
            let addresses = self.addresses.get(id as u32);
            let is_kept = |&address: &u64| file_at(address).is_none_or(|at| !is_dropped(&code[at]));
            let addresses = &addresses[addresses.iter().position(is_kept).unwrap_or(0)..];
            let known = locations.len();
            stack.clear();
            stack.extend(addresses.iter().map(|&address| {
                *locations.entry(address).or_insert_with(|| {
                    let mapping = file_at(address).map(|at| {
                        *ids[at].get_or_insert_with(|| builder.add_mapping(code[at].clone()))
                    });
                    builder.add_location(mapping, address, &[])
                })
            }));
            self.charge(64 * (locations.len() - known))?;
            if self.values[id].iter().any(|&value| value != 0.0) {
                add_sample(builder, &stack, self.values[id].map(|value| value.round() as i64))?;
            }
        }
        if locations.keys().any(|&address| address >= end_of_mappings) {
            builder.add_warning(
                "some addresses lie beyond the list of libraries, and get no names; \
                 if the file is cut short, copy it again",
            );
        }
        builder.add_comment(unidentified::COMMENT);
        Ok(())
    }
}
