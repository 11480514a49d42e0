//! Copies samples from one profile into another, which is how every transform works. Only what the
//! copied samples use goes with them, and samples that have become equal are summed.

use foldhash::HashMap;

use super::raw::RawRow;
use super::{Frame, Label, Line, Location, LocationRow, Profile, RawSample, Sample, stand_in};

/// Marks an entry that has not been copied yet.
const NOT_COPIED: u32 = u32::MAX;

/// A frame, and the position in its stack of the location that it belongs to.
pub(super) type StackFrame<'a> = (usize, Frame<'a>);
/// Removes frames from a stack, which is leaf first.
pub(super) type FrameFilter<'a> = &'a mut dyn FnMut(&mut Vec<StackFrame<'_>>);

/// Copies each location, stack and label set of `from` at most once, when a sample first needs it.
pub(super) struct Copier<'a> {
    from: &'a Profile,
    to: &'a mut Profile,
    /// For each of `from`'s sample types, its column in `to`.
    pub(super) columns: Vec<Option<usize>>,
    /// For each of `from`'s mappings, its position in `to`.
    pub(super) mappings: Vec<u32>,
    filter_frames: Option<FrameFilter<'a>>,
    /// A label for every sample, in place of any that has the same key.
    label: Option<Label<'a>>,
    /// For each of `from`'s locations, its number in `to`. `stacks` and `label_sets` are alike.
    locations: Vec<u32>,
    /// Locations that lost some of their inlined lines, by their number in `from` and the
    /// depths of the lines that are left.
    partial_locations: HashMap<(u32, Vec<usize>), u32>,
    stacks: Vec<u32>,
    label_sets: Vec<u32>,
    /// A buffer for the stack that is being copied.
    stack: Vec<u32>,
}

impl<'a> Copier<'a> {
    /// Copies into a profile with the same sample types and mappings. Set `columns` and
    /// `mappings` if they differ.
    pub(super) fn new(from: &'a Profile, to: &'a mut Profile) -> Self {
        Self {
            columns: (0..from.sample_types().len()).map(Some).collect(),
            mappings: (0..from.mappings.len() as u32).collect(),
            filter_frames: None,
            label: None,
            locations: vec![NOT_COPIED; from.locations.len() as usize],
            partial_locations: HashMap::default(),
            stacks: vec![NOT_COPIED; from.stacks.len() as usize],
            label_sets: vec![NOT_COPIED; from.label_sets.len() as usize],
            stack: Vec::new(),
            from,
            to,
        }
    }

