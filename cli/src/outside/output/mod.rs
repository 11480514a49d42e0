//! Takes the time that has found its stack, and makes a trace of it.
//!
//! For a timeline, each sample is written at once. Otherwise samples are added up in memory, which
//! then grows with the number of distinct stacks and threads, and not with time.

mod stacks;
mod trace;

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::time::SystemTime;

use foldhash::HashMap;
use stack_recorder::expert::now;
use stack_recorder::internal::time::{state, trace_kind};
use stack_recorder::{Cpu, Markers, Profile, Source, Threads, Wall};
use stack_recorder_profile::format::perfetto::{Header, Origin, Process};
pub use stacks::{Frame, MappingId, StackId, Stacks, TextId};
use trace::Trace;

use super::{Settings, kernel};

/// How often a timeline's running totals are brought up to date, in nanoseconds.
const FLUSH_INTERVAL: u64 = 100_000_000;

/// One program that one process has run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct ProcessId(u32);

/// The thread of a sample.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Who {
    pub process: ProcessId,
    pub thread: u32,
    pub name: TextId,
}

/// A stack, and the `state` of a thread that is there.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Place {
    pub stack: StackId,
    pub state: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Kind {
    Wall,
    Cpu,
    Threads,
    Markers,
}

/// When a value was used up.
#[derive(Clone, Copy, Debug)]
pub enum When {
    /// While the thread ran, up to a sample at this time and on this processor.
    Instant(u64, Option<u32>),
    /// Without a break, up to this time.
    Span(u64),
    /// In pieces, before this time.
    Before(u64),
}

/// What samples must share to be added up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    who: Who,
    kind: Kind,
    stack: StackId,
    /// The key and the text.
    label: Option<[TextId; 2]>,
}

pub struct Output {
    pub stacks: Stacks,
    /// The mapping of the main program, if it is known before the trace begins.
    pub program: Option<MappingId>,
    kinds: Vec<Kind>,
    processes: Vec<Process>,
    began: (u64, SystemTime),
    /// `None` for a timeline.
    sums: Option<HashMap<Key, [i64; 2]>>,
    /// Each begins with its first sample. Markers have the second to themselves, so that a profile has
    /// their sample types only if there are any.
    traces: [Option<Trace>; 2],
    flushed: u64,
    warnings: Vec<String>,
    /// All the CPU time that was given, recorded or not.
    cpu_time: u64,
}

impl Output {
    /// With neither `wall` nor `cpu`, it counts threads.
    pub fn new(settings: &Settings) -> Self {
        let kinds = [
            (Kind::Wall, settings.wall),
            (Kind::Cpu, settings.cpu),
            (Kind::Threads, !settings.wall && !settings.cpu),
        ];
        Self {
            stacks: Stacks::default(),
            program: None,
            kinds: kinds.into_iter().filter_map(|(kind, is_on)| is_on.then_some(kind)).collect(),
            processes: Vec::new(),
            began: (now(), SystemTime::now()),
            sums: (!settings.timeline).then(HashMap::default),
            traces: [None, None],
            flushed: 0,
            warnings: Vec::new(),
            cpu_time: 0,
        }
    }

    /// Starts the profile's duration anew. No sample may be older.
    pub fn begin(&mut self) -> u64 {
        self.began = (now(), SystemTime::now());
        self.began.0
    }

    /// The first word of `command_line` is the name of the process.
    pub fn add_process(&mut self, id: u32, command_line: Vec<Vec<u8>>) -> ProcessId {
        self.processes.push(Process { id, command_line });
        ProcessId(self.processes.len() as u32 - 1)
    }

