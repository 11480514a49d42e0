//! Reads any producer's pprof.
//!
//! Fields come in any order, and samples usually precede the locations and strings that they refer
//! to. So samples go straight into the profile's tables with the file's IDs in them, and
//! `Decoder::finish` checks and replaces those IDs.

use std::borrow::Cow;
use std::io::{self, BufRead};

use foldhash::HashMap;
use prost::Message;

use super::{FRAME_RULE, NO_TOTALS, WARNING, kind_prefix, message};
use crate::format::MAX_SAMPLE_TYPES;
use crate::format::error::{invalid_data, too_large};
use crate::format::limits::{Input, MEMORY, MESSAGE};
use crate::format::protobuf::{Field, FieldError};
use crate::profile::path::to_text;
use crate::profile::table::{Lists, Rows};
use crate::profile::{
    FrameRule, FunctionRow, LabelRow, LineRow, LocationRow, Mapping, Period, Profile, SampleRow,
    SampleType,
};

// The numbers of the fields of `message::Profile`.
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING: u32 = 6;
const TIME: u32 = 9;

// Without these limits a small file could multiply into any amount of memory or time.
const MAX_INLINED_LINES: usize = 4096;
const MAX_COMMENTS: usize = 1 << 20;
/// Paths, comments and the names of sample types, together.
const MAX_HEADER_TEXT_BYTES: usize = 64 << 20;

/// Marks a location ID that does not fit in 31 bits. Until `Decoder::finish`, such an entry in a
/// stack is this bit and an index into `Decoder::large_ids`.
const LARGE: u32 = 1 << 31;

pub(in crate::format) fn read(mut content: impl BufRead, input: &Input) -> io::Result<Profile> {
    let (mut field, size) = (Field::default(), input.size());
    let mut decoder = Decoder { share_stacks_from: MEMORY.of(size) / 2, ..Decoder::default() };
    while field.read_next(&mut content).map_err(unreadable)? {
        if field.number != STRING {
            MESSAGE.check(field.bytes.len() as u64, size)?;
        }
        decoder.decode(&field)?;
        MEMORY.check(decoder.bytes, size)?;
    }
    decoder.finish()
}

/// The positions of a file's mappings, locations or functions, by their IDs.
#[derive(Default)]
struct Ids {
    /// The IDs from 1 up to this came in order, so their positions need no table. Most files have
    /// only such IDs.
    in_order: u32,
    others: HashMap<u64, u32>,
}

impl Ids {
    fn add(&mut self, what: &str, id: u64) -> io::Result<()> {
        if id == 0 {
            return Err(invalid(format_args!("a {what} has the reserved ID 0")));
        } else if self.find(id).is_some() {
            return Err(invalid(format_args!("two {what}s have the ID {id}")));
        }
        if self.others.is_empty() && id == u64::from(self.in_order) + 1 {
            self.in_order += 1;
        } else {
            self.others.insert(id, self.in_order + self.others.len() as u32);
        }
        Ok(())
    }

    #[inline]
    fn find(&self, id: u64) -> Option<u32> {
        let in_order = (1..=u64::from(self.in_order)).contains(&id);
        if in_order { Some(id as u32 - 1) } else { self.others.get(&id).copied() }
    }

    #[inline]
    fn resolve(&self, what: &str, id: u64) -> io::Result<u32> {
        self.find(id).ok_or_else(|| dangling(what, id))
    }
}

#[cold]
fn dangling(what: &str, id: impl std::fmt::Display) -> io::Error {
    invalid(format_args!("it refers to {what} {id}, which it does not contain"))
}

#[derive(Default)]
struct Decoder {
    profile: Profile,
    /// Every field but the samples and strings.
    rest: message::Profile,
    /// For each of the file's strings, its number among the profile's strings.
    strings: Vec<u32>,
    mappings: Ids,
    locations: Ids,
    functions: Ids,
    /// Some producers use addresses or hashes as location IDs.
    large_ids: Rows<u64>,
    /// Each label is the file's `key`, `str`, `num` and `num_unit`.
    label_sets: Lists<[i64; 4]>,
    /// How many values each sample has.
    width: Option<usize>,
    header_text_bytes: usize,
    /// About how much memory the decoder takes, and the profile will take.
    bytes: u64,
    /// Looking for an equal stack is slow, so it is done only once `bytes` has reached this.
    share_stacks_from: u64,
    // These three are scratch space, kept so that a sample needs no allocation.
    sample: message::Sample,
    stack: Vec<u32>,
    labels: Vec<[i64; 4]>,
}

