//! A profile's raw samples or its sums, in the one shape that the tracks are drawn from.

use crate::LabelValue;
use crate::Profile;
use crate::format::perfetto::{MARKERS, PROCESS_ID, PROCESS_NAME};
use crate::profile::table::Lists;
use crate::profile::{Label, Location, RawSample};

/// A process or a thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Task<'a> {
    pub id: u32,
    pub name: &'a str,
}

pub(super) struct Entry<'a> {
    pub process: Task<'a>,
    pub thread: Task<'a>,
    /// A list of [`Entries::stacks`].
    pub stack: u32,
    /// The sample type that weighs it, and its value. A marker has none.
    pub weight: Option<(usize, i64)>,
    /// `None` for a sum.
    pub raw: Option<RawSample<'a>>,
    /// In nanoseconds.
    pub start: u64,
    pub end: u64,
}

/// In the order of their starts.
pub(super) struct Entries<'a> {
    pub all: Vec<Entry<'a>>,
    /// Lists of locations, root first.
    pub stacks: Lists<u32>,
    /// The sample types that get tracks. The first is the main one.
    pub columns: Vec<usize>,
    pub program: &'a str,
}

impl<'a> Entries<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let program = profile.mappings().first().map_or("profile", |mapping| mapping.file_name());
        let mut entries =
            Self { all: Vec::new(), stacks: Lists::default(), columns: columns(profile), program };
        if profile.raw_samples().len() == 0 {
            entries.add_sums(profile);
        } else {
            entries.add_raw_samples(profile);
        }
        entries.all.sort_by_key(|entry| entry.start);
        entries
    }

    fn add_raw_samples(&mut self, profile: &'a Profile) {
        let types = profile.sample_types();
        let place = |&column: &usize| {
            let kind = types[column].kind();
            (kind, column, types[..column].iter().filter(|of| of.kind() == kind).count())
        };
        let places: Vec<_> = self.columns.iter().map(place).collect();
        for raw in profile.raw_samples() {
            let place = places.iter().find(|(kind, ..)| *kind == raw.kind());
            let start = raw.time().as_nanos() as u64;
            let entry = Entry {
                process: task(raw.labels(), (PROCESS_ID, PROCESS_NAME), self.program),
                thread: Task { id: raw.thread_id() as u32, name: raw.thread_name() },
                stack: self.stack(raw.locations()),
                weight: place.and_then(|&(_, column, at)| Some((column, *raw.values().get(at)?))),
                raw: Some(raw),
                start,
                end: start.saturating_add(raw.duration().as_nanos() as u64),
            };
            self.all.push(entry);
        }
    }

    fn add_sums(&mut self, profile: &'a Profile) {
        for sample in profile.samples() {
            let process = task(sample.labels(), (PROCESS_ID, PROCESS_NAME), self.program);
            let thread = task(sample.labels(), ("thread_id", "thread_name"), "");
            let stack = self.stack(sample.locations());
            let weights = self.columns.iter().map(|&column| (column, sample.values()[column]));
            self.all.extend(weights.filter(|&(_, value)| value != 0).map(|weight| Entry {
                process,
                thread,
                stack,
                weight: Some(weight),
                raw: None,
                start: 0,
                end: 0,
            }));
        }
    }

    fn stack(&mut self, locations: impl DoubleEndedIterator<Item = Location<'a>>) -> u32 {
        self.stacks.intern(&Vec::from_iter(locations.rev().map(|location| location.id().0)))
    }
}

/// One sample type of each kind but the markers.
fn columns(profile: &Profile) -> Vec<usize> {
    let types = profile.sample_types();
    let is_last_of_kind =
        |&at: &usize| types.get(at + 1).is_none_or(|next| next.kind() != types[at].kind());
    let lasts = (0..types.len()).filter(is_last_of_kind);
    let mut columns = Vec::<usize>::new();
    for column in profile.default_sample_type_index().into_iter().chain(lasts) {
        let kind = types[column].kind();
        if kind != MARKERS.0 && columns.iter().all(|&chosen| types[chosen].kind() != kind) {
            columns.push(column);
        }
    }
    columns
}

fn task<'a>(
    labels: impl Iterator<Item = Label<'a>>,
    (id, name): (&str, &str),
    unnamed: &'a str,
) -> Task<'a> {
    let mut task = Task { id: 0, name: unnamed };
    for label in labels {
        match label.value {
            LabelValue::Number(value) if label.key == id => task.id = value as u32,
            LabelValue::Text(text) if label.key == name => task.name = text,
            _ => {}
        }
    }
    task
}
