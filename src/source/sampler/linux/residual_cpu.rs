//! The *residual* CPU time: the process's CPU clock, less all that was read from the threads'
//! clocks. It belongs to threads that started and ended between two rounds (the sampler's passes
//! over the threads), and to the last moments of the others. Only the sampler's thread runs this.
//!
//! A timer on the process's clock could sample such threads, but the kernel may deliver its signal
//! to a blocked thread. So the residual is shared among the short-lived threads that did get a
//! sample.

use super::clients::{Backlog, divide_among};
use super::placeholder::ENDED_THREADS;
use super::round::{Checkpoint, Round};
use super::time_sample::{TimeKind, TimeSample};
use crate::expert::{StackFrame, stack_from_frames};
use crate::{Stack, Thread};

/// A thread that uses fewer nanoseconds of CPU time than this is short-lived: the rounds could well
/// have missed it.
const SHORT_LIVED_NANOS: u64 = 20_000_000;

/// For how many nanoseconds the residual is held, in the hope that a short-lived thread will be
/// sampled.
const MAX_HOLD_NANOS: u64 = 1_000_000_000;

pub(super) struct ResidualCpu {
    /// The residual that is recorded already, is in the backlog, or is from before sampling began.
    accounted: i64,
    /// When the residual was last recorded.
    recorded_at: u64,
    /// The last samples of the short-lived threads that have ended since `recorded_at`.
    short_lived: Vec<Stack>,
    /// The residual from before a checkpoint that each recorder has yet to receive (see `clients`).
    backlog: Backlog,
}

impl ResidualCpu {
    /// Starts from the current `residual`, which must not be too low. So the caller reads the
    /// process's clock after the threads' clocks.
    pub fn new(residual: i64, now: u64) -> Self {
        Self {
            accounted: residual,
            recorded_at: now,
            short_lived: Vec::new(),
            backlog: Backlog::default(),
        }
    }

    pub fn thread_ended(&mut self, cpu_time: u64, last_sample: Option<Stack>) {
        self.short_lived.extend(last_sample.filter(|_| cpu_time < SHORT_LIVED_NANOS));
    }

    /// Whether this round should call [`record`](Self::record).
    pub fn is_due(&self, round: &Round<'_>) -> bool {
        round.is_full
            && (!self.short_lived.is_empty() || round.now - self.recorded_at >= MAX_HOLD_NANOS)
    }

    /// Records the growth of `residual`, which must not be too high. So the caller reads the
    /// process's clock before the threads' clocks.
    pub fn record(&mut self, residual: i64, round: &mut Round<'_>) {
        let (time, stacks) = (self.take(residual), self.stacks());
        divide_among(&stacks, TimeKind::Cpu, time, round.now).for_each(|sample| sample.record());
        self.backlog.drain_to(TimeKind::Cpu, &stacks, round.clients);
        self.short_lived.clear();
        self.recorded_at = round.now;
    }

    /// Moves the growth of `residual` to each client's backlog, and returns the samples of the
    /// client that is making a profile. The clocks must be read in the same order as for `record`.
    pub fn checkpoint(
        &mut self,
        residual: i64,
        checkpoint: Checkpoint,
        round: &Round<'_>,
    ) -> Vec<TimeSample> {
        let time = self.take(residual);
        round
            .clients
            .of_type(checkpoint.source)
            .for_each(|client| self.backlog.add(client, time, round.now));
        let due = checkpoint.profile.map_or(0, |(client, _)| self.backlog.time_for(client));
        checkpoint.served().into_iter().for_each(|client| self.backlog.remove(client));
        divide_among(&self.stacks(), TimeKind::Cpu, due, round.now).collect()
    }

    fn take(&mut self, residual: i64) -> u64 {
        let time = (residual - self.accounted).max(0);
        self.accounted += time;
        time as u64
    }

    fn stacks(&self) -> Vec<Stack> {
        match self.short_lived.is_empty() {
            true => vec![stack_from_frames(Thread::new(0, ""), [StackFrame::Name(ENDED_THREADS)])],
            false => self.short_lived.clone(),
        }
    }
}
