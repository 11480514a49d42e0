//! Changes to a profile in place, for the builder, the readers and the symbolizer.

use super::{
    FunctionRow, Label, LabelRow, Line, LineRow, LocationId, Profile, SampleRow, SampleType,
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

    /// Replaces a location's lines, innermost first.
    pub(crate) fn set_lines<'a>(
        &mut self,
        location: LocationId,
        lines: impl IntoIterator<Item = Line<'a>>,
    ) {
        self.locations.all_mut()[location.index()].lines = self.intern_lines(lines);
    }

    /// Replaces each stack with the locations that `rewrite` pushes. `rewrite` gets the stack's
    /// locations, leaf first. It may add locations to the profile, but must not look at its stacks.
    /// Samples that become equal are summed.
    pub(crate) fn rewrite_stacks(
        &mut self,
        mut rewrite: impl FnMut(&mut Self, &[u32], &mut Vec<u32>),
    ) {
        let old_stacks = std::mem::take(&mut self.stacks);
        let mut new = Vec::new();
        let new_ids: Vec<u32> = (0..old_stacks.len())
            .map(|stack| {
                new.clear();
                rewrite(self, old_stacks.get(stack), &mut new);
                self.stacks.intern(&new)
            })
            .collect();
        drop(old_stacks);
        self.renumber(|row| SampleRow { stack: new_ids[row.stack as usize], ..row });
    }

    /// Removes the values of the chosen kinds at the stacks that `is_dropped` accepts. Other kinds keep
    /// their values there: a CPU sample can land at the very address at which a hook takes its stack.
    pub(crate) fn drop_values(
        &mut self,
        is_chosen_kind: impl Fn(&str) -> bool,
        is_dropped: impl Fn(&Self, &[u32]) -> bool,
    ) {
        let stacks = 0..self.stacks.len();
        let dropped = Vec::from_iter(stacks.map(|id| is_dropped(self, self.stacks.get(id))));
        let chosen = Vec::from_iter(self.sample_types().iter().map(|of| is_chosen_kind(&of.kind)));
        let chosen_raw = Vec::from_iter(self.raw_samples().map(|raw| is_chosen_kind(raw.kind())));
        let mut chosen_raw = chosen_raw.into_iter();
        self.raw
            .rows
            .retain(|raw| !(chosen_raw.next() == Some(true) && dropped[raw.stack as usize]));

        let (samples, mut values) =
            (std::mem::take(&mut self.samples), std::mem::take(&mut self.values));
        for (row, values) in samples.all().iter().zip(values.chunks_mut(chosen.len().max(1))) {
            if dropped[row.stack as usize] {
                values.iter_mut().zip(&chosen).filter(|(_, is)| **is).for_each(|(it, _)| *it = 0);
                if values.iter().all(|&value| value == 0) {
                    continue;
                }
            }
            self.sums_mut(row.stack, row.labels).copy_from_slice(values);
        }
        self.drop_indexes();
    }

    /// Lets `rewrite` change the value of each label. Samples that become equal are summed.
    pub(crate) fn rewrite_labels(&mut self, rewrite: impl Fn(&mut LabelRow)) {
        let old_sets = std::mem::take(&mut self.label_sets);
        let new_ids = Vec::from_iter((0..old_sets.len()).map(|set| {
            let mut rows = old_sets.get(set).to_vec();
            rows.iter_mut().for_each(&rewrite);
            self.label_sets.intern(&rows)
        }));
        self.renumber(|row| SampleRow { labels: new_ids[row.labels as usize], ..row });
    }

    /// Moves each sum and each raw sample to the stack and labels that `new` gives.
    fn renumber(&mut self, new: impl Fn(SampleRow) -> SampleRow) {
        for raw in &mut self.raw.rows {
            let row = new(SampleRow { stack: raw.stack, labels: raw.labels });
            (raw.stack, raw.labels) = (row.stack, row.labels);
        }
        let (samples, values) =
            (std::mem::take(&mut self.samples), std::mem::take(&mut self.values));
        let width = self.sample_types().len().max(1);
        for (row, values) in samples.all().iter().zip(values.chunks(width)) {
            let row = new(*row);
            let sums = self.sums_mut(row.stack, row.labels);
            sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = sum.saturating_add(*value));
        }
        self.drop_indexes();
    }

    /// Adds columns, which are zero in the existing samples.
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

    /// The values of the sample with this stack and label set. A new sample starts at zero.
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

    /// Frees the tables' indexes, which are only needed while entries are added.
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
