//! The processes and threads that are being sampled, as the records and `/proc` show them.

use std::collections::hash_map;

use foldhash::{HashMap, HashSet};
use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;
use stack_recorder::internal::time::Activity;

use super::thread::{State, Thread, Wait};
use crate::outside::output::{Output, Who};
use crate::outside::procfs::{self, Task};
use crate::outside::recording::{Process, Recording};

/// The processor of a thread that `/proc` shows running, until its first record.
const ANY_CPU: u32 = u32::MAX;

/// The parent of the kernel's threads.
const KTHREADD: u32 = 2;

pub struct Entry {
    pub process: Process,
    /// Whether records of its mappings may have been lost.
    pub has_stale_mappings: bool,
    threads: usize,
}

impl Entry {
    fn new(process: Process) -> Self {
        Self { process, has_stale_mappings: false, threads: 0 }
    }
}

#[derive(Default)]
pub struct Tasks {
    processes: HashMap<u32, Entry>,
    pub threads: HashMap<u32, Thread>,
    /// The processes whose records are ignored: this one, and those that record themselves.
    ignored: HashSet<u32>,
    /// The threads whose end has been reported, and that may still exist. Events that belong to a
    /// processor go on reporting them for a moment.
    exiting: HashSet<u32>,
    /// The first thread of all.
    pub first: Option<Who>,
    /// Whether a process that first shows by its `exec` has only just been forked.
    pub is_of_command: bool,
}

impl Tasks {
    pub fn process_ids(&self) -> impl ExactSizeIterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Whether `task` is none to record. The idle task has the ID zero, as have those of other PID
    /// namespaces. One that has been reaped has the ID -1.
    fn is_ignored(&mut self, task: Task, recording: &mut Recording) -> bool {
        let is_own = task.process == std::process::id();
        let is_inside = |is: &mut crate::outside::IsRecordedInside| is(task.process);
        if task.process as i32 <= 0
            || task.thread as i32 <= 0
            || self.ignored.contains(&task.process)
        {
            return true;
        }
        (is_own || recording.is_recorded_inside.as_mut().is_some_and(is_inside))
            && self.ignored.insert(task.process)
    }

    pub fn known(&mut self, task: Task) -> Option<(&mut Entry, &mut Thread)> {
        self.processes.get_mut(&task.process).zip(self.threads.get_mut(&task.thread))
    }

    /// The thread of a record. One that is not known yet counts from `time`.
    pub fn get(
        &mut self,
        task: Task,
        time: u64,
        recording: &mut Recording,
    ) -> Option<(&mut Entry, &mut Thread)> {
        if !self.threads.contains_key(&task.thread) {
            self.find(task, time, None, recording)?;
        }
        self.known(task)
    }

