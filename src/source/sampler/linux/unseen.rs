//! The CPU time that no thread's clock showed: that of threads which came and went between two
//! rounds, and the last moments of the others. It is the process's clock less all that was seen.
//!
//! A timer on the process's clock could sample such threads, but the kernel may deliver its signal
//! to a blocked thread. So the time is shared among the brief threads that did get a sample.

use super::account::record_cpu;
use super::trouble::ENDED_THREADS;
use crate::expert::named_stack;
use crate::{Stack, Thread};

/// A thread that uses less CPU time than this could well have been missed.
const BRIEF: u64 = 20_000_000;

/// How long time is kept back for a brief thread to be sampled.
const PATIENCE: u64 = 1_000_000_000;

pub(super) struct Unseen {
    /// The unseen time that is recorded already, or was used before sampling began.
    settled: i64,
    settled_at: u64,
    /// Where brief threads that have ended since then were running.
    witnesses: Vec<Stack>,
}

impl Unseen {
    /// `unseen` must not be too low: the process's clock is read after the threads'.
    pub fn new(unseen: i64, now: u64) -> Self {
        Self { settled: unseen, settled_at: now, witnesses: Vec::new() }
    }

    pub fn thread_ended(&mut self, cpu_time: u64, last_run: Option<Stack>) {
        self.witnesses.extend(last_run.filter(|_| cpu_time < BRIEF));
    }

    /// `unseen` must not be too high: the process's clock is read before the threads'.
    pub fn settle(&mut self, unseen: i64, now: u64, is_urgent: bool) {
        if self.witnesses.is_empty() && !is_urgent && now - self.settled_at < PATIENCE {
            return;
        }
        let mut stacks = std::mem::take(&mut self.witnesses);
        let mut left = (unseen - self.settled).max(0) as u64;
        (self.settled, self.settled_at) = (self.settled.max(unseen), now);
        if left > 0 && stacks.is_empty() {
            stacks.push(named_stack(Thread::new(0, ""), ENDED_THREADS));
        }
        while let Some(stack) = stacks.pop().filter(|_| left > 0) {
            let share = left.div_ceil(stacks.len() as u64 + 1);
            record_cpu(&stack, share, now);
            left -= share;
        }
    }
}
