//! One of the program's threads, from the round that finds it to the round that finds it gone. A
//! *round* is the sampler's periodic pass over the threads. Only the sampler's thread runs this.
//!
//! This file polls the thread, and divides its wall-clock time into waiting and running. A wait is
//! recorded at the stack where the thread is blocked. Running time goes into the thread's
//! *account*, until a CPU sample gives it a stack. The other methods of [`SampledThread`] are
//! grouped by job: `timer` manages its CPU timer, `checkpoint` estimates the time that has no stack
//! yet, and `unsampled` records the time that will never get one.

mod checkpoint;
mod timer;
mod unsampled;

use std::io;
use std::ops::Range;

use super::account::{Account, Accounts, IDLE_AFTER, ItimerAccount, Slot};
use super::clients::{Backlog, Clients};
use super::kernel;
use super::locator::{Hints, Locator, Position};
use super::plan::excess_delay;
use super::procfs::Procfs;
use super::round::Round;
use super::signal_mask::SignalMask;
use super::time_sample::{TimeKind, TimeSample};
use super::timer::CpuTimer;
use super::wait_tracker::WaitTracker;
use super::warnings::Problem;
use crate::Stack;
use crate::expert::now;

/// How many nanoseconds late a timer may be before we look for the cause. This is two ticks of a
/// 100 Hz kernel, the slowest there is.
const TIMER_TOLERANCE: u64 = 20_000_000;

/// The sampler's view of one thread. A *clock* is a reading of the thread's CPU time. All other
/// times are on the monotonic clock.
pub(super) struct SampledThread {
    pub id: u32,
    /// Holds the thread's account, which its signal handlers share.
    pub slot: &'static Slot,
    pub locator: Locator,
    /// The CPU time at the last poll.
    pub clock: u64,
    /// The CPU time at the last poll that found the thread off its processor.
    off_cpu_clock: u64,
    /// When the thread started, or `None` if that was before sampling began.
    started_at: Option<u64>,
    /// When the thread was last polled.
    last_polled: u64,
    /// When it is known to have existed without being polled.
    alive_until: u64,
    /// When a poll last found that the thread had used CPU time.
    last_ran: u64,
    /// When a full round last read the thread's name.
    name_read_at: u64,
    /// Whether the thread has run since sampling began.
    has_run: bool,
    /// `Some` while `Wall::default()` is on.
    waits: Option<WaitTracker>,
    /// Whether the current wait must be unwound again, although the thread has not run.
    needs_unwind: bool,
    /// The time that each recorder has yet to receive from before a checkpoint (see `clients`). It
    /// goes to the stack of the thread's next sample.
    cpu_backlog: Backlog,
    wall_backlog: Backlog,
    timer: Option<CpuTimer>,
    /// A timer that stopped firing and was replaced, and the CPU time at its latest replacement.
    stalled_timer: Option<(CpuTimer, u64)>,
    mask: SignalMask,
    /// Whether the thread was found as it started, so that it may still be about to block the
    /// signal.
    is_mask_unconfirmed: bool,
    /// Whether the thread should get a timer as soon as that is safe.
    awaits_timer: bool,
    /// Whether `check_timer` has run since the thread last used CPU time.
    is_timer_checked: bool,
}

impl SampledThread {
    /// Begins to sample a thread that the scan at the time `since` did not find. `first` is when
    /// sampling began. Returns `None` if the thread has ended already.
    pub fn new(id: u32, (first, since): (u64, u64), round: &mut Round<'_>) -> Option<Self> {
        // CPU time is counted from this reading, which is zero for a new thread. An old thread that
        // earlier scans missed gets no more than the time since sampling began.
        let (clock, is_new) = (kernel::cpu_time(id)?, first < round.now);
        let clock = if is_new { clock.saturating_sub(now() - first) } else { clock };
        let mut thread = Self {
            id,
            slot: Accounts::get().open(id),
            locator: Locator::new(id),
            clock,
            off_cpu_clock: clock,
            started_at: is_new.then_some(since),
            last_polled: since,
            alive_until: since,
            last_ran: round.now,
            name_read_at: round.now,
            has_run: is_new,
            waits: round.plan.polled.map(|_| WaitTracker::new(round.plan.marks_idle)),
            needs_unwind: false,
            cpu_backlog: Backlog::default(),
            wall_backlog: Backlog::default(),
            timer: None,
            stalled_timer: None,
            mask: SignalMask::default(),
            is_mask_unconfirmed: is_new,
            awaits_timer: false,
            is_timer_checked: false,
        };
        if is_new {
            thread.locator.refresh_name(round.procfs);
        }
        thread.configure_account(clock, since, round);
        thread.arm(round);
        Some(thread)
    }