    /// Adds a thread as `/proc` shows it, unless it has ended. `clock` is its CPU time at `time`.
    pub fn find(
        &mut self,
        task: Task,
        time: u64,
        clock: Option<u64>,
        recording: &mut Recording,
    ) -> Option<()> {
        if self.is_ignored(task, recording) || self.exiting.contains(&task.thread) {
            return None;
        }
        let status = procfs::status(task.thread);
        let status = status.filter(|it| it.process == task.process && !it.is_dead)?;
        // A thread that is exiting has no memory either.
        let is_kernel = !status.has_memory;
        if is_kernel && task.process != KTHREADD && status.parent != KTHREADD {
            return None;
        }
        let entry = match self.processes.entry(task.process) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => {
                place.insert(Entry::new(recording.find_process(task)?))
            }
        };
        let who = recording.find_thread_or_process(&entry.process, task);
        let mut thread = Thread::new(task, who, (present_state(task), time), clock);
        thread.is_kernel = is_kernel;
        self.add(thread);
        Some(())
    }

    fn add(&mut self, thread: Thread) {
        self.first.get_or_insert(thread.who);
        self.processes.entry(thread.task.process).and_modify(|entry| entry.threads += 1);
        self.exiting.remove(&thread.task.thread);
        self.threads.insert(thread.task.thread, thread);
    }

    pub fn fork(&mut self, task: Task, parent: Task, time: u64, recording: &mut Recording) {
        // The thread may have been found in `/proc` already, or its ID be that of one whose end was lost.
        self.end(task.thread, time, &mut recording.output);
        self.exiting.remove(&task.thread);
        if self.is_ignored(task, recording) {
            return;
        }
        let Some((entry, thread)) = self.get(parent, time, recording) else {
            self.find(task, time, Some(0), recording);
            return;
        };
        let (mut who, is_kernel) = (Who { thread: task.thread, ..thread.who }, thread.is_kernel);
        if task.process != parent.process {
            let process = recording.fork(&entry.process, task.process);
            let entry = Entry { process, threads: 0, ..*entry };
            who.process = entry.process.id;
            if self.processes.contains_key(&task.process) {
                self.end_process(task.process, time, &mut recording.output);
            }
            self.processes.insert(task.process, entry);
        }
        let mut thread = Thread::new(task, who, (State::Runnable, time), Some(0));
        thread.is_kernel = is_kernel;
        self.add(thread);
    }

    /// The process of `task` runs another program from now on, and has no other thread.
    pub fn exec(
        &mut self,
        task: Task,
        name: &str,
        (cpu, time): (u32, u64),
        recording: &mut Recording,
    ) {
        if self.is_ignored(task, recording) {
            return;
        }
        let clock =
            (self.is_of_command && !self.processes.contains_key(&task.process)).then_some(0);
        let kept = self.threads.remove(&task.thread);
        if self
            .processes
            .remove(&task.process)
            .is_some_and(|entry| entry.threads > usize::from(kept.is_some()))
        {
            self.end_process(task.process, time, &mut recording.output);
        }
        let process = recording.new_process(task.process, name);
        let who = Who {
            process: process.id,
            thread: task.thread,
            name: recording.output.stacks.add_text(name),
        };
        let mut thread =
            kept.unwrap_or_else(|| Thread::new(task, who, (State::Running(cpu), time), clock));
        thread.flush(time, true, &mut recording.output);
        (thread.who, thread.is_kernel) = (who, false);
        self.processes.insert(task.process, Entry::new(process));
        self.add(thread);
    }

    /// Takes the record of a thread's end.
    pub fn exit(&mut self, id: u32, time: u64, output: &mut Output) {
        self.exiting.insert(id);
        self.end(id, time, output);
    }

    fn end(&mut self, id: u32, time: u64, output: &mut Output) {
        let Some(mut thread) = self.threads.remove(&id) else { return };
        thread.flush(time, false, output);
        if let Some(entry) = self.processes.get_mut(&thread.task.process) {
            entry.threads -= 1;
            if entry.threads == 0 {
                self.processes.remove(&thread.task.process);
            }
        }
    }

    /// Ends the threads that were gone at the last call already, and whose end no record has told since:
    /// they had left the cgroup, or were not ours to sample.
    pub fn end_missing(&mut self, time: u64, output: &mut Output) {
        let exists = |id: u32| kill(Pid::from_raw(id as i32), None) != Err(Errno::ESRCH);
        self.exiting.retain(|&id| exists(id));
        let mut ended = Vec::new();
        for (&id, thread) in self.threads.iter_mut().filter(|(id, _)| !exists(**id)) {
            match (thread.missed_at.replace(time), thread.state) {
                (Some(missed_at), State::Blocked(_)) => ended.push((id, missed_at)),
                (Some(_), _) => ended.push((id, thread.since)),
                (None, _) => {}
            }
        }
        ended.into_iter().for_each(|(id, time)| self.end(id, time, output));
    }

    /// Ends the threads for which `has_ended` holds.
    pub fn end_where(
        &mut self,
        time: u64,
        output: &mut Output,
        mut has_ended: impl FnMut(&Thread) -> bool,
    ) {
        let ended = self.threads.values().filter(|thread| has_ended(thread));
        for id in Vec::from_iter(ended.map(|thread| thread.task.thread)) {
            self.end(id, time, output);
        }
    }

    fn end_process(&mut self, id: u32, time: u64, output: &mut Output) {
        self.end_where(time, output, |thread| thread.task.process == id);
    }

    /// Stops sampling the processes that have begun to record themselves.
    pub fn leave_to_inside(&mut self, time: u64, recording: &mut Recording) {
        let Some(is_inside) = &mut recording.is_recorded_inside else { return };
        self.ignored.retain(|&id| id == std::process::id() || is_inside(id));
        for id in Vec::from_iter(self.process_ids().filter(|&id| is_inside(id))) {
            self.end_process(id, time, &mut recording.output);
        }
    }

    pub fn doubt_mappings(&mut self) {
        self.processes.values_mut().for_each(|entry| entry.has_stale_mappings = true);
    }
}

/// The state that `/proc` shows. The next record corrects it.
pub fn present_state(task: Task) -> State {
    match task.activity() {
        Ok(Activity::Running) => State::Running(ANY_CPU),
        _ => State::Blocked(Wait::default()),
    }
}
