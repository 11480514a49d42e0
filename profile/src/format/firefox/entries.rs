//! Puts a profile's raw samples, or its sums if it has none, in one shape from which tracks are
//! made.

use crate::LabelValue;
use crate::Profile;
use crate::format::{PROCESS_ID, PROCESS_NAME, THREAD_ID, THREAD_NAME};
use crate::profile::table::Lists;
use crate::profile::{Label, Location, RawSample};

/// The label that says `running`, or such as `blocked in futex`.
const STATE: &str = "state";

/// A process or a thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Task<'a> {
    pub id: u32,
    pub name: &'a str,
}

/// One raw sample, or one sample type's value in a sum.
pub(super) struct Entry<'a> {
    pub process: Task<'a>,
    pub thread: Task<'a>,
    /// An index into [`Entries::stacks`].
    pub stack: u32,
    /// Whether the thread slept, by the label `state`.
    pub is_blocked: bool,
    /// The sample type that gives the entry its weight, and the value. `None` for a marker.
    pub weight: Option<(usize, i64)>,
    /// `None` for a sum.
    pub raw: Option<RawSample<'a>>,
    /// In nanoseconds since the profile's start, as is `end`.
    pub start: u64,
    pub end: u64,
}

/// All the entries of a profile.
pub(super) struct Entries<'a> {
    /// In the order of their starts.
    pub all: Vec<Entry<'a>>,
    /// Lists of locations, root first.
    pub stacks: Lists<u32>,
    /// The sample types that get tracks. The first is the main one.
    pub columns: Vec<usize>,
    /// The program's name, which a process without the label `process_name` also gets.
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
        let position = |&column: &usize| {
            let kind = types[column].kind();
            (kind, column, types[..column].iter().filter(|of| of.kind() == kind).count())
        };
        let positions: Vec<_> = self.columns.iter().map(position).collect();
        for raw in profile.raw_samples() {
            let position = positions.iter().find(|(kind, ..)| *kind == raw.kind());
            let start = raw.time().as_nanos() as u64;
            let entry = Entry {
                process: task(raw.labels(), (PROCESS_ID, PROCESS_NAME), self.program),
                thread: Task { id: raw.thread_id(), name: raw.thread_name() },
                stack: self.stack(raw.locations()),
                is_blocked: is_blocked(raw.label(STATE)),
                weight: position
                    .and_then(|&(_, column, at)| Some((column, *raw.values().get(at)?))),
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
            let thread = task(sample.labels(), (THREAD_ID, THREAD_NAME), "");
            let stack = self.stack(sample.locations());
            let weights = self.columns.iter().map(|&column| (column, sample.values()[column]));
            self.all.extend(weights.filter(|&(_, value)| value != 0).map(|weight| Entry {
                process,
                thread,
                stack,
                is_blocked: is_blocked(sample.label(STATE)),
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

fn is_blocked(state: Option<LabelValue<'_>>) -> bool {
    matches!(state, Some(LabelValue::Text(state)) if state.starts_with("blocked"))
}

/// One sample type of each kind, except of those that are markers.
fn columns(profile: &Profile) -> Vec<usize> {
    let types = profile.sample_types();
    let is_last_of_kind =
        |&at: &usize| types.get(at + 1).is_none_or(|next| next.kind() != types[at].kind());
    let lasts = (0..types.len()).filter(is_last_of_kind);
    let mut columns = Vec::<usize>::new();
    for column in profile.default_sample_type_index().into_iter().chain(lasts) {
        let kind = types[column].kind();
        if !profile.timeline(kind).is_markers
            && columns.iter().all(|&chosen| types[chosen].kind() != kind)
        {
            columns.push(column);
        }
    }
    columns
}

/// Reads a process or a thread from the labels with the keys `id` and `name`.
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
