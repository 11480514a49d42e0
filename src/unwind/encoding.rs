//! Stacks as runs of words, which is how the buffers and the collector store, hash and compare them.
//!
//! A run lists a stack's frames, leaf first. A frame that the unwinder found is one word, a [`Frame`],
//! so a walk's output is a run as it stands. Any other frame is an entry of several words: a header,
//! whose high 16 bits are all ones as no module's ID is, and then its contents. Those entries come
//! before the unwinder's frames.
//!
//! | Entry | The header's argument | Contents |
//! |---|---|---|
//! | Name | The name's length | The name |
//! | Mapping | The path's length | Start, limit, file offset, the build ID's length, path, build ID |
//! | Address | How many words back its mapping's entry is, or zero | A 64-bit address |
//!
//! Text is padded to whole words. A mapping is not a frame: it comes once in a run, before the first
//! address that is in it.
//!
//! So a run carries its own names and mappings, and refers to no table that would have to grow or be
//! locked. They count against the memory limit of whatever stores the run, and are freed with it. Two
//! runs can be joined, and a run can be cut after any frame.
//!
//! Only the functions that say so may run in a signal handler.

use std::slice;

use super::{Frame, ModuleId};
use crate::profile::Mapping;

/// The leaf of values whose stack is not known. `decode` gives it for an empty run.
pub const LOST: &str = "[lost]";
/// The root of a stack that was cut short.
pub const TRUNCATED: &str = "[truncated]";

/// The most bytes of a name that are kept.
pub(crate) const MAX_NAME: usize = 1024;

/// The most words in a run that an [`Encoder`] makes. That is 1,024 addresses, which is the greatest
/// depth that a recorder keeps, and 8 KiB of names and mappings.
const MAX_WORDS: usize = 3072;

const NAME: u8 = 0;
const MAPPING: u8 = 1;
const ADDRESS: u8 = 2;

/// The first word of an entry.
#[derive(Clone, Copy)]
struct Header {
    tag: u8,
    /// How many words follow.
    len: u16,
    argument: u16,
}

impl Header {
    fn to_word(self) -> u64 {
        let Self { tag, len, argument } = self;
        0xffff << 48 | u64::from(tag) << 32 | u64::from(len) << 16 | u64::from(argument)
    }

    /// `None` if the word is a [`Frame`]. Any context.
    #[inline]
    fn from_word(word: u64) -> Option<Self> {
        // Bits 40 to 47 are zeros, which tells a header from `Frame::TRUNCATED`.
        (word >> 40 == 0xff_ff00).then_some(Self {
            tag: (word >> 32) as u8,
            len: (word >> 16) as u16,
            argument: word as u16,
        })
    }
}

fn write_bytes(bytes: &[u8], out: &mut Vec<u64>) {
    out.extend(bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_ne_bytes(word)
    }));
}

