//! Makes a profile of perf's samples, keeping those that a [`Reader`] asks for.
//!
//! Each event is a kind with two sample types: the number of its samples, and the sum of their periods.
//! Their names depend on which other events there are, so the profile is made at the end.

use std::io;
use std::time::Duration;

use foldhash::HashMap;

use crate::format::error::invalid_data;
use crate::format::limits::{self, MEMORY};
use crate::format::perfetto::Options;
use crate::format::{MAX_SAMPLE_TYPES, PROCESS_ID, PROCESS_NAME, Reader, THREAD_ID, THREAD_NAME};
use crate::profile::InputSize;
use crate::profile::table::{Lists, Rows, Strings};
use crate::{
    KindId, Label, Line, LocationId, Mapping, MappingId, Profile, ProfileBuilder, RawDetail,
    Timeline,
};

/// The letters that may follow an event's name and a colon, as in `cycles:uppp`.
const MODIFIERS: &str = "ukhIGHpPSDWebR";

/// The events whose periods are nanoseconds of CPU time.
const CLOCKS: [&str; 2] = ["cpu-clock", "task-clock"];

/// The thread of a sample. What is not known is `None` or empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Task<'a> {
    /// The ID of its process.
    pub process: Option<u32>,
    /// The name of its process.
    pub process_name: &'a str,
    /// Its ID.
    pub thread: Option<u32>,
    /// Its name.
    pub thread_name: &'a str,
}

/// A [`Task`] that [`Samples`] knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId(u32);

/// One sample, apart from its stack.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// What [`Samples::add_event`] gave.
    pub event: usize,
    /// The thread that it was taken in.
    pub task: TaskId,
    /// How many occurrences of the event it stands for.
    pub period: Option<u64>,
    /// In nanoseconds, on any clock. Times count from that of the first sample.
    pub time: Option<u64>,
    /// The processor that it was taken on.
    pub cpu: Option<u32>,
}

struct Event {
    name: String,
    has_periods: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TaskRow {
    process: Option<u32>,
    thread: Option<u32>,
    /// The process's and the thread's.
    names: [u32; 2],
}

/// What samples must share to be added up: the event, the task and the stack.
type Key = (usize, TaskId, u32);

struct Raw {
    sum: u32,
    period: i64,
    time: Duration,
    cpu: Option<u32>,
}

/// The samples that have been read so far.
pub struct Samples {
    options: Options,
    input: InputSize,
    builder: ProfileBuilder,
    events: Vec<Event>,
    mappings: HashMap<Mapping, MappingId>,
    location_count: usize,
    names: Strings,
    tasks: Rows<TaskRow>,
    stacks: Lists<u32>,
    keys: Rows<Key>,
    /// For each key, the number of samples and the sum of their periods.
    sums: Vec<[i64; 2]>,
    raw: Vec<Raw>,
    has_seen_sample: bool,
    /// The time of the first sample, and how long after it the last was.
    times: Option<(u64, Duration)>,
    /// About how much memory the reading takes.
    bytes: u64,
    scratch: Vec<u32>,
}

impl std::fmt::Debug for Samples {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}

fn cannot_choose(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, why)
}

impl Samples {
    /// For an input that had this many bytes as it was stored.
    pub fn new(reader: &Reader, stored_bytes: u64) -> Self {
        Self {
            options: reader.trace,
            input: InputSize { bytes: stored_bytes, size_limit: reader.size_limit },
            builder: Profile::builder(),
            events: Vec::new(),
            mappings: HashMap::default(),
            location_count: 0,
            names: Strings::default(),
            tasks: Rows::default(),
            stacks: Lists::default(),
            keys: Rows::default(),
            sums: Vec::new(),
            raw: Vec::new(),
            has_seen_sample: false,
            times: None,
            bytes: 0,
            scratch: Vec::new(),
        }
    }

    /// Counts memory towards the input's limit. The caller's own tables count too.
    pub fn charge(&mut self, bytes: usize) -> io::Result<()> {
        self.bytes += bytes as u64;
        MEMORY.check(self.bytes, self.input)
    }

    /// Adds an event with the name that perf gives it, which may be empty.
    pub fn add_event(&mut self, name: &str) -> io::Result<usize> {
        if 2 * self.events.len() >= MAX_SAMPLE_TYPES {
            let most = MAX_SAMPLE_TYPES / 2;
            return Err(invalid_data(format!("it has over {most} events; record fewer")));
        }
        if name.len() > 1024 {
            return Err(invalid_data("an event's name is over 1 KiB long; the file is damaged"));
        }
        self.events.push(Event { name: name.into(), has_periods: false });
        Ok(self.events.len() - 1)
    }

    /// As [`ProfileBuilder::add_mapping`].
    pub fn add_mapping(&mut self, mapping: Mapping) -> io::Result<MappingId> {
        if let Some(&id) = self.mappings.get(&mapping) {
            return Ok(id);
        }
        limits::check_mappings(self.mappings.len() + 1)?;
        self.charge(2 * mapping.path.len() + 256)?;
        let id = self.builder.add_mapping(mapping.clone());
        self.mappings.insert(mapping, id);
        Ok(id)
    }

