//! What one kind's sequence of packets has interned: stacks, their frames and modules, label sets
//! and payloads. Each is defined in the packet that first uses it.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::collect::mapping_of;
use crate::format::perfetto::message::{self, Extension, Interned, InternedString, Label, Packet};
use crate::format::perfetto::{Addresses, span_title};
use crate::labels::encoding::{Decoded, Value};
use crate::profile::table::{Lists, Rows, Strings};
use crate::unwind::encoding::{self, DecodedFrame};
use crate::unwind::{ModuleId, modules};

/// Payloads are often all different, so they are forgotten sooner than the rest, and by themselves.
const PAYLOAD_BYTES: usize = 64 << 10;
/// An entry's place in a list and in its index.
const ENTRY_BYTES: usize = 32;

/// Every frame in a module that the trace has had, and whether it was ever a caller. This is never
/// forgotten, but the size of the code bounds it.
#[derive(Default)]
pub(super) struct SeenFrames(HashMap<(ModuleId, u64), bool>);

impl SeenFrames {
    pub fn into_addresses(self) -> Addresses {
        let mut modules = BTreeMap::<_, BTreeMap<_, _>>::new();
        let program = modules::main_program();
        modules.extend(program.map(|id| ((false, id), BTreeMap::new())));
        for ((id, address), is_caller) in self.0 {
            modules.entry((Some(id) != program, id)).or_default().insert(address, is_caller);
        }
        let describe = |((_, id), addresses)| Some((mapping_of(id)?, addresses));
        Addresses(modules.into_iter().filter_map(describe).collect())
    }
}

/// A run of label words, decoded.
#[derive(Default)]
pub(super) struct LabelSet {
    /// Zero if it has no labels.
    id: u64,
    pub labels: Vec<Label>,
}

