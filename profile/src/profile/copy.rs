//! Copies samples from one profile into another, which is how every transform works. Only what the
//! copied samples use goes with them, and samples that have become equal are summed.

use foldhash::HashMap;

use super::raw::RawRow;
use super::{Frame, Label, Location, LocationRow, Profile, RawSample, Sample};

/// Marks an entry that has not been copied yet.
const NOT_YET: u32 = u32::MAX;

/// A frame, and the position in its stack of the location that it belongs to.
pub(super) type Slot<'a> = (usize, Frame<'a>);
/// Removes frames from a stack, which is leaf first.
pub(super) type Thinning<'a> = &'a mut dyn FnMut(&mut Vec<Slot<'_>>);

pub(super) struct Copier<'a> {
    from: &'a Profile,
    to: &'a mut Profile,
    /// For each of `from`'s sample types, its column in `to`.
    pub(super) columns: Vec<Option<usize>>,
    /// For each of `from`'s mappings, its position in `to`.
    pub(super) mappings: Vec<u32>,
    thin: Option<Thinning<'a>>,
    /// Replaces the labels with its key.
    label: Option<Label<'a>>,
    locations: Vec<u32>,
    /// Locations that lost some of their inlined lines, by the depths that are left.
    partial_locations: HashMap<(u32, Vec<usize>), u32>,
    stacks: Vec<u32>,
    label_sets: Vec<u32>,
    stack: Vec<u32>,
}

impl<'a> Copier<'a> {
    /// Copies into a profile with the same sample types and mappings, unless told otherwise.
    pub(super) fn new(from: &'a Profile, to: &'a mut Profile) -> Self {
        Self {
            columns: (0..from.sample_types().len()).map(Some).collect(),
            mappings: (0..from.mappings.len() as u32).collect(),
            thin: None,
            label: None,
            locations: vec![NOT_YET; from.locations.len() as usize],
            partial_locations: HashMap::default(),
            stacks: vec![NOT_YET; from.stacks.len() as usize],
            label_sets: vec![NOT_YET; from.label_sets.len() as usize],
            stack: Vec::new(),
            from,
            to,
        }
    }

    /// Adds or subtracts the samples that `keep` chooses. Those with only zeros to give stay behind.
    pub(super) fn samples(
        &mut self,
        combine: fn(i64, i64) -> i64,
        mut keep: impl FnMut(Sample<'_>) -> bool,
    ) {
        for sample in self.from.samples() {
            let gives = |(column, &value): (&Option<usize>, &i64)| column.is_some() && value != 0;
            if !self.columns.iter().zip(sample.values).any(gives) || !keep(sample) {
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

    /// Copies the raw samples that `keep` chooses, which also sees each as a sum of one.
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
        if self.label_sets[set as usize] == NOT_YET {
            let replaced = self.label.map(|label| label.key);
            let labels = self.from.label_set(set).filter(|label| Some(label.key) != replaced);
            self.label_sets[set as usize] = self.to.intern_labels(labels.chain(self.label));
        }
        self.label_sets[set as usize]
    }

    fn stack(&mut self, id: u32) -> u32 {
        if self.stacks[id as usize] != NOT_YET {
            return self.stacks[id as usize];
        }
        let mut stack = std::mem::take(&mut self.stack);
        stack.clear();
        let locations = self.from.stack_locations(id);
        if let Some(thin) = &mut self.thin {
            let slots = locations.enumerate().flat_map(|(at, l)| l.frames().map(move |f| (at, f)));
            let mut slots = slots.collect();
            thin(&mut slots);
            stack.extend(
                slots.chunk_by(|a, b| a.0 == b.0).map(|slots| self.part_of_location(slots)),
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
        if self.locations[index] == NOT_YET {
            let lines = self.to.intern_lines(location.lines());
            self.locations[index] = self.place(location, lines);
        }
        self.locations[index]
    }

    fn part_of_location(&mut self, slots: &[Slot<'_>]) -> u32 {
        let location = slots[0].1.location();
        if slots.len() == location.frames().len() {
            return self.location(location);
        }
        let key = (location.id, slots.iter().map(|slot| slot.1.depth).collect());
        self.partial_locations.get(&key).copied().unwrap_or_else(|| {
            let lines = self.to.intern_lines(slots.iter().map(|slot| slot.1.source()));
            let id = self.place(location, lines);
            self.partial_locations.insert(key, id);
            id
        })
    }

    /// Puts a location in its new mapping, which another process may have loaded elsewhere.
    fn place(&mut self, location: Location<'_>, lines: u32) -> u32 {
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
    pub(super) fn copy_all(&self, thin: Option<Thinning<'_>>, label: Option<Label<'_>>) -> Profile {
        self.derive(|to| {
            let mut copier = Copier::new(self, to);
            copier.thin = thin.map(|thin| thin as Thinning<'_>);
            copier.label = label;
            copier.samples(i64::saturating_add, |_| true);
            copier.raw_samples(0, |_, _| true);
        })
    }

    pub(super) fn columns_of(&self, kind: &str) -> impl Iterator<Item = usize> {
        let types = self.sample_types();
        (0..types.len()).filter(move |&column| types[column].kind == kind)
    }
}
