//! Changes to a profile in place, for the builder, the readers and the symbolizer.

use super::{
    Frame, FunctionRow, Label, LabelRow, Line, LineRow, LocationId, LocationRow, Mapping, Profile,
    SampleRow, SampleType,
};
use crate::LabelValue;

impl Profile {
    /// Adds a warning, unless it is there already.
    pub(crate) fn add_warning(&mut self, warning: impl Into<String>) {
        let warning = warning.into();
        if !self.header.warnings.contains(&warning) {
            self.header.warnings.push(warning);
        }
    }

    pub(crate) fn mappings_mut(&mut self) -> &mut [Mapping] {
        &mut self.mappings
    }

    /// Replaces a location's lines, innermost first.
    pub(crate) fn set_lines<'a>(
        &mut self,
        location: LocationId,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) {
        self.locations.all_mut()[location.index()].lines = self.intern_lines(lines);
    }

    /// Removes from the leaf end of each stack as many frames as `count` says, which may end in the
    /// middle of a location's inlined lines. `count` gets the stack's frames, leaf first. Frames
    /// that are only names and were pushed on top of the addresses stay, and it does not see them.
    /// Samples that become equal are summed.
    pub(crate) fn trim_leaf_frames(
        &mut self,
        mut count: impl FnMut(&mut dyn Iterator<Item = Frame<'_>>) -> usize,
    ) {
        let cut = |stack| {
            let locations = || self.stack_locations(stack);
            let pushed = locations().position(|at| at.address() != 0).unwrap_or(0);
            (pushed, count(&mut locations().skip(pushed).flat_map(|at| at.frames())))
        };
        let cuts: Vec<(usize, usize)> = (0..self.stacks.len()).map(cut).collect();
        if cuts.iter().all(|&(_, count)| count == 0) {
            return;
        }
        self.rewrite_stacks(|profile, number, stack, trimmed| {
            let (pushed, count) = cuts[number];
            let (names, addresses) = stack.split_at(pushed);
            trimmed.extend(names);
            profile.skip_frames(addresses, count, trimmed);
        });
    }

    /// Replaces each stack with the locations that `rewrite` pushes. It gets the stack's number and
    /// its locations, leaf first, and may add locations to the profile but not look at its stacks.
    /// Samples that become equal are summed.
    pub(crate) fn rewrite_stacks(
        &mut self,
        mut rewrite: impl FnMut(&mut Self, usize, &[u32], &mut Vec<u32>),
    ) {
        let old_stacks = std::mem::take(&mut self.stacks);
        let mut new = Vec::new();
        let new_ids: Vec<u32> = (0..old_stacks.len())
            .map(|stack| {
                new.clear();
                rewrite(self, stack as usize, old_stacks.get(stack), &mut new);
                self.stacks.intern(&new)
            })
            .collect();
        drop(old_stacks);
        for row in &mut self.raw.rows {
            row.stack = new_ids[row.stack as usize];
        }
        let (samples, values) =
            (std::mem::take(&mut self.samples), std::mem::take(&mut self.values));
        let width = self.sample_types().len().max(1);
        for (row, values) in samples.all().iter().zip(values.chunks(width)) {
            let sums = self.sums_mut(new_ids[row.stack as usize], row.labels);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
        }
        self.drop_indexes();
    }

    /// Appends to `rest` what follows the first `count` frames of `stack`.
    fn skip_frames(&mut self, stack: &[u32], mut count: usize, rest: &mut Vec<u32>) {
        for &id in stack {
            let row = *self.locations.get(id);
            let lines = self.lines.get(row.lines);
            let frames = lines.len().max(1);
            if count == 0 {
                rest.push(id);
            } else if count < frames {
                let outer = lines[count..].to_vec();
                let lines = self.lines.intern(&outer);
                rest.push(self.locations.intern(LocationRow { lines, ..row }));
            }
            count = count.saturating_sub(frames);
        }
    }

    /// Adds columns, which are zero in the samples that are there.
    pub(crate) fn add_sample_types(&mut self, new: Vec<SampleType>) {
        if new.is_empty() {
            return;
        }
        let old_width = self.header.sample_types.len();
        self.header.sample_types.extend(new);
        let width = self.header.sample_types.len();
        let mut values = vec![0; self.samples.len() as usize * width];
        for (new, old) in values.chunks_mut(width).zip(self.values.chunks(old_width.max(1))) {
            new[..old_width].copy_from_slice(old);
        }
        self.values = values;
    }

    /// The values of the sample with this stack and label set, which starts at zero.
    pub(crate) fn sums_mut(&mut self, stack: u32, labels: u32) -> &mut [i64] {
        let width = self.header.sample_types.len();
        let first = self.samples.intern(SampleRow { stack, labels }) as usize * width;
        if first == self.values.len() {
            self.values.resize(first + width, 0);
        }
        &mut self.values[first..first + width]
    }

    pub(crate) fn intern_lines<'a>(&mut self, lines: impl IntoIterator<Item = Line<'a>>) -> u32 {
        let row = |line: Line<'_>| {
            let function = self.functions.intern(FunctionRow {
                name: self.strings.intern(line.function),
                system_name: self.strings.intern(line.system_name),
                file: self.strings.intern(line.file),
                start_line: line.start_line,
            });
            LineRow { function, line: line.line, column: line.column }
        };
        let rows: Vec<LineRow> = lines.into_iter().map(row).collect();
        self.lines.intern(&rows)
    }

    pub(crate) fn intern_labels<'a>(&mut self, labels: impl Iterator<Item = Label<'a>>) -> u32 {
        let row = |label: Label<'_>| {
            let (text, number) = match label.value {
                LabelValue::Text(text) => (text, None),
                LabelValue::Number(value) => (label.unit, Some(value)),
            };
            LabelRow {
                key: self.strings.intern(label.key),
                text: self.strings.intern(text),
                number,
            }
        };
        let mut rows: Vec<LabelRow> = labels.map(row).collect();
        rows.sort_by_key(|row| self.strings.get(row.key));
        self.label_sets.intern(&rows)
    }

    /// Gives back the memory that only adding needs.
    pub(crate) fn drop_indexes(&mut self) {
        self.strings.drop_index();
        self.functions.drop_index();
        self.lines.drop_index();
        self.locations.drop_index();
        self.stacks.drop_index();
        self.label_sets.drop_index();
        self.samples.drop_index();
    }
}
