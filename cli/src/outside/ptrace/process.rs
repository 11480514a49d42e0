//! One process that is being polled: its mappings, and the CPU time of its threads that end unseen.

use std::os::unix::fs::MetadataExt;

use foldhash::HashMap;
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;
use stack_recorder::expert::now;
use stack_recorder::internal::time::ENDED_THREADS;

use super::stop::{Outcome, Workers};
use super::thread::Thread;
use crate::outside::output::{When, Who};
use crate::outside::procfs::{self, Task, Usage};
use crate::outside::recording::{Process, Recording};
use crate::outside::unwind::End;

/// Up to this many threads, each is polled in every round.
const FEW_THREADS: usize = 100;

/// After a reading of the mappings, the next waits this many times as long as it took. That bounds their
/// cost at 1%, and at 10% while stacks are cut short, perhaps by a library that we do not know.
const MAPS_SPACING: u64 = 100;
const URGENT_MAPS_SPACING: u64 = 10;

/// A program's mappings, and when they were read.
pub struct Mapped {
    pub process: Process,
    read_at: u64,
    reading_time: u64,
}

impl Mapped {
    pub fn find(task: Task, recording: &mut Recording) -> Option<Self> {
        Some(Self { process: recording.find_process(task)?, read_at: now(), reading_time: 0 })
    }

    /// Calls `unwind`, which walks a stack of `task`, with mappings that are as fresh as we can afford.
    pub fn unwind<T>(
        &mut self,
        task: Task,
        recording: &mut Recording,
        mut unwind: impl FnMut(&mut Process, &mut Recording) -> T,
    ) -> T {
        let is_fresh = self.refresh(task, MAPS_SPACING, recording);
        let result = unwind(&mut self.process, recording);
        let is_in_doubt = !is_fresh && recording.walk.end == End::Unknown;
        if is_in_doubt && self.refresh(task, URGENT_MAPS_SPACING, recording) {
            return unwind(&mut self.process, recording);
        }
        result
    }

    fn refresh(&mut self, task: Task, spacing: u64, recording: &mut Recording) -> bool {
        let is_due = now() - self.read_at >= self.reading_time * spacing;
        if is_due {
            // By the CPU clock, since we may be preempted.
            let began = cpu_time(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or(0);
            recording.read_mappings(&mut self.process, task);
            self.reading_time = cpu_time(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap_or(began) - began;
            self.read_at = now();
        }
        is_due
    }
}

fn cpu_time(clock: ClockId) -> Option<u64> {
    Some(std::time::Duration::from(clock.now().ok()?).as_nanos() as u64)
}

/// The device and inode of the program that `thread` runs.
pub fn program_of(thread: u32) -> Option<(u64, u64)> {
    std::fs::metadata(format!("/proc/{thread}/exe")).ok().map(|file| (file.dev(), file.ino()))
}

pub struct Polled {
    id: u32,
    mapped: Mapped,
    program: Option<(u64, u64)>,
    threads: HashMap<u32, Thread>,
    pub first_thread: Who,
    clock: Option<ClockId>,
    /// The process's CPU clock at the last round, and how much of it is accounted for.
    cpu: u64,
    counted_cpu: u64,
}

impl Polled {
    /// Begins to poll a process, whose time counts from `since`. If it `is_new`, so does all its CPU time.
    pub fn find(id: u32, since: u64, is_new: bool, recording: &mut Recording) -> Option<Self> {
        let tasks = Vec::from_iter(procfs::threads(id));
        // The main thread may have ended before the others.
        let (task, program) =
            tasks.iter().find_map(|&task| Some((task, program_of(task.thread)?)))?;
        let mapped = Mapped::find(task, recording)?;
        let first_thread = recording.find_thread(&mapped.process, task)?;
        let clock = clock_getcpuclockid(Pid::from_raw(id as i32)).ok();
        let (program, threads) = (Some(program), HashMap::default());
        let mut polled =
            Self { id, mapped, program, threads, first_thread, clock, cpu: 0, counted_cpu: 0 };
        tasks.into_iter().for_each(|task| polled.add_thread(task.thread, since, is_new, recording));
        polled.cpu = clock.and_then(cpu_time).unwrap_or(0);
        polled.counted_cpu = if is_new { 0 } else { polled.cpu };
        Some(polled)
    }

    pub fn add_thread(&mut self, thread: u32, since: u64, is_new: bool, recording: &mut Recording) {
        let task = Task { process: self.id, thread };
        if !self.threads.contains_key(&thread)
            && let Some(who) = recording.find_thread(&self.mapped.process, task)
            && let Ok(usage) = task.usage()
        {
            self.threads.insert(
                thread,
                Thread::new(task, who, since, if is_new { Usage::default() } else { usage }),
            );
        }
    }

    /// Whether the process runs another program than it did.
    pub fn has_new_program(&self) -> bool {
        let now = program_of(self.id);
        now.is_some() && now != self.program
    }

    /// Polls the threads. Returns `false` once none is left. Without `workers`, none is stopped.
    pub fn poll(
        &mut self,
        time: u64,
        workers: Option<&mut Workers>,
        recording: &mut Recording,
    ) -> bool {
        self.cpu = self.clock.and_then(cpu_time).unwrap_or(self.cpu);
        let (may_skip, mut workers) = (self.threads.len() > FEW_THREADS, workers);
        self.threads.retain(|_, thread| {
            if may_skip && thread.may_skip(time) {
                return true;
            }
            let used = thread.poll(time, &mut self.mapped, workers.as_deref_mut(), recording);
            self.counted_cpu += used.unwrap_or(0);
            if used.is_none() {
                thread.finish(&mut recording.output);
            }
            used.is_some()
        });
        !self.threads.is_empty()
    }

    pub fn take_outcome(&mut self, task: Task, outcome: Outcome, recording: &mut Recording) {
        if let Some(thread) = self.threads.get_mut(&task.thread) {
            thread.take_outcome(outcome, &mut self.mapped, recording);
        }
    }

    pub fn is_stopping_any(&self) -> bool {
        self.threads.values().any(Thread::is_stopping)
    }

    /// Records all the time that has been seen.
    pub fn finish(mut self, time: u64, recording: &mut Recording) {
        let output = &mut recording.output;
        for thread in self.threads.values_mut() {
            thread.note_asleep_until(time);
            thread.finish(output);
        }
        let (stack, unseen) =
            (output.stacks.note(ENDED_THREADS), self.cpu.saturating_sub(self.counted_cpu));
        output.add_cpu(self.first_thread, stack, unseen, When::Before(time));
    }
}
