//! All the threads of the process: which exist, and how much CPU time they have used. The
//! *residual* is the part of the process's CPU time that no thread's clock has shown (see
//! `residual_cpu`). Only the sampler's thread runs this.

use std::collections::HashSet;

use super::super::client::SourceType;
use super::kernel;
use super::residual_cpu::ResidualCpu;
use super::round::{Checkpoint, Round};
use super::thread::SampledThread;
use super::thread_list::ThreadList;
use super::time_sample::TimeSample;
use super::warnings::Problem;
use crate::expert::OwnThread;

/// With up to this many threads, every round polls them all, which takes about a third of a percent
/// of a core at the default interval. With more, threads that have slept for long are polled less
/// often.
const FEW_THREADS: usize = 100;

#[derive(Default)]
pub(super) struct ThreadSet {
    list: ThreadList,
    /// When sampling began, and when the threads were last listed successfully.
    scanned: Option<(u64, u64)>,
    /// The IDs of all threads in `sampled` and `own`.
    ids: HashSet<u32>,
    /// The program's threads.
    pub sampled: Vec<SampledThread>,
    /// The profiler's own threads, each with its CPU time at the last reading.
    own: Vec<(u32, u64)>,
    /// The sum of the last known CPU times of the threads that have ended.
    ended_cpu: u64,
    /// `Some` while `Cpu` is on.
    residual: Option<ResidualCpu>,
}

impl ThreadSet {
    pub fn contains(&self, id: u32) -> bool {
        self.ids.contains(&id)
    }

    /// Does the work of one round, the sampler's periodic pass: polls the known threads, then finds
    /// and polls new ones.
    pub fn poll(&mut self, round: &mut Round<'_>) {
        let process = (round.is_full && self.residual.is_some()).then(kernel::process_cpu_time);
        let may_skip = !round.is_full && self.sampled.len() > FEW_THREADS;
        self.retain_alive(round, |thread, round| {
            (may_skip && thread.may_skip_poll(round.now)) || thread.poll(round)
        });
        self.read_own_clocks();
        let known = self.sampled.len();
        if self.find_new(round) {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        for thread in &mut self.sampled[known..] {
            // If the thread has ended already, the next round removes it.
            thread.poll(round);
        }
        let seen = self.sampled.iter().map(|thread| thread.clock);
        if let Some(total) = process.map(|process| self.residual_cpu(process, seen.sum()))
            && let Some(residual) = &mut self.residual
        {
            residual.record(total, round);
        }
    }

    /// Removes the threads that have ended and adds new ones, without sampling any.
    pub fn update(&mut self, round: &mut Round<'_>) {
        self.retain_alive(round, |thread, _| thread.read_clock().is_some());
        self.read_own_clocks();
        self.find_new(round);
    }

    /// Applies the new `round.plan` to every thread. `had_rounds` says whether the previous plan
    /// had rounds.
    pub fn apply_plan(&mut self, round: &mut Round<'_>, had_rounds: bool) {
        if !had_rounds {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        self.sampled.iter_mut().for_each(|thread| thread.apply_plan(round));
        self.residual = match (self.residual.take(), round.plan.cpu) {
            (None, Some(_)) => {
                let clocks = self.sampled.iter().map(|it| it.read_clock().unwrap_or(it.clock));
                let seen = clocks.sum();
                self.read_own_clocks();
                Some(ResidualCpu::new(
                    self.residual_cpu(kernel::process_cpu_time(), seen),
                    round.now,
                ))
            }
            (kept, cpu) => cpu.and(kept),
        };
    }

    /// Makes a checkpoint (see `clients`), reading each thread's clock once. Returns the estimated
    /// samples of the client that is making a profile.
    pub fn checkpoint(&mut self, checkpoint: Checkpoint, round: &mut Round<'_>) -> Vec<TimeSample> {
        // The process's clock is read before any thread's, so that the residual is never too high.
        let process = kernel::process_cpu_time();
        self.read_own_clocks();
        let (mut samples, mut seen) = (Vec::new(), 0);
        let mut include = |thread: &mut SampledThread, clock, round: &mut Round<'_>| {
            thread.checkpoint(checkpoint, clock, round, &mut samples);
            seen += clock;
        };
        self.retain_alive(round, |thread, round| {
            thread.read_clock().map(|clock| include(thread, clock, round)).is_some()
        });
        let known = self.sampled.len();
        self.find_new(round);
        for thread in &mut self.sampled[known..] {
            include(thread, thread.read_clock().unwrap_or(thread.clock), round);
        }
        let total = self.residual_cpu(process, seen);
        match (checkpoint.source, &mut self.residual) {
            (SourceType::Cpu, Some(residual)) => {
                samples.extend(residual.checkpoint(total, checkpoint, round))
            }
            (SourceType::Wall(_), _) => {
                round.clients.note_wall_checkpoint(round.now, checkpoint.served())
            }
            _ => {}
        }
        samples
    }

    /// Calls `is_alive` for each of the program's threads. Where it returns `false`, records the
    /// rest of that thread's time and removes the thread.
    fn retain_alive(
        &mut self,
        round: &mut Round<'_>,
        mut is_alive: impl FnMut(&mut SampledThread, &mut Round<'_>) -> bool,
    ) {
        self.sampled.retain_mut(|thread| {
            if is_alive(thread, round) {
                return true;
            }
            let (cpu_time, last_sample) = thread.end(round);
            self.ended_cpu += cpu_time;
            if let Some(residual) = &mut self.residual {
                residual.thread_ended(cpu_time, last_sample);
            }
            self.ids.remove(&thread.id);
            false
        });
    }

    /// Reads the clocks of the profiler's own threads, and removes those that have ended.
    fn read_own_clocks(&mut self) {
        self.own.retain_mut(|(id, clock)| match kernel::cpu_time(*id) {
            Some(now) if now >= *clock => {
                *clock = now;
                true
            }
            _ => {
                self.ended_cpu += *clock;
                self.ids.remove(id);
                false
            }
        });
    }

    /// Adds the threads that are not known yet. Returns `false` if the threads could not be listed.
    ///
    /// Ended threads must have been removed first, because the scan is skipped when the number of
    /// known threads is right.
    fn find_new(&mut self, round: &mut Round<'_>) -> bool {
        let ids = match self.list.scan(round.procfs, self.ids.len()) {
            Ok(ids) => ids,
            Err(error) => {
                round.problems.note(Problem::Unlisted, Some(error));
                return false;
            }
        };
        let scanned = *self.scanned.get_or_insert((round.now, round.now));
        for id in ids {
            if self.ids.contains(&id) {
                continue;
            }
            if OwnThread::is_own(id) {
                self.own.push((id, kernel::cpu_time(id).unwrap_or(0)));
            } else if let Some(thread) = SampledThread::new(id, scanned, round) {
                self.sampled.push(thread);
            } else {
                continue;
            }
            self.ids.insert(id);
        }
        true
    }

    /// The part of the `process`'s CPU time that no thread's clock has shown. `sampled` is the sum
    /// of the clocks of the program's live threads.
    fn residual_cpu(&self, process: u64, sampled: u64) -> i64 {
        let own: u64 = self.own.iter().map(|(_, clock)| clock).sum();
        process as i64 - (sampled + own + self.ended_cpu) as i64
    }
}