impl LabelSet {
    /// What a timeline calls a span or an instant of this kind.
    pub fn title(&self, kind: &str) -> Vec<u8> {
        let label = |key: &str| self.labels.iter().find(|label| label.key == key.as_bytes());
        span_title(kind, |key| str::from_utf8(label(key)?.text.as_deref()?).ok()).into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum FrameKey {
    Address(u64, Option<ModuleId>),
    Name(u32),
}

/// A table's numbers count from zero, and a trace's IDs from one.
#[derive(Default)]
pub(super) struct Tables {
    stacks: Lists<u64>,
    label_words: Lists<u64>,
    /// For each list of `label_words`.
    label_sets: Vec<LabelSet>,
    names: Strings,
    callstacks: Rows<u32>,
    frames: Rows<FrameKey>,
    mappings: Rows<Option<ModuleId>>,
    payloads: Lists<u8>,
    payload_bytes: usize,
    /// About how much memory this takes, without the payloads.
    pub bytes: usize,
}

impl Tables {
    /// Puts the IDs of a stack and its labels in a sample's packet. Gives the labels' number.
    pub fn refer_to(
        &mut self,
        (frames, labels): (&[u64], &[u64]),
        seen: &mut SeenFrames,
        packet: &mut Packet,
    ) -> u32 {
        let set = self.label_words.intern(labels);
        while set as usize >= self.label_sets.len() {
            self.define_labels(packet);
        }
        let LabelSet { id, .. } = self.label_sets[set as usize];
        if id != 0 {
            extension(packet).labels = id;
        }
        let known = self.callstacks.len();
        let callstack = self.callstacks.intern(self.stacks.intern(frames));
        if callstack == known {
            self.define_callstack(callstack, frames, seen, packet);
        }
        packet.sample.get_or_insert_default().callstack = u64::from(callstack) + 1;
        set
    }

    pub fn label_set(&self, set: u32) -> &LabelSet {
        &self.label_sets[set as usize]
    }

    pub fn refer_to_payload(&mut self, payload: &[u8], packet: &mut Packet) {
        if self.payload_bytes > PAYLOAD_BYTES {
            (self.payloads, self.payload_bytes) = Default::default();
        }
        let known = self.payloads.len();
        let id = u64::from(self.payloads.intern(payload));
        extension(packet).payload = id;
        if id == u64::from(known) {
            self.payload_bytes += payload.len() + ENTRY_BYTES;
            extension(packet).new_payload = Some(InternedString { id, text: payload.into() });
        }
    }

    /// Decodes the first run of words that has no label set yet.
    fn define_labels(&mut self, packet: &mut Packet) {
        let set = self.label_sets.len() as u32;
        let words = self.label_words.get(set);
        let Decoded { labels } = Decoded::new(words);
        self.bytes += 3 * size_of_val(words) + labels.len() * size_of::<Label>() + 3 * ENTRY_BYTES;
        let label = |(key, value): (String, Value)| match value {
            Value::Text(text) => Label { key: key.into(), text: Some(text.into()), number: None },
            Value::Number(number) => Label { key: key.into(), text: None, number: Some(number) },
        };
        let labels: Vec<Label> = labels.into_iter().map(label).collect();
        let id = if labels.is_empty() { 0 } else { set.into() };
        if id != 0 {
            extension(packet).new_labels = Some(message::LabelSet { id, labels: labels.clone() });
        }
        self.label_sets.push(LabelSet { id, labels });
    }

    fn define_callstack(
        &mut self,
        callstack: u32,
        frames: &[u64],
        seen: &mut SeenFrames,
        packet: &mut Packet,
    ) {
        let mut keys = Vec::with_capacity(frames.len());
        for (depth, frame) in encoding::decode(frames).enumerate() {
            keys.push(match frame {
                DecodedFrame::Name(name) => FrameKey::Name(self.names.intern(name)),
                DecodedFrame::Address(address, module) => {
                    if let Some(module) = module {
                        *seen.0.entry((module, address)).or_default() |= depth > 0;
                    }
                    FrameKey::Address(address, module)
                }
            });
        }
        keys.reverse();
        self.bytes += size_of_val(frames) + 2 * ENTRY_BYTES;
        let interned = packet.interned.get_or_insert_default();
        let frames = keys.into_iter().map(|key| self.frame(key, interned)).collect();
        interned.callstacks.push(message::Callstack { id: u64::from(callstack) + 1, frames });
    }

    fn frame(&mut self, key: FrameKey, interned: &mut Interned) -> u64 {
        let known = self.frames.len();
        let id = u64::from(self.frames.intern(key)) + 1;
        if id <= known.into() {
            return id;
        }
        self.bytes += ENTRY_BYTES;
        let (function_name, module, relative_pc) = match key {
            FrameKey::Name(name) => {
                interned
                    .function_names
                    .push(InternedString { id, text: self.names.get(name).into() });
                (id, None, 0)
            }
            FrameKey::Address(address, module) => {
                match module.and_then(|id| Some((id, modules::get(id)?))) {
                    Some((id, at)) => {
                        let offset = address.wrapping_sub(at.start);
                        (0, Some(id), offset.wrapping_add(at.file_offset))
                    }
                    None => (0, None, address),
                }
            }
        };
        let (mapping, relative_pc) = (self.mapping(module, interned), Some(relative_pc));
        interned.frames.push(message::Frame { id, function_name, mapping, relative_pc });
        id
    }

    /// Perfetto wants a mapping for every frame, so those in no module share an empty one.
    fn mapping(&mut self, module: Option<ModuleId>, interned: &mut Interned) -> u64 {
        let known = self.mappings.len();
        let id = u64::from(self.mappings.intern(module)) + 1;
        if id > known.into() {
            let mut mapping = message::Mapping { id, build_id: id, ..Default::default() };
            let mut build_id = Vec::new();
            if let Some(module) = module.and_then(modules::get) {
                let text = module.path_bytes().into();
                interned.mapping_paths.push(InternedString { id, text });
                (mapping.start, mapping.end) = (module.start, module.limit);
                (mapping.path, mapping.exact_offset) = (vec![id], module.file_offset);
                build_id.clone_from(&module.build_id);
            }
            interned.build_ids.push(InternedString { id, text: build_id });
            interned.mappings.push(mapping);
        }
        id
    }
}

pub(super) fn extension(packet: &mut Packet) -> &mut Extension {
    packet.extension.get_or_insert_default()
}
