//! What one kind's sequence of packets has interned: stacks, their frames and mappings, label sets
//! and payloads. Each is defined in the packet that first uses it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::input::{Frames, Kind, Resolver};
use crate::LabelValue;
use crate::format::perfetto::message::{self, Interned, InternedString, Label, Packet};
use crate::format::perfetto::symbols::{AddressesByMapping, add_static_locks, from_hex};
use crate::profile::table::{Lists, Rows, Strings};
use crate::profile::{Mapping, path};
use crate::symbols::static_locks;

/// Payloads are often all different, so they have a small limit of their own. Otherwise they would
/// push the stacks out of the tables.
const PAYLOAD_BYTES: usize = 64 << 10;
/// A program may give its locks any number of names that look like a static's.
const MAX_STATIC_LOCKS: usize = 1 << 14;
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
    /// The file name and the offset of each static lock that a label has had.
    static_locks: BTreeSet<(String, u64)>,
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
        let Self { mappings, indexes, hasher, .. } = self;
        let wanted = file_part(mapping);
        let part_at = |&index: &u32| file_part(&mappings[index as usize]);
        let is_wanted = |index: &u32| part_at(index) == wanted;
        let entry = indexes
            .entry(hasher.hash_one(wanted), is_wanted, |index| hasher.hash_one(part_at(index)));
        let index = *entry.or_insert(mappings.len() as u32).get();
        if index as usize == mappings.len() {
            mappings.push(mapping.clone());
        }
        Placed { index, shift: mapping.start.wrapping_sub(mappings[index as usize].start) }
    }

    /// The `program` comes first, whether or not a stack is in it.
    pub fn take_addresses(&mut self, program: Option<Mapping>) -> AddressesByMapping {
        let without_addresses = |mapping| (mapping, BTreeMap::new());
        let mut seen = Vec::from_iter(self.mappings.iter().cloned().map(without_addresses));
        for ((mapping, address), is_caller) in std::mem::take(&mut self.addresses) {
            seen[mapping as usize].1.insert(address, is_caller);
        }
        let mut all = program.map(without_addresses).into_iter().chain(seen).collect();
        let locks = std::mem::take(&mut self.static_locks);
        add_static_locks(&mut all, locks.iter().map(|(file, at)| (&**file, *at)), |_, _| false);
        all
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

/// A frame that is an address, once the trace has it.
struct KnownFrame {
    id: u64,
    /// Whether `SeenMappings` has been told that it is a caller.
    is_caller: bool,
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
    /// The ID of each frame that is only a name, by its index in `names`.
    named_frames: HashMap<u32, u64>,
    /// By the ID of the mapping and the address.
    address_frames: HashMap<(u64, u64), KnownFrame>,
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
        seen: &mut SeenMappings,
        packet: &mut Packet,
    ) -> u32 {
        let set = self.label_words.intern(words);
        while set as usize >= self.label_sets.len() {
            self.define_labels(resolver, seen, packet);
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
    fn define_labels(
        &mut self,
        resolver: &mut dyn Resolver,
        seen: &mut SeenMappings,
        packet: &mut Packet,
    ) {
        let set = self.label_sets.len() as u32;
        let (words, mut labels) = (self.label_words.get(set), Vec::new());
        if !words.is_empty() {
            resolver.labels(words, &mut |crate::Label { key, value, unit }| {
                if let LabelValue::Text(text) = value
                    && let Some((file_name, offset)) = static_locks::parse(key, text)
                    && seen.static_locks.len() < MAX_STATIC_LOCKS
                {
                    seen.static_locks.insert((file_name.into(), offset));
                }
                let (text, number) = match value {
                    LabelValue::Text(text) => (Some(text.into()), None),
                    LabelValue::Number(number) => (None, Some(number)),
                };
                labels.push(Label { key: key.into(), text, number, unit: unit.into() });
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
        resolver.frames(words, &mut |next| match next {
            Frames::Name(name) => frames.push(self.intern_name(name, interned)),
            Frames::Addresses { addresses, mapping } => {
                self.intern_addresses(addresses, mapping, seen, interned, &mut frames);
            }
        });
        // A trace has the root first.
        frames.reverse();
        self.bytes += size_of_val(words) + 2 * ENTRY_BYTES;
        interned.callstacks.push(message::Callstack { id, frames });
    }

    /// Frames of both sorts are numbered together, from one.
    fn next_frame_id(&self) -> u64 {
        (self.named_frames.len() + self.address_frames.len() + 1) as u64
    }

    /// Returns the ID of the frame with this name, and defines it in `interned` if it is new.
    fn intern_name(&mut self, name: &str, interned: &mut Interned) -> u64 {
        let next_id = self.next_frame_id();
        let id = *self.named_frames.entry(self.names.intern(name)).or_insert(next_id);
        if id == next_id {
            self.bytes += ENTRY_BYTES;
            let mapping = self.intern_mapping(None, interned);
            interned.function_names.push(InternedString { id, text: name.into() });
            interned.frames.push(message::Frame {
                id,
                function_name: id,
                mapping,
                relative_pc: Some(0),
            });
        }
        id
    }

    /// Appends the IDs of the frames at these addresses to `stack`, and defines the new ones.
    fn intern_addresses(
        &mut self,
        addresses: &[u64],
        mapping: Option<&Mapping>,
        seen: &mut SeenMappings,
        interned: &mut Interned,
        stack: &mut Vec<u64>,
    ) {
        let placed = mapping.map(|mapping| seen.intern(mapping));
        let first_seen = placed.map(|placed| (placed, &seen.mappings[placed.index as usize]));
        let mapping_id = self.intern_mapping(first_seen, interned);
        // What to add to an address to get its offset in the file.
        let to_offset =
            mapping.map_or(0, |mapping| mapping.file_offset.wrapping_sub(mapping.start));
        for &address in addresses {
            let (next_id, is_caller) = (self.next_frame_id(), !stack.is_empty());
            let new = KnownFrame { id: next_id, is_caller };
            let frame = self.address_frames.entry((mapping_id, address)).or_insert(new);
            let (id, is_new) = (frame.id, frame.id == next_id);
            if is_new {
                self.bytes += ENTRY_BYTES;
                let relative_pc = Some(address.wrapping_add(to_offset));
                interned.frames.push(message::Frame {
                    id,
                    function_name: 0,
                    mapping: mapping_id,
                    relative_pc,
                });
            }
            if let Some(Placed { index, shift }) = placed
                && (is_new || (is_caller && !frame.is_caller))
            {
                frame.is_caller = is_caller;
                *seen.addresses.entry((index, address.wrapping_sub(shift))).or_default() |=
                    is_caller;
            }
            stack.push(id);
        }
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
