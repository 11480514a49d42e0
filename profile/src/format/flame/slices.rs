//! Adds up a profile's raw samples by slices of time, for the page's time strip.
//!
//! The values follow the rules of `Reader::time_range`, so a range of slices has the values that reading
//! the trace with that range would give.

use foldhash::HashMap;

use crate::profile::{Profile, RawSample, SampleRow, Timing};

/// A slice is then a few pixels wide on a phone.
const MAX_SLICES: u64 = 120;

pub(super) struct Slices {
    /// The nanoseconds in a slice, which are a round number.
    pub length: u64,
    pub duration: u64,
    /// For each sample type. `None` if its raw samples do not add up to its sums.
    pub columns: Vec<Option<Column>>,
}

#[derive(Clone, Default)]
pub(super) struct Column {
    /// By sample, first slice and number of slices, the value that is spread evenly over those. A long
    /// wait thus takes three entries, and not one for each slice.
    pub events: HashMap<[u32; 3], i128>,
    /// By sample and slice, the change in what is held. Here slices count from 1, and 0 is what was held
    /// when the profile began.
    pub levels: HashMap<[u32; 2], i128>,
    /// Whether some values had lost their times before they were written.
    pub has_sums: bool,
}

impl Slices {
    pub fn without_times(profile: &Profile) -> Self {
        Self { length: 1, duration: 0, columns: vec![None; profile.sample_types().len()] }
    }

    /// Gives the profile a sample of zeros for each raw sample that has none, as when a block was
    /// allocated and freed again.
    pub fn new(profile: &mut Profile) -> Self {
        let rows = profile.raw_samples().map(|raw| (raw.stack(), raw.label_set()));
        let samples = Vec::from_iter(Vec::from_iter(rows).into_iter().map(|(stack, labels)| {
            profile.sums_mut(stack, labels);
            profile.samples.intern(SampleRow { stack, labels })
        }));

        // The profile's own duration would not do, since a merge adds those up.
        let duration = profile.raw_samples().map(|raw| span(raw).1).fold(1, u64::max);
        let mut round = (0..19).flat_map(|power| [1, 2, 5].map(|step| step * 10_u64.pow(power)));
        let length = round.find(|&it| duration.div_ceil(it) <= MAX_SLICES);
        let length = length.unwrap_or(u64::MAX);
        let last_slice = (duration - 1) / length;

        let types = profile.sample_types();
        let mut columns = vec![Column::default(); types.len()];
        let mut of_kinds = HashMap::<&str, Vec<usize>>::default();
        for (at, sample_type) in types.iter().enumerate() {
            of_kinds.entry(sample_type.kind()).or_default().push(at);
        }
        for (raw, sample) in profile.raw_samples().zip(samples) {
            let (start, end) = span(raw);
            let first = (start / length).min(last_slice) as u32;
            let values = of_kinds.get(raw.kind()).into_iter().flatten().zip(raw.values());
            for (&at, &value) in values.filter(|(_, value)| **value != 0) {
                let (column, value) = (&mut columns[at], i128::from(value));
                column.has_sums |= raw.timing() == Timing::Sum;
                if raw.timing() == Timing::LevelChange {
                    let slice = if start == 0 { 0 } else { first + 1 };
                    *column.levels.entry([sample, slice]).or_default() += value;
                } else if types[at].unit() == "nanoseconds" && start < end {
                    column.spread(sample, (start, end), value, length);
                } else {
                    *column.events.entry([sample, first, 1]).or_default() += value;
                }
            }
        }
        let checked = |(at, column): (usize, Column)| column.adds_up(profile, at).then_some(column);
        Self { length, duration, columns: columns.into_iter().enumerate().map(checked).collect() }
    }

    /// Whether any value has a time.
    pub fn has_times(&self) -> bool {
        self.columns.iter().flatten().any(|it| !it.events.is_empty() || !it.levels.is_empty())
    }
}

impl Column {
    fn spread(&mut self, sample: u32, (start, end): (u64, u64), value: i128, length: u64) {
        let before = |slice: u64| {
            let time = slice.saturating_mul(length).clamp(start, end);
            value * i128::from(time - start) / i128::from(end - start)
        };
        let (first, last) = (start / length, (end - 1) / length);
        let edges = [first, first + 1, last.max(first + 1), last + 1];
        for (from, to) in edges.into_iter().zip(&edges[1..]).filter(|(from, to)| from < to) {
            let key = [sample, from as u32, (to - from) as u32];
            *self.events.entry(key).or_default() += before(*to) - before(from);
        }
    }

    /// A recorder may have kept only some of its samples raw, and a part must not pass for the whole.
    fn adds_up(&self, profile: &Profile, column: usize) -> bool {
        let mut left = Vec::from_iter(profile.samples().map(|it| i128::from(it.values()[column])));
        self.events.iter().for_each(|(key, value)| left[key[0] as usize] -= value);
        self.levels.iter().for_each(|(key, value)| left[key[0] as usize] -= value);
        left.iter().all(|&left| left == 0)
    }
}

fn span(raw: RawSample<'_>) -> (u64, u64) {
    let start = raw.time().as_nanos() as u64;
    (start, start.saturating_add(raw.duration().as_nanos() as u64))
}
