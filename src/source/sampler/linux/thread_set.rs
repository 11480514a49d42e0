//! All the threads of the process: which exist, and how much CPU time they have used. The
//! *residual* is the part of the process's CPU time that no thread's clock has shown (see
//! `residual_cpu`). Only the sampler's thread runs this.

use std::collections::HashSet;

use super::super::client::SourceType;
use super::clients::Clients;
use super::kernel;
use super::residual_cpu::ResidualCpu;
use super::round::{Checkpoint, Round};
use super::sleepers::{FEW_THREADS, Sleepers};
use super::thread::SampledThread;
use super::thread_list::ThreadList;
use super::time_sample::TimeSample;
use super::warnings::Problem;
use crate::expert::OwnThread;
use crate::os;

#[derive(Default)]
pub(super) struct ThreadSet {
    list: ThreadList,
    /// When sampling began, and when the threads were last listed successfully.
    scanned: Option<(u64, u64)>,
    /// When the threads were last listed by ID, and not just counted.
    listed_at: u64,
    /// The IDs of all threads in `awake`, `sleepers` and `own`, and the sampler's.
    ids: HashSet<u32>,
    /// The program's threads, apart from the sleepers.
    awake: Vec<SampledThread>,
    sleepers: Sleepers,
    /// The profiler's other threads, each with its CPU time at the last reading.
    own: Vec<(u32, u64)>,
    /// The CPU time of the sampler's thread at the last reading. Most rounds do not need it.
    sampler_cpu: u64,
    /// The sum of the last known CPU times of the threads that have ended.
    ended_cpu: u64,
    /// `Some` while `Cpu` is on.
    residual: Option<ResidualCpu>,
}

impl ThreadSet {
    pub fn contains(&self, id: u32) -> bool {
        self.ids.contains(&id)
    }

    /// Whether the nesting guard must stay enabled for any thread.
    pub fn keeps_guard_enabled(&mut self, round: &Round<'_>) -> bool {
        // Not `any`, which stops early: each call may also delete that thread's timer.
        let awake = self.awake.iter_mut().map(|thread| thread.keeps_guard_enabled(round));
        awake.fold(self.sleepers.keeps_guard_enabled(round), |any, this| any | this)
    }

    /// All the program's threads. The sleepers among them rejoin their group at the next round.
    pub fn all(&mut self) -> &mut [SampledThread] {
        self.sleepers.release_all(&mut self.awake);
        &mut self.awake
    }