    /// Starts and stops the counting of each kind of time, as the new `round.plan` says. A kind
    /// that stays on is not disturbed. `adds_wall` says whether the plan is for a new `Wall`.
    pub fn apply_plan(&mut self, round: &mut Round<'_>, adds_wall: bool) {
        // If the thread has ended, the next round removes it.
        let clock = kernel::cpu_time(self.id).map_or(self.clock, |clock| clock.max(self.clock));
        self.configure_account(clock, round.now, round);
        match (&mut self.waits, round.plan.polled) {
            (_, None) => self.waits = None,
            (Some(waits), _) => {
                waits.marks_idle = round.plan.marks_idle;
                // A new recorder may want deeper stacks.
                self.needs_unwind |= adds_wall;
            }
            (None, _) => {
                (self.clock, self.last_polled) = (clock, round.now);
                let mut waits = WaitTracker::new(round.plan.marks_idle);
                waits.enter(self.locate(None, round), round.now, true);
                self.waits = Some(waits);
            }
        }
        self.arm(round);
    }

    /// Sets up the account for the plan. CPU time that is newly counted begins at `clock`, and the
    /// interval timer's time at `since`.
    fn configure_account(&mut self, clock: u64, since: u64, Round { plan, now, .. }: &Round<'_>) {
        let mut account = self.slot.lock();
        account.cpu_since = plan.cpu.map(|_| account.cpu_since.unwrap_or(clock));
        if plan.polled.is_none() {
            account.wall_pending = 0;
        }
        let fresh = ItimerAccount {
            since,
            last: None,
            last_time: since,
            next: None,
            total_delay: 0,
            // A wait that began before sampling did counts as idle at once.
            idle_from: if since == *now { 0 } else { since + IDLE_AFTER },
            marks_idle: plan.marks_idle,
        };
        let itimer = account.itimer.take().unwrap_or(fresh);
        account.itimer =
            plan.itimer.map(|_| ItimerAccount { marks_idle: plan.marks_idle, ..itimer });
    }

    /// Whether a round may skip this thread because it has slept for long. The gap between polls
    /// stays within a 32nd of the sleep so far, which bounds the error in that wait.
    pub fn may_skip_poll(&self, now: u64) -> bool {
        (now - self.last_polled) * 32 < self.last_polled - self.last_ran.min(self.last_polled)
            && !self.waits.as_ref().is_some_and(WaitTracker::is_running)
    }

    /// Whether the thread needs no poll until it runs again or its [checks are
    /// due](Self::checks_due). It must have been polled at the time `polled` or later, and have
    /// slept for `least_sleep`, or since before sampling began.
    pub fn is_asleep(&self, least_sleep: u64, polled: u64) -> bool {
        let has_slept = self.last_polled >= self.last_ran + least_sleep && self.is_timer_checked;
        (has_slept || !self.has_run)
            && self.last_polled >= polled
            && !self.needs_unwind
            && self.waits.as_ref().is_none_or(|it| it.stack().is_some() && !it.is_unknown())
    }

    /// Stands for a poll at `time` that found that the thread had not run.
    pub fn note_asleep_until(&mut self, time: u64) {
        self.last_polled = self.last_polled.max(time);
    }

