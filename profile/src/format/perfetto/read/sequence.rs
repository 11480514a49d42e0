//! Resolves the IDs that one sequence of packets has interned to entries of the profile that is
//! being made.

use foldhash::HashMap;

use super::modules::Modules;
use crate::format::perfetto::message::{self, Interned, InternedString};
use crate::profile::{Mapping, path, to_hex};

/// Linux's limit on a path. Without a limit a small trace could make a huge path, since a mapping
/// can repeat one long part any number of times.
const MAX_PATH_BYTES: usize = 4096;

/// Is told the length of each function name that is about to be copied, and may refuse it.
type MayCopy<'a> = &'a mut dyn FnMut(usize) -> bool;

#[derive(Default)]
pub(super) struct Sequence {
    /// The number of the sequence's kind in `Totals`.
    pub kind: Option<u32>,
    /// By ID, an index into `Totals::label_sets`.
    pub label_sets: HashMap<u64, u32>,
    pub payloads: HashMap<u64, Vec<u8>>,
    function_names: HashMap<u64, Vec<u8>>,
    build_ids: HashMap<u64, Vec<u8>>,
    paths: HashMap<u64, Vec<u8>>,
    /// By ID, an index into the profile's mappings. `None` for a mapping without a path.
    mappings: HashMap<u64, Option<u32>>,
    frames: HashMap<u64, message::Frame>,
    /// By frame ID, an index into the profile's locations. A frame moves here from `frames` when a
    /// callstack first uses it.
    locations: HashMap<u64, u32>,
    /// The frame IDs of callstacks that no sample has used yet. They are not resolved sooner,
    /// because other producers may define a callstack before its frames.
    callstacks: HashMap<u64, Vec<u64>>,
    /// By callstack ID, an index into the profile's stacks.
    stacks: HashMap<u64, u32>,
}

impl Sequence {
    /// Adds a packet's interned data. Returns about how much memory that took beyond the packet's
    /// size.
    pub fn intern(&mut self, interned: Interned, modules: &mut Modules) -> usize {
        let pairs = |strings: Vec<InternedString>| strings.into_iter().map(|s| (s.id, s.text));
        self.function_names.extend(pairs(interned.function_names));
        self.build_ids.extend(pairs(interned.build_ids));
        self.paths.extend(pairs(interned.mapping_paths));
        self.frames.extend(interned.frames.into_iter().map(|frame| (frame.id, frame)));
        self.callstacks.extend(interned.callstacks.into_iter().map(|at| (at.id, at.frames)));
        interned.mappings.iter().map(|mapping| self.add_mapping(mapping, modules)).sum()
    }

    fn add_mapping(&mut self, mapping: &message::Mapping, modules: &mut Modules) -> usize {
        let mut path = Vec::new();
        for part in mapping.path.iter().filter_map(|id| self.paths.get(id)) {
            if mapping.path.len() > 1 && !part.starts_with(b"/") {
                path.push(b'/');
            }
            path.extend(part.iter().take(MAX_PATH_BYTES.saturating_sub(path.len())));
        }
        let build_id = self.build_ids.get(&mapping.build_id).map_or(&[][..], |id| id);
        let build_id = to_hex(&build_id[..build_id.len().min(64)]);
        // `start_offset` is where the program begins inside an archive.
        let offset = mapping.exact_offset.wrapping_sub(mapping.start_offset);
        let index = (!path.is_empty()).then(|| {
            let found =
                Mapping::new(path::to_text(&path), mapping.start..mapping.end, offset, build_id);
            modules.add_mapping(found, mapping.load_bias)
        });
        self.mappings.insert(mapping.id, index);
        3 * path.len()
    }

    /// Returns the callstack's index among the profile's stacks. `None` if the callstack or one of
    /// its frames was never defined, or if `may_copy` refuses a name.
    pub fn stack(
        &mut self,
        callstack: u64,
        modules: &mut Modules,
        may_copy: MayCopy<'_>,
    ) -> Option<u32> {
        if let Some(&known) = self.stacks.get(&callstack) {
            return Some(known);
        }
        let frames = self.callstacks.remove(&callstack)?;
        let locations = frames.iter().rev().map(|&frame| self.location(frame, modules, may_copy));
        let locations = locations.collect::<Option<Vec<u32>>>()?;
        let stack = modules.profile.stacks.intern(&locations);
        self.stacks.insert(callstack, stack);
        Some(stack)
    }

    fn location(&mut self, id: u64, modules: &mut Modules, may_copy: MayCopy<'_>) -> Option<u32> {
        if let Some(&known) = self.locations.get(&id) {
            return Some(known);
        }
        let frame = self.frames.remove(&id)?;
        let mapping = self.mappings.get(&frame.mapping).copied().flatten();
        let name = self.function_names.get(&frame.function_name).map_or(&[][..], |name| name);
        if !may_copy(name.len()) {
            return None;
        }
        let location = modules.add_location(
            mapping,
            frame.relative_pc.unwrap_or(0),
            &String::from_utf8_lossy(name),
        );
        self.locations.insert(id, location);
        Some(location)
    }
}