    /// As [`ProfileBuilder::add_location`].
    pub fn add_location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[Line<'_>],
    ) -> io::Result<LocationId> {
        let id = self.builder.add_location(mapping, address, lines);
        if id.index() >= self.location_count {
            self.location_count = id.index() + 1;
            let text = |line: &Line<'_>| 2 * line.function.len() + line.file.len() + 64;
            self.charge(64 + lines.iter().map(text).sum::<usize>())?;
        }
        Ok(id)
    }

    /// Gives equal tasks the same ID.
    pub fn add_task(&mut self, task: Task<'_>) -> io::Result<TaskId> {
        let Task { process, process_name, thread, thread_name } = task;
        let names = [process_name, thread_name].map(|name| self.names.intern(name));
        let known = self.tasks.len();
        let id = self.tasks.intern(TaskRow { process, thread, names });
        if id >= known {
            self.charge(2 * (process_name.len() + thread_name.len()) + 256)?;
        }
        Ok(TaskId(id))
    }

    /// As [`ProfileBuilder::add_warning`].
    pub fn add_warning(&mut self, warning: impl Into<String>) {
        self.builder.add_warning(warning);
    }

    /// Warns that the kernel has dropped this many records, if it has dropped any.
    pub fn note_lost(&mut self, count: u64) {
        if count > 0 {
            self.add_warning(format!(
                "perf lost {count} samples or other records, which are in no total; \
                 record with a larger --mmap-pages or a lower -F"
            ));
        }
    }

    /// Notes the time of a sample, and says whether the reader keeps it. Call it for every sample.
    pub fn selects(&mut self, sample: &Sample) -> io::Result<bool> {
        self.has_seen_sample = true;
        self.events[sample.event].has_periods |= sample.period.is_some();
        let Options { from, to, main_thread_only, .. } = self.options;
        if let Some(time) = sample.time {
            let (first, last) = self.times.get_or_insert((time, Duration::ZERO));
            let since = Duration::from_nanos(time.saturating_sub(*first));
            *last = since.max(*last);
            if since < from || to.is_some_and(|to| since >= to) {
                return Ok(false);
            }
        } else if self.options.has_range() {
            return Err(cannot_choose("it has no times to choose by; give `perf script` -F +time"));
        }
        match *self.tasks.get(sample.task.0) {
            _ if !main_thread_only => Ok(true),
            TaskRow { process: Some(process), thread: Some(thread), .. } => Ok(process == thread),
            _ => Err(cannot_choose(
                "it does not say which threads are main ones; give `perf script` -F +pid",
            )),
        }
    }

    /// Adds a sample that was [selected](Self::selects). The stack is leaf first.
    pub fn add(&mut self, sample: &Sample, stack: &[LocationId]) -> io::Result<()> {
        self.scratch.clear();
        self.scratch.extend(stack.iter().map(|location| location.0));
        let known = self.stacks.len();
        let stack_id = self.stacks.intern(&self.scratch);
        if stack_id >= known {
            self.charge(8 * stack.len() + 32)?;
        }
        let sum = self.keys.intern((sample.event, sample.task, stack_id));
        if sum as usize == self.sums.len() {
            self.sums.push([0; 2]);
            self.charge(96)?;
        }
        let period = sample.period.map_or(0, |period| period.try_into().unwrap_or(i64::MAX));
        let [count, periods] = &mut self.sums[sum as usize];
        (*count, *periods) = (*count + 1, periods.saturating_add(period));

        if let Some(warning) = self.options.end_full_time_strip(self.raw.len()) {
            self.raw = Vec::new();
            self.add_warning(warning.to_owned());
        }
        let keeps_times = self.options.raw_samples || self.options.time_strip;
        if let (true, Some(time), Some((first, _))) = (keeps_times, sample.time, self.times) {
            let time = Duration::from_nanos(time.saturating_sub(first)) - self.options.from;
            self.raw.push(Raw { sum, period, time, cpu: sample.cpu });
            // A time strip has a limit of its own.
            self.charge(if self.options.raw_samples { 128 } else { 0 })?;
        }
        Ok(())
    }

