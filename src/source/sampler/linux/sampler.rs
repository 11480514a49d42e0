//! The state of the sampler's thread, with one public method for each request that it answers.
//! Between requests it runs *rounds*, the periodic passes over the program's threads. Nothing here
//! runs in a signal handler.
//!
//! A *client* is one recorder's `Wall`, `Cpu` or `Threads`, and the *plan* merges the settings of
//! all clients. The *nesting guard* keeps our signals out of the program's handlers (see
//! `nesting`).

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::super::client::{Client, ClientId, ProfileCall, SourceType};
use super::clients::{Clients, Delivery};
use super::dump::ThreadDump;
use super::nesting::NestingGuard;
use super::plan::Plan;
use super::procfs::Procfs;
use super::round::{Checkpoint, Round};
use super::signal::Signal;
use super::signal_set::SignalSet;
use super::thread::SampledThread;
use super::thread_set::ThreadSet;
use super::time_sample::TimeSample;
use super::timer::{CpuTimer, Itimer};
use super::warnings::{Problem, ProblemLog};
use super::{alt_stack, entry, kernel, scheduling};
use crate::expert::{OwnThread, now};
use crate::os;
use crate::{Error, ErrorKind, Stack};

/// The most nanoseconds between two full rounds (see [`Round::is_full`]). A wait goes unrecorded
/// for no longer than this, so a trace that is being written stays up to date.
const FULL_ROUND_INTERVAL: u64 = 200_000_000;

/// The thread that is starting a source.
pub(super) struct Starter {
    pub id: u32,
    /// The signals that it blocks.
    pub mask: SignalSet,
    /// Whether its alternate stack is large enough for our handler on top of another one.
    pub has_room: bool,
}

#[derive(Default)]
pub(super) struct Sampler {
    // The order of the first four fields matters, because they drop in it: the timers must be gone
    // before their signals are given back, and the signals before the nesting guard is disabled.
    threads: ThreadSet,
    signal: Option<Signal>,
    itimer: Option<Itimer>,
    nesting: NestingGuard,
    clients: Clients,
    plan: Plan,
    procfs: Procfs,
    problems: ProblemLog,
    /// The nanoseconds between the kernel's ticks.
    tick: u64,
    /// When the last round began, and the last full round.
    last_round: u64,
    last_full_round: u64,
    /// When the next round is due. `None` while the plan needs no rounds.
    next_round: Option<u64>,
    /// Whether a thread dump is waiting for samples. The nesting guard stays enabled meanwhile.
    is_dumping: bool,
    random: RandomState,
}

impl Sampler {
    /// Starts sampling for a client. After an error, the other clients are served as before.
    pub fn add_client(&mut self, client: Client, starter: Starter) -> Result<(), Error> {
        // The profiler's own threads block every signal, so their masks say nothing about the
        // program's.
        if !OwnThread::is_own(starter.id) {
            self.nesting.usual_mask = starter.mask;
        }
        let (id, adds_wall) = (client.id, matches!(client.config.source, SourceType::Wall(_)));
        self.clients.add(client);
        let outcome = self.update_plan(Some(starter), adds_wall);
        outcome.inspect_err(|_| self.clients.remove(id))
    }

    pub fn remove_client(&mut self, client: ClientId) {
        self.clients.remove(client);
        if self.clients.iter().next().is_some() {
            // A smaller plan needs no new signal or timer, so this cannot fail.
            let _ = self.update_plan(None, false);
        }
    }

    /// Makes a new plan from the clients' settings, and brings signals, timers and accounts in line
    /// with it. `starter` is the thread that is adding a client, if one is, and `adds_wall` says
    /// whether that client is a `Wall`.
    fn update_plan(&mut self, starter: Option<Starter>, adds_wall: bool) -> Result<(), Error> {
        let configs: Vec<_> = self.clients.iter().map(|client| client.config).collect();
        let plan = Plan::of(&configs)?;
        self.tick = kernel::tick();
        let caller = starter.as_ref().map(|starter| starter.id);
        // A sleeper's wait may be unrecorded for seconds, and must be labelled by the old plan.
        if plan.marks_idle != self.plan.marks_idle {
            self.flush();
        }
        let (threads, mut round) = self.begin_pass(caller);
        threads.update(&mut round);
        if let Some(starter) = starter
            && let Some(thread) = threads.all().iter().find(|it| it.id == starter.id)
        {
            thread.slot.lock().has_room = starter.has_room;
        }

        let signal = self.claim_signals(plan)?;
        if signal.is_some() || plan.timer_interval() != self.plan.timer_interval() {
            self.threads.all().iter_mut().for_each(SampledThread::disarm);
        }
        self.signal = signal.or(self.signal.take()).filter(|_| plan.needs_signal);
        self.itimer = self.itimer.take().filter(|_| plan.itimer.is_some());
        let before = std::mem::replace(&mut self.plan, plan);
        self.update_guarded_signals();

        let (threads, mut round) = self.begin_pass(caller);
        let now = round.now;
        threads.apply_plan(&mut round, before.round_interval().is_some(), adds_wall);
        self.update_nesting_guard(true);
        if let Some((timer, interval)) = self.itimer.as_mut().zip(plan.itimer)
            && plan.itimer != before.itimer
        {
            timer.set_interval(interval);
        }
        if before.polled.is_none() && plan.polled.is_some() {
            let status = self.procfs.status(os::thread_id());
            scheduling::request_prompt_wakeups(status.is_none_or(|it| it.has_seccomp_filter));
        }
        if before.round_interval().is_none() {
            (self.last_round, self.last_full_round) = (now, now);
        }
        if plan.round_interval() != before.round_interval() {
            self.schedule_round(now);
        }
        Ok(())
    }

