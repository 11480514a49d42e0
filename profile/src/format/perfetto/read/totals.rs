//! Sums a trace's samples as they are read, and makes the profile.

use std::io;
use std::time::Duration;

use super::options::Options;
use crate::Profile;
use crate::format::error::invalid_data;
use crate::format::perfetto::message::Kind;
use crate::format::perfetto::{LEVEL, SUMMED};
use crate::format::{MAX_SAMPLE_TYPES, PROCESS_ID, PROCESS_NAME, THREAD_ID, THREAD_NAME};
use crate::profile::table::{Lists, Rows, Strings};
use crate::profile::{
    KindId, Label, LocationId, ProfileBuilder, RawDetail, Timeline, Timing, saturate,
};

/// A label's value, owned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Text(String),
    /// With its unit.
    Number(i64, String),
}

/// A thread or a process: its ID, and its name as an index into `Totals::names`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Task {
    pub id: u32,
    pub name: u32,
}

/// Samples with equal keys are summed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub kind: u32,
    pub stack: u32,
    pub labels: u32,
    pub process: Task,
    /// `None` unless the sample is to be labelled with its thread.
    pub thread: Option<Task>,
}

/// What a sample has besides its key and its values. Times are in nanoseconds since the trace's
/// first recording started.
pub(super) struct Event<'a> {
    pub end: i64,
    pub duration: u64,
    pub flags: u32,
    pub thread: Task,
    pub cpu: Option<u32>,
    pub payload: &'a [u8],
}

/// A raw sample. `sum`, `values` and `payload` are indexes into `keys`, `raw_values` and `payloads`
/// of `Totals`.
struct Raw {
    sum: u32,
    values: u32,
    payload: u32,
    thread: Task,
    cpu: Option<u32>,
    start: i64,
    duration: u64,
    timing: Timing,
}

/// The sums of the samples that have been read, and the raw samples if they are wanted.
pub(super) struct Totals {
    options: Options,
    /// The time range. If it starts at zero, `from` is `i64::MIN`, so as to include the spans that
    /// began before the recording.
    from: i64,
    to: i64,
    kinds: Vec<Kind>,
    pub names: Strings,
    pub label_sets: Rows<Vec<(String, Value)>>,
    keys: Rows<Key>,
    /// For each key, where its values begin in `sums`.
    offsets: Vec<usize>,
    sums: Vec<i128>,
    raw: Vec<Raw>,
    raw_values: Lists<i64>,
    payloads: Lists<u8>,
    warning: Option<&'static str>,
    /// About how much memory the reader takes, and the profile will take.
    pub bytes: u64,
    /// Some values inside the range were written as sums, so their times are not known.
    pub has_summed: bool,
    /// This and `has_several_processes` cover the whole trace, so that a time range does not change
    /// which labels samples get. A recorder that samples another process counts as a process too.
    first_process: Option<Task>,
    pub has_several_processes: bool,
}

impl Totals {
    pub fn new(options: Options) -> Self {
        let nanos = |time: Duration| time.as_nanos().try_into().unwrap_or(i64::MAX);
        let mut label_sets = Rows::default();
        label_sets.push(Vec::new());
        Self {
            options,
            from: if options.from.is_zero() { i64::MIN } else { nanos(options.from) },
            to: options.to.map_or(i64::MAX, nanos),
            kinds: Vec::new(),
            names: Strings::default(),
            label_sets,
            keys: Rows::default(),
            offsets: Vec::new(),
            sums: Vec::new(),
            raw: Vec::new(),
            raw_values: Lists::default(),
            payloads: Lists::default(),
            warning: None,
            bytes: 0,
            has_summed: false,
            first_process: None,
            has_several_processes: false,
        }
    }

