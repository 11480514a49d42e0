//! Applies each record to the thread or the process that it is about.

use super::events::{Origin, Role};
use super::record::{Record, Sample};
use super::tasks::Tasks;
use super::thread::{State, Wait};
use crate::outside::output::Place;
use crate::outside::procfs::Task;
use crate::outside::recording::Recording;
use crate::outside::unwind::{End, Memory, Stack};

#[derive(Default)]
pub struct Reader {
    pub tasks: Tasks,
    /// Records from before this time are of threads that we had not finished attaching to.
    pub began: u64,
    /// The processors whose samples of the clock are being lost.
    pub blind_cpus: Vec<u32>,
    pub is_losing_switches: bool,
    /// How often a ring was full, and how many records the kernel has said that it dropped. It says so
    /// only with the next record for that ring.
    pub gaps: u64,
    pub lost_records: u64,
}

impl Reader {
    pub fn handle(
        &mut self,
        record: Option<Record<'_>>,
        origin: Origin,
        recording: &mut Recording,
    ) {
        let Origin { role, cpu, .. } = origin;
        let time = origin.time.max(self.began);
        match record {
            // Waits that have no sample are common, and cost no time its place.
            Some(Record::Lost(count)) if role != Role::Waits => self.lost_records += count,
            Some(Record::Fork { task, parent }) => self.tasks.fork(task, parent, time, recording),
            Some(Record::Exit(task)) => {
                if let Some((_, thread)) =
                    self.tasks.known(task).filter(|_| self.blind_cpus.contains(&cpu))
                {
                    thread.lose_samples(time, &mut recording.output);
                }
                self.tasks.exit(task.thread, time, &mut recording.output);
            }
            Some(Record::Rename { task, name, is_exec }) => {
                let name = String::from_utf8_lossy(name);
                if is_exec {
                    self.tasks.exec(task, &name, (cpu, time), recording);
                } else if let Some((_, thread)) = self.tasks.known(task) {
                    thread.who.name = recording.output.stacks.add_text(&name);
                }
            }
            Some(Record::Map(task, mapped)) => {
                if let Some((entry, _)) = self.tasks.get(task, time, recording) {
                    recording.map(&mut entry.process, task, &mapped);
                }
            }
            _ if self.is_losing_switches => {}
            Some(Record::Sample(task, sample)) => self.sample(task, &sample, origin, recording),
            Some(Record::SwitchIn(task)) => self.switch(task, None, (cpu, time), recording),
            Some(Record::SwitchOut { task, is_preempted }) => {
                self.switch(task, Some(is_preempted), (cpu, time), recording);
            }
            Some(Record::Lost(_)) | None => {}
        }
        self.gaps += u64::from(origin.precedes_gap && role != Role::Waits);
        match role {
            Role::Clock if origin.precedes_gap => self.blind_cpus.push(cpu),
            Role::Changes if origin.precedes_gap && !self.is_losing_switches => {
                self.is_losing_switches = true;
                self.tasks
                    .threads
                    .values_mut()
                    .for_each(|it| it.lose_switches(time, &mut recording.output));
            }
            _ => {}
        }
    }

    /// `is_preempted` is `None` if the thread gets the processor.
    fn switch(
        &mut self,
        task: Task,
        is_preempted: Option<bool>,
        (cpu, time): (u32, u64),
        recording: &mut Recording,
    ) {
        let Some((_, thread)) = self.tasks.get(task, time, recording) else { return };
        let output = &mut recording.output;
        let next = match is_preempted {
            None => State::Running(cpu),
            Some(true) => State::Runnable,
            Some(false) => State::Blocked(thread.next_wait),
        };
        if is_preempted.is_some() && self.blind_cpus.contains(&cpu) {
            thread.lose_samples(time, output);
        }
        let since = thread.since;
        let marker = match (thread.state, next) {
            (State::Blocked(_), State::Running(_)) => Some("blocked"),
            (State::Runnable, State::Running(_)) => Some("preempted"),
            _ => None,
        };
        let is_marked = thread.switch(next, cpu, time, output) && recording.settings.switch_markers;
        if let Some(name) = marker.filter(|_| is_marked && !thread.is_kernel) {
            output.add_marker(thread.who, name, since..time);
        }
    }

    fn sample(
        &mut self,
        task: Task,
        sample: &Sample<'_>,
        origin: Origin,
        recording: &mut Recording,
    ) {
        let Origin { role, cpu, time, .. } = origin;
        let Some((entry, thread)) = self.tasks.get(task, time.max(self.began), recording) else {
            return;
        };
        if time < self.began || (thread.is_kernel && role == Role::Waits) {
            return;
        }
        if std::mem::take(&mut entry.has_stale_mappings) {
            recording.read_mappings(&mut entry.process, task);
        }
        let (space, walk) = (&entry.process.space, &mut recording.walk);
        let copy = Stack::Copy(sample.registers.map_or(0, |leaf| leaf.sp), sample.stack);
        let memory = &mut Memory::new(task.thread, space, copy);
        walk.begin(sample.registers.filter(|_| !thread.is_kernel), memory);
        walk.complete_go(sample.user, memory);
        let is_cut = walk.end == End::BeyondCopy;
        if is_cut {
            thread.outer_frames.complete(
                walk,
                time,
                &mut Memory::new(task.thread, space, Stack::Live),
            );
        }
        if role == Role::Clock {
            let stack = recording.stack(&mut entry.process, task, sample.kernel, time);
            return thread.sample(stack, cpu, time, &mut recording.output);
        }
        // The kernel's frames would make the scheduler the leaf of every wait. The state has their gist.
        let stack = recording.stack(&mut entry.process, task, &[], time);
        let place = Place { stack, state: recording.kernel.state_at(sample.kernel) };
        sample.registers.into_iter().for_each(|leaf| thread.recent_waits.add(place, leaf));
        let sampled = Some(place);
        thread.next_wait =
            Wait { sampled, read: None, is_settled: recording.walk.end != End::BeyondCopy };
    }
}
