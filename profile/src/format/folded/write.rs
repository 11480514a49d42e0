//! Writes folded stacks.

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;

use super::{Decimal, is_comment, split_number, trim};
use crate::Error;
use crate::format::limits::FOLDED_TEXT;
use crate::format::{printable, write_atomically};
use crate::host::OwnWork;
use crate::profile::table::Lists;
use crate::profile::{Frame, Groups, Profile, saturate};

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
    /// If `out` fails, or if the profile was read from a small file and the text would be huge.
    pub fn write_folded_to(&self, out: impl Write) -> io::Result<()> {
        let _own_work = OwnWork::begin();
        let Some(column) = self.default_sample_type_index() else { return Ok(()) };
        let groups = Groups::of_frames(self, folded_name);
        let (mut stacks, mut stack, mut sums) = (Lists::default(), Vec::new(), Vec::new());
        let mut bytes = 0;
        for sample in self.samples().filter(|sample| sample.values()[column] != 0) {
            stack.clear();
            groups.visit(sample, |name| stack.push(name));
            stack.reverse();
            let id = stacks.intern(&stack);
            if id as usize >= sums.len() {
                // The 8 bytes are for the frame's entry in `stacks`.
                bytes += stack.iter().map(|&id| groups.names.get(id).len() as u64 + 8).sum::<u64>();
                FOLDED_TEXT.check_for(bytes, self)?;
            }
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
        // If every leaf ends in a number, a `;` after each stack keeps the text from being read as
        // a differential file.
        let ends_in_number = |&id: &u32| {
            stacks
                .get(id)
                .last()
                .is_some_and(|&leaf| split_number(groups.names.get(leaf)).is_some())
        };
        let stack_end = if order.iter().all(ends_in_number) { ";" } else { "" };
        let exponent = self.sample_types()[column].exponent();
        let mut out = io::BufWriter::new(out);
        for id in order {
            for (depth, &name) in stacks.get(id).iter().enumerate() {
                out.write_all(if depth == 0 { b"" } else { b";" })?;
                out.write_all(groups.names.get(name).as_bytes())?;
            }
            let value = Decimal { digits: saturate(sums[id as usize]).into(), exponent };
            writeln!(out, "{stack_end} {value}")?;
        }
        out.flush()
    }
}

/// The frame's name, changed as far as needed for a reader to get back what was written.
fn folded_name(frame: Frame<'_>) -> Cow<'_, str> {
    let name = printable(&frame.name()).replace(';', ":");
    match trim(&name) {
        "" => "[unknown]".into(),
        name if is_comment(name) => format!("\\{name}").into(),
        name => name.to_owned().into(),
    }
}