impl Decoder {
    fn decode(&mut self, field: &Field) -> io::Result<()> {
        match field.number {
            SAMPLE => return self.sample(content_of(field)?),
            STRING => {
                // Go writes a path's bytes as they are. Bytes that are not UTF-8 are escaped as in
                // `Mapping::path`, so that the file can still be opened.
                let bytes = content_of(field)?;
                let text = str::from_utf8(bytes).map_or_else(|_| to_text(bytes).into(), Cow::from);
                self.strings.push(self.profile.strings.intern(&text));
                self.bytes += 16 + text.len() as u64;
                return Ok(());
            }
            TIME if self.rest.time_nanos != 0 => {
                return Err(invalid("it holds several profiles; keep each in a file of its own"));
            }
            _ => self.rest.merge(&field.bytes[..]).map_err(invalid)?,
        }
        // The worst case is a location with lines of four bytes, each of which becomes two rows.
        self.bytes += 64 + 12 * field.bytes.len() as u64;
        let rest = &self.rest;
        match field.number {
            MAPPING => self.mappings.add("mapping", rest.mapping.last().map_or(0, |new| new.id)),
            FUNCTION => {
                self.functions.add("function", rest.function.last().map_or(0, |new| new.id))
            }
            LOCATION => {
                let (id, lines) =
                    rest.location.last().map_or((0, 0), |new| (new.id, new.line.len()));
                check_limit(lines, MAX_INLINED_LINES, "inlined lines at one address")?;
                self.locations.add("location", id)
            }
            _ => {
                check_limit(rest.sample_type.len(), MAX_SAMPLE_TYPES, "sample types")?;
                check_limit(rest.comment.len(), MAX_COMMENTS, "comments")
            }
        }
    }

    fn sample(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.sample.clear();
        self.sample.merge(bytes).map_err(invalid)?;
        let message::Sample { location_id, value, label } = &self.sample;
        if value.is_empty() || *self.width.get_or_insert(value.len()) != value.len() {
            return Err(invalid("a sample does not have one value for each sample type"));
        }
        self.stack.clear();
        self.stack.extend(location_id.iter().map(|&id| match u32::try_from(id) {
            Ok(id @ ..LARGE) => id,
            _ => LARGE | self.large_ids.intern(id),
        }));
        self.labels.clear();
        self.labels
            .extend(label.iter().map(|label| [label.key, label.str, label.num, label.num_unit]));
        self.labels.retain(|label| label[1..] != [0; 3]);

        let (known_stacks, known_sets) = (self.profile.stacks.len(), self.label_sets.len());
        let stack = match self.bytes < self.share_stacks_from {
            true => self.profile.stacks.push(&self.stack),
            false => self.profile.stacks.intern(&self.stack),
        };
        let labels = self.label_sets.intern(&self.labels);
        let stack_bytes = if stack == known_stacks { 16 + 4 * self.stack.len() } else { 0 };
        let label_bytes = if labels == known_sets { 32 + 56 * self.labels.len() } else { 0 };
        self.bytes += (8 + 8 * value.len() + stack_bytes + label_bytes) as u64;
        self.profile.samples.push(SampleRow { stack, labels });
        self.profile.values.extend(value);
        Ok(())
    }

    fn finish(mut self) -> io::Result<Profile> {
        match self.strings.first() {
            None => return Err(io::ErrorKind::UnexpectedEof.into()),
            Some(0) => {}
            Some(_) => return Err(invalid("its first string is not empty")),
        }
        let rest = std::mem::take(&mut self.rest);
        if let Some(width) = self.width.filter(|&width| width != rest.sample_type.len()) {
            let types = rest.sample_type.len();
            return Err(invalid(format_args!(
                "samples have {width} values for {types} sample types"
            )));
        }
        self.header(&rest)?;
        self.add_locations(&rest)?;
        self.add_label_sets()?;
        for entry in self.profile.stacks.items_mut() {
            let large = entry.checked_sub(LARGE).map(|at| *self.large_ids.get(at));
            *entry = self.locations.resolve("location", large.unwrap_or(u64::from(*entry)))?;
        }
        self.profile.drop_indexes();
        Ok(self.profile)
    }

    fn string(&self, index: i64) -> io::Result<u32> {
        let id = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        id.copied().ok_or_else(|| dangling("string", index))
    }

    fn text(&mut self, index: i64) -> io::Result<String> {
        let text = self.profile.strings.get(self.string(index)?);
        self.header_text_bytes += text.len();
        check_limit(self.header_text_bytes, MAX_HEADER_TEXT_BYTES, "bytes of paths and comments")?;
        Ok(text.to_owned())
    }

