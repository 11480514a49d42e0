//! The processes and threads that are being sampled, as the records and `/proc` show them.

use foldhash::{HashMap, HashSet};
use stack_recorder::internal::time::Activity;

use super::thread::{State, Thread, Wait};
use crate::outside::output::{Output, Who};
use crate::outside::procfs::{self, Task};
use crate::outside::recording::{Process, Recording};

/// The processor of a thread that `/proc` shows running, until its first record.
const ANY_CPU: u32 = u32::MAX;

pub struct Entry {
    pub process: Process,
    /// A thread of the kernel sleeps in no code of the user's, so its waits are left out.
    pub is_kernel: bool,
    threads: usize,
}

#[derive(Default)]
pub struct Tasks {
    processes: HashMap<u32, Entry>,
    pub threads: HashMap<u32, Thread>,
    /// The processes whose records are ignored: this one, and those that record themselves.
    ignored: HashSet<u32>,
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
        if self.is_ignored(task, recording) {
            return None;
        }
        let status =
            procfs::status(task.thread).filter(|it| it.process == task.process && !it.is_dead)?;
        if !self.processes.contains_key(&task.process) {
            let is_kernel = !status.has_memory;
            // A process that is exiting has given up its memory too.
            if is_kernel && status.parent > 2 {
                return None;
            }
            let process = recording.find_process(task)?;
            self.processes.insert(task.process, Entry { process, is_kernel, threads: 0 });
        }
        let process = &self.processes[&task.process].process;
        let unnamed = Who {
            process: process.id,
            thread: task.thread,
            name: recording.output.stacks.add_text(""),
        };
        let who = recording.find_thread(process, task).unwrap_or(unnamed);
        self.add(Thread::new(task, who, (present_state(task), time), clock));
        Some(())
    }

    fn add(&mut self, thread: Thread) {
        self.first.get_or_insert(thread.who);
        self.processes.entry(thread.task.process).and_modify(|entry| entry.threads += 1);
        self.threads.insert(thread.task.thread, thread);
    }

    pub fn fork(&mut self, task: Task, parent: Task, time: u64, recording: &mut Recording) {
        // The thread may have been found in `/proc` already, or its ID be that of one whose end was lost.
        self.end(task.thread, time, &mut recording.output);
        if self.is_ignored(task, recording) {
            return;
        }
        let Some((entry, thread)) = self.get(parent, time, recording) else {
            self.find(task, time, Some(0), recording);
            return;
        };
        let mut who = Who { thread: task.thread, ..thread.who };
        if task.process != parent.process {
            let (process, is_kernel) =
                (recording.fork(&entry.process, task.process), entry.is_kernel);
            who.process = process.id;
            self.end_process(task.process, time, &mut recording.output);
            self.processes.insert(task.process, Entry { process, is_kernel, threads: 0 });
        }
        self.add(Thread::new(task, who, (State::Runnable, time), Some(0)));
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
        thread.who = who;
        self.processes.insert(task.process, Entry { process, is_kernel: false, threads: 0 });
        self.add(thread);
    }

    pub fn end(&mut self, id: u32, time: u64, output: &mut Output) {
        let Some(mut thread) = self.threads.remove(&id) else { return };
        let entry = self.processes.get_mut(&thread.task.process);
        if entry.as_ref().is_some_and(|entry| entry.is_kernel)
            && matches!(thread.state, State::Blocked(_))
        {
            thread.since = time;
        }
        thread.flush(time, false, output);
        if let Some(entry) = entry {
            entry.threads -= 1;
            if entry.threads == 0 {
                self.processes.remove(&thread.task.process);
            }
        }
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

    pub fn read_mappings(&mut self, recording: &mut Recording) {
        let mut done = HashSet::default();
        for Thread { task, .. } in self.threads.values().filter(|it| done.insert(it.task.process)) {
            if let Some(entry) = self.processes.get_mut(&task.process) {
                recording.read_mappings(&mut entry.process, *task);
            }
        }
    }
}

/// The state that `/proc` shows. The next record corrects it.
pub fn present_state(task: Task) -> State {
    match task.activity() {
        Ok(Activity::Running) => State::Running(ANY_CPU),
        _ => State::Blocked(Wait::default()),
    }
}
