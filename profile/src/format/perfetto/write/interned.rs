//! What one kind's sequence of packets has interned: stacks, their frames and mappings, label sets
//! and payloads. Each is defined in the packet that first uses it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::input::{Frame, Kind, Resolver};
use crate::LabelValue;
use crate::format::perfetto::message::{self, Interned, InternedString, Label, Packet};
use crate::format::perfetto::symbols::{AddressesByMapping, from_hex};
use crate::profile::table::{Lists, Rows, Strings};
use crate::profile::{Mapping, path};

/// Payloads are often all different, so they have a small limit of their own. Otherwise they would
/// push the stacks out of the tables.
const PAYLOAD_BYTES: usize = 64 << 10;
/// What an entry costs in a table and in that table's index, apart from its content.
const ENTRY_BYTES: usize = 32;

/// Every file that a stack has used, and the addresses in it. Unlike [`Tables`] this is never dropped
/// to save memory. The size of the code bounds it, because a file that many processes map, each at its
/// own address, is kept once.
#[derive(Default)]
pub(super) struct SeenMappings {
    /// Each at the address where it was first seen.
    mappings: Vec<Mapping>,
    /// The index of each of `mappings`, by the hash of its [`file_part`].
    indexes: HashTable<u32>,
    hasher: RandomState,
    /// By mapping and an address in it, whether that address was ever a caller rather than a leaf.
    addresses: HashMap<(u32, u64), bool>,
    /// The last mapping that was looked up. The next frame is usually in the same one.
    last: u32,
}

/// One of `SeenMappings::mappings`, at the address where some process has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Placed {
    index: u32,
    /// What to add to the addresses of that first mapping to get this process's.
    shift: u64,
}

/// What a mapping holds, wherever it is mapped: an offset and a length in a file.
fn file_part(mapping: &Mapping) -> (u64, u64, &str, &str) {
    let length = mapping.limit.wrapping_sub(mapping.start);
    (mapping.file_offset, length, &mapping.path, &mapping.build_id)
}

impl SeenMappings {
    fn intern(&mut self, mapping: &Mapping) -> Placed {
        let Self { mappings, indexes, hasher, last, .. } = self;
        let wanted = file_part(mapping);
        if mappings.get(*last as usize).is_none_or(|last| file_part(last) != wanted) {
            let part_at = |&index: &u32| file_part(&mappings[index as usize]);
            let is_wanted = |index: &u32| part_at(index) == wanted;
            let entry = indexes
                .entry(hasher.hash_one(wanted), is_wanted, |index| hasher.hash_one(part_at(index)));
            *last = *entry.or_insert(mappings.len() as u32).get();
            if *last as usize == mappings.len() {
                mappings.push(mapping.clone());
            }
        }
        let shift = mapping.start.wrapping_sub(self.mappings[self.last as usize].start);
        Placed { index: self.last, shift }
    }

    /// The `program` comes first, whether or not a stack is in it.
    pub fn take_addresses(&mut self, program: Option<Mapping>) -> AddressesByMapping {
        let without_addresses = |mapping| (mapping, BTreeMap::new());
        let mut seen = Vec::from_iter(self.mappings.iter().cloned().map(without_addresses));
        for ((mapping, address), is_caller) in std::mem::take(&mut self.addresses) {
            seen[mapping as usize].1.insert(address, is_caller);
        }
        program.map(without_addresses).into_iter().chain(seen).collect()
    }
}

/// The labels of a sample, resolved.
pub(super) struct LabelSet {
    /// Its ID in the trace, or zero if it has no labels.
    id: u64,
    pub labels: Vec<Label>,
}