    /// Does the work of one round, the sampler's periodic pass: polls the known threads, then finds
    /// and polls the new ones and the sleepers that have woken.
    pub fn poll(&mut self, round: &mut Round<'_>) {
        self.sleepers.admit(&mut self.awake, round);
        if round.is_full {
            self.sleepers.release_due(&mut self.awake, round.now);
        }
        // The residual needs the process's clock, and after it every thread's.
        let process = (self.residual.as_ref().is_some_and(|it| it.is_due(round))
            && (self.sleepers.is_empty() || self.sleepers.take_failed_check()))
        .then(kernel::process_cpu_time);

        let may_skip = !round.is_full && self.awake.len() > FEW_THREADS;
        self.retain_alive(round, |thread, round| {
            (may_skip && thread.may_skip_poll(round.now)) || thread.poll(round)
        });
        self.read_other_own_clocks();
        let polled = self.awake.len();
        if self.find_new(round) {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        // Any new thread counts from the last round, so one that it replaced must count until then.
        if self.list.has_fewer_than(self.ids.len()) {
            self.sleepers.release_ended(&mut self.awake, round.previous);
        }
        let (known, asleep_until) = (self.ids.len(), self.sleepers.asleep_until());
        if process.is_some() || (self.sleepers.is_check_due(round) && !self.check_sleepers(round)) {
            self.sleepers.scan(&mut self.awake, round.now);
        }
        self.poll_from(polled, round);
        if self.ids.len() < known && self.listed_at < round.now && round.plan.polled.is_some() {
            self.find_successors(asleep_until.midpoint(round.previous), round);
        }
        if let Some(process) = process {
            self.sampler_cpu = kernel::sampler_cpu_time();
            let total = self.residual_cpu(process, self.awake.iter().map(|it| it.clock).sum());
            self.residual.iter_mut().for_each(|residual| residual.record(total, round));
        }
    }

    /// Polls the threads in `awake` from this index on. One that has ended is removed at once, or
    /// the CPU time that its last samples recorded would count again, as residual.
    fn poll_from(&mut self, first: usize, round: &mut Round<'_>) {
        let mut is_earlier = std::iter::repeat_n((), first);
        self.retain_alive(round, |thread, round| is_earlier.next().is_some() || thread.poll(round));
    }

    /// Sleepers have ended, at about the time `ended`, and yet the number of threads was right. So
    /// others have taken their places unnoticed. This finds and polls them, and counts them from then.
    fn find_successors(&mut self, ended: u64, round: &mut Round<'_>) {
        let (scanned, polled) = (self.scanned, self.awake.len());
        self.scanned = scanned.map(|(first, last)| (first, ended.max(self.listed_at).min(last)));
        self.find_new(round);
        self.scanned = scanned;
        self.poll_from(polled, round);
    }

    /// Whether the process's CPU clock shows that no sleeper has run.
    fn check_sleepers(&mut self, round: &Round<'_>) -> bool {
        // A check reads the other threads' clocks, perhaps several times.
        if self.awake.len() * 2 > self.sleepers.len() {
            self.sleepers.skip_check();
            return false;
        }
        let known = self.sleepers.cpu_time() + self.ended_cpu;
        self.sleepers.check(round, || {
            let awake = self.awake.iter().map(|it| it.read_clock().unwrap_or(it.clock));
            let own = self.own.iter().map(|&(id, clock)| kernel::cpu_time(id).unwrap_or(clock));
            let others: u64 = own.chain(awake).sum();
            // This thread is running, so its clock is read at the last moment. A reading before
            // that one warms the kernel's path, which makes the moment shorter and more even.
            kernel::sampler_cpu_time();
            let mine = kernel::sampler_cpu_time();
            kernel::process_cpu_time() as i64 - (known + others + mine) as i64
        })
    }

    /// Removes the threads that have ended and adds new ones, without sampling any.
    pub fn update(&mut self, round: &mut Round<'_>) {
        self.sleepers.release_all(&mut self.awake);
        self.retain_alive(round, |thread, _| thread.read_clock().is_some());
        self.read_own_clocks();
        self.find_new(round);
    }

    /// Records each blocked thread's current wait, as far as the rounds have followed it.
    pub fn flush(&mut self, clients: &mut Clients) {
        self.awake.iter_mut().for_each(|thread| thread.flush(clients));
        self.sleepers.flush(clients);
    }

    /// Applies the new `round.plan` to every thread. `had_rounds` says whether the previous plan
    /// had rounds, and `adds_wall` whether the plan is for a new `Wall`.
    pub fn apply_plan(&mut self, round: &mut Round<'_>, had_rounds: bool, adds_wall: bool) {
        if !had_rounds {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        self.all().iter_mut().for_each(|thread| thread.apply_plan(round, adds_wall));
        self.residual = match (self.residual.take(), round.plan.cpu) {
            (None, Some(_)) => {
                let clocks = self.awake.iter().map(|it| it.read_clock().unwrap_or(it.clock));
                let seen = clocks.sum();
                self.read_own_clocks();
                Some(ResidualCpu::new(
                    self.residual_cpu(kernel::process_cpu_time(), seen),
                    round.now,
                ))
            }
            (kept, cpu) => cpu.and(kept),
        };
        // The first check always needs a scan, which costs far less now, with warm caches.
        self.sleepers.admit(&mut self.awake, round);
        if !self.sleepers.is_empty() && !self.check_sleepers(round) {
            self.sleepers.scan(&mut self.awake, round.now);
        }
    }

    /// Makes checkpoints (see `clients`), reading each thread's clock once for all of them. Returns,
    /// for each, the estimated samples of the client that is making a profile.
    pub fn checkpoint(
        &mut self,
        checkpoints: &[Checkpoint],
        round: &mut Round<'_>,
    ) -> Vec<Vec<TimeSample>> {
        // A snapshot's estimates are not raw samples, so its timeline would lack these waits.
        self.sleepers.flush(round.clients);
        self.sleepers.release_all(&mut self.awake);
        // The process's clock is read before any thread's, so that the residual is never too high.
        let process = kernel::process_cpu_time();
        self.read_own_clocks();
        let (mut estimates, mut seen) = (Vec::from_iter(checkpoints.iter().map(|_| Vec::new())), 0);
        let mut include = |thread: &mut SampledThread, clock, round: &mut Round<'_>| {
            for (&checkpoint, samples) in checkpoints.iter().zip(&mut estimates) {
                thread.checkpoint(checkpoint, clock, round, samples);
            }
            seen += clock;
        };
        self.retain_alive(round, |thread, round| {
            thread.read_clock().map(|clock| include(thread, clock, round)).is_some()
        });
        let known = self.awake.len();
        self.find_new(round);
        for thread in &mut self.awake[known..] {
            include(thread, thread.read_clock().unwrap_or(thread.clock), round);
        }
        let total = self.residual_cpu(process, seen);
        for (&checkpoint, samples) in checkpoints.iter().zip(&mut estimates) {
            match (checkpoint.source, &mut self.residual) {
                (SourceType::Cpu, Some(residual)) => {
                    samples.extend(residual.checkpoint(total, checkpoint, round))
                }
                (SourceType::Wall(_), _) => {
                    round.clients.note_wall_checkpoint(round.now, checkpoint.served())
                }
                _ => {}
            }
        }
        estimates
    }

    /// Calls `is_alive` for each thread in `awake`. Where it returns `false`, records the
    /// rest of that thread's time and removes the thread.
    fn retain_alive(
        &mut self,
        round: &mut Round<'_>,
        mut is_alive: impl FnMut(&mut SampledThread, &mut Round<'_>) -> bool,
    ) {
        self.awake.retain_mut(|thread| {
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
        self.sampler_cpu = kernel::sampler_cpu_time();
        self.read_other_own_clocks();
    }

    fn read_other_own_clocks(&mut self) {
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
        let ids = match self.list.scan(round.procfs, &self.ids) {
            Ok(ids) => ids,
            Err(error) => {
                round.problems.note(Problem::Unlisted, Some(error));
                return false;
            }
        };
        if !ids.is_empty() {
            self.listed_at = round.now;
        }
        let scanned = *self.scanned.get_or_insert((round.now, round.now));
        for id in ids {
            if self.ids.contains(&id) {
                continue;
            }
            if OwnThread::is_own(id) {
                if id != os::thread_id() {
                    self.own.push((id, kernel::cpu_time(id).unwrap_or(0)));
                }
            } else if let Some(thread) = SampledThread::new(id, scanned, round) {
                self.awake.push(thread);
            } else {
                continue;
            }
            self.ids.insert(id);
        }
        true
    }

    /// The part of the `process`'s CPU time that no thread's clock has shown. `awake` is the sum
    /// of the clocks of the threads in that field.
    fn residual_cpu(&self, process: u64, awake: u64) -> i64 {
        let own: u64 = self.own.iter().map(|(_, clock)| clock).sum();
        process as i64
            - (awake + self.sleepers.cpu_time() + own + self.sampler_cpu + self.ended_cpu) as i64
    }
}