    /// Checks that the new `plan` can work, and claims the signals that it needs and the current
    /// plan does not have. Returns the new sampling signal, if that changes.
    fn claim_signals(&mut self, plan: Plan) -> Result<Option<Signal>, Error> {
        let refusal = |problem: Problem, cause| {
            let message = problem.explain(Some(&cause));
            Error::new(message).with_kind(ErrorKind::Unsupported).caused_by(cause)
        };
        if plan.polled.is_some()
            && self.plan.polled.is_none()
            && let Err(cause) = self.procfs.activity(os::thread_id())
        {
            return Err(refusal(Problem::diagnose_read_error(&mut self.procfs), cause));
        }
        let current = self.signal.as_ref().map(Signal::number);
        let signal = match plan.signal {
            Some(named) if plan.signal != self.plan.signal && plan.signal != current => {
                Some(Signal::named(named, entry::on_cpu_timer)?)
            }
            None if plan.needs_signal && !self.plan.needs_signal => {
                Some(Signal::any(entry::on_cpu_timer, self.nesting.usual_mask)?)
            }
            _ => None,
        };
        if plan.timer_interval().is_some() && self.plan.timer_interval().is_none() {
            CpuTimer::check().map_err(|cause| refusal(Problem::NoTimer, cause))?;
        }
        if plan.itimer.is_some() && self.plan.itimer.is_none() {
            self.itimer = Some(Itimer::claim()?);
        }
        Ok(signal)
    }

    /// Runs a round if one is due. Returns the time until the next, or `None` if the plan has no
    /// rounds.
    pub fn run_due_round(&mut self) -> Option<Duration> {
        if now() >= self.next_round? {
            self.run_round();
        }
        Some(Duration::from_nanos(self.next_round?.saturating_sub(now())))
    }

    fn run_round(&mut self) {
        self.check_signals();
        let last_full_round = self.last_full_round;
        let (threads, round) = self.begin_pass(None);
        // This must be a full round if the next could be too late.
        let is_full = round.latest_next() - last_full_round >= FULL_ROUND_INTERVAL;
        let mut round = Round { is_full, ..round };
        threads.poll(&mut round);
        self.last_round = round.now;
        self.update_nesting_guard(is_full);
        if is_full {
            self.last_full_round = self.last_round;
            self.clients.record_batch();
            self.procfs.close_unused();
            alt_stack::free_unused(|thread| self.threads.contains(thread));
        }
        self.schedule_round(self.last_round);
    }

    /// Schedules the round that follows the one which started at `began`.
    fn schedule_round(&mut self, began: u64) {
        self.next_round = self.plan.round_interval().map(|interval| {
            // The period is random, from half the interval to one and a half, because a fixed one
            // could fall into step with a periodic program. After a slow round the sampler also
            // sleeps for a while, so that it never takes a whole core.
            let period = interval / 2 + self.random.hash_one(began) % interval;
            let took = now() - began;
            began + period.max(took + took.min(period))
        });
    }

    /// Records each blocked thread's current wait up to the last round.
    pub fn flush(&mut self) {
        self.threads.flush(&mut self.clients);
    }

    /// Makes checkpoints, in one pass over the threads. For the clients of each one's type, the
    /// time so far that has no stack yet is set aside separately (see `clients`). `caller` is the
    /// thread that waits for the answer.
    ///
    /// If a client is making a profile, its time up to now is estimated. For a snapshot the
    /// estimate is returned, to be shown in that snapshot alone. Otherwise it is queued for the
    /// client.
    pub fn checkpoint(&mut self, checkpoints: &[Checkpoint], caller: u32) -> Vec<TimeSample> {
        self.check_signals();
        let (threads, mut round) = self.begin_pass(Some(caller));
        let mut previews = Vec::new();
        for (it, samples) in checkpoints.iter().zip(threads.checkpoint(checkpoints, &mut round)) {
            match it.profile {
                Some((client, ProfileCall::Snapshot)) => {
                    self.clients.hold_deliveries(client);
                    previews.extend(samples);
                }
                Some((client, _)) => self.clients.send(client, samples),
                None => {}
            }
        }
        previews
    }

