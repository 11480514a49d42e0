//! The sampler's state, and each thing that it can be asked to do. It lives on the sampler's thread.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use super::super::{Client, ClientId, Job, Occasion};
use super::clients::{Clients, Delivery};
use super::nesting::NestingGuard;
use super::piece::Piece;
use super::plan::Plan;
use super::procfs::Procfs;
use super::round::{Cut, Round};
use super::signal::Signal;
use super::signal_set::SignalSet;
use super::snapshot::Snapshot;
use super::threads::Threads;
use super::timer::{CpuTimer, Itimer};
use super::trouble::{Trouble, Troubles};
use super::watched::Watched;
use super::{alt_stack, arch, kernel, punctuality};
use crate::expert::{OwnThread, now};
use crate::{Error, Stack};

/// The longest that a wait is kept back, so that a timeline on its way to disk has the time so far.
const SWEEP_INTERVAL: u64 = 200_000_000;

/// The thread that is starting a source.
pub(super) struct Starter {
    pub id: u32,
    pub mask: SignalSet,
    /// Whether its alternate stack holds a sample beside another handler.
    pub has_room: bool,
}

#[derive(Default)]
pub(super) struct Sampler {
    // Fields drop in order: the timers, then their signals, then the guard against those.
    threads: Threads,
    signal: Option<Signal>,
    itimer: Option<Itimer>,
    nesting: NestingGuard,
    clients: Clients,
    plan: Plan,
    procfs: Procfs,
    troubles: Troubles,
    tick: u64,
    last_round: u64,
    last_sweep: u64,
    /// `None` while the plan has no rounds.
    next_round: Option<u64>,
    /// A dump is waiting for samples, so the nesting guard must stay as it is.
    is_dumping: bool,
    random: RandomState,
}

impl Sampler {
    /// Starts serving a client. After an error all goes on as before.
    pub fn join(&mut self, client: Client, starter: Starter) -> Result<(), Error> {
        // One of our own threads blocks everything, which says nothing of the program's.
        if !OwnThread::is_own(starter.id) {
            self.nesting.usual_mask = starter.mask;
        }
        let id = client.id;
        self.clients.add(client);
        let outcome = self.follow_clients(Some(starter));
        outcome.inspect_err(|_| self.clients.remove(id))
    }

    pub fn leave(&mut self, client: ClientId) {
        self.clients.remove(client);
        if self.clients.iter().next().is_some() {
            // Asking for less takes nothing new from the process, so it cannot fail.
            let _ = self.follow_clients(None);
        }
    }

    fn follow_clients(&mut self, starter: Option<Starter>) -> Result<(), Error> {
        let requests: Vec<_> = self.clients.iter().map(|client| client.request).collect();
        let plan = Plan::of(&requests)?;
        self.tick = kernel::tick();
        let caller = starter.as_ref().map(|starter| starter.id);
        let (threads, mut round) = self.pass(caller);
        threads.update(&mut round);
        if let Some(starter) = starter
            && let Some(watched) = threads.watched.iter().find(|it| it.id == starter.id)
        {
            watched.slot.lock().has_room = starter.has_room;
        }

        let signal = self.borrow_for(plan)?;
        if signal.is_some() || plan.timer_interval() != self.plan.timer_interval() {
            self.threads.watched.iter_mut().for_each(Watched::disarm);
        }
        self.signal = signal.or(self.signal.take()).filter(|_| plan.needs_signal);
        self.itimer = self.itimer.take().filter(|_| plan.itimer.is_some());
        let before = std::mem::replace(&mut self.plan, plan);
        self.note_signals();

        let (threads, mut round) = self.pass(caller);
        let now = round.now;
        threads.adopt(&mut round, before.tick_interval().is_some());
        self.guard_nesting(true);
        if let Some((timer, interval)) = self.itimer.as_mut().zip(plan.itimer)
            && plan.itimer != before.itimer
        {
            timer.set_interval(interval);
        }
        if before.polled.is_none() && plan.polled.is_some() {
            punctuality::request(&mut self.procfs);
        }
        if before.tick_interval().is_none() {
            (self.last_round, self.last_sweep) = (now, now);
        }
        if plan.tick_interval() != before.tick_interval() {
            self.schedule_round(now);
        }
        Ok(())
    }

    /// Takes from the process what the plan needs and the present one does not, after checking that
    /// it can work. Gives the signal to change to, if there is one.
    fn borrow_for(&mut self, plan: Plan) -> Result<Option<Signal>, Error> {
        let refusal =
            |trouble: Trouble, cause| Error::new(trouble.explain(Some(&cause))).caused_by(cause);
        if plan.polled.is_some()
            && self.plan.polled.is_none()
            && let Err(cause) = self.procfs.activity(kernel::thread_id())
        {
            return Err(refusal(Trouble::of_reading(&mut self.procfs), cause));
        }
        let present = self.signal.as_ref().map(Signal::number);
        let signal = match plan.signal {
            Some(named) if plan.signal != self.plan.signal && plan.signal != present => {
                Some(Signal::named(named, arch::on_cpu_timer)?)
            }
            None if plan.needs_signal && !self.plan.needs_signal => {
                Some(Signal::any(arch::on_cpu_timer, self.nesting.usual_mask)?)
            }
            _ => None,
        };
        if plan.timer_interval().is_some() && self.plan.timer_interval().is_none() {
            CpuTimer::check().map_err(|cause| refusal(Trouble::NoTimer, cause))?;
        }
        if plan.itimer.is_some() && self.plan.itimer.is_none() {
            self.itimer = Some(Itimer::claim()?);
        }
        Ok(signal)
    }

