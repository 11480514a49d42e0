//! All the threads of the process: which there are, and the CPU time that they have used.

use std::collections::HashSet;

use super::super::Job;
use super::kernel;
use super::piece::Piece;
use super::round::{Cut, Round};
use super::thread_list::ThreadList;
use super::trouble::Trouble;
use super::unseen::Unseen;
use super::watched::Watched;
use crate::expert::OwnThread;

/// Up to this many threads are all looked at in every round, for about a third of a percent of a
/// core at the default interval. With more, those that have long been asleep are looked at less often.
const FEW_THREADS: usize = 100;

#[derive(Default)]
pub(super) struct Threads {
    list: ThreadList,
    /// When sampling began, and when a round last found all threads.
    scanned: Option<(u64, u64)>,
    ids: HashSet<u32>,
    pub watched: Vec<Watched>,
    /// The profiler's own, each with its CPU time.
    own: Vec<(u32, u64)>,
    /// The CPU time that threads had been seen to use when they ended.
    ended_cpu: u64,
    /// While `Cpu` is on.
    unseen: Option<Unseen>,
}

impl Threads {
    pub fn has(&self, id: u32) -> bool {
        self.ids.contains(&id)
    }

    /// Samples every thread.
    pub fn look(&mut self, round: &mut Round<'_>) {
        let process = (round.is_sweep && self.unseen.is_some()).then(kernel::process_cpu_time);
        let may_skip = !round.is_sweep && self.watched.len() > FEW_THREADS;
        self.visit(round, |watched, round| {
            (may_skip && watched.is_dormant(round.now)) || watched.look(round)
        });
        let known = self.watched.len();
        if self.find_new(round) {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        for watched in &mut self.watched[known..] {
            // If it is gone already, the next round sees to it.
            watched.look(round);
        }
        let seen = self.watched.iter().map(|watched| watched.clock);
        if let Some(total) = process.map(|process| self.unseen_cpu(process, seen.sum()))
            && let Some(unseen) = &mut self.unseen
        {
            unseen.settle(total, round);
        }
    }

    /// Brings the list up to date between two rounds, without sampling anything.
    pub fn update(&mut self, round: &mut Round<'_>) {
        self.visit(round, |watched, _| watched.read_clock().is_some());
        self.find_new(round);
    }

    /// Starts and ends accounts as the round's new plan says.
    pub fn adopt(&mut self, round: &mut Round<'_>, had_rounds: bool) {
        if !had_rounds {
            self.scanned = self.scanned.map(|(first, _)| (first, round.now));
        }
        self.watched.iter_mut().for_each(|watched| watched.adopt(round));
        self.unseen = match (self.unseen.take(), round.plan.cpu) {
            (None, Some(_)) => {
                let clocks = self.watched.iter().map(|it| it.read_clock().unwrap_or(it.clock));
                let seen = clocks.sum();
                self.read_own_clocks();
                Some(Unseen::new(self.unseen_cpu(kernel::process_cpu_time(), seen), round.now))
            }
            (kept, cpu) => cpu.and(kept),
        };
    }

    /// Makes a cut, and gives the time of the client that is making a profile.
    pub fn cut(&mut self, cut: Cut, round: &mut Round<'_>) -> Vec<Piece> {
        self.update(round);
        let process = kernel::process_cpu_time();
        self.read_own_clocks();
        let (mut pieces, mut seen) = (Vec::new(), 0);
        for watched in &mut self.watched {
            let clock = watched.read_clock().unwrap_or(watched.clock);
            watched.cut(cut, clock, round, &mut pieces);
            seen += clock;
        }
        let total = self.unseen_cpu(process, seen);
        match (cut.job, &mut self.unseen) {
            (Job::Cpu, Some(unseen)) => pieces.extend(unseen.cut(total, cut, round)),
            (Job::Wall(_), _) => round.clients.cut_wall(round.now, cut.served()),
            _ => {}
        }
        pieces
    }

    /// Calls `is_alive` for each of the program's threads, and ends those that are not.
    fn visit(
        &mut self,
        round: &mut Round<'_>,
        is_alive: impl Fn(&mut Watched, &mut Round<'_>) -> bool,
    ) {
        self.watched.retain_mut(|watched| {
            if is_alive(watched, round) {
                return true;
            }
            let (cpu_time, last_run) = watched.end(round);
            self.ended_cpu += cpu_time;
            if let Some(unseen) = &mut self.unseen {
                unseen.thread_ended(cpu_time, last_run);
            }
            self.ids.remove(&watched.id);
            false
        });
        self.read_own_clocks();
    }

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

    /// Gives `false` if the threads could not be listed.
    fn find_new(&mut self, round: &mut Round<'_>) -> bool {
        let ids = match self.list.scan(round.procfs, self.ids.len()) {
            Ok(ids) => ids,
            Err(error) => {
                round.troubles.note(Trouble::Unlisted, Some(error));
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
            } else if let Some(watched) = Watched::new(id, scanned, round) {
                self.watched.push(watched);
            } else {
                continue;
            }
            self.ids.insert(id);
        }
        true
    }

    /// How much of the process's CPU time was not seen on any thread's clock, given the sum of the
    /// watched threads' clocks.
    fn unseen_cpu(&self, process: u64, watched: u64) -> i64 {
        let own: u64 = self.own.iter().map(|(_, clock)| clock).sum();
        process as i64 - (watched + own + self.ended_cpu) as i64
    }
}