fn as_bytes(words: &[u64]) -> &[u8] {
    // SAFETY: words have no padding, and bytes need no alignment.
    unsafe { slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}

/// Builds a run of entries, from the leaf to the root.
#[derive(Default)]
pub(crate) struct Encoder<'a> {
    words: Vec<u64>,
    /// The mappings so far, each with the position of its entry.
    mappings: Vec<(&'a Mapping, usize)>,
    /// Whether a frame did not fit. Later ones are then left out too.
    is_full: bool,
}

impl<'a> Encoder<'a> {
    /// Adds a frame that is only a name, cut to [`MAX_NAME`] bytes at a whole character.
    pub fn add_name(&mut self, name: &str) {
        let name = (0..=MAX_NAME.min(name.len())).rev().find_map(|end| name.get(..end));
        let name = name.unwrap_or_default();
        self.add_entry(NAME, name.len(), &[], &[name]);
    }

    pub fn add_address(&mut self, address: u64, mapping: Option<&'a Mapping>) {
        let position = mapping.map(|mapping| self.position_of(mapping));
        let distance = position.map_or(0, |position| self.words.len() - position);
        self.add_entry(ADDRESS, distance, &[address], &[]);
    }

    /// The position of the mapping's entry, which is added if it is new.
    fn position_of(&mut self, mapping: &'a Mapping) -> usize {
        let is_same = |known: &Mapping| std::ptr::eq(known, mapping) || known == mapping;
        if let Some(&(_, position)) = self.mappings.iter().rfind(|(known, _)| is_same(known)) {
            return position;
        }
        let position = self.words.len();
        let Mapping { start, limit, file_offset, ref path, ref build_id, .. } = *mapping;
        let numbers = [start, limit, file_offset, build_id.len() as u64];
        self.add_entry(MAPPING, path.len(), &numbers, &[path, build_id]);
        self.mappings.push((mapping, position));
        position
    }

    fn add_entry(&mut self, tag: u8, argument: usize, numbers: &[u64], texts: &[&str]) {
        let len = numbers.len() + texts.iter().map(|text| text.len().div_ceil(8)).sum::<usize>();
        self.is_full |= self.words.len() + 1 + len > MAX_WORDS;
        if !self.is_full {
            // Both fit in 16 bits, since neither is more than the run's length in bytes.
            self.words.push(Header { tag, len: len as u16, argument: argument as u16 }.to_word());
            self.words.extend(numbers);
            texts.iter().for_each(|text| write_bytes(text.as_bytes(), &mut self.words));
        }
    }

    /// Whether further frames would be left out.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// The run, which ends in [`Frame::TRUNCATED`] if a frame was left out.
    pub fn finish(mut self) -> Vec<u64> {
        self.words.extend(self.is_full.then_some(Frame::TRUNCATED.to_bits()));
        self.words
    }
}

/// The run of one frame that is only a name.
pub(crate) fn named_frame(name: &str) -> Vec<u64> {
    let mut encoder = Encoder::default();
    encoder.add_name(name);
    encoder.finish()
}

/// The run of one frame that is only a name, of which 32 bytes are kept. Any context.
#[cfg(tuned)]
pub(crate) fn short_name(name: &str) -> [u64; 5] {
    let mut text = [[0; 8]; 4];
    let length = name.len().min(size_of_val(&text));
    text.as_flattened_mut()[..length].copy_from_slice(&name.as_bytes()[..length]);
    let [a, b, c, d] = text.map(u64::from_ne_bytes);
    [Header { tag: NAME, len: 4, argument: length as u16 }.to_word(), a, b, c, d]
}

/// Splits a run into the entries at its leaf and the frames that the unwinder found. Any context.
#[inline]
pub(crate) fn split(words: &[u64]) -> (&[u64], &[Frame]) {
    let mut end = 0;
    while let Some(header) = words.get(end).copied().and_then(Header::from_word) {
        end += 1 + usize::from(header.len);
    }
    let (entries, unwound) = words.split_at_checked(end).unwrap_or((words, &[]));
    (entries, Frame::from_words(unwound))
}

/// The part of a run that comes before its address number `depth`, or `None` if it has no more than
/// `depth` addresses. Frames that are only names do not count.
pub(crate) fn cut(words: &[u64], mut depth: usize) -> Option<&[u64]> {
    let mut end = 0;
    while let Some(header) = Header::from_word(*words.get(end)?) {
        if header.tag == ADDRESS {
            let Some(left) = depth.checked_sub(1) else { return Some(&words[..end]) };
            depth = left;
        }
        end += 1 + usize::from(header.len);
    }
    (words.len() - end > depth).then(|| &words[..end + depth])
}

/// One frame of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum DecodedFrame<'a> {
    Name(&'a str),
    /// An address to look up, and the module that it is in, if that is known.
    Address(u64, Option<ModuleRef<'a>>),
}

impl From<Frame> for DecodedFrame<'_> {
    fn from(frame: Frame) -> Self {
        match frame {
            Frame::TRUNCATED => Self::Name(TRUNCATED),
            _ => {
                let generated = || frame.version().map(ModuleRef::Generated);
                Self::Address(
                    frame.address(),
                    frame.module().map(ModuleRef::Own).or_else(generated),
                )
            }
        }
    }
}

/// The module that an address is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum ModuleRef<'a> {
    /// One that the unwinder found in this process.
    Own(ModuleId),
    /// The code that this process has generated, in this [version](Frame::with_version).
    Generated(u32),
    /// One that the maker of the stack described.
    Described(MappingEntry<'a>),
}

/// A mapping's entry in a run. Entries of equal mappings are equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) struct MappingEntry<'a> {
    path_len: u16,
    contents: &'a [u64],
}

impl MappingEntry<'_> {
    pub fn to_mapping(self) -> Option<Mapping> {
        let (&[start, limit, offset, build_id_len], texts) = self.contents.split_first_chunk()?;
        let (path, build_id) = texts.split_at_checked(usize::from(self.path_len).div_ceil(8))?;
        let (path, build_id) =
            (text(path, self.path_len.into())?, text(build_id, build_id_len as usize)?);
        Some(Mapping::new(path, start..limit, offset, build_id))
    }
}

fn text(words: &[u64], len: usize) -> Option<&str> {
    str::from_utf8(as_bytes(words).get(..len)?).ok()
}

/// The header and the contents of the entry at this position, or `None` if a [`Frame`] is there.
fn entry_at(words: &[u64], position: usize) -> Option<(Header, &[u64])> {
    let (&first, rest) = words.get(position..)?.split_first()?;
    let header = Header::from_word(first)?;
    Some((header, rest.get(..header.len.into())?))
}

/// The frames of a run, leaf first. There is always one: an empty run gives `[lost]`.
pub(crate) fn decode(words: &[u64]) -> impl Iterator<Item = DecodedFrame<'_>> {
    let mut next = 0;
    let frames = std::iter::from_fn(move || {
        loop {
            let position = next;
            let Some((header, contents)) = entry_at(words, position) else {
                next += 1;
                return Some(Frame::from_bits(*words.get(position)?).into());
            };
            next += 1 + contents.len();
            let argument = usize::from(header.argument);
            match header.tag {
                NAME => return Some(DecodedFrame::Name(text(contents, argument)?)),
                ADDRESS if argument == 0 => return Some(DecodedFrame::Address(contents[0], None)),
                ADDRESS => {
                    let (mapping, described) = entry_at(words, position - argument)?;
                    let entry = MappingEntry { path_len: mapping.argument, contents: described };
                    let module = Some(ModuleRef::Described(entry));
                    return Some(DecodedFrame::Address(contents[0], module));
                }
                _ => {}
            }
        }
    });
    words.is_empty().then_some(DecodedFrame::Name(LOST)).into_iter().chain(frames)
}
