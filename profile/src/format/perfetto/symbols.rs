//! Writes the `ModuleSymbols` packets that name a trace's addresses.

use std::collections::BTreeMap;

use prost::Message;

use super::message::{AddressSymbols, Extension, Line, ModuleSymbols, Packet};
use crate::Profile;
use crate::profile::{FrameRules, Location, Mapping, path};
use crate::symbols::own_code::OwnCode;
use crate::symbols::static_locks::FileNames;

/// A module with more symbols than this gets several packets, each well within readers' limits.
const PACKET_BYTES: usize = 8 << 20;

/// The values of `symbol_detail`: the module had a symbol table, or line tables too.
pub(super) const FUNCTIONS: u32 = 1;
pub(super) const LINES: u32 = 2;

/// The addresses in each mapping, the program's first. Each says whether it was ever a caller, rather
/// than a leaf.
pub(super) type AddressesByMapping = Vec<(Mapping, BTreeMap<u64, bool>)>;

/// By a mapping's position and an address, what an earlier lookup has left in place of a name.
pub(super) type StandIns = BTreeMap<(usize, u64), String>;

/// Adds the addresses of static locks, which are given by a file name and an offset. One that `is_named`
/// accepts, by its mapping's position and its address, is left out.
pub(super) fn add_static_locks<'a>(
    by_mapping: &mut AddressesByMapping,
    locks: impl Iterator<Item = (&'a str, u64)>,
    is_named: impl Fn(usize, u64) -> bool,
) {
    let file_names = FileNames::of(by_mapping.iter().map(|(mapping, _)| mapping));
    for (mapping, address) in Vec::from_iter(locks.filter_map(|lock| file_names.place(lock))) {
        if !is_named(mapping, address) {
            // As a caller, it keeps its name even if the variable is the profiler's own.
            by_mapping[mapping].1.insert(address, true);
        }
    }
}

/// The addresses in a trace's stacks, from [`Writer::take_addresses`](super::Writer::take_addresses).
#[derive(Debug, Default)]
pub struct Addresses {
    pub(super) by_mapping: AddressesByMapping,
    pub(super) stand_ins: StandIns,
    pub(super) frame_rules: FrameRules,
}

impl Addresses {
    /// Calls `symbolize` on a profile of the addresses, and appends the names that it found to `trace`
    /// as packets. Returns that profile's warnings.
    pub fn write_symbols(
        self,
        symbolize: impl FnOnce(&mut Profile),
        trace: &mut Vec<u8>,
    ) -> Vec<String> {
        let mut builder = Profile::builder();
        let mut callers = Vec::new();
        for (position, (mapping, addresses)) in self.by_mapping.into_iter().enumerate() {
            let mapping = builder.add_mapping(mapping);
            for (address, is_caller) in addresses {
                let stand_in = self.stand_ins.get(&(position, address));
                let stand_in = stand_in.map(|name| crate::Line::new(name));
                let index =
                    builder.add_location(Some(mapping), address, stand_in.as_slice()).index();
                callers.resize(callers.len().max(index + 1), false);
                callers[index] |= is_caller;
            }
        }
        let mut profile = builder.build();
        let before = Vec::from_iter(profile.locations.all().iter().map(|row| row.lines));
        symbolize(&mut profile);

        let is_new = |index: usize| profile.locations.all()[index].lines != before[index];
        let own_code = OwnCode::new(&self.frame_rules, &profile);
        let mut modules = vec![Vec::new(); profile.mappings().len()];
        for (location, is_caller) in profile.locations().zip(callers) {
            if let Some(index) = location.mapping_index() {
                modules[index].push((location, is_caller));
            }
        }
        for (mapping, locations) in profile.mappings().iter().zip(modules) {
            if locations.iter().any(|(location, _)| is_new(location.id().index())) {
                write_module(mapping, &locations, &own_code, trace);
            }
        }
        profile.warnings().to_vec()
    }
}

fn write_module(
    mapping: &Mapping,
    locations: &[(Location<'_>, bool)],
    own_code: &OwnCode,
    trace: &mut Vec<u8>,
) {
    let symbol_detail = match mapping {
        Mapping { has_line_numbers: true, .. } => LINES,
        Mapping { has_functions: true, .. } => FUNCTIONS,
        _ => 0,
    };
    let mut rest =
        locations.iter().map(|(at, is_caller)| name(mapping, at, *is_caller, own_code)).peekable();
    while rest.peek().is_some() {
        let (mut addresses, mut bytes) = (Vec::new(), 0);
        while let Some(address) = rest.next_if(|_| bytes < PACKET_BYTES) {
            bytes += address.encoded_len();
            addresses.push(address);
        }
        let (path, build_id) =
            (path::to_bytes(&rooted(&mapping.path)), from_hex(&mapping.build_id));
        // The packet has no timestamp. With one, Perfetto would sort it among the samples, and
        // apply it only to the earlier ones.
        let packet = Packet {
            module_symbols: Some(ModuleSymbols { path, build_id, addresses }),
            extension: Some(Extension { symbol_detail, ..Extension::default() }),
            ..Packet::default()
        };
        packet.append_to(trace);
    }
}

fn name(
    mapping: &Mapping,
    location: &Location<'_>,
    is_caller: bool,
    own_code: &OwnCode,
) -> AddressSymbols {
    // The calls that record are inlined at the leaf, and Perfetto cannot be told to leave them out.
    let frames = location.lines().map(|line| (line.function, line.file));
    let own = if is_caller { 0 } else { own_code.count_at_leaf(frames) };
    let lines = location.stored_lines().skip(own).map(|line| Line {
        function: line.function.into(),
        file: line.file.into(),
        line: line.line.try_into().unwrap_or(0),
        system_name: line.system_name.into(),
    });
    let offset = location.address().wrapping_sub(mapping.start).wrapping_add(mapping.file_offset);
    AddressSymbols { relative_pc: Some(offset), lines: lines.collect() }
}

/// A mapping's path as Perfetto spells it.
pub(super) fn rooted(path: &str) -> String {
    format!("/{}", path.strip_prefix('/').unwrap_or(path))
}

pub(super) fn from_hex(text: &str) -> Vec<u8> {
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    text.as_bytes().chunks(2).filter_map(byte).collect()
}
