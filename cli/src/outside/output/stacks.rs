//! Gives each distinct stack and text a number, and tells the trace's writer what the numbers mean.

use stack_recorder::profile::{Label, Mapping};
use stack_recorder_profile::format::perfetto::{Frames, Resolver};
use stack_recorder_profile::internal::table::{Lists, Rows, Strings};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct MappingId(u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct StackId(pub(super) u32);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct TextId(pub(super) u32);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Frame {
    /// An address inside an instruction, and the mapping that holds it.
    Code(Option<MappingId>, u64),
    /// A name in brackets, which says why frames are missing.
    Note(&'static str),
}

#[derive(Default)]
pub struct Stacks {
    mappings: Rows<Mapping>,
    frames: Rows<Frame>,
    stacks: Lists<u32>,
    texts: Strings,
    scratch: Vec<u32>,
}

impl Stacks {
    pub fn add_mapping(&mut self, mapping: Mapping) -> MappingId {
        MappingId(self.mappings.intern(mapping))
    }

    pub fn mapping(&self, id: MappingId) -> &Mapping {
        self.mappings.get(id.0)
    }

    /// `frames` are leaf first.
    pub fn add(&mut self, frames: &[Frame]) -> StackId {
        self.scratch.clear();
        self.scratch.extend(frames.iter().map(|&frame| self.frames.intern(frame)));
        StackId(self.stacks.intern(&self.scratch))
    }

    /// A stack that is only a name in brackets.
    pub fn note(&mut self, note: &'static str) -> StackId {
        self.add(&[Frame::Note(note)])
    }

    pub fn add_text(&mut self, text: &str) -> TextId {
        TextId(self.texts.intern(text))
    }

    pub fn text(&self, id: TextId) -> &str {
        self.texts.get(id.0)
    }
}

/// A stack is its number, and a label is the numbers of its key and its text.
impl Resolver for Stacks {
    fn frames(&mut self, stack: &[u64], add: &mut dyn FnMut(Frames<'_>)) {
        for &frame in stack.iter().flat_map(|&id| self.stacks.get(id as u32)) {
            add(match self.frames.get(frame) {
                Frame::Note(name) => Frames::Name(name),
                Frame::Code(mapping, address) => Frames::Addresses {
                    addresses: std::slice::from_ref(address),
                    mapping: mapping.map(|id| self.mapping(id)),
                },
            });
        }
    }

    fn labels(&mut self, labels: &[u64], add: &mut dyn FnMut(Label<'_>)) {
        if let [key, text] = *labels {
            add(Label::text(self.texts.get(key as u32), self.texts.get(text as u32)));
        }
    }
}
