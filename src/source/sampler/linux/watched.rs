//! One of the program's threads, from the round that finds it to the one that finds it gone.

use super::account::{Account, Alarms, IDLE_AFTER, Ledger, Slot};
use super::hearing::Hearing;
use super::kernel::{self, Status};
use super::plan::{Plan, delay_in};
use super::state;
use super::timeline::{Place, Timeline, locate};
use super::timer::CpuTimer;
use super::trouble::{NOT_SAMPLED, SIGNALS_BLOCKED, Trouble, Troubles};
use crate::expert::{named_stack, now};
use crate::{Stack, Thread};

/// How much more than its interval a timer may take before we ask why: two of the slowest kernel's
/// ticks.
const GRACE: u64 = 20_000_000;

/// A thread is named soon after it starts, and seldom again. So its name is read at each new wait
/// for this long, and afterwards only this often.
const NAMING: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Depth {
    /// Looks at the threads that may have moved.
    Tick,
    /// Looks at all, records the waits so far, and sees to threads whose timers are silent.
    Sweep,
    /// Records everything. The program chose this moment, so it is no fair sample.
    Flush,
}

/// What every thread is told about one round.
pub(super) struct Round<'a> {
    pub depth: Depth,
    pub now: u64,
    pub previous: u64,
    pub plan: Plan,
    pub signal: Option<i32>,
    pub is_itimer_lost: bool,
    pub troubles: &'a mut Troubles,
}

pub(super) struct Watched {
    pub thread: Thread,
    pub slot: &'static Slot,
    /// Its CPU time at the last look.
    pub clock: u64,
    /// When it was found, last looked at, last seen to have run, and last asked its name.
    found: u64,
    looked: u64,
    moved: u64,
    named: u64,
    /// While `Wall::default()` is on.
    timeline: Option<Timeline>,
    /// Its wait is to be unwound again, though it has not moved.
    is_stale: bool,
    timer: Option<CpuTimer>,
    pub hearing: Hearing,
    /// It was seen as it started, and may yet block the signal.
    is_unvetted: bool,
    /// It was to get a timer, but our mask was in the way of its own.
    awaits_timer: bool,
    /// Its account has been empty since it last ran.
    is_settled: bool,
}

impl Watched {
    /// A thread that the census found neither at the time `first`, when it began, nor at the time
    /// `since`. `None` if it is gone again.
    pub fn new(id: u32, (first, since): (u64, u64), round: &mut Round<'_>) -> Option<Self> {
        let clock = kernel::cpu_time(id)?;
        let mut watched = Self {
            thread: kernel::named(id).unwrap_or(Thread::new(id, "")),
            slot: Ledger::get().open(id),
            // Zero for a new thread. An old one that was overlooked must not bring all its past.
            clock: clock.saturating_sub(now() - first),
            found: round.now,
            looked: since,
            moved: round.now,
            named: round.now,
            timeline: None,
            is_stale: false,
            timer: None,
            hearing: Hearing::default(),
            is_unvetted: first < round.now,
            awaits_timer: false,
            is_settled: false,
        };
        watched.adopt(round);
        watched.arm(round);
        Some(watched)
    }

    /// Starts and ends its accounts as the plan says, from the last look on.
    pub fn adopt(&mut self, Round { plan, now, .. }: &Round<'_>) {
        let timeline = self.timeline.take().unwrap_or_else(|| Timeline::new(plan.marks_idle));
        self.timeline = plan.polled.map(|_| timeline);
        if let Some(timeline) = &mut self.timeline {
            timeline.marks_idle = plan.marks_idle;
        }
        let mut account = self.slot.lock();
        account.cpu_since = plan.cpu.map(|_| account.cpu_since.unwrap_or(self.clock));
        if plan.polled.is_none() {
            account.wall_owed = 0;
        }
        let (since, marks_idle) = (self.looked, plan.marks_idle);
        let idle_from = if since == *now { 0 } else { since + IDLE_AFTER };
        let fresh =
            Alarms { since, last: None, last_time: since, delays: 0, idle_from, marks_idle };
        let alarms = account.alarms.take().unwrap_or(fresh);
        account.alarms = plan.itimer.map(|_| Alarms { marks_idle, ..alarms });
    }

    /// Has the next look unwind it again: a new recorder may want deeper stacks.
    pub fn doubt_stack(&mut self) {
        self.is_stale = true;
    }