    /// Adds or subtracts the samples that `keep` chooses. A sample is skipped if all its
    /// copied values would be zero.
    pub(super) fn samples(
        &mut self,
        combine: fn(i64, i64) -> i64,
        mut keep: impl FnMut(Sample<'_>) -> bool,
    ) {
        for sample in self.from.samples() {
            let has_value =
                |(column, &value): (&Option<usize>, &i64)| column.is_some() && value != 0;
            if !self.columns.iter().zip(sample.values).any(has_value) || !keep(sample) {
                continue;
            }
            let (stack, labels) = (self.stack(sample.row.stack), self.labels(sample.row.labels));
            let sums = self.to.sums_mut(stack, labels);
            for (column, &value) in self.columns.iter().zip(sample.values) {
                if let Some(column) = *column {
                    sums[column] = combine(sums[column], value);
                }
            }
        }
    }

    /// Copies the raw samples that `keep` chooses, moved later by `later_by_nanos`. `keep` gets
    /// each one in both forms: as a raw sample, and as a [`Sample`] with only that event's values.
    pub(super) fn raw_samples(
        &mut self,
        later_by_nanos: u64,
        mut keep: impl FnMut(RawSample<'_>, Sample<'_>) -> bool,
    ) {
        let from = self.from;
        let (mut padded, mut values) = (Vec::new(), Vec::new());
        for raw in from.raw_samples() {
            padded.clear();
            padded.resize(from.sample_types().len(), 0);
            from.columns_of(raw.kind())
                .zip(raw.values())
                .for_each(|(at, value)| padded[at] = *value);
            if !keep(raw, raw.as_sample(&padded)) {
                continue;
            }
            let source = |column| self.columns.iter().position(|&to| to == Some(column));
            values.clear();
            values
                .extend(self.to.columns_of(raw.kind()).map(|c| source(c).map_or(0, |c| padded[c])));
            let row = RawRow {
                time_nanos: raw.row.time_nanos.saturating_add(later_by_nanos),
                thread_name: self.to.strings.intern(raw.thread_name()),
                kind: self.to.strings.intern(raw.kind()),
                stack: self.stack(raw.row.stack),
                labels: self.labels(raw.row.labels),
                values: self.to.raw.values.push(&values),
                payload: self.to.raw.payloads.push(raw.payload()),
                ..*raw.row
            };
            self.to.raw.rows.push(row);
        }
    }

    fn labels(&mut self, set: u32) -> u32 {
        if self.label_sets[set as usize] == NOT_COPIED {
            let replaced = self.label.map(|label| label.key);
            let labels = self.from.label_set(set).filter(|label| Some(label.key) != replaced);
            self.label_sets[set as usize] = self.to.intern_labels(labels.chain(self.label));
        }
        self.label_sets[set as usize]
    }

    fn stack(&mut self, id: u32) -> u32 {
        if self.stacks[id as usize] != NOT_COPIED {
            return self.stacks[id as usize];
        }
        let mut stack = std::mem::take(&mut self.stack);
        stack.clear();
        let locations = self.from.stack_locations(id);
        if let Some(filter_frames) = &mut self.filter_frames {
            let frames = locations.enumerate().flat_map(|(at, l)| l.frames().map(move |f| (at, f)));
            let mut frames = frames.collect();
            filter_frames(&mut frames);
            stack.extend(
                frames.chunk_by(|a, b| a.0 == b.0).map(|frames| self.part_of_location(frames)),
            );
        } else {
            stack.extend(locations.map(|location| self.location(location)));
        }
        self.stacks[id as usize] = self.to.stacks.intern(&stack);
        self.stack = stack;
        self.stacks[id as usize]
    }

    #[inline]
    fn location(&mut self, location: Location<'_>) -> u32 {
        let index = location.id().index();
        if self.locations[index] == NOT_COPIED {
            let lines = match location.stand_in().zip(location.mapping_index()) {
                Some((name, mapping)) => {
                    let mapping = &self.to.mappings[self.mappings[mapping] as usize];
                    let name = stand_in::renamed(name, mapping);
                    self.to.intern_lines([Line::new(&name)])
                }
                None => self.to.intern_lines(location.lines()),
            };
            self.locations[index] = self.intern_location(location, lines);
        }
        self.locations[index]
    }

    /// Copies a location with only these of its frames.
    fn part_of_location(&mut self, frames: &[StackFrame<'_>]) -> u32 {
        let location = frames[0].1.location();
        if frames.len() == location.frames().len() {
            return self.location(location);
        }
        let key = (location.id, frames.iter().map(|frame| frame.1.depth).collect());
        self.partial_locations.get(&key).copied().unwrap_or_else(|| {
            let lines = self.to.intern_lines(frames.iter().map(|frame| frame.1.source()));
            let id = self.intern_location(location, lines);
            self.partial_locations.insert(key, id);
            id
        })
    }

    /// Adds a location with these lines to `to`. Its address moves with its mapping, which another
    /// process may have loaded elsewhere.
    fn intern_location(&mut self, location: Location<'_>, lines: u32) -> u32 {
        let mut row = LocationRow { lines, ..*self.from.locations.get(location.id) };
        if let Some(index) = location.mapping_index() {
            let (old, new) = (&self.from.mappings[index], self.mappings[index]);
            if (old.start..old.limit).contains(&row.address) {
                row.address = row.address - old.start + self.to.mappings[new as usize].start;
            }
            row.mapping = Some(new);
        }
        self.to.locations.intern(row)
    }
}

impl Profile {
    /// A profile with this one's header and mappings, and what `fill` copies into it.
    pub(super) fn derive(&self, fill: impl FnOnce(&mut Profile)) -> Profile {
        let (header, mappings) = (self.header.clone(), self.mappings.clone());
        let mut derived = Profile { header, mappings, ..Profile::default() };
        fill(&mut derived);
        derived.drop_indexes();
        derived
    }

    /// A copy of every sample, with fewer frames or another label.
    pub(super) fn copy_all(
        &self,
        filter_frames: Option<FrameFilter<'_>>,
        label: Option<Label<'_>>,
    ) -> Profile {
        self.derive(|to| {
            let mut copier = Copier::new(self, to);
            copier.filter_frames =
                filter_frames.map(|filter_frames| filter_frames as FrameFilter<'_>);
            copier.label = label;
            copier.samples(i64::saturating_add, |_| true);
            copier.raw_samples(0, |_, _| true);
        })
    }

    /// The positions of the sample types of this kind.
    pub(crate) fn columns_of(&self, kind: &str) -> impl Iterator<Item = usize> {
        let types = self.sample_types();
        (0..types.len()).filter(move |&column| types[column].kind == kind)
    }
}