impl LabelSet {
    /// The title of a slice or an instant that has these labels.
    pub fn title(&self, kind: &Kind) -> Vec<u8> {
        let label = |key: &str| self.labels.iter().find(|label| label.key == key.as_bytes());
        let text_of = |key: &str| str::from_utf8(label(key)?.text.as_deref()?).ok();
        kind.timeline.title(&kind.name, text_of).into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FrameKey {
    Address {
        address: u64,
        mapping: Option<Placed>,
    },
    /// An index into `Tables::names`.
    Name(u32),
}

/// A table numbers its entries from zero, and the IDs in a trace are those numbers plus one. Label
/// sets and payloads are the exception: number zero is the empty one, which needs no ID.
#[derive(Default)]
pub(super) struct Tables {
    stacks: Lists<u64>,
    /// The empty stack has the number zero from the start, so `stacks` cannot tell if it is new.
    has_empty_stack: bool,
    label_words: Lists<u64>,
    /// One for each list in `label_words`.
    label_sets: Vec<LabelSet>,
    names: Strings,
    frames: Rows<FrameKey>,
    /// For each of `frames`, whether `SeenMappings` has been told that it is a caller.
    is_known_caller: Vec<bool>,
    mappings: Rows<Option<Placed>>,
    payloads: Lists<u8>,
    payload_bytes: usize,
    /// About how much memory the tables take, without the payloads.
    pub bytes: usize,
}

impl Tables {
    /// Puts the ID of the labels in a sample's packet, and their definition if they are new. Returns
    /// their number for [`label_set`](Self::label_set).
    pub fn intern_labels(
        &mut self,
        words: &[u64],
        resolver: &mut dyn Resolver,
        packet: &mut Packet,
    ) -> u32 {
        let set = self.label_words.intern(words);
        while set as usize >= self.label_sets.len() {
            self.define_labels(resolver, packet);
        }
        if let id @ 1.. = self.label_sets[set as usize].id {
            packet.extension_mut().labels = id;
        }
        set
    }

    pub fn label_set(&self, set: u32) -> &LabelSet {
        &self.label_sets[set as usize]
    }

    /// Returns the ID of the stack, and defines it in the packet if it is new.
    pub fn intern_stack(
        &mut self,
        words: &[u64],
        resolver: &mut dyn Resolver,
        seen: &mut SeenMappings,
        packet: &mut Packet,
    ) -> u64 {
        let known = self.stacks.len();
        let number = self.stacks.intern(words);
        let id = u64::from(number) + 1;
        if number == known || (number == 0 && !std::mem::replace(&mut self.has_empty_stack, true)) {
            self.define_stack(id, words, resolver, seen, packet.interned.get_or_insert_default());
        }
        id
    }

    /// Puts the ID of the payload in a sample's packet, and its bytes if they are new.
    pub fn intern_payload(&mut self, payload: &[u8], packet: &mut Packet) {
        if self.payload_bytes > PAYLOAD_BYTES {
            (self.payloads, self.payload_bytes) = Default::default();
        }
        let known = self.payloads.len();
        let id = u64::from(self.payloads.intern(payload));
        packet.extension_mut().payload = id;
        if id == u64::from(known) {
            self.payload_bytes += payload.len() + ENTRY_BYTES;
            packet.extension_mut().new_payload = Some(InternedString { id, text: payload.into() });
        }
    }

    /// Resolves the first list in `label_words` that has no label set yet.
    #[cold]
    fn define_labels(&mut self, resolver: &mut dyn Resolver, packet: &mut Packet) {
        let set = self.label_sets.len() as u32;
        let (words, mut labels) = (self.label_words.get(set), Vec::new());
        if !words.is_empty() {
            resolver.labels(words, &mut |key, value| {
                let (text, number) = match value {
                    LabelValue::Text(text) => (Some(text.into()), None),
                    LabelValue::Number(number) => (None, Some(number)),
                };
                labels.push(Label { key: key.into(), text, number });
            });
        }
        self.bytes += 3 * size_of_val(words) + labels.len() * size_of::<Label>() + 3 * ENTRY_BYTES;
        let id = if labels.is_empty() { 0 } else { set.into() };
        if id != 0 {
            packet.extension_mut().new_labels =
                Some(message::LabelSet { id, labels: labels.clone() });
        }
        labels.shrink_to_fit();
        self.label_sets.push(LabelSet { id, labels });
    }

    #[cold]
    fn define_stack(
        &mut self,
        id: u64,
        words: &[u64],
        resolver: &mut dyn Resolver,
        seen: &mut SeenMappings,
        interned: &mut Interned,
    ) {
        let mut frames = Vec::with_capacity(words.len());
        resolver.frames(words, &mut |frame| {
            let key = match frame {
                Frame::Name(name) => FrameKey::Name(self.names.intern(name)),
                Frame::Address { address, mapping } => {
                    FrameKey::Address { address, mapping: mapping.map(|it| seen.intern(it)) }
                }
            };
            frames.push(self.intern_frame(key, !frames.is_empty(), seen, interned));
        });
        // A trace has the root first.
        frames.reverse();
        self.bytes += size_of_val(words) + 2 * ENTRY_BYTES;
        interned.callstacks.push(message::Callstack { id, frames });
    }

    /// Returns the ID of the frame, and defines it in `interned` if it is new.
    fn intern_frame(
        &mut self,
        key: FrameKey,
        is_caller: bool,
        seen: &mut SeenMappings,
        interned: &mut Interned,
    ) -> u64 {
        let number = self.frames.intern(key) as usize;
        let (id, is_new) = (number as u64 + 1, number == self.is_known_caller.len());
        if is_new {
            self.is_known_caller.push(false);
            self.define_frame(id, key, seen, interned);
        }
        if let FrameKey::Address { address, mapping: Some(mapping) } = key
            && (is_new || (is_caller && !self.is_known_caller[number]))
        {
            self.is_known_caller[number] = is_caller;
            let first = (mapping.index, address.wrapping_sub(mapping.shift));
            *seen.addresses.entry(first).or_default() |= is_caller;
        }
        id
    }

    fn define_frame(
        &mut self,
        id: u64,
        key: FrameKey,
        seen: &SeenMappings,
        interned: &mut Interned,
    ) {
        self.bytes += ENTRY_BYTES;
        let (function_name, mapping, relative_pc) = match key {
            FrameKey::Name(name) => {
                let text = self.names.get(name).into();
                interned.function_names.push(InternedString { id, text });
                (id, None, 0)
            }
            FrameKey::Address { address, mapping: Some(placed) } => {
                let mapping = &seen.mappings[placed.index as usize];
                let offset = address.wrapping_sub(mapping.start.wrapping_add(placed.shift));
                (0, Some((placed, mapping)), offset.wrapping_add(mapping.file_offset))
            }
            FrameKey::Address { address, mapping: None } => (0, None, address),
        };
        let (mapping, relative_pc) = (self.intern_mapping(mapping, interned), Some(relative_pc));
        interned.frames.push(message::Frame { id, function_name, mapping, relative_pc });
    }

    /// Perfetto needs a mapping for every frame, so the frames that have none share an empty one.
    fn intern_mapping(
        &mut self,
        mapping: Option<(Placed, &Mapping)>,
        interned: &mut Interned,
    ) -> u64 {
        let known = self.mappings.len();
        let id = u64::from(self.mappings.intern(mapping.map(|(placed, _)| placed))) + 1;
        if id > known.into() {
            let mut encoded = message::Mapping { id, build_id: id, ..Default::default() };
            let mut build_id = Vec::new();
            if let Some((Placed { shift, .. }, mapping)) = mapping {
                let text = path::to_bytes(&mapping.path);
                interned.mapping_paths.push(InternedString { id, text });
                encoded.start = mapping.start.wrapping_add(shift);
                encoded.end = mapping.limit.wrapping_add(shift);
                (encoded.path, encoded.exact_offset) = (vec![id], mapping.file_offset);
                build_id = from_hex(&mapping.build_id);
            }
            interned.build_ids.push(InternedString { id, text: build_id });
            interned.mappings.push(encoded);
        }
        id
    }
}
