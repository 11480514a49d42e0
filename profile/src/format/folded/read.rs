//! Reads folded stacks.
//!
//! Two things are known only at the end of a file: the unit in which its values are whole numbers,
//! and whether a number before each value is a differential file's first count or part of a name.
//! So the lines are first summed as they stand, and the profile is made from those sums.

use std::io::{self, BufRead};

use super::{Decimal, is_blank, is_comment, split_number, trim};
use crate::format::error::invalid_data;
use crate::format::limits::{Input, MEMORY};
use crate::format::lines::{EXCERPT_CHARS, for_each_line};
use crate::format::printable;
use crate::profile::scale::count_unit;
use crate::profile::table::{Lists, Strings};
use crate::profile::{Profile, saturate};

/// Only a differential file has `samples_before`, which is the first of the two counts on a line.
const SAMPLE_TYPES: [&str; 2] = ["samples", "samples_before"];

const DIFFERENTIAL: &str = "every line ends in two numbers, so it was read as a differential file, \
                            `stack before after`; if the first is part of a name, put `;` after it";

/// Reads text into a profile with the sample type `samples`.
pub(in crate::format) fn read(text: impl BufRead, input: &Input) -> io::Result<Profile> {
    let mut lines = Lines::default();
    let warning = for_each_line(text, |number, line| {
        lines.add(line).ok_or_else(|| bad_line(number, line))?;
        MEMORY.check(lines.bytes, input.size())
    })?;
    if lines.sums.is_empty() {
        return Err(invalid_data("it is text without a single stack"));
    }
    let mut profile = lines.into_profile().map_err(invalid_data)?;
    if let Some(warning) = warning {
        profile.add_warning(warning);
    }
    Ok(profile)
}

/// The lines read so far, summed by all the text that precedes their last number.
#[derive(Default)]
struct Lines {
    names: Strings,
    /// Lists of indexes into `names`, leaf first. If a leaf ends in a number, the number is still
    /// part of its name here.
    stacks: Lists<u32>,
    /// For each stack, the sums of the last numbers and of the numbers before those.
    sums: Vec<[Decimal; 2]>,
    /// Some line has only one number, so this is no differential file.
    has_single_number: bool,
    /// About how much memory these tables take, and the profile will take.
    bytes: u64,
    stack: Vec<u32>,
}

impl Lines {
    /// Returns `None` if the line is not a folded stack.
    fn add(&mut self, line: &str) -> Option<()> {
        let content = trim(line);
        if content.is_empty() || is_comment(content) {
            return Some(());
        }
        // The start of the line is not trimmed: a space and a value is the empty stack's line.
        let (stack, value) = split_number(line.trim_end_matches(is_blank))?;
        let before = split_number(stack.trim_end_matches(is_blank)).map(|(_, number)| number);
        self.has_single_number |= before.is_none();

        self.stack.clear();
        for name in stack.rsplit(';').map(trim).filter(|name| !name.is_empty()) {
            let known = self.names.len();
            self.stack.push(self.names.intern(name));
            if self.names.len() > known {
                self.bytes += 2 * name.len() as u64 + 128;
            }
        }
        let id = self.stacks.intern(&self.stack) as usize;
        if id >= self.sums.len() {
            self.sums.resize(id + 1, Default::default());
            self.bytes += 8 * self.stack.len() as u64 + 128;
        }
        let [values, befores] = self.sums[id];
        self.sums[id] = [values + value, befores + before.unwrap_or_default()];
        Some(())
    }

    /// Whether the number before each value is a differential file's first count, and not the end
    /// of a name. It is the end of a name if `worker 1` also appears as a caller. It is too if
    /// `worker 1` has a sibling `worker 2` and `worker` calls nothing, since a differential file
    /// has only one line for each stack.
    fn is_differential(&self) -> bool {
        if self.has_single_number {
            return false;
        }
        let stacks = || (1..self.stacks.len()).filter_map(|id| self.stacks.get(id).split_first());
        let callers = stacks().flat_map(|(_, callers)| callers).map(|&id| self.names.get(id));
        let callers = foldhash::HashSet::from_iter(callers);
        let mut shortened_stacks = foldhash::HashSet::default();
        let (mut has_siblings, mut short_name_calls) = (false, false);
        for (&leaf, above) in stacks() {
            let name = self.names.get(leaf);
            if callers.contains(name) {
                return false;
            }
            short_name_calls |= callers.contains(without_number(name));
            has_siblings |= !shortened_stacks.insert((without_number(name), above));
        }
        short_name_calls || !has_siblings
    }

    fn into_profile(self) -> Result<Profile, crate::Error> {
        let is_differential = self.is_differential();
        let width = if is_differential { 2 } else { 1 };
        let exponents =
            [0, 1].map(|at| Decimal::common_exponent(self.sums.iter().map(|of| of[at])));
        let units = exponents.map(count_unit);

        let mut builder = Profile::builder();
        let sample_types = SAMPLE_TYPES.into_iter().zip(units.iter().map(String::as_str));
        let kind = builder.add_kind("", sample_types.take(width))?;
        if is_differential {
            builder.set_default_sample_type(SAMPLE_TYPES[0]).add_warning(DIFFERENTIAL);
        }
        let (mut locations, mut stack) = (vec![None; self.names.len() as usize], Vec::new());
        for (id, sums) in (0..).zip(&self.sums) {
            let mut names = self.stacks.get(id);
            if names.is_empty() && sums[0].digits == 0 {
                continue;
            }
            stack.clear();
            if let (true, [leaf, callers @ ..]) = (is_differential, names) {
                let leaf = Some(without_number(self.names.get(*leaf))).filter(|it| !it.is_empty());
                stack.extend(leaf.map(|leaf| builder.add_named_location(leaf)));
                names = callers;
            }
            stack.extend(names.iter().map(|&name| {
                let add = || builder.add_named_location(self.names.get(name));
                *locations[name as usize].get_or_insert_with(add)
            }));
            let is_tiny = |at: usize| sums[at].digits != 0 && sums[at].magnitude() <= exponents[at];
            if (0..width).any(is_tiny) {
                builder
                    .add_warning("some values are too small beside the total, and were rounded up");
            }
            let values = [0, 1].map(|at| saturate(sums[at].in_units(exponents[at])));
            builder.add_sample(kind, &values[..width], &stack, &[])?;
        }
        Ok(builder.build())
    }
}

/// A differential file's leaf without its first count. It is empty if the stack ends in `;`.
fn without_number(leaf: &str) -> &str {
    split_number(leaf).map_or("", |(name, _)| trim(name))
}

fn bad_line(number: u64, line: &str) -> io::Error {
    // The excerpt is the end of the line, because that is where the value should be.
    let line = trim(line);
    let start = line.char_indices().nth_back(EXCERPT_CHARS).map_or(0, |(start, _)| start);
    let (cut, excerpt) = (if start > 0 { "..." } else { "" }, printable(&line[start..]));
    let value = line.rsplit(char::is_whitespace).next().unwrap_or_default();
    let cause = match value.contains(',') && Decimal::parse(&value.replace(',', "")).is_some() {
        true => "has a comma in its value; write numbers as 1234 or 0.5",
        false => "is not a folded stack such as `main;work 42`",
    };
    invalid_data(format!("line {number} {cause}: {cut}{excerpt}"))
}