    /// Ends a request: records the samples that are for all clients, and returns those for single
    /// ones.
    pub fn take_deliveries(&mut self, asking: &[ClientId]) -> Vec<Delivery> {
        self.clients.record_batch();
        self.clients.take_deliveries(asking)
    }

    /// Returns each wanted thread's stack, labelled with its state. `caller` is the ID and the
    /// stack of the thread that waits for the answer. Rounds go on while this waits for running
    /// threads.
    pub fn dump_stacks(
        &mut self,
        caller: (u32, Stack),
        is_wanted: impl Fn(u32) -> bool,
    ) -> Vec<Stack> {
        self.check_signals();
        let (threads, mut round) = self.begin_pass(Some(caller.0));
        threads.update(&mut round);
        let mut dump = ThreadDump::new(threads.all().iter().filter(|it| is_wanted(it.id)), caller);
        self.is_dumping = true;
        loop {
            let (threads, mut round) = self.begin_pass(None);
            if !dump.step(threads.all(), &mut round) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
            self.run_due_round();
        }
        self.is_dumping = false;
        self.procfs.close_unused();
        self.update_nesting_guard(false);
        alt_stack::free_unused(|thread| self.threads.contains(thread));
        dump.stacks
    }

    pub fn warnings(&self, source: SourceType, since: u64) -> Vec<String> {
        self.problems.warnings(source, since)
    }

    /// Begins a pass over the threads, for a round or a request. The [`Round`] borrows the other
    /// fields, so `threads` is returned beside it.
    fn begin_pass(&mut self, caller: Option<u32>) -> (&mut ThreadSet, Round<'_>) {
        let round = Round {
            now: now(),
            previous: self.last_round,
            is_full: false,
            caller,
            plan: self.plan,
            signal: self.signal.as_ref().map(Signal::number),
            is_itimer_lost: self.itimer.is_none(),
            tick: self.tick,
            procfs: &mut self.procfs,
            clients: &mut self.clients,
            nesting: &mut self.nesting,
            problems: &mut self.problems,
        };
        (&mut self.threads, round)
    }

    /// Tells the nesting guard which signals we send.
    fn update_guarded_signals(&mut self) {
        let signals = self.signal.iter().map(Signal::number);
        let signals: Vec<_> = signals.chain(self.itimer.iter().map(|_| libc::SIGALRM)).collect();
        self.nesting.set_signals(SignalSet::of(&signals));
    }

    /// Enables the nesting guard if any thread needs it, and disables it if none does. With
    /// `rescan`, it first reads the program's handlers again.
    fn update_nesting_guard(&mut self, rescan: bool) {
        if rescan {
            self.nesting.scan(now());
        }
        if self.nesting.has_alt_stack_handlers() {
            let is_dumping = self.is_dumping;
            let (threads, round) = self.begin_pass(None);
            match threads.keeps_guard_enabled(&round) || is_dumping {
                true => self.nesting.enable(),
                false => self.nesting.disable(),
            }
        }
    }

    /// Checks that our signals still have our handlers. If the program has changed the sampling
    /// signal's action, sampling moves to a free signal. If it has taken the interval timer, we
    /// give that up.
    fn check_signals(&mut self) {
        // `lost` must drop before the next signal is claimed. If the program has only reset the
        // action, the same signal is claimed again, and a later drop would remove our new handler.
        if let Some(lost) = self.signal.take_if(|signal| !signal.is_intact()) {
            self.threads.all().iter_mut().for_each(SampledThread::disarm);
            if !lost.is_reset() {
                self.problems.note(Problem::SignalTaken, None);
            }
            drop(lost);
            self.signal = match self.plan.signal {
                Some(named) => Signal::claim(named, entry::on_cpu_timer),
                None => Signal::any(entry::on_cpu_timer, self.nesting.usual_mask).ok(),
            };
            self.update_guarded_signals();
            let (threads, mut round) = self.begin_pass(None);
            threads.all().iter_mut().for_each(|thread| thread.arm(&mut round));
        }
        if self.plan.needs_signal && self.signal.is_none() {
            self.problems.note(Problem::SignalTaken, None);
        }
        self.itimer.take_if(|timer| !timer.is_intact());
        if self.plan.itimer.is_some() && self.itimer.is_none() {
            self.problems.note(Problem::ItimerTaken, None);
        }
    }
}