    /// Notes that the thread still existed at `time`, though it may have run since its last poll.
    pub fn note_alive_until(&mut self, time: u64) {
        self.alive_until = time;
    }

    /// The thread's CPU time, or `None` if it has ended. A clock that has gone backwards belongs to
    /// a new thread with the same ID.
    pub fn read_clock(&self) -> Option<u64> {
        kernel::cpu_time(self.id).filter(|&clock| clock >= self.clock)
    }

    /// Accounts for the time since the last poll. Returns `false` if the thread has ended.
    pub fn poll(&mut self, round: &mut Round<'_>) -> bool {
        let Some(clock) = self.read_clock() else { return false };
        let used = clock - std::mem::replace(&mut self.clock, clock);
        if used > 0 {
            // The name is needed if the thread ends without a sample, and cannot be read then.
            if !self.has_run {
                self.locator.refresh_name(round.procfs);
            }
            (self.last_ran, self.has_run, self.is_timer_checked) = (round.now, true, false);
            if self.awaits_timer {
                self.arm(round);
            }
        }
        if !self.cpu_backlog.is_empty() || !self.wall_backlog.is_empty() {
            self.drain_backlogs(&mut self.slot.lock(), round.clients);
        }
        if let Some(mut waits) = self.waits.take() {
            self.poll_wall(&mut waits, used, round);
            if round.is_full {
                waits.record_until(round.now, round.clients);
            }
            self.waits = Some(waits);
        }
        if used == 0 || self.waits.as_ref().is_some_and(|waits| !waits.is_running()) {
            self.off_cpu_clock = self.clock;
        }
        self.last_polled = round.now;
        if round.is_full {
            self.run_periodic_checks(round);
        }
        true
    }

    /// Divides the wall-clock time since the last poll between the thread's wait and its account.
    /// `used` is the CPU time that it has used since then.
    fn poll_wall(&mut self, waits: &mut WaitTracker, used: u64, round: &mut Round<'_>) {
        let elapsed = round.now - self.last_polled;
        let (was_running, was_blocked) = (waits.is_running(), waits.stack().is_some());
        // There is no need to read `/proc` if the thread has not run at all, or has run all the
        // time: its state cannot have changed.
        if was_running && (used == 0 || used >= elapsed - elapsed / 64) {
            return self.add_running_time(self.last_polled..round.now, round.clients);
        }
        if used == 0 && waits.position().is_some() {
            if self.needs_unwind
                && let position @ Position::Blocked(..) = self.locate(waits.stack(), round)
            {
                waits.refresh(position);
            }
            return;
        }
        let position = self.locate(waits.stack(), round);
        // The previous wait ends at `wait_end`, and the new position counts from `since`. Normally
        // the new position gets all the time since the last round, except for the part by which
        // this round is very late (see `excess_delay`). If rounds have skipped the thread, its CPU
        // clock is better evidence: it was blocked for all but the CPU time used. If it is blocked
        // again, its first sample since then shows when it woke. Without one it may have run at any
        // moment, so the two waits share that time equally.
        let interval = round.plan.round_interval().unwrap_or(u64::MAX);
        let changed_at =
            self.last_polled + excess_delay(round.now - round.previous, interval).min(elapsed);
        let (wait_end, since) = match (was_blocked, was_running) {
            (true, _) if self.last_polled < round.previous => {
                let used = used.min(elapsed);
                let sampled = self.slot.lock().recent.first_after(self.last_polled);
                let new_wait = match (&position, sampled) {
                    (Position::Blocked(..), Some(sampled)) => {
                        let woke = (sampled - used.min(interval)).max(self.last_polled);
                        round.now.saturating_sub(woke + used)
                    }
                    (Position::Blocked(..), None) => {
                        (round.now - changed_at).saturating_sub(used) / 2
                    }
                    _ => 0,
                };
                (round.now - new_wait - used, round.now - new_wait)
            }
            (true, _) => (changed_at, changed_at),
            (_, true) => (self.last_polled, changed_at),
            _ => (self.last_polled, self.last_polled),
        };
        waits.record_until(wait_end, round.clients);
        let ran_until = if matches!(position, Position::Running) { round.now } else { since };
        self.add_running_time(wait_end..ran_until, round.clients);
        waits.enter(position, since, false);
    }