    /// Makes a round if one is due, and gives the time until the next, if there is any.
    pub fn keep_time(&mut self) -> Option<Duration> {
        if now() >= self.next_round? {
            self.round();
        }
        Some(Duration::from_nanos(self.next_round?.saturating_sub(now())))
    }

    fn round(&mut self) {
        self.yield_to_program();
        // The next round may be one and a half intervals away.
        let next = now() + self.plan.tick_interval().unwrap_or(0) * 3 / 2;
        let is_sweep = next - self.last_sweep >= SWEEP_INTERVAL;
        let (threads, round) = self.pass(None);
        let mut round = Round { is_sweep, ..round };
        threads.look(&mut round);
        self.last_round = round.now;
        self.guard_nesting(is_sweep);
        if is_sweep {
            self.last_sweep = self.last_round;
            alt_stack::free_unused(|thread| self.threads.has(thread));
        }
        self.schedule_round(self.last_round);
    }

    /// Sets the time of the round after one that began at this time.
    fn schedule_round(&mut self, began: u64) {
        self.next_round = self.plan.tick_interval().map(|interval| {
            // From half the interval to one and a half: a fixed one would keep step with a periodic
            // program. After a slow round the sampler rests, so that it never takes a whole core.
            let period = interval / 2 + self.random.hash_one(began) % interval;
            let took = now() - began;
            began + period.max(took + took.min(period))
        });
    }

    /// Records all that has a stack and is still kept back.
    pub fn flush(&mut self) {
        self.threads.watched.iter_mut().for_each(|watched| watched.flush(&mut self.clients));
    }

    /// Divides the time so far from the time to come. A client that is making a profile is sent its
    /// part, or for a snapshot is given it here.
    pub fn cut(
        &mut self,
        job: Job,
        profile: Option<(ClientId, Occasion)>,
        caller: u32,
    ) -> Vec<Piece> {
        if self.clients.with_job(job).next().is_none() {
            return Vec::new();
        }
        self.yield_to_program();
        let cut = Cut { job, profile };
        let (threads, mut round) = self.pass(Some(caller));
        let mut pieces = threads.cut(cut, &mut round);
        match profile {
            Some((client, Occasion::Snapshot)) => self.clients.hold_deliveries(client),
            Some((client, _)) => self.clients.send(client, pieces.drain(..)),
            None => {}
        }
        pieces
    }

    pub fn take_deliveries(&mut self, asking: Option<ClientId>) -> Vec<Delivery> {
        self.clients.take_deliveries(asking)
    }

    /// Every thread's present stack, labelled with its state.
    pub fn stacks(&mut self, caller: (u32, Stack)) -> Vec<Stack> {
        self.yield_to_program();
        let (threads, mut round) = self.pass(Some(caller.0));
        threads.update(&mut round);
        let mut snapshot = Snapshot::new(&threads.watched, caller);
        self.is_dumping = true;
        loop {
            let (threads, mut round) = self.pass(None);
            if !snapshot.step(&mut threads.watched, &mut round) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
            self.keep_time();
        }
        self.is_dumping = false;
        self.guard_nesting(false);
        alt_stack::free_unused(|thread| self.threads.has(thread));
        snapshot.stacks
    }

    pub fn warnings(&self, job: Job, since: u64) -> Vec<String> {
        self.troubles.warnings(job, since)
    }

    /// Begins a pass over the threads.
    fn pass(&mut self, caller: Option<u32>) -> (&mut Threads, Round<'_>) {
        let round = Round {
            now: now(),
            previous: self.last_round,
            is_sweep: false,
            caller,
            plan: self.plan,
            signal: self.signal.as_ref().map(Signal::number),
            is_itimer_lost: self.itimer.is_none(),
            tick: self.tick,
            procfs: &mut self.procfs,
            clients: &mut self.clients,
            nesting: &mut self.nesting,
            troubles: &mut self.troubles,
        };
        (&mut self.threads, round)
    }

    fn note_signals(&mut self) {
        let signals = self.signal.iter().map(Signal::number);
        let signals: Vec<_> = signals.chain(self.itimer.iter().map(|_| libc::SIGALRM)).collect();
        self.nesting.set_signals(SignalSet::of(&signals));
    }

    /// Raises the nesting guard if any thread needs it, and lowers it if none does.
    fn guard_nesting(&mut self, scans: bool) {
        if scans {
            self.nesting.scan(now());
        }
        if self.nesting.has_exposed_handlers() {
            let is_dumping = self.is_dumping;
            let (threads, round) = self.pass(None);
            let needy = threads.watched.iter_mut().map(|it| it.keeps_guard_raised(&round));
            match needy.fold(is_dumping, |any, this| any | this) {
                true => self.nesting.raise(),
                false => self.nesting.lower(),
            }
        }
    }

    /// Stops sending a signal whose action the program has since changed, and takes a free one.
    fn yield_to_program(&mut self) {
        // Dropped first: if the program has only reset it, the same signal is claimed again, and a
        // later drop would take our new handler for the old one.
        if let Some(lost) = self.signal.take_if(|signal| !signal.is_intact()) {
            self.threads.watched.iter_mut().for_each(Watched::disarm);
            if !lost.is_reset() {
                self.troubles.note(Trouble::SignalTaken, None);
            }
            drop(lost);
            self.signal = match self.plan.signal {
                Some(named) => Signal::claim(named, arch::on_cpu_timer),
                None => Signal::any(arch::on_cpu_timer, self.nesting.usual_mask).ok(),
            };
            self.note_signals();
            let (threads, mut round) = self.pass(None);
            threads.watched.iter_mut().for_each(|watched| watched.arm(&mut round));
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
