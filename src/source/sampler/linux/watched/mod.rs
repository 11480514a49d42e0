//! One of the program's threads, from the round that finds it to the one that finds it gone.
//!
//! This file divides its time at each round. `timer` keeps its CPU timer going, `tail` estimates
//! the time that has no stack yet when a recorder needs it, and `unsampled` records what gets none.

mod tail;
mod timer;
mod unsampled;

use std::io;
use std::ops::Range;

use super::account::{Account, Accounts, Alarms, IDLE_AFTER, Slot};
use super::clients::{Clients, Debts};
use super::kernel;
use super::locator::{Hints, Locator, Place};
use super::piece::{Measure, Piece};
use super::plan::delay_in;
use super::procfs::Procfs;
use super::round::Round;
use super::signal_mask::SignalMask;
use super::timeline::Timeline;
use super::timer::CpuTimer;
use super::trouble::Trouble;
use crate::Stack;
use crate::expert::now;

/// How much more than its interval a timer may take before we ask why: two of the slowest kernel's
/// ticks.
const GRACE: u64 = 20_000_000;

pub(super) struct Watched {
    pub id: u32,
    pub slot: &'static Slot,
    pub locator: Locator,
    /// Its CPU time at the last look, and at the last look that found it off its processor.
    pub clock: u64,
    rested_clock: u64,
    /// When it started, unless that was before sampling did.
    born: Option<u64>,
    /// When it was last looked at, last seen to have run, and last asked its name while asleep.
    looked: u64,
    moved: u64,
    named: u64,
    /// Whether it has run since sampling began.
    has_run: bool,
    /// While `Wall::default()` is on.
    timeline: Option<Timeline>,
    /// Its wait is to be unwound again, though it has not moved.
    is_stale: bool,
    /// Time from before a cut, which its next sample will place.
    cpu_debts: Debts,
    wall_debts: Debts,
    timer: Option<CpuTimer>,
    /// A timer that fell silent and was given a successor, and the CPU time at which that was.
    silent_timer: Option<(CpuTimer, u64)>,
    mask: SignalMask,
    /// It was seen as it started, and may yet block the signal.
    is_unvetted: bool,
    /// It is to get a timer as soon as that is safe.
    awaits_timer: bool,
    /// Its timer has been checked since it last ran.
    is_checked: bool,
}

impl Watched {
    /// A thread that was found neither by the scan at the time `first`, when sampling began, nor by
    /// that at the time `since`. `None` if it is gone again.
    pub fn new(id: u32, (first, since): (u64, u64), round: &mut Round<'_>) -> Option<Self> {
        // Zero for a new thread. An old one that was overlooked must not bring all its past.
        let clock = kernel::cpu_time(id)?.saturating_sub(now() - first);
        let is_new = first < round.now;
        let mut watched = Self {
            id,
            slot: Accounts::get().open(id),
            locator: Locator::new(id, round.procfs),
            clock,
            rested_clock: clock,
            born: is_new.then_some(since),
            looked: since,
            moved: round.now,
            named: round.now,
            has_run: is_new,
            timeline: round.plan.polled.map(|_| Timeline::new(round.plan.marks_idle)),
            is_stale: false,
            cpu_debts: Debts::default(),
            wall_debts: Debts::default(),
            timer: None,
            silent_timer: None,
            mask: SignalMask::default(),
            is_unvetted: is_new,
            awaits_timer: false,
            is_checked: false,
        };
        watched.open_accounts(clock, since, round);
        watched.arm(round);
        Some(watched)
    }

    /// Starts and ends its accounts as a new plan says. Those that go on are not disturbed.
    pub fn adopt(&mut self, round: &mut Round<'_>) {
        // If it is gone, the next round sees to it.
        let clock = kernel::cpu_time(self.id).map_or(self.clock, |clock| clock.max(self.clock));
        self.open_accounts(clock, round.now, round);
        match (&mut self.timeline, round.plan.polled) {
            (_, None) => self.timeline = None,
            (Some(timeline), _) => {
                // A new recorder may want deeper stacks.
                (timeline.marks_idle, self.is_stale) = (round.plan.marks_idle, true);
            }
            (None, _) => {
                (self.clock, self.looked) = (clock, round.now);
                let mut timeline = Timeline::new(round.plan.marks_idle);
                timeline.enter(self.locate(None, round), round.now, true);
                self.timeline = Some(timeline);
            }
        }
        self.arm(round);
    }

    /// Any that the plan newly has begin at this CPU time and this time.
    fn open_accounts(&mut self, clock: u64, since: u64, Round { plan, now, .. }: &Round<'_>) {
        let mut account = self.slot.lock();
        account.cpu_since = plan.cpu.map(|_| account.cpu_since.unwrap_or(clock));
        if plan.polled.is_none() {
            account.wall_owed = 0;
        }
        let fresh = Alarms {
            since,
            last: None,
            last_time: since,
            next: None,
            delays: 0,
            idle_from: if since == *now { 0 } else { since + IDLE_AFTER },
            marks_idle: plan.marks_idle,
        };
        let alarms = account.alarms.take().unwrap_or(fresh);
        account.alarms = plan.itimer.map(|_| Alarms { marks_idle: plan.marks_idle, ..alarms });
    }

    /// Whether a round may pass it by. The pause is at most a 32nd of the time that it has been
    /// asleep, which bounds the error in that wait.
    pub fn is_dormant(&self, now: u64) -> bool {
        (now - self.looked) * 32 < self.looked - self.moved.min(self.looked)
            && !self.timeline.as_ref().is_some_and(Timeline::is_running)
    }

    /// Its CPU time, unless it is gone. A clock that has gone back is a new thread's with the same ID.
    pub fn read_clock(&self) -> Option<u64> {
        kernel::cpu_time(self.id).filter(|&clock| clock >= self.clock)
    }

