//! Samples with perf events. No thread is stopped or signalled, and nothing is loaded into it.
//!
//! The kernel reports every context switch, which gives each thread's exact time on and off a processor.
//! It copies a thread's stack at each interval of CPU time, and as a wait begins. A wait that has no such
//! sample, because it began before we came or the thread blocks very often, is read from `/proc`.
//!
//! | Module | Job |
//! |---|---|
//! | `events`, `ring`, `record` | Open the events, and read their records in order |
//! | `reader` | Applies each record to its thread |
//! | `members`, `tasks` | Which threads belong to the target, and what is known of them |
//! | `thread`, `short_waits` | Divide one thread's time among stacks |
//! | `wait_reader` | Reads the stack of a wait that has no sample |
//!
//! If we fall behind, the kernel drops records. Time whose samples were dropped goes to `[lost]`. If
//! switches were dropped, each thread's CPU time for the gap comes from its clock in `/proc`.

mod events;
mod members;
mod reader;
mod record;
mod ring;
mod short_waits;
mod tasks;
mod thread;
mod wait_reader;

use std::io;
use std::time::Duration;

use events::Events;
use foldhash::HashSet;
use reader::Reader;
use stack_recorder::expert::now;
use thread::State;
use wait_reader::read_waits;

use super::recording::Recording;
use super::{Sampling, Target, procfs};

/// The rings are read at each interval, within these limits. A process that ends must not be gone for
/// long before its files are opened.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(10));

/// No record says that a process has entered or left a cgroup, so the members are checked this often.
const MEMBERS_CHECK_INTERVAL: u64 = 250_000_000;

struct PerfSampling {
    events: Events,
    reader: Reader,
    target: Target,
    /// When the members were last checked.
    checked: u64,
}

pub fn start(target: &Target, recording: &mut Recording) -> io::Result<Box<dyn Sampling>> {
    let mut events = Events::new(&recording.settings);
    events.check_permission()?;
    // Later, that would keep us from the rings, and take a processor from what we measure.
    recording.kernel.read();
    members::open_events(target, &mut events)?;
    let began = recording.output.begin();
    let mut reader = Reader { began, ..Reader::default() };
    reader.tasks.is_of_command = matches!(target, Target::Command);
    let mut sampling = PerfSampling { events, reader, target: target.clone(), checked: began };
    if !matches!(target, Target::Command) {
        sampling.list_members(began, recording);
        read_waits(&mut sampling.reader.tasks, true, recording);
    }
    Ok(Box::new(sampling))
}

impl PerfSampling {
    /// Handles the records up to now, and returns that time.
    fn read_records(&mut self, recording: &mut Recording) -> u64 {
        let (until, reader) = (now(), &mut self.reader);
        reader.tasks.leave_to_inside(until, recording);
        self.events.read(until, |record, origin| reader.handle(record, origin, recording));

        for thread in reader.tasks.threads.values_mut() {
            if matches!(thread.state, State::Running(cpu) if reader.blind_cpus.contains(&cpu)) {
                thread.lose_samples(until, &mut recording.output);
            }
        }
        reader.blind_cpus.clear();
        if std::mem::take(&mut reader.is_losing_switches) {
            self.recover(recording);
        }
        until
    }

    /// Makes the known threads those that `/proc` lists. New ones count from `time`.
    fn list_members(&mut self, time: u64, recording: &mut Recording) {
        let tasks = &mut self.reader.tasks;
        let processes = members::list(&self.target, tasks.process_ids());
        let listed = Vec::from_iter(processes.into_iter().flat_map(procfs::threads));
        for &task in &listed {
            if tasks.known(task).is_none() {
                tasks.find(task, time, task.usage().ok().map(|usage| usage.cpu), recording);
            }
        }
        let listed = HashSet::from_iter(listed);
        // One that has only just ended still has records to come.
        let has_left = |thread: &thread::Thread| {
            !listed.contains(&thread.task)
                && (thread.state == State::Unknown || thread.task.usage().is_ok())
        };
        tasks.end_where(time, &mut recording.output, has_left);
    }

    /// Learns from `/proc` what the lost records would have told.
    fn recover(&mut self, recording: &mut Recording) {
        let time = now();
        self.reader.began = time;
        for thread in self.reader.tasks.threads.values_mut() {
            if thread.task.usage().is_err() {
                // It has ended at some time in the gap, which counts for nothing.
                thread.since = time;
                continue;
            }
            thread.enter(tasks::present_state(thread.task), time, &mut recording.output);
            thread.check_clock(now(), &mut recording.output);
            thread.lose_samples(time, &mut recording.output);
        }
        self.list_members(time, recording);
        self.reader.tasks.doubt_mappings();
    }
}

impl Sampling for PerfSampling {
    fn poll(&mut self, recording: &mut Recording) -> Duration {
        let until = self.read_records(recording);
        for thread in self.reader.tasks.threads.values_mut().filter(|it| it.is_check_due()) {
            thread.check_clock(until, &mut recording.output);
        }
        if until.saturating_sub(self.checked) >= MEMBERS_CHECK_INTERVAL {
            self.checked = until;
            self.reader.tasks.end_missing(until, &mut recording.output);
            if let Target::Cgroup(_) = self.target {
                self.list_members(until, recording);
            }
        }
        read_waits(&mut self.reader.tasks, false, recording);
        recording.settings.interval.clamp(PAUSES.0, PAUSES.1)
    }

    fn follow(&mut self, _: u32) {}

    fn process_count(&self) -> usize {
        self.reader.tasks.process_ids().len()
    }

    fn finish(&mut self, recording: &mut Recording) {
        self.read_records(recording);
        read_waits(&mut self.reader.tasks, true, recording);
        let end = self.read_records(recording);
        let Reader { tasks, gaps, lost_records, .. } = &mut self.reader;
        tasks.threads.values_mut().for_each(|it| it.check_clock(end, &mut recording.output));
        tasks.end_where(end, &mut recording.output, |_| true);
        if let (Target::Command, Some(first)) = (&self.target, tasks.first) {
            recording.add_unseen_cpu_of_commands(first);
        }
        if let lost @ 1.. = *lost_records.max(gaps) {
            recording.output.warn(format!(
                "the kernel dropped at least {lost} events, because stackrec fell behind. Their time is \
                 under [lost]: give stackrec more CPU, or a longer --interval"
            ));
        }
    }
}