    /// Finds the thread's position during a round: whether it is running, or where it is blocked.
    /// `last_wait` is where it was last seen blocked.
    fn locate(&mut self, last_wait: Option<&Stack>, round: &mut Round<'_>) -> Position {
        self.needs_unwind = false;
        self.locate_with(round, |thread, procfs, last_sample| {
            thread.locator.locate(procfs, &mut thread.clock, Hints { last_wait, last_sample })
        })
    }

    /// Finds the thread's position between two rounds, without affecting the next round. `clock` is
    /// its CPU time, just read.
    fn peek(&mut self, clock: u64, round: &mut Round<'_>) -> Position {
        self.locate_with(round, |thread, procfs, last_sample| {
            thread.locator.peek(procfs, clock, last_sample)
        })
    }

    fn locate_with(
        &mut self,
        round: &mut Round<'_>,
        locate: impl FnOnce(&mut Self, &mut Procfs, Option<&Stack>) -> io::Result<Position>,
    ) -> Position {
        if round.caller == Some(self.id) {
            return Position::Running;
        }
        let last_sample = self.slot.lock().last_sample.clone();
        locate(self, round.procfs, last_sample.as_ref()).unwrap_or_else(|error| {
            round.problems.note(Problem::diagnose_read_error(round.procfs), Some(error));
            self.locator.refresh_name(round.procfs);
            Position::unreadable(self.locator.thread)
        })
    }

    /// Records a `span` of running time at the CPU samples that were taken during it. The rest goes
    /// into the account, for the thread's next sample.
    fn add_running_time(&mut self, span: Range<u64>, clients: &mut Clients) {
        if span.is_empty() {
            return;
        }
        let (for_all, per_client) = clients.split_at_checkpoint(span.clone());
        let mut account = self.slot.lock();
        let record =
            |stack: &Stack, time, end| clients.add_to_batch(TimeSample::running(stack, time, end));
        account.wall_pending += account.recent.distribute(&for_all, record);
        account.wall_pending_until = span.end;
        if !per_client.is_empty() {
            self.drain_backlogs(&mut account, clients);
        }
        for (client, part) in per_client {
            let send = |stack: &Stack, time, end| {
                clients.send(client, [TimeSample::running(stack, time, end)])
            };
            self.wall_backlog.add(client, account.recent.distribute(&part, send), part.end);
        }
        account.recent.forget_until(span.end);
        self.is_timer_checked = false;
    }

    /// If the thread has been sampled since the last call, sends the backlogs to their clients at
    /// that sample's stack. Time that enters a backlog after this call waits for a later sample.
    fn drain_backlogs(&mut self, account: &mut Account, clients: &mut Clients) {
        if let Some(stack) = account.next_sample.take() {
            self.drain_running_backlogs(stack, account, clients);
        }
        if let Some((stack, time_kind)) = account.itimer.as_mut().and_then(|it| it.next.take()) {
            self.wall_backlog.drain_to(time_kind, &[stack], clients);
        }
    }

    /// Sends the backlogs of CPU time and of running time to their clients, at `stack`.
    fn drain_running_backlogs(&mut self, stack: Stack, account: &Account, clients: &mut Clients) {
        let stack = &[stack];
        self.cpu_backlog.drain_to(TimeKind::Cpu, stack, clients);
        if account.itimer.is_none() {
            self.wall_backlog.drain_to(TimeKind::RUNNING, stack, clients);
        }
    }

    /// Records the thread's current wait up to the last poll.
    pub fn flush(&mut self, clients: &mut Clients) {
        if let Some(waits) = &mut self.waits {
            waits.record_until(self.last_polled, clients);
        }
    }
}

impl Drop for SampledThread {
    fn drop(&mut self) {
        self.slot.close();
    }
}