    /// Accounts for the time since the last look. Gives `false` if the thread is gone.
    pub fn look(&mut self, round: &mut Round<'_>) -> bool {
        let Some(clock) = self.read_clock() else { return false };
        let used = clock - std::mem::replace(&mut self.clock, clock);
        if used > 0 {
            (self.moved, self.has_run, self.is_checked) = (round.now, true, false);
            if self.awaits_timer {
                self.arm(round);
            }
        }
        if !self.cpu_debts.is_empty() || !self.wall_debts.is_empty() {
            self.pay_debts(&mut self.slot.lock(), round.clients);
        }
        if let Some(mut timeline) = self.timeline.take() {
            self.follow(&mut timeline, used, round);
            if round.is_sweep {
                timeline.record_until(round.now, round.clients);
            }
            self.timeline = Some(timeline);
        }
        if used == 0 || self.timeline.as_ref().is_some_and(|timeline| !timeline.is_running()) {
            self.rested_clock = self.clock;
        }
        self.looked = round.now;
        if round.is_sweep {
            self.sweep(round);
        }
        true
    }

    fn follow(&mut self, timeline: &mut Timeline, used: u64, round: &mut Round<'_>) {
        let elapsed = round.now - self.looked;
        let (was_running, was_blocked) = (timeline.is_running(), timeline.stack().is_some());
        // A thread that has not run is where it was, and so is one that has done nothing but run.
        if was_running && (used == 0 || used >= elapsed - elapsed / 64) {
            return self.owe(self.looked..round.now, round.clients);
        }
        if used == 0 && timeline.place().is_some() {
            if self.is_stale
                && let place @ Place::Blocked(..) = self.locate(timeline.stack(), round)
            {
                timeline.refresh(place);
            }
            return;
        }
        let place = self.locate(timeline.stack(), round);
        // A sample stands for the time since the last round, but for a delay. If rounds have passed
        // the thread by, its clock is the better witness: the wait went on, but for the time it ran.
        let interval = round.plan.tick_interval().unwrap_or(u64::MAX);
        let moved_on = self.looked + delay_in(round.now - round.previous, interval).min(elapsed);
        let (wait_end, since) = match (was_blocked, was_running) {
            (true, _) if self.looked < round.previous => (round.now - used.min(elapsed), round.now),
            (true, _) => (moved_on, moved_on),
            (_, true) => (self.looked, moved_on),
            _ => (self.looked, self.looked),
        };
        timeline.record_until(wait_end, round.clients);
        let ran_until = if matches!(place, Place::Running) { round.now } else { since };
        self.owe(wait_end..ran_until, round.clients);
        timeline.enter(place, since, false);
    }

    fn locate(&mut self, last_wait: Option<&Stack>, round: &mut Round<'_>) -> Place {
        self.is_stale = false;
        self.locate_with(round, |watched, procfs, last_run| {
            watched.locator.locate(procfs, &mut watched.clock, Hints { last_wait, last_run })
        })
    }

    /// Where it is between two rounds. Its CPU time was just read as `clock`.
    fn peek(&mut self, clock: u64, round: &mut Round<'_>) -> Place {
        self.locate_with(round, |watched, procfs, last_run| {
            watched.locator.peek(procfs, clock, last_run)
        })
    }

    fn locate_with(
        &mut self,
        round: &mut Round<'_>,
        locate: impl FnOnce(&mut Self, &mut Procfs, Option<&Stack>) -> io::Result<Place>,
    ) -> Place {
        if round.caller == Some(self.id) {
            return Place::Running;
        }
        let last_run = self.slot.lock().last_run.clone();
        locate(self, round.procfs, last_run.as_ref()).unwrap_or_else(|error| {
            round.troubles.note(Trouble::of_reading(round.procfs), Some(error));
            Place::unreadable(self.locator.thread)
        })
    }

    /// Charges a span of running time to the samples that it has had since. The rest is left to its
    /// next sample.
    fn owe(&mut self, span: Range<u64>, clients: &mut Clients) {
        if span.is_empty() {
            return;
        }
        let (common, private) = clients.divide(span.clone());
        let mut account = self.slot.lock();
        let record = |stack: &Stack, time, end| Measure::RUNNING.record(stack, time, end);
        account.wall_owed += account.recent.share(&common, record);
        account.wall_owed_until = span.end;
        if !private.is_empty() {
            self.pay_debts(&mut account, clients);
        }
        for (client, part) in private {
            let send =
                |stack: &Stack, time, end| clients.send(client, [Piece::running(stack, time, end)]);
            self.wall_debts.add(client, account.recent.share(&part, send), part.end);
        }
        account.recent.forget_until(span.end);
        self.is_checked = false;
    }

    /// Pays its debts if it has had a sample since they arose. New ones then wait for a new sample.
    fn pay_debts(&mut self, account: &mut Account, clients: &mut Clients) {
        if let Some(stack) = account.next_run.take() {
            self.pay_running_debts(stack, account, clients);
        }
        if let Some((stack, measure)) = account.alarms.as_mut().and_then(|it| it.next.take()) {
            self.wall_debts.pay(measure, &[stack], clients);
        }
    }

    fn pay_running_debts(&mut self, stack: Stack, account: &Account, clients: &mut Clients) {
        let stack = &[stack];
        self.cpu_debts.pay(Measure::Cpu, stack, clients);
        if account.alarms.is_none() {
            self.wall_debts.pay(Measure::RUNNING, stack, clients);
        }
    }

    /// Records its present wait as far as the rounds have followed it.
    pub fn flush(&mut self, clients: &mut Clients) {
        if let Some(timeline) = &mut self.timeline {
            timeline.record_until(self.looked, clients);
        }
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.slot.close();
    }
}
