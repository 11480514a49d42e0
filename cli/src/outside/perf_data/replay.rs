//! Goes through the records in the order of their times. It keeps the names and the mappings that each
//! process had at that moment, and adds each sample to its stack.

use std::io;

use foldhash::HashMap;
use linux_perf_data::linux_perf_event_reader::constants::{
    PERF_RECORD_MISC_FORK_EXEC, PERF_RECORD_MISC_MMAP_BUILD_ID,
};
use linux_perf_data::linux_perf_event_reader::{
    AttrFlags, BranchSampleFormat, CommOrExecRecord, CpuMode, EventRecord as Parsed,
    ForkOrExitRecord, PerfEventType, RecordType, SamplingPolicy, SoftwareCounterType,
};
use stack_recorder::Profile;
use stack_recorder_profile::internal::other_tools::{Sample, Samples, Task};

use super::header::Header;
use super::modules::Mapped;
use super::records::{EventRecord, Record};
use super::stacks::{Process, Stacks};
use super::{damaged, name_from, number_at, sample};

/// In a record of lost samples: a filter has dropped them on purpose.
const DROPPED_BY_FILTER: u16 = 1 << 15;

pub struct Replay<'a> {
    header: &'a Header,
    samples: Samples,
    stacks: Stacks<'a>,
    wants_names: bool,
    /// For each of the header's events, its number in `samples`. One that takes no samples has none.
    events: Vec<Option<usize>>,
    /// They stay after they exit, since the kernel may still be sampled as it cleans up after them.
    processes: HashMap<i32, Process>,
    thread_names: HashMap<i32, String>,
    /// The last value of each counter, by its ID, and by its thread if each has its own.
    counters: HashMap<(u64, Option<i32>), u64>,
    /// The kernel reports a loss as it happens. perf may report the same one again at the end.
    lost: [u64; 2],
    sample_copy: Vec<u8>,
}

fn bad_record() -> io::Error {
    damaged("a damaged record")
}

impl<'a> Replay<'a> {
    pub fn new(header: &'a Header, mut samples: Samples, wants_names: bool) -> io::Result<Self> {
        let mut events = Vec::new();
        for event in &header.events {
            let is_dummy =
                matches!(event.attr.type_, PerfEventType::Software(SoftwareCounterType::Dummy));
            events.push((!is_dummy).then(|| samples.add_event(&event.name)).transpose()?);
            if event.attr.branch_sample_format.contains(BranchSampleFormat::CALL_STACK) {
                samples.add_warning(
                    "the callers that `--call-graph lbr` records are left out; \
                     give the output of `perf script` instead",
                );
            }
        }
        Ok(Self {
            header,
            samples,
            stacks: Stacks::new(header, wants_names),
            wants_names,
            events,
            processes: HashMap::default(),
            thread_names: HashMap::from_iter([(0, "swapper".into())]),
            counters: HashMap::default(),
            lost: [0; 2],
            sample_copy: Vec::new(),
        })
    }

    pub fn take(&mut self, EventRecord { record, event, .. }: EventRecord<'_>) -> io::Result<()> {
        let Record { flags, body, .. } = record;
        match RecordType(record.kind) {
            RecordType::SAMPLE => return self.add_sample(record, event),
            RecordType::LOST_SAMPLES if flags & DROPPED_BY_FILTER == 0 => {
                self.lost[1] = self.lost[1].saturating_add(number_at::<8>(body, 0).unwrap_or(0));
            }
            RecordType::KSYMBOL => self.stacks.kernel.add_generated(body),
            // linux-perf-data asserts that a build ID fits its 20 bytes.
            RecordType::MMAP2
                if flags & PERF_RECORD_MISC_MMAP_BUILD_ID != 0
                    && body.get(32).is_some_and(|&length| length > 20) =>
            {
                return Err(bad_record());
            }
            _ => {}
        }
        self.samples.charge(2 * body.len() + 128)?;
        match record.of_event(self.header, event).parse().map_err(|_| bad_record())? {
            Parsed::Mmap(mmap) => return self.map(&Mapped::of_mmap(mmap)),
            Parsed::Mmap2(mmap) => return self.map(&Mapped::of_mmap2(mmap)),
            Parsed::Fork(fork) => return self.fork(&fork, flags & PERF_RECORD_MISC_FORK_EXEC != 0),
            Parsed::Comm(comm) => self.rename(&comm),
            Parsed::Exit(exit) if exit.pid == exit.tid => {
                self.processes.entry(exit.pid).and_modify(Process::forget_locations);
            }
            Parsed::Lost(lost) => self.lost[0] = self.lost[0].saturating_add(lost.count),
            _ => {}
        }
        Ok(())
    }

