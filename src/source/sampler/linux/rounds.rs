//! The sampler's state, and the rounds that it makes of the threads.

use std::collections::HashSet;

use super::super::Job;
use super::census::Census;
use super::plan::Plan;
use super::signal::Signal;
use super::timer::{CpuTimer, Itimer};
use super::trouble::{Trouble, Troubles};
use super::unseen::Unseen;
use super::watched::{Depth, Round, Watched};
use super::{handler, kernel, snapshot};
use crate::expert::{OwnThread, now};
use crate::{Error, Stack};

/// The longest that a wait is kept back, so that a timeline on its way to disk has the time so far.
const SWEEP_INTERVAL: u64 = 200_000_000;

/// Up to this many threads are all looked at in every round, for about a third of a percent of a
/// core at the default interval. With more, those that have long been asleep are looked at less often.
const FEW_THREADS: usize = 100;

#[derive(Default)]
pub(super) struct Sampler {
    // The timers come before the signal, because fields drop in order.
    threads: Threads,
    signal: Option<Signal>,
    itimer: Option<Itimer>,
    plan: Plan,
    troubles: Troubles,
    last_round: u64,
    last_sweep: u64,
}

#[derive(Default)]
struct Threads {
    census: Census,
    /// When the census first and last succeeded.
    counted: Option<(u64, u64)>,
    ids: HashSet<u32>,
    watched: Vec<Watched>,
    /// The profiler's own, each with its CPU time.
    own: Vec<(u32, u64)>,
    /// The CPU time that threads had been seen to use when they ended.
    ended_cpu: u64,
    /// While `Cpu` is on.
    unseen: Option<Unseen>,
}

impl Sampler {
    pub fn tick_interval(&self) -> Option<u64> {
        self.plan.tick_interval()
    }

    /// Changes over to a plan. After an error the old one goes on.
    pub fn adopt(&mut self, plan: Plan) -> Result<(), Error> {
        let signal = self.borrow_for(plan)?;
        // Time up to here belongs to the old plan, and every clock is fresh for the new one.
        if plan != Plan::default() {
            self.round(Depth::Flush);
        }
        if signal.is_some() || plan.timer_interval() != self.plan.timer_interval() {
            self.threads.watched.iter_mut().for_each(Watched::disarm);
        }
        self.signal = signal.or(self.signal.take()).filter(|_| plan.needs_signal);
        self.itimer = self.itimer.take().filter(|_| plan.itimer.is_some());
        if let Some((timer, interval)) = self.itimer.as_mut().zip(plan.itimer) {
            timer.set_interval(interval);
        }
        self.plan = plan;

        let (threads, mut round) = self.begin(Depth::Tick, self.last_round);
        let kept = threads.unseen.take();
        threads.unseen = plan.cpu.map(|_| {
            kept.unwrap_or_else(|| Unseen::new(threads.unseen_cpu(process_cpu()), round.now))
        });
        for watched in &mut threads.watched {
            watched.adopt(&round);
            watched.arm(&mut round);
            if plan.polled.is_some() {
                // This places it, and no time has passed. If it is gone, the next round sees to it.
                watched.doubt_stack();
                watched.look(&mut round);
            }
        }
        Ok(())
    }

    /// Takes from the process what the plan needs and the present one does not, after checking that
    /// it can work. Gives the signal to change to, if there is one.
    fn borrow_for(&mut self, plan: Plan) -> Result<Option<Signal>, Error> {
        let me = kernel::thread_id();
        let refusal =
            |trouble: Trouble, cause| Error::new(trouble.explain(Some(&cause))).caused_by(cause);
        if plan.polled.is_some() && self.plan.polled.is_none() {
            kernel::activity(me).map_err(|cause| refusal(Trouble::Unreadable, cause))?;
        }
        let present = self.signal.as_ref().map(Signal::number);
        let signal = match plan.signal {
            Some(named) if plan.signal != self.plan.signal && plan.signal != present => {
                Some(Signal::named(named, handler::on_cpu_timer)?)
            }
            None if plan.needs_signal && !self.plan.needs_signal => {
                Some(Signal::any(handler::on_cpu_timer)?)
            }
            _ => None,
        };
        if plan.timer_interval().is_some() && self.plan.timer_interval().is_none() {
            CpuTimer::check().map_err(|cause| refusal(Trouble::NoTimer, cause))?;
        }
        if let (Some(interval), None) = (plan.itimer, self.plan.itimer) {
            self.itimer = Some(Itimer::start(interval)?);
        }
        Ok(signal)
    }

