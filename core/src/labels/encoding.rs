//! Labels as a run of words, which can be copied into a buffer in any context.
//!
//! An entry is a header word (its type, then the lengths of its key and its value), the key, and
//! the value, each padded to whole words. Runs are joined by writing one after the other, and of
//! two entries with one key the later counts.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::LabelValue;

const MAX_KEY: usize = 128;
const MAX_VALUE: usize = 1024;

const TEXT: u64 = 0;
const NUMBER: u64 = 1;
const SKIPPED: u64 = 2;
const NANOSECONDS: u64 = 3;

/// Makes a decoder pass over the next word. `LabelStack` writes it before each of its hashes.
pub(super) const SKIP_ONE_WORD: u64 = header(SKIPPED, 0, 8);

/// How often a label was cut or left out for its size, since the process began.
pub static OVERSIZED: AtomicU64 = AtomicU64::new(0);

/// Adds one to [`OVERSIZED`]. Any context.
#[cold]
pub fn count_oversized() {
    OVERSIZED.fetch_add(1, Relaxed);
}

const fn header(tag: u64, key_len: usize, value_len: usize) -> u64 {
    tag | (key_len as u64) << 16 | (value_len as u64) << 32
}

/// The first `limit` bytes of the text, or fewer to end on a whole character. Any context.
pub fn prefix(text: &str, limit: usize) -> &str {
    let mut ends = (0..=limit.min(text.len())).rev();
    ends.find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Any context.
fn cut(text: &str, limit: usize) -> &[u8] {
    prefix(text, limit).as_bytes()
}

/// Gives `out` the header, the key and the value of one entry. Any context.
fn write_entry(tag: u64, key: &[u8], value: &[u8], out: &mut dyn FnMut(u64)) {
    out(header(tag, key.len(), value.len()));
    for bytes in key.chunks(8).chain(value.chunks(8)) {
        out(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
}

/// Whether [`write_label`] keeps all of the label. Any context.
#[inline]
pub(super) fn fits(key: &str, value: LabelValue<'_>) -> bool {
    key.len() <= MAX_KEY && !matches!(value, LabelValue::Text(text) if text.len() > MAX_VALUE)
}

/// Counts the label in [`OVERSIZED`] if [`write_label`] would cut it. Any context.
#[inline]
pub fn count_if_oversized(key: &str, value: LabelValue<'_>) {
    if !fits(key, value) {
        count_oversized();
    }
}

/// Gives the words of one label to `out`, with its key and text cut to their limits. Any context.
pub fn write_label(key: &str, value: LabelValue<'_>, out: &mut dyn FnMut(u64)) {
    let key = cut(key, MAX_KEY);
    match value {
        LabelValue::Text(text) => write_entry(TEXT, key, cut(text, MAX_VALUE), out),
        LabelValue::Number(number) => write_entry(NUMBER, key, &number.to_le_bytes(), out),
    }
}

/// As [`write_label`], for a number whose unit is nanoseconds. Any context.
pub fn write_nanoseconds(key: &str, nanoseconds: u64, out: &mut dyn FnMut(u64)) {
    write_entry(NANOSECONDS, cut(key, MAX_KEY), &nanoseconds.to_le_bytes(), out);
}

/// Takes out the entries that a new label with this key would override.
pub(super) fn remove_label(key: &str, words: &mut Vec<u64>) {
    let (key, mut at) = (cut(key, MAX_KEY), 0);
    while let Some(&header) = words.get(at) {
        let [key_len, value_len] = [16, 32].map(|shift| usize::from((header >> shift) as u16));
        let end = words.len().min(at + 1 + key_len.div_ceil(8) + value_len.div_ceil(8));
        let entry_key = words[at + 1..end].iter().flat_map(|word| word.to_le_bytes()).take(key_len);
        if header & 0xffff != SKIPPED && entry_key.eq(key.iter().copied()) {
            words.drain(at..end);
        } else {
            at = end;
        }
    }
}

/// A label's value, owned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// Text.
    Text(String),
    /// A number.
    Number(i64),
    /// A number that has a unit.
    Nanoseconds(i64),
}

impl Value {
    /// The value, borrowed.
    pub fn borrow(&self) -> LabelValue<'_> {
        match self {
            Self::Text(text) => LabelValue::Text(text),
            Self::Number(number) | Self::Nanoseconds(number) => LabelValue::Number(*number),
        }
    }
}

/// The labels that a run of words encodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Decoded {
    /// Sorted by key, each key once.
    pub labels: Vec<(String, Value)>,
}

impl Decoded {
    /// Decodes entries up to the first that is incomplete.
    pub fn new(mut words: &[u64]) -> Self {
        fn text(words: &mut &[u64], len: u16) -> Option<String> {
            let padded = words.split_off(..usize::from(len).div_ceil(8))?;
            let bytes = padded.iter().flat_map(|word| word.to_le_bytes());
            String::from_utf8(bytes.take(len.into()).collect()).ok()
        }
        let mut decoded = Self::default();
        let mut next_entry = || {
            let header = *words.split_off_first()?;
            let (key, value_len) =
                (text(&mut words, (header >> 16) as u16)?, (header >> 32) as u16);
            match header & 0xffff {
                TEXT => decoded.set(key, Value::Text(text(&mut words, value_len)?)),
                NUMBER => decoded.set(key, Value::Number(*words.split_off_first()? as i64)),
                NANOSECONDS => {
                    decoded.set(key, Value::Nanoseconds(*words.split_off_first()? as i64))
                }
                _ => _ = words.split_off_first()?,
            }
            Some(())
        };
        while next_entry().is_some() {}
        decoded
    }

    /// Adds a label, in place of any with the same key.
    pub fn set(&mut self, key: String, value: Value) {
        match self.labels.binary_search_by(|(other, _)| other.cmp(&key)) {
            Ok(at) => self.labels[at].1 = value,
            Err(at) => self.labels.insert(at, (key, value)),
        }
    }
}