    /// Adds a kind for each event. The first event's last sample type is the default one.
    fn add_kinds(&mut self) -> Result<Vec<KindId>, crate::Error> {
        let (mut kinds, mut taken) = (Vec::new(), Vec::new());
        let short_names = Vec::from_iter(self.events.iter().map(|it| short_name(&it.name)));
        for (number, (event, &short)) in self.events.iter().zip(&short_names).enumerate() {
            let is_unique = short_names.iter().filter(|&&other| other == short).count() == 1;
            let mut name = String::from(if is_unique { short } else { &event.name });
            while [name.clone(), format!("{name}_samples")].iter().any(|it| taken.contains(it)) {
                name += &format!(" {}", number + 1);
            }
            let is_only = self.events.len() == 1 && name != "samples";
            let count = if is_only { "samples".into() } else { format!("{name}_samples") };
            let unit = if is_clock(&event.name) { "nanoseconds" } else { "count" };
            let types = [(&*count, "count"), (&*name, unit)];
            let types = &types[..=usize::from(event.has_periods)];
            let kind = self.builder.add_kind(&name, types.iter().copied())?;
            if event.has_periods && is_clock(&event.name) {
                self.builder.set_timeline(kind, Timeline::default().running_time(&name));
            }
            if kinds.is_empty() {
                self.builder.set_default_sample_type(types[types.len() - 1].0);
            }
            kinds.push(kind);
            taken.extend([name, count]);
        }
        Ok(kinds)
    }

    /// Makes the profile.
    pub fn finish(mut self) -> io::Result<Profile> {
        if !self.has_seen_sample {
            return Err(invalid_data("it has no samples; record a program that runs for longer"));
        }
        // Each sum has a value for every sample type.
        self.charge(self.sums.len() * self.events.len() * 16)?;
        let kinds = self.add_kinds().map_err(invalid_data)?;
        let Self { mut builder, options, events, names, tasks, stacks, keys, .. } = self;

        // A thread may have had a sample before its process's name was known.
        let named = tasks.all().iter().rev().filter(|task| !names.get(task.names[0]).is_empty());
        let process_names = HashMap::from_iter(named.map(|task| (task.process, task.names[0])));
        let labels = Vec::from_iter(tasks.all().iter().map(|task| {
            let own = Some(task.names[0]).filter(|&name| !names.get(name).is_empty());
            let process_name = own.or(process_names.get(&task.process).copied());
            let id = |key, id: Option<u32>| Some(Label::number(key, id?.into(), ""));
            let name = |key, name: Option<u32>| {
                Some(names.get(name?)).filter(|it| !it.is_empty()).map(|it| Label::text(key, it))
            };
            let ids = [id(PROCESS_ID, task.process), id(THREAD_ID, task.thread)];
            let names = [name(PROCESS_NAME, process_name), name(THREAD_NAME, Some(task.names[1]))];
            Vec::from_iter(ids.into_iter().chain(names).flatten())
        }));
        let parts = |sum: u32| {
            let (event, task, stack) = *keys.get(sum);
            let stack = Vec::from_iter(stacks.get(stack).iter().map(|&id| LocationId(id)));
            (kinds[event], 1 + usize::from(events[event].has_periods), stack, task.0)
        };
        for (sum, values) in (0..).zip(&self.sums) {
            let (kind, width, stack, task) = parts(sum);
            let added = builder.add_sample(kind, &values[..width], &stack, &labels[task as usize]);
            added.map_err(invalid_data)?;
        }
        let mut raw_frames = 0;
        for Raw { sum, period, time, cpu } in self.raw {
            let (kind, width, stack, task) = parts(sum);
            raw_frames += stack.len() as u64;
            limits::FRAMES.check(raw_frames, self.input)?;
            let TaskRow { thread, names: [_, name], .. } = *tasks.get(task);
            let (thread_id, thread_name) = (thread.unwrap_or(0), names.get(name));
            let detail = RawDetail { time, thread_id, thread_name, cpu, ..RawDetail::default() };
            let (values, labels) = (&[1, period][..width], &labels[task as usize]);
            builder.add_raw_sample(kind, values, &stack, labels, &detail).map_err(invalid_data)?;
        }
        if let Some((_, last)) = self.times {
            builder.set_duration(last.min(options.to.unwrap_or(last)).saturating_sub(options.from));
        }
        let mut profile = builder.build();
        put_program_first(&mut profile);
        limits::check_profile(profile, self.input)
    }
}

fn is_clock(event: &str) -> bool {
    event.split([':', '/']).next().is_some_and(|name| CLOCKS.contains(&name))
}

/// The name without its modifiers. A clock is `cpu`, so that it can be compared with any CPU profile.
fn short_name(event: &str) -> &str {
    match event.rsplit_once(':') {
        _ if event.is_empty() => "events",
        _ if is_clock(event) => "cpu",
        Some((name, end)) if !name.is_empty() && end.chars().all(|it| MODIFIERS.contains(it)) => {
            name
        }
        _ => event,
    }
}

/// Viewers take the first mapping for the program, but the first sample is usually in the kernel.
fn put_program_first(profile: &mut Profile) {
    let is_program = |mapping: &Mapping| {
        let name = mapping.file_name();
        !name.starts_with('[') && !name.contains(".so") && !name.ends_with(".map")
    };
    let Some(program) = profile.mappings.iter().position(is_program) else { return };
    profile.mappings.swap(0, program);
    for mapping in profile.locations.all_mut().iter_mut().filter_map(|it| it.mapping.as_mut()) {
        if [0, program as u32].contains(mapping) {
            *mapping = program as u32 - *mapping;
        }
    }
}
