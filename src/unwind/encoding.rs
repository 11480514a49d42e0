//! Stacks as runs of words, which is how the buffers and the collector store, hash and compare them.
//!
//! A run lists a stack's frames, leaf first. A frame that the unwinder found is one word, a [`Frame`],
//! so a walk's output is a run as it stands. Any other frame is an entry of several words: a header,
//! whose high 16 bits are all ones as no module's ID is, and then its contents. Those entries come
//! before the unwinder's frames.
//!
//! | Entry | The header's argument | Contents |
//! |---|---|---|
//! | Name | The name's length | The name, padded to whole words |
//!
//! A run carries its own text, and refers to no table that would have to grow or be locked. So the
//! text counts against the memory limit of whatever stores the run, and is freed with it.
//!
//! Only the functions that say so may run in a signal handler.

use std::slice;

use super::{Frame, ModuleId};

/// The leaf of values whose stack is not known. [`decode`] gives it for an empty run.
const LOST: &str = "[lost]";
/// The name of [`Frame::TRUNCATED`].
const TRUNCATED: &str = "[truncated]";

/// The most bytes of a name that are kept.
pub(crate) const MAX_NAME: usize = 1024;

const NAME: u8 = 0;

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

/// Encodes a frame that is only a name, cut to [`MAX_NAME`] bytes at a whole character.
pub(crate) fn named_frame(name: &str) -> Vec<u64> {
    let name = (0..=MAX_NAME.min(name.len())).rev().find_map(|end| name.get(..end));
    let name = name.unwrap_or_default().as_bytes();
    let len = name.len().div_ceil(8);
    let mut words = Vec::with_capacity(1 + len);
    words.push(Header { tag: NAME, len: len as u16, argument: name.len() as u16 }.to_word());
    write_bytes(name, &mut words);
    words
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

/// The part of a run that has its first `depth` addresses, or `None` if it has no more than that.
/// Frames that are only names do not count.
pub(crate) fn cut(words: &[u64], depth: usize) -> Option<&[u64]> {
    let (entries, unwound) = split(words);
    (unwound.len() > depth).then(|| &words[..entries.len() + depth])
}

/// One frame of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum DecodedFrame<'a> {
    Name(&'a str),
    /// An address to look up, and the module that it is in, if that is known.
    Address(u64, Option<ModuleId>),
}

/// The frames of a run, leaf first. There is always one: an empty run gives `[lost]`.
pub(crate) fn decode(mut words: &[u64]) -> impl Iterator<Item = DecodedFrame<'_>> {
    let lost = words.is_empty().then_some(DecodedFrame::Name(LOST));
    lost.into_iter().chain(std::iter::from_fn(move || {
        let word = *words.split_off_first()?;
        let Some(header) = Header::from_word(word) else {
            return Some(match Frame::from_bits(word) {
                Frame::TRUNCATED => DecodedFrame::Name(TRUNCATED),
                frame => DecodedFrame::Address(frame.address(), frame.module()),
            });
        };
        let contents = as_bytes(words.split_off(..header.len.into())?);
        Some(DecodedFrame::Name(str::from_utf8(contents.get(..header.argument.into())?).ok()?))
    }))
}
