//! Folded stacks: a line for each stack, as `main;parse;read 42`.

use std::borrow::Cow;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::path::Path;

use super::file::write_atomically;
use super::printable;
use crate::Error;
use crate::collect::own::ProfilerScope;
use crate::profile::table::Lists;
use crate::profile::{Frame, Groups, KindId, LocationId, Profile, ProfileBuilder, saturate};

const MAX_LINE_BYTES: u64 = 16 << 20;
/// How much of a bad line an error shows.
const EXCERPT_CHARS: usize = 60;

impl Profile {
    /// Writes the default sample type as folded stacks, in alphabetical order. The file appears whole
    /// or not at all. Choose another type with [`keep_sample_types`](Self::keep_sample_types).
    ///
    /// The format has only names and one value. A `;` in a name becomes `:`, and control characters
    /// become escapes.
    ///
    /// # Errors
    ///
    /// If the file cannot be written. An older file at that path is then as it was.
    pub fn write_folded(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), |out| self.write_folded_to(out))
    }

    /// Writes what [`write_folded`](Self::write_folded) does to any writer.
    ///
    /// # Errors
    ///
    /// The writer's own.
    pub fn write_folded_to(&self, out: impl Write) -> io::Result<()> {
        let _profiler = ProfilerScope::enter();
        let Some(column) = self.default_sample_type_index() else { return Ok(()) };
        let groups = Groups::of_frames(self, folded_name);
        let (mut stacks, mut stack, mut sums) = (Lists::default(), Vec::new(), Vec::new());
        for sample in self.samples().filter(|sample| sample.values()[column] != 0) {
            stack.clear();
            groups.visit(sample, |name| stack.push(name));
            stack.reverse();
            let id = stacks.intern(&stack);
            sums.resize(stacks.len() as usize, 0);
            sums[id as usize] += i128::from(sample.values()[column]);
        }

        let mut order: Vec<u32> = (1..stacks.len()).filter(|&id| sums[id as usize] != 0).collect();
        order.sort_unstable_by(|&a, &b| {
            let (a, b) = (stacks.get(a), stacks.get(b));
            let differing = a.iter().zip(b).find(|(a, b)| a != b);
            differing.map_or(a.len().cmp(&b.len()), |(&a, &b)| {
                groups.names.get(a).cmp(groups.names.get(b))
            })
        });
        let mut out = io::BufWriter::new(out);
        for id in order {
            for (depth, &name) in stacks.get(id).iter().enumerate() {
                out.write_all(if depth == 0 { b"" } else { b";" })?;
                out.write_all(groups.names.get(name).as_bytes())?;
            }
            writeln!(out, " {}", saturate(sums[id as usize]))?;
        }
        out.flush()
    }
}

/// A name that reads back as it was written.
fn folded_name(frame: Frame<'_>) -> Cow<'_, str> {
    let name = printable(&frame.name()).replace(';', ":");
    match trim(&name) {
        "" => "[unknown]".into(),
        name if is_comment(name) => format!("\\{name}").into(),
        name => name.to_owned().into(),
    }
}

/// Files that were joined have byte order marks in the middle.
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

fn is_comment(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

/// Reads UTF-8 text into a profile with the one sample type `samples`.
pub(super) fn read(mut input: impl BufRead) -> io::Result<Profile> {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("", [("samples", "count")]).map_err(io::Error::other)?;
    let mut reader = Reader {
        builder,
        kind,
        known: Default::default(),
        stack: Vec::new(),
        all_differential: true,
    };
    let (mut bytes, mut number) = (Vec::new(), 0u64);
    while (&mut input).take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? > 0 {
        if bytes.len() as u64 > MAX_LINE_BYTES {
            let message = format!("line {} is longer than the limit of 16 MiB", number + 1);
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        let text = str::from_utf8(&bytes).map(Cow::Borrowed).unwrap_or_else(|_| {
            reader.builder.add_warning("the text is not UTF-8, and was read as Latin-1");
            bytes.iter().copied().map(char::from).collect()
        });
        for line in text.trim_end_matches(['\r', '\n']).split('\r') {
            number += 1;
            reader.line(line).map_err(|cause| bad_line(number, line, cause))?;
        }
        bytes.clear();
    }
    if reader.known.is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidData, "it is text without a single stack"));
    }
    if reader.all_differential {
        reader.builder.add_warning(
            "every stack ends in two numbers, as in a differential file: the last is the value",
        );
    }
    Ok(reader.builder.build())
}

struct Reader {
    builder: ProfileBuilder,
    kind: KindId,
    /// Saves making a location anew for each frame.
    known: foldhash::HashMap<Box<str>, LocationId>,
    stack: Vec<LocationId>,
    all_differential: bool,
}

impl Reader {
    fn line(&mut self, line: &str) -> Result<(), &'static str> {
        let content = trim(line);
        if content.is_empty() || is_comment(content) {
            return Ok(());
        }
        // A value after nothing but a space belongs to an empty stack.
        let stackless = line.starts_with([' ', '\t']).then_some(("", content));
        let (stack, value) =
            content.rsplit_once(char::is_whitespace).or(stackless).ok_or(NO_VALUE)?;
        let value = self.value(value)?;
        let before = trim(stack).rsplit_once(char::is_whitespace).map_or("", |(_, word)| word);
        self.all_differential &= before.parse::<u64>().is_ok();

        self.stack.clear();
        for name in stack.rsplit(';').map(trim).filter(|name| !name.is_empty()) {
            let id = self.known.get(name).copied().unwrap_or_else(|| {
                let id = self.builder.add_named_location(name);
                self.known.insert(name.into(), id);
                id
            });
            self.stack.push(id);
        }
        self.builder.add_sample(self.kind, &[value], &self.stack, &[]).map_err(|_| NO_VALUE)
    }

    fn value(&mut self, text: &str) -> Result<i64, &'static str> {
        if let Ok(whole) = text.parse() {
            return Ok(whole);
        }
        let value = text.parse::<f64>().ok().filter(|value| value.is_finite()).ok_or(NO_VALUE)?;
        if value.abs() >= i64::MAX as f64 {
            return Err("has a value that does not fit in 64 bits");
        } else if value.fract() != 0.0 {
            self.builder.add_warning("values with a fraction were rounded to whole numbers");
        }
        Ok(value.round() as i64)
    }
}

const NO_VALUE: &str = "is not a folded stack such as `main;work 42`";

fn bad_line(number: u64, line: &str, cause: &str) -> io::Error {
    // The end of a line is where its value should be.
    let line = trim(line);
    let start = line.char_indices().nth_back(EXCERPT_CHARS).map_or(0, |(start, _)| start);
    let (cut, excerpt) = (if start > 0 { "..." } else { "" }, printable(&line[start..]));
    io::Error::new(ErrorKind::InvalidData, format!("line {number} {cause}: {cut}{excerpt}"))
}