    /// Returns the kind's number. Recordings share a kind that has the same name and sample types.
    pub fn add_kind(&mut self, kind: Kind) -> io::Result<u32> {
        let is_same =
            |known: &Kind| known.name == kind.name && known.sample_types == kind.sample_types;
        if let Some(known) = self.kinds.iter().position(is_same) {
            return Ok(known as u32);
        }
        if kind.sample_types.is_empty()
            || self.columns() + kind.sample_types.len() > MAX_SAMPLE_TYPES
        {
            return Err(invalid_data(format!(
                "it has a kind without sample types, or more than the limit of {MAX_SAMPLE_TYPES}"
            )));
        }
        self.bytes += u64::from(self.keys.len()) * 8 * kind.sample_types.len() as u64;
        self.kinds.push(kind);
        Ok(self.kinds.len() as u32 - 1)
    }

    /// The names that only kinds with other numbers than these have.
    pub fn kind_names_except(&self, numbers: &foldhash::HashSet<u32>) -> Vec<String> {
        let (named, mut others): (Vec<_>, Vec<_>) =
            (0..).zip(&self.kinds).partition(|(number, _)| numbers.contains(number));
        others.retain(|(_, other)| named.iter().all(|(_, kind)| kind.name != other.name));
        others.into_iter().map(|(_, kind)| kind.name.clone()).collect()
    }

    fn columns(&self) -> usize {
        self.kinds.iter().map(|kind| kind.sample_types.len()).sum()
    }

    pub fn width(&self, kind: u32) -> usize {
        self.kinds[kind as usize].sample_types.len()
    }

    pub fn stacks(&self) -> impl Iterator<Item = u32> {
        self.keys.all().iter().map(|key| key.stack)
    }

    /// The file name and the offset in each label of a static lock.
    pub fn static_locks(&self) -> impl Iterator<Item = (&str, u64)> {
        self.label_sets.all().iter().flatten().filter_map(|(key, value)| match value {
            Value::Text(text) => crate::symbols::static_locks::parse(key, text),
            Value::Number(..) => None,
        })
    }

    /// The cost of [`fill`](Self::fill), in steps: one for each frame and label of each sum and raw
    /// sample, and one for each 16 bytes of their text.
    pub fn steps_to_fill(&self, stacks: &Lists<u32>) -> u64 {
        let of_text = |text: &str| 1 + text.len() as u64 / 16;
        let of_label = |(key, value): &(String, Value)| match value {
            Value::Text(text) => of_text(key) + of_text(text),
            Value::Number(_, unit) => of_text(key) + of_text(unit),
        };
        let of_sets = self.label_sets.all().iter().map(|set| set.iter().map(of_label).sum());
        let of_sets: Vec<u64> = of_sets.collect();
        let of_task = |task: Task| of_text(self.names.get(task.name));
        let of_key = |key: &Key| {
            let tasks = of_task(key.process) + key.thread.map_or(0, of_task);
            stacks.get(key.stack).len() as u64 + of_sets[key.labels as usize] + tasks
        };
        let raw = self.raw.iter().map(|raw| of_key(self.keys.get(raw.sum)) + of_task(raw.thread));
        self.keys.all().iter().map(of_key).chain(raw).fold(0, u64::saturating_add)
    }

    /// The part of the time from `start` to `end` that is in the range.
    pub fn clamp(&self, start: i64, end: i64) -> (i64, i64) {
        let start = start.max(self.from).min(end);
        (start, end.min(self.to).max(start))
    }

    /// Adds the part of a sample that is inside the time range. `values` must have the kind's
    /// width.
    pub fn add(&mut self, key: Key, values: &mut [i64], event: &Event<'_>) {
        self.has_several_processes |= *self.first_process.get_or_insert(key.process) != key.process;
        let Some((start, end)) = self.clip(key.kind, values, event) else { return };
        self.has_summed |= event.flags & SUMMED != 0;
        let sum = self.keys.intern(key);
        if sum as usize == self.offsets.len() {
            self.offsets.push(self.sums.len());
            self.sums.resize(self.sums.len() + values.len(), 0);
            let labels = self.label_sets.get(key.labels).len();
            self.bytes += (64 + size_of_val(values) * 2 + self.columns() * 8 + labels * 24) as u64;
        }
        let sums = &mut self.sums[self.offsets[sum as usize]..];
        sums.iter_mut().zip(&*values).for_each(|(sum, &value)| *sum += i128::from(value));
        if let Some(warning) = self.options.end_full_time_strip(self.raw.len()) {
            (self.raw, self.raw_values) = Default::default();
            self.warning = Some(warning);
        }
        let payload = if self.options.raw_samples {
            self.bytes += (size_of::<Raw>() + size_of_val(values) + event.payload.len()) as u64;
            self.payloads.push(event.payload)
        } else if self.options.time_strip {
            0
        } else {
            return;
        };
        let (values, duration) = (self.raw_values.push(values), end.abs_diff(start));
        let Event { thread, cpu, flags, .. } = *event;
        let timing = match flags {
            _ if flags & LEVEL != 0 => Timing::LevelChange,
            _ if flags & SUMMED != 0 => Timing::Sum,
            _ => Timing::Event,
        };
        self.raw.push(Raw { sum, values, payload, thread, cpu, start, duration, timing });
    }