    pub fn tick(&mut self) {
        // The next round may be one and a half intervals away.
        let next = now() + self.tick_interval().unwrap_or(0) * 3 / 2;
        self.round(if next - self.last_sweep < SWEEP_INTERVAL {
            Depth::Tick
        } else {
            Depth::Sweep
        });
    }

    pub fn flush(&mut self) {
        if self.tick_interval().is_some() {
            self.round(Depth::Flush);
        }
    }

    pub fn stacks(&mut self) -> Vec<Stack> {
        self.round(Depth::Flush);
        let (threads, mut round) = self.begin(Depth::Flush, self.last_round);
        snapshot::stacks(&mut threads.watched, &mut round)
    }

    pub fn warnings(&self, job: Job, since: u64) -> Vec<String> {
        self.troubles.warnings(job, since)
    }

    fn begin(&mut self, depth: Depth, now: u64) -> (&mut Threads, Round<'_>) {
        let round = Round {
            depth,
            now,
            previous: std::mem::replace(&mut self.last_round, now),
            plan: self.plan,
            signal: self.signal.as_ref().map(Signal::number),
            is_itimer_lost: self.itimer.is_none(),
            troubles: &mut self.troubles,
        };
        (&mut self.threads, round)
    }

    fn round(&mut self, depth: Depth) {
        self.yield_to_program();
        let now = now();
        if depth > Depth::Tick {
            self.last_sweep = now;
        }
        let (threads, mut round) = self.begin(depth, now);
        let process = (depth > Depth::Tick && threads.unseen.is_some()).then(process_cpu);
        threads.look(&mut round);
        threads.find_new(&mut round);
        if let Some(total) = process.map(|process| threads.unseen_cpu(process))
            && let Some(unseen) = &mut threads.unseen
        {
            unseen.settle(total, now, depth == Depth::Flush);
        }
    }

    /// Stops sending a signal whose action the program has since changed.
    fn yield_to_program(&mut self) {
        if self.signal.as_ref().is_some_and(|signal| !signal.is_intact()) {
            self.troubles.note(Trouble::SignalTaken, None);
            self.threads.watched.iter_mut().for_each(Watched::disarm);
            // First: if the program has only reset it, the same signal is claimed again, and a later
            // drop would take our new handler for the old one.
            self.signal = None;
            let may_move = self.plan.signal.is_none();
            self.signal = may_move.then(|| Signal::any(handler::on_cpu_timer).ok()).flatten();
        }
        if self.plan.needs_signal && self.signal.is_none() {
            self.troubles.note(Trouble::SignalTaken, None);
        }
        self.itimer.take_if(|timer| !timer.is_intact());
        if self.plan.itimer.is_some() && self.itimer.is_none() {
            self.troubles.note(Trouble::ItimerTaken, None);
        }
    }
}

impl Threads {
    fn look(&mut self, round: &mut Round<'_>) {
        let may_skip = round.depth == Depth::Tick && self.watched.len() > FEW_THREADS;
        self.watched.retain_mut(|watched| {
            if (may_skip && watched.is_dormant(round.now)) || watched.look(round) {
                return true;
            }
            let (cpu_time, last_run) = watched.end(round);
            self.ended_cpu += cpu_time;
            if let Some(unseen) = &mut self.unseen {
                unseen.thread_ended(cpu_time, last_run);
            }
            self.ids.remove(&watched.thread.id());
            false
        });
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

    fn find_new(&mut self, round: &mut Round<'_>) {
        let ids = match self.census.take(self.ids.len()) {
            Ok(ids) => ids,
            Err(error) => return round.troubles.note(Trouble::Unlisted, Some(error)),
        };
        let counted = self.counted.unwrap_or((round.now, round.now));
        self.counted = Some((counted.0, round.now));
        for id in ids {
            if self.ids.contains(&id) {
                continue;
            }
            if OwnThread::is_own(id) {
                self.own.push((id, kernel::cpu_time(id).unwrap_or(0)));
            } else if let Some(mut watched) = Watched::new(id, counted, round) {
                // If it is gone already, the next round sees to it.
                watched.look(round);
                self.watched.push(watched);
            } else {
                continue;
            }
            self.ids.insert(id);
        }
    }

    /// How much of the process's CPU time was not seen on any thread's clock.
    fn unseen_cpu(&self, process: u64) -> i64 {
        let watched = self.watched.iter().map(|watched| watched.clock);
        let living: u64 = watched.chain(self.own.iter().map(|(_, clock)| *clock)).sum();
        process as i64 - (living + self.ended_cpu) as i64
    }
}

fn process_cpu() -> u64 {
    kernel::read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0)
}