    fn map(&mut self, mapped: &Mapped<'_>) -> io::Result<()> {
        match mapped.mode {
            CpuMode::Kernel => self.stacks.kernel.map(mapped),
            CpuMode::User if mapped.is_executable && !mapped.addresses.is_empty() => {
                self.samples.charge(512)?;
                let process = self.processes.entry(mapped.process).or_default();
                self.stacks.map(process, mapped);
            }
            _ => {}
        }
        Ok(())
    }

    /// `is_made_up` is true for a process that was there before perf, which lists its mappings next.
    fn fork(&mut self, fork: &ForkOrExitRecord, is_made_up: bool) -> io::Result<()> {
        let name = self.thread_names.get(&fork.ptid).cloned().unwrap_or_default();
        self.samples.charge(2 * name.len())?;
        self.thread_names.insert(fork.tid, name);
        if fork.pid != fork.ppid && fork.pid == fork.tid {
            let parent = self.processes.get(&fork.ppid).filter(|_| !is_made_up);
            let child = parent.map(Process::fork).unwrap_or_default();
            self.samples.charge(child.bytes())?;
            self.processes.insert(fork.pid, child);
        }
        Ok(())
    }

    fn rename(&mut self, comm: &CommOrExecRecord<'_>) {
        let name = name_from(&comm.name.as_slice());
        let process = self.processes.entry(comm.pid).or_default();
        if comm.is_execve {
            *process = Process::default();
        }
        if comm.pid == comm.tid && process.name.is_empty() {
            process.name.clone_from(&name);
        }
        self.thread_names.insert(comm.tid, name);
    }

    fn add_sample(&mut self, record: Record<'_>, position: usize) -> io::Result<()> {
        let event = &self.header.events[position];
        let (parsed, counters) =
            sample::parse(record, event, &mut self.sample_copy).ok_or_else(bad_record)?;
        let process = self.processes.entry(parsed.pid.unwrap_or(-1)).or_default();
        let thread_name = parsed.tid.and_then(|id| self.thread_names.get(&id));
        let id = |id: Option<i32>| id?.try_into().ok();
        let task = self.samples.add_task(Task {
            process: id(parsed.pid),
            process_name: &process.name,
            thread: id(parsed.tid),
            thread_name: thread_name.map_or("", |name| name),
        })?;

        // With counters, a sample stands for what each of them has counted since the one before.
        let own_period = parsed.period.unwrap_or(match event.attr.sampling_policy {
            SamplingPolicy::Period(period) => period.get(),
            _ => 1,
        });
        let own = counters.is_empty().then_some((position, own_period));
        let thread = parsed.tid.filter(|_| event.attr.flags.contains(AttrFlags::INHERIT));
        let counted = counters.iter().filter_map(|counter| {
            let position = *self.header.event_ids.get(&counter.id)?;
            let last = self.counters.insert((counter.id, thread), counter.value).unwrap_or(0);
            Some((position, counter.value.checked_sub(last).filter(|&period| period > 0)?))
        });
        let mut has_stack = false;
        for (position, period) in own.into_iter().chain(counted) {
            let Some(event) = self.events[position] else { continue };
            let (period, time, cpu) = (Some(period), parsed.timestamp, parsed.cpu);
            let sample = Sample { event, task, period, time, cpu };
            if self.samples.selects(&sample)? {
                if !std::mem::replace(&mut has_stack, true) {
                    self.stacks.find(&parsed, process, &mut self.samples)?;
                }
                self.samples.add(&sample, self.stacks.last())?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Profile> {
        self.samples.note_lost(self.lost[0].max(self.lost[1]));
        let mut profile = self.samples.finish()?;
        if self.wants_names {
            self.stacks.add_names(&mut profile);
        }
        Ok(profile)
    }
}