    /// Cuts the values down to the time range, in such a way that adjoining ranges add up to the
    /// whole. Returns the start and end of what is left, or `None` if nothing is.
    fn clip(&self, kind: u32, values: &mut [i64], event: &Event<'_>) -> Option<(i64, i64)> {
        let (start, end) = (event.end.saturating_sub_unsigned(event.duration), event.end);
        let begins_inside = (self.from..self.to).contains(&start);
        if event.flags & LEVEL != 0 {
            return (end < self.to).then_some((end.max(self.from), end.max(self.from)));
        }
        let (first, last) = (start.max(self.from), end.min(self.to));
        if begins_inside && last == end {
            return Some((start, end));
        } else if first >= last {
            return None;
        }
        for (value, of) in values.iter_mut().zip(&self.kinds[kind as usize].sample_types) {
            let whole = i128::from(*value);
            let until = |time: i64| {
                whole * i128::from(time.abs_diff(start)) / i128::from(end.abs_diff(start))
            };
            if of.unit == "nanoseconds" {
                *value = saturate(until(last) - until(first));
            } else if !begins_inside {
                *value = 0;
            }
        }
        Some((first, last))
    }

    /// Adds the kinds and samples to `profile`, which has the locations and stacks. The times of
    /// raw samples count from `start`.
    pub fn fill(
        mut self,
        mut profile: Profile,
        (start, end): (i64, i64),
    ) -> Result<ProfileBuilder, crate::Error> {
        let stacks = std::mem::take(&mut profile.stacks);
        let mut builder = profile.into_builder();
        let mut kinds = Vec::new();
        for (number, kind) in (1..).zip(&self.kinds) {
            kinds.push(add_kind(&mut builder, kind, number)?);
        }
        let keys = self.keys.all();
        let labels_process = self.has_several_processes || self.options.process_labels.is_some();
        let mut raw = std::mem::take(&mut self.raw);
        let parts = |key: &Key| {
            let stack: Vec<_> = stacks.get(key.stack).iter().map(|&id| LocationId(id)).collect();
            (kinds[key.kind as usize], stack, self.labels(key, labels_process))
        };

        for (key, &first) in keys.iter().zip(&self.offsets) {
            let sums = &self.sums[first..][..self.width(key.kind)];
            if sums.iter().any(|&sum| sum != 0) {
                let values: Vec<i64> = sums.iter().copied().map(saturate).collect();
                let (kind, stack, labels) = parts(key);
                builder.add_sample(kind, &values, &stack, &labels)?;
            }
        }
        // Leave out the provisional spans that were withdrawn, whose sums have come to zero.
        raw.retain(|raw| {
            let (first, kind) = (self.offsets[raw.sum as usize], self.keys.get(raw.sum).kind);
            raw.duration == 0
                || !self.kinds[kind as usize]
                    .timeline
                    .as_ref()
                    .is_some_and(|it| it.has_provisional_spans)
                || self.sums[first..][..self.width(kind)].iter().any(|&sum| sum != 0)
        });
        raw.sort_by_key(|raw| raw.start);
        for raw in raw {
            let early = start.saturating_sub(raw.start).max(0) as u64;
            // A level is placed at the start of the range, which may be past the end of the trace.
            let detail = RawDetail {
                time: Duration::from_nanos(raw.start.clamp(start, end).abs_diff(start)),
                duration: Duration::from_nanos(raw.duration.saturating_sub(early)),
                thread_id: raw.thread.id,
                thread_name: self.names.get(raw.thread.name),
                cpu: raw.cpu,
                payload: self.payloads.get(raw.payload),
                timing: raw.timing,
            };
            let (kind, stack, labels) = parts(self.keys.get(raw.sum));
            let values = self.raw_values.get(raw.values);
            builder.add_raw_sample(kind, values, &stack, &labels, &detail)?;
        }
        if let Some(warning) = self.warning {
            builder.add_warning(warning);
        }
        builder.apply_payload_labels();
        Ok(builder)
    }