    fn header(&mut self, rest: &message::Profile) -> io::Result<()> {
        let period = rest.period_type.clone().unwrap_or_default();
        let (name, unit) = (self.text(period.r#type)?, self.text(period.unit)?);
        let mut header = crate::profile::Header {
            default_sample_type: self.text(rest.default_sample_type)?,
            period: Period { name, unit, value: rest.period },
            time_nanos: rest.time_nanos,
            duration_nanos: rest.duration_nanos,
            drop_frames: self.text(rest.drop_frames)?,
            keep_frames: self.text(rest.keep_frames)?,
            doc_url: self.text(rest.doc_url)?,
            ..Default::default()
        };
        let mut without_kind = HashMap::default();
        for (column, sample_type) in rest.sample_type.iter().enumerate() {
            let (name, unit) = (self.text(sample_type.r#type)?, self.text(sample_type.unit)?);
            without_kind.entry(kind_prefix(&name)).or_insert(column);
            header.sample_types.push(SampleType { name, unit, kind: String::new() });
        }
        let mut has_no_totals = false;
        for &comment in &rest.comment {
            let comment = self.text(comment)?;
            let (prefix, text) = comment.split_at(comment.find(": ").map_or(0, |colon| colon + 2));
            if prefix == WARNING {
                header.warnings.push(text.to_owned());
            } else if comment == NO_TOTALS {
                has_no_totals = true;
            } else if let Some(rule) = comment.strip_prefix(FRAME_RULE).and_then(FrameRule::parse) {
                header.frame_rules.add(rule);
            } else if let Some(column) = without_kind.remove(prefix).filter(|_| !text.is_empty()) {
                text.clone_into(&mut header.sample_types[column].kind);
            } else {
                header.comments.push(comment);
            }
        }
        // Another tool may have merged such a file with one that has samples.
        if has_no_totals && self.width.is_none() {
            header.unseen = std::mem::take(&mut header.sample_types);
        }
        self.profile.header = header;
        Ok(())
    }

    /// Adds the mappings, functions and locations. They keep the file's order, so the positions in
    /// `Ids` are their numbers in the profile.
    fn add_locations(&mut self, rest: &message::Profile) -> io::Result<()> {
        for mapping in &rest.mapping {
            let mapping = Mapping {
                path: self.text(mapping.filename)?,
                start: mapping.memory_start,
                limit: mapping.memory_limit,
                file_offset: mapping.file_offset,
                build_id: self.text(mapping.build_id)?,
                has_functions: mapping.has_functions,
                has_filenames: mapping.has_filenames,
                has_line_numbers: mapping.has_line_numbers,
                has_inline_frames: mapping.has_inline_frames,
            };
            self.profile.mappings.push(mapping);
        }
        for function in &rest.function {
            self.profile.functions.push(FunctionRow {
                name: self.string(function.name)?,
                system_name: self.string(function.system_name)?,
                file: self.string(function.filename)?,
                start_line: function.start_line,
            });
        }
        let mut lines = Vec::new();
        for location in &rest.location {
            lines.clear();
            for &message::Line { function_id, line, column } in &location.line {
                let function = self.functions.resolve("function", function_id)?;
                lines.push(LineRow { function, line, column });
            }
            let mapping = Some(location.mapping_id).filter(|&id| id != 0);
            self.profile.locations.push(LocationRow {
                address: location.address,
                mapping: mapping.map(|id| self.mappings.resolve("mapping", id)).transpose()?,
                lines: self.profile.lines.push(&lines),
                is_folded: location.is_folded,
            });
        }
        Ok(())
    }

    /// Adds the label sets in the order of `self.label_sets`, so the numbers that samples hold stay
    /// valid.
    fn add_label_sets(&mut self) -> io::Result<()> {
        let mut rows = Vec::new();
        for set in 1..self.label_sets.len() {
            rows.clear();
            for &[key, text, number, unit] in self.label_sets.get(set) {
                let (text, number) = if text == 0 { (unit, Some(number)) } else { (text, None) };
                rows.push(LabelRow { key: self.string(key)?, text: self.string(text)?, number });
            }
            rows.sort_by_key(|row| self.profile.strings.get(row.key));
            self.profile.label_sets.push(&rows);
        }
        Ok(())
    }
}

fn check_limit(count: usize, limit: usize, what: &str) -> io::Result<()> {
    if count > limit {
        return Err(too_large(format!("it has more than the limit of {limit} {what}")));
    }
    Ok(())
}

fn content_of(field: &Field) -> io::Result<&[u8]> {
    field.content().ok_or_else(|| invalid("a number stands in place of a message"))
}

fn unreadable(error: FieldError) -> io::Error {
    match error {
        FieldError::Truncated => io::ErrorKind::UnexpectedEof.into(),
        FieldError::Malformed(why) => invalid(why),
        FieldError::Io(error) => error,
    }
}

fn invalid(cause: impl std::fmt::Display) -> io::Error {
    invalid_data(format!("it is corrupt, or not pprof or UTF-8 text: {cause}"))
}