    pub fn command_line(&mut self, process: ProcessId) -> &mut Vec<Vec<u8>> {
        &mut self.processes[process.0 as usize].command_line
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The sum of all that [`add_cpu`](Self::add_cpu) was given.
    pub fn cpu_time(&self) -> u64 {
        self.cpu_time
    }

    pub fn add_cpu(&mut self, who: Who, stack: StackId, time: u64, when: When) {
        self.cpu_time += time;
        self.add(Key { who, kind: Kind::Cpu, stack, label: None }, [time as i64, 0], when);
    }

    pub fn add_wall(&mut self, who: Who, place: Place, time: u64, when: When) {
        let key = self.key_at(who, Kind::Wall, place);
        self.add(key, [time as i64, 0], when);
    }

    pub fn add_running(&mut self, who: Who, stack: StackId, time: u64, when: When) {
        self.add_wall(who, Place { stack, state: state::RUNNING }, time, when);
    }

    pub fn add_thread(&mut self, who: Who, place: Place) {
        let key = self.key_at(who, Kind::Threads, place);
        self.add(key, [1, 0], When::Before(now()));
    }

    /// A marker whose span is empty is an instant.
    pub fn add_marker(&mut self, who: Who, name: &str, span: Range<u64>) {
        let label = Some(["marker", name].map(|text| self.stacks.add_text(text)));
        let key = Key { who, kind: Kind::Markers, stack: self.stacks.note("[marker]"), label };
        if span.end >= self.began.0 {
            let duration = span.end.saturating_sub(span.start.max(self.began.0));
            self.add(key, [1, duration as i64], When::Span(span.end));
        }
    }

    fn key_at(&mut self, who: Who, kind: Kind, Place { stack, state }: Place) -> Key {
        let label = Some(["state", state].map(|text| self.stacks.add_text(text)));
        Key { who, kind, stack, label }
    }

    /// Whether this is a thread of stack-recorder, which records the process from inside too.
    fn is_profilers(&self, who: Who) -> bool {
        let process = &self.processes[who.process.0 as usize];
        self.stacks.text(who.name).starts_with("stackrec")
            && who.thread != process.id
            && process.command_line.first().is_none_or(|name| name != b"stackrec")
    }

    /// The kinds of the trace that `kind` would be in.
    fn kinds_beside(&self, kind: Kind) -> &[Kind] {
        if kind == Kind::Markers { &[Kind::Markers] } else { &self.kinds }
    }

    fn add(&mut self, key: Key, values: [i64; 2], when: When) {
        if values[0] == 0
            || !self.kinds_beside(key.kind).contains(&key.kind)
            || self.is_profilers(key.who)
        {
            return;
        }
        let Some(sums) = &mut self.sums else { return self.write(&key, values, when) };
        let sums = sums.entry(key).or_default();
        *sums = [0, 1].map(|at| sums[at].saturating_add(values[at]));
    }

    fn write(&mut self, key: &Key, values: [i64; 2], when: When) {
        let kind = self.kinds_beside(key.kind).iter().take_while(|&&kind| kind != key.kind).count();
        let which = usize::from(key.kind == Kind::Markers);
        // A marker has a count before its duration.
        let values = &values[..=which];
        let event = |duration, cpu| Origin::Event { duration, is_open: false, cpu, payload: &[] };
        let (end, origin) = match when {
            When::Instant(time, cpu) => (time, event(0, cpu)),
            When::Span(end) => (end, event(values[values.len() - 1] as u64, None)),
            When::Before(time) => (time, Origin::Sum),
        };
        let mut trace = self.traces[which].take().unwrap_or_else(|| self.begin_trace(key));
        let process = &self.processes[key.who.process.0 as usize];
        trace.add((kind, key, process), (values, end, origin), &mut self.stacks);
        if self.sums.is_none() && end >= self.flushed.saturating_add(FLUSH_INTERVAL) {
            self.flushed = end;
            trace.flush_tracks(end);
        }
        self.traces[which] = Some(trace);
    }

    fn begin_trace(&self, first: &Key) -> Trace {
        let subscriptions = self.kinds_beside(first.kind).iter().flat_map(|kind| match kind {
            Kind::Wall => Wall::default().subscriptions(),
            Kind::Cpu => Cpu::default().subscriptions(),
            Kind::Threads => Threads::default().subscriptions(),
            Kind::Markers => Markers::default().subscriptions(),
        });
        let kinds = Vec::from_iter(subscriptions.map(|it| trace_kind(&it)));
        let program =
            self.program.map_or_else(kernel::mapping, |id| self.stacks.mapping(id).clone());
        let header = Header {
            start: self.began.0,
            start_date: self.began.1,
            process: self.processes[first.who.process.0 as usize].clone(),
            program: Some(program),
            default_sample_type: kinds[0].name.clone(),
            kinds,
            frame_rules: Vec::new(),
            thread_labels: true,
        };
        Trace::new(header, first.who.process)
    }

    /// The trace up to the time `end`, with the names that `symbolize` gives. `None` if it would have
    /// no sample.
    pub fn finish(
        mut self,
        end: u64,
        symbolize: impl FnOnce(&mut Profile),
    ) -> io::Result<Option<File>> {
        let mut sums = Vec::from_iter(self.sums.iter_mut().flat_map(HashMap::drain));
        sums.sort_unstable();
        for (key, values) in sums {
            self.write(&key, values, When::Before(end));
        }
        let [Some(trace), markers] = self.traces else { return Ok(None) };
        let mut file = trace.finish(end, self.warnings, symbolize)?;
        if let Some(markers) = markers {
            let mut markers = markers.finish(end, Vec::new(), |_| {})?;
            markers.rewind()?;
            io::copy(&mut markers, &mut file)?;
        }
        file.rewind()?;
        Ok(Some(file))
    }
}
