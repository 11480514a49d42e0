//! The CPU time that no thread's clock showed: that of threads which came and went between two
//! rounds, and the last moments of the others. It is the process's clock less all that was seen.
//!
//! A timer on the process's clock could sample such threads, but the kernel may deliver its signal
//! to a blocked thread. So the time is shared among the brief threads that did get a sample.

use super::clients::{Debts, share_among};
use super::piece::{Measure, Piece};
use super::round::{Cut, Round};
use super::trouble::ENDED_THREADS;
use crate::expert::named_stack;
use crate::{Stack, Thread};

/// A thread that uses less CPU time than this could well have been missed.
const BRIEF: u64 = 20_000_000;

/// How long time is kept back for a brief thread to be sampled.
const PATIENCE: u64 = 1_000_000_000;

pub(super) struct Unseen {
    /// The unseen time that is accounted for already, or was used before sampling began.
    settled: i64,
    settled_at: u64,
    /// Where brief threads that have ended since then were running.
    witnesses: Vec<Stack>,
    debts: Debts,
}

impl Unseen {
    /// `unseen` must not be too low: the process's clock is read after the threads'.
    pub fn new(unseen: i64, now: u64) -> Self {
        Self { settled: unseen, settled_at: now, witnesses: Vec::new(), debts: Debts::default() }
    }

    pub fn thread_ended(&mut self, cpu_time: u64, last_run: Option<Stack>) {
        self.witnesses.extend(last_run.filter(|_| cpu_time < BRIEF));
    }

    /// Records what is new. Here and below, `unseen` must not be too high: the process's clock is
    /// read before the threads'.
    pub fn settle(&mut self, unseen: i64, round: &mut Round<'_>) {
        if self.witnesses.is_empty() && round.now - self.settled_at < PATIENCE {
            return;
        }
        let (time, stacks) = (self.take(unseen), self.stacks());
        share_among(&stacks, Measure::Cpu, time, round.now).for_each(|piece| piece.record());
        self.debts.pay(Measure::Cpu, &stacks, round.clients);
        self.witnesses.clear();
        self.settled_at = round.now;
    }

    /// Sets aside what is new, and gives the part of the client that is making a profile.
    pub fn cut(&mut self, unseen: i64, cut: Cut, round: &Round<'_>) -> Vec<Piece> {
        let time = self.take(unseen);
        round.clients.with_job(cut.job).for_each(|client| self.debts.add(client, time, round.now));
        let due = cut.profile.map_or(0, |(client, _)| self.debts.owed_to(client));
        cut.served().into_iter().for_each(|client| self.debts.cancel(client));
        share_among(&self.stacks(), Measure::Cpu, due, round.now).collect()
    }

    fn take(&mut self, unseen: i64) -> u64 {
        let time = (unseen - self.settled).max(0);
        self.settled += time;
        time as u64
    }

    fn stacks(&self) -> Vec<Stack> {
        match self.witnesses.is_empty() {
            true => vec![named_stack(Thread::new(0, ""), ENDED_THREADS)],
            false => self.witnesses.clone(),
        }
    }
}