    fn labels(&self, key: &Key, with_process: bool) -> Vec<Label<'_>> {
        let own = self.label_sets.get(key.labels).iter().map(|(key, value)| match value {
            Value::Text(text) => Label::text(key, text),
            Value::Number(number, unit) => Label::number(key, *number, unit),
        });
        let mut labels: Vec<_> = own.collect();
        let process = with_process.then_some((key.process, PROCESS_ID, PROCESS_NAME));
        let thread = key.thread.map(|thread| (thread, THREAD_ID, THREAD_NAME));
        for (task, id, name) in process.into_iter().chain(thread) {
            // If the trace has no name for the task, a name that the sample was labelled with stands.
            let text = self.names.get(task.name);
            labels.retain(|label| label.key != id && (label.key != name || text.is_empty()));
            labels.push(Label::number(id, task.id.into(), ""));
            if labels.iter().all(|label| label.key != name) {
                labels.push(Label::text(name, text));
            }
        }
        labels
    }
}

/// Adds a kind to the profile. Programs in one trace may use one name for different things. The
/// later kind and its sample types then get `number` as a suffix, with a warning. The kind's frame
/// rules and timeline refer to those names, so they follow.
fn add_kind(
    builder: &mut ProfileBuilder,
    kind: &Kind,
    number: usize,
) -> Result<KindId, crate::Error> {
    let mut add = |suffix: &str| {
        let names =
            Vec::from_iter(kind.sample_types.iter().map(|of| format!("{}{suffix}", of.name)));
        let units = kind.sample_types.iter().map(|of| of.unit.as_str());
        let name = format!("{}{suffix}", kind.name);
        let id = builder.add_kind(&name, names.iter().map(String::as_str).zip(units))?;
        let mut timeline: Timeline = kind.timeline.clone().unwrap_or_default().into();
        timeline.running_time = timeline.running_time.map(|sample_type| sample_type + suffix);
        builder.set_timeline(id, timeline);
        Ok::<_, crate::Error>(id)
    };
    let clash = match add("") {
        Ok(added) => return Ok(added),
        Err(clash) => clash,
    };
    let renamed = add(&format!("_{number}"))?;
    builder.add_warning(format!("{clash}. Here the names of {:?} end in _{number}", kind.name));
    builder.copy_frame_rules(&kind.name, &format!("{}_{number}", kind.name));
    Ok(renamed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FrameRule;
    use crate::format::perfetto::message::SampleType;

    #[test]
    fn a_renamed_kind_keeps_its_frame_rules_and_its_running_time() {
        let rules = |kind: &str| {
            let needs = FrameRule::NeedsDebugInfo { kind: kind.into(), wrapper: "poll".into() };
            [FrameRule::HookKind(kind.into()), needs]
        };
        let mut builder = Profile::builder();
        for rule in rules("await") {
            builder.add_frame_rule(rule);
        }
        for (number, unit) in [(1, "nanoseconds"), (2, "count")] {
            let kind = Kind {
                name: "await".into(),
                sample_types: vec![SampleType { name: "busy".into(), unit: unit.into() }],
                timeline: Some(Timeline::default().running_time("busy").into()),
            };
            add_kind(&mut builder, &kind, number).unwrap();
        }
        let profile = builder.build();
        assert_eq!(profile.frame_rules(), [rules("await"), rules("await_2")].concat());
        assert_eq!(profile.timeline("await_2").running_time.as_deref(), Some("busy_2"));
    }
}