    pub fn disarm(&mut self) {
        self.timer = None;
    }

    /// Gives it a timer, if the plan has them and it can take the signal.
    pub fn arm(&mut self, round: &mut Round<'_>) {
        let wanted = round.signal.zip(round.plan.timer_interval());
        let Some((signal, interval)) = wanted.filter(|_| self.timer.is_none()) else { return };
        self.awaits_timer = !self.hearing.test(self.thread.id(), signal);
        if !self.awaits_timer && self.hearing.is_good() {
            self.slot.lock().last_run_clock = self.clock;
            self.timer = self.start_timer(signal, interval, round.troubles);
        }
    }

    pub fn start_timer(&self, signal: i32, interval: u64, log: &mut Troubles) -> Option<CpuTimer> {
        let id = self.thread.id();
        let note = |error: std::io::Error| {
            // These two mean that the thread is ending.
            if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)) {
                log.note(Trouble::NoTimer, Some(error));
            }
        };
        CpuTimer::start(id, signal, interval).map_err(note).ok()
    }

    /// Whether a tick may pass it by. The pause is at most a 32nd of the time that it has been
    /// asleep, which bounds the error in that wait.
    pub fn is_dormant(&self, now: u64) -> bool {
        (now - self.looked) * 32 < self.looked - self.moved.min(self.looked)
            && !matches!(self.timeline.as_ref().and_then(Timeline::place), Some(Place::Running))
    }

    /// Accounts for the time since the last look. Gives `false` if the thread is gone.
    pub fn look(&mut self, round: &mut Round<'_>) -> bool {
        // A clock that has gone back belongs to a new thread with the same ID.
        let clock = kernel::cpu_time(self.thread.id()).filter(|&clock| clock >= self.clock);
        let Some(clock) = clock else { return false };
        let used = clock - std::mem::replace(&mut self.clock, clock);
        if used > 0 {
            (self.moved, self.is_settled) = (round.now, false);
            if self.awaits_timer {
                self.arm(round);
            }
        }
        if let Some(mut timeline) = self.timeline.take() {
            self.follow(&mut timeline, used, round);
            if round.depth > Depth::Tick {
                timeline.record_until(round.now);
            }
            self.timeline = Some(timeline);
        }
        self.looked = round.now;
        if round.depth > Depth::Tick {
            self.settle(round);
        }
        true
    }

    fn follow(&mut self, timeline: &mut Timeline, used: u64, round: &mut Round<'_>) {
        let elapsed = round.now - self.looked;
        let was_running = matches!(timeline.place(), Some(Place::Running));
        let was_blocked = timeline.stack().is_some();
        // A thread that has not run is where it was, and so is one that has done nothing but run.
        if was_running && (used == 0 || used >= elapsed - elapsed / 64) {
            return self.owe(elapsed);
        }
        if used == 0 && timeline.place().is_some() {
            if self.is_stale
                && let place @ Place::Blocked(..) = self.locate(timeline, round)
            {
                timeline.refresh(place);
            }
            return;
        }
        let place = self.locate(timeline, round);
        let is_fair_sample = round.depth < Depth::Flush && self.looked == round.previous;
        // A fair sample stands for the time since the last, but for a delay. Otherwise the clock is
        // the better witness: the old wait went on, but for the time that the thread ran.
        let interval = round.plan.tick_interval().unwrap_or(u64::MAX);
        let moved_on = self.looked + delay_in(round.now - round.previous, interval).min(elapsed);
        let (wait_end, since) = match (was_blocked, was_running) {
            (true, _) if !is_fair_sample => (round.now - used.min(elapsed), round.now),
            (true, _) => (moved_on, moved_on),
            (_, true) => (self.looked, moved_on),
            _ => (self.looked, self.looked),
        };
        timeline.record_until(wait_end);
        self.owe(if matches!(place, Place::Running) { round.now } else { since } - wait_end);
        let is_old = timeline.place().is_none() && elapsed == 0;
        timeline.enter(place, since, is_old);
    }

    fn locate(&mut self, timeline: &Timeline, round: &mut Round<'_>) -> Place {
        let mut place = locate(self.thread, &mut self.clock, timeline.stack());
        // A running thread's samples bring their own name.
        if !matches!(place, Ok(Place::Running))
            && (round.now - self.found < NAMING || round.now - self.named > NAMING)
        {
            let before = self.thread;
            self.rename();
            self.named = round.now;
            if self.thread != before {
                place = locate(self.thread, &mut self.clock, None);
            }
        }
        self.is_stale = false;
        place.unwrap_or_else(|error| {
            round.troubles.note(Trouble::Unreadable, Some(error));
            Place::unreadable(self.thread)
        })
    }

    pub fn rename(&mut self) {
        self.thread = kernel::named(self.thread.id()).unwrap_or(self.thread);
    }

    fn owe(&mut self, time: u64) {
        if time > 0 {
            self.slot.lock().wall_owed += time;
            self.is_settled = false;
        }
    }

    /// Records what its handlers will not get to: not in time for this profile, or not at all.
    fn settle(&mut self, round: &mut Round<'_>) {
        if self.timeline.as_ref().is_some_and(Timeline::is_unknown) {
            self.is_stale = true;
        }
        if let Some(interval) = round.plan.itimer {
            self.settle_alarms(interval, round);
        }
        if self.is_settled {
            return;
        }
        self.check_timer(round);
        let mut account = self.slot.lock();
        let has_stopped = account.last_run.is_some() && round.now - self.moved > GRACE;
        if round.depth == Depth::Flush || self.timer.is_none() || has_stopped {
            self.charge_running(&mut account);
            self.is_settled = true;
        }
    }

    /// Takes the timer from a thread that has blocked the signal, and gives it back afterwards.
    fn check_timer(&mut self, round: &mut Round<'_>) {
        let Some((signal, interval)) = round.signal.zip(round.plan.timer_interval()) else {
            return;
        };
        if self.timer.is_none() {
            return self.arm(round);
        }
        let is_overdue = self.clock > self.slot.lock().last_run_clock + interval + GRACE;
        if is_overdue && Status::of(self.thread.id()).is_some_and(|status| status.blocks(signal)) {
            self.hearing = Hearing::Deaf;
        } else if self.is_unvetted {
            self.is_unvetted = !self.hearing.test(self.thread.id(), signal);
        }
        self.timer.take_if(|_| !self.hearing.is_good());
    }

    /// The last stack that its timer found stands in for the next.
    fn charge_running(&self, account: &mut Account) {
        if account.is_due(self.clock) {
            let last = account.last_run.clone().filter(|_| self.timer.is_some());
            let stack = last.unwrap_or_else(|| self.without_stack(!self.hearing.is_good()));
            account.charge_running(&stack, self.clock, self.moved);
        }
    }

    fn settle_alarms(&self, interval: u64, round: &Round<'_>) {
        let mut account = self.slot.lock();
        let Some(alarms) = &mut account.alarms else { return };
        let is_overdue = round.now > alarms.last_time + interval + GRACE;
        let is_deaf = is_overdue
            && Status::of(self.thread.id()).is_some_and(|status| status.blocks(libc::SIGALRM));
        let is_cut_off = is_deaf || round.is_itimer_lost;
        if is_cut_off || round.depth == Depth::Flush {
            let last = alarms.last.clone().filter(|_| !is_cut_off);
            let (stack, state) =
                last.unwrap_or_else(|| (self.without_stack(is_deaf), state::UNKNOWN));
            alarms.charge(&stack, state, round.now);
        }
    }

    fn without_stack(&self, is_deaf: bool) -> Stack {
        let thread = kernel::named(self.thread.id()).unwrap_or(self.thread);
        named_stack(thread, if is_deaf { SIGNALS_BLOCKED } else { NOT_SAMPLED })
    }

    /// Closes the books of a thread that is gone. Gives all the CPU time that it is known to have
    /// used, and where it last ran.
    pub fn end(&mut self, round: &Round<'_>) -> (u64, Option<Stack>) {
        // The first look was given a whole interval, so the last is given none. Of the rounds that
        // passed it by, it probably saw half.
        let end = self.looked.midpoint(round.previous);
        if let Some(timeline) = &mut self.timeline {
            timeline.record_until(end);
        }
        let mut account = self.slot.lock();
        self.charge_running(&mut account);
        if let Some(alarms) = account.alarms.as_mut().filter(|alarms| alarms.since < end) {
            let unsampled = || (self.without_stack(false), state::UNKNOWN);
            let (stack, state) = alarms.last.take().unwrap_or_else(unsampled);
            alarms.charge(&stack, state, end);
        }
        (self.clock.max(account.cpu_since.unwrap_or(0)), account.last_run.take())
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.slot.close();
    }
}
