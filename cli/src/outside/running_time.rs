//! The time for which a thread has run since its last sample, and which has no stack yet.

use std::mem::take;

use stack_recorder::internal::time::NOT_SAMPLED;

use super::output::{Output, StackId, When, Who};

#[derive(Default)]
pub struct RunningTime {
    /// On a processor. It is negative if earlier samples got more than the kernel's clock confirms.
    pub cpu: i64,
    /// On a processor, or preempted.
    pub wall: u64,
    last_sample: Option<StackId>,
}

impl RunningTime {
    pub fn has_been_sampled(&self) -> bool {
        self.last_sample.is_some()
    }

    /// Gives the time to a sample.
    pub fn sample(&mut self, who: Who, stack: StackId, when: When, output: &mut Output) {
        self.last_sample = Some(stack);
        self.give_to(who, stack, when, output);
    }

    /// Gives the time to the last sample, since there will be no other.
    pub fn finish(&mut self, who: Who, time: u64, output: &mut Output) {
        let stack = self.last_sample.take().unwrap_or_else(|| output.stacks.note(NOT_SAMPLED));
        self.give_to(who, stack, When::Instant(time, None), output);
    }

    /// Gives the time to a stack that is no sample's, and so stands for no later time.
    pub fn give_to(&mut self, who: Who, stack: StackId, when: When, output: &mut Output) {
        let cpu = self.cpu.max(0);
        self.cpu -= cpu;
        output.add_cpu(who, stack, cpu as u64, when);
        output.add_running(who, stack, take(&mut self.wall), when);
    }
}
