//! Records the time for which no sample will come: that of a thread which cannot be signalled, and
//! the last moments of a thread that has ended. Where no stack is known, the time goes to a
//! *placeholder* frame such as `[not sampled]`. Only the sampler's thread runs this.

use super::super::account::Account;
use super::super::clients::Clients;
use super::super::placeholder::{NOT_SAMPLED, SIGNALS_BLOCKED};
use super::super::plan::excess_delay;
use super::super::round::Round;
use super::super::state;
use super::super::time_sample::TimeKind;
use super::super::wait_tracker::WaitTracker;
use super::{SampledThread, TIMER_TOLERANCE};
use crate::Stack;
use crate::expert::{StackFrame, stack_from_frames};

/// The most nanoseconds between two readings of a sleeping thread's name. Another thread may rename
/// it, usually just after starting it, so the name is also read each time the thread's age has
/// doubled.
const MAX_NAME_AGE: u64 = 10_000_000_000;

impl SampledThread {
    /// When the thread needs a full round even if it has not run, to have its name read.
    pub fn checks_due(&self) -> u64 {
        let age = self.started_at.map_or(MAX_NAME_AGE, |started_at| self.name_read_at - started_at);
        self.name_read_at + age.min(MAX_NAME_AGE)
    }

    /// The extra work of a full round (see [`Round::is_full`]): reads the thread's name if that is
    /// due, checks its timers, and records the time that they will not sample.
    pub(super) fn run_periodic_checks(&mut self, round: &mut Round<'_>) {
        self.needs_unwind |= self.waits.as_ref().is_some_and(WaitTracker::is_unknown);
        if round.now >= self.checks_due() {
            self.name_read_at = round.now;
            self.needs_unwind |= self.waits.is_some() && self.locator.refresh_name(round.procfs);
        }
        if let Some(frame) = self.why_no_alarms(round) {
            let stack = self.placeholder_stack(frame, round);
            self.record_pending_itimer(
                &mut self.slot.lock(),
                (stack, state::UNKNOWN),
                round.now,
                round.clients,
            );
        }
        if !self.is_timer_checked {
            self.check_timer(round);
            if self.timer.is_none() && !self.awaits_timer {
                self.record_pending_running(None, round);
            }
        }
    }

    /// The placeholder frame, if the interval timer's signal cannot reach this thread.
    pub(super) fn why_no_alarms(&self, round: &mut Round<'_>) -> Option<&'static str> {
        let is_blocked = self.is_alarm_overdue(round)? && self.blocks(libc::SIGALRM, round);
        if is_blocked { Some(SIGNALS_BLOCKED) } else { round.is_itimer_lost.then_some(NOT_SAMPLED) }
    }

    /// Whether the thread's next `SIGALRM` is late. `None` while the interval timer is off.
    pub(super) fn is_alarm_overdue(&self, round: &Round<'_>) -> Option<bool> {
        let interval = round.plan.itimer?;
        Some(round.now > self.slot.lock().itimer.as_ref()?.last_time + interval + TIMER_TOLERANCE)
    }

    /// Records at this stack and state all the time up to `end` that was waiting for a `SIGALRM`.
    fn record_pending_itimer(
        &mut self,
        account: &mut Account,
        (stack, state): (Stack, &'static str),
        end: u64,
        clients: &mut Clients,
    ) {
        self.drain_backlogs(account, clients);
        if let Some(itimer) = &mut account.itimer {
            let time_kind = itimer.time_kind(state);
            itimer.record(&stack, state, end);
            self.wall_backlog.drain_to(time_kind, &[stack], clients);
        }
    }

    /// Records all the time that was waiting for a CPU sample, at `stack` or else at a placeholder
    /// frame.
    fn record_pending_running(&mut self, stack: Option<Stack>, round: &mut Round<'_>) {
        let mut account = self.slot.lock();
        self.drain_backlogs(&mut account, round.clients);
        let clock = self.clock.max(account.last_sample_clock);
        if account.has_pending(clock)
            || !self.cpu_backlog.is_empty()
            || !self.wall_backlog.is_empty()
        {
            let stack =
                stack.unwrap_or_else(|| self.placeholder_stack(self.why_no_sample(), round));
            TimeKind::Cpu.record(&stack, account.take_cpu(clock), self.last_ran);
            TimeKind::RUNNING.record(&stack, account.take_wall(u64::MAX), self.last_ran);
            self.drain_running_backlogs(stack, &account, round.clients);
        }
    }

    /// The placeholder frame for running time that has no sample.
    pub(super) fn why_no_sample(&self) -> &'static str {
        if self.mask.is_open() { NOT_SAMPLED } else { SIGNALS_BLOCKED }
    }

    /// A stack of this thread, under its current name, that has only the placeholder `frame`.
    pub(super) fn placeholder_stack(&mut self, frame: &str, round: &mut Round<'_>) -> Stack {
        self.locator.refresh_name(round.procfs);
        stack_from_frames(self.locator.thread, [StackFrame::Name(frame)])
    }

    /// Records the remaining time of a thread that has ended. Returns the CPU time that it is known
    /// to have used, and its last CPU sample.
    pub fn end(&mut self, round: &mut Round<'_>) -> (u64, Option<Stack>) {
        // The thread's first poll counted a whole interval, so to avoid bias the interval in which
        // it ended counts nothing. If rounds skipped the thread, it is taken to have lived through
        // half of them, unless the number of threads or its samples tell more.
        let end = self.last_polled.max(self.alive_until).midpoint(round.previous);
        if let Some(waits) = &mut self.waits {
            let account = self.slot.lock();
            let (until, used) =
                (account.sampled_until, account.last_sample_clock.saturating_sub(self.clock));
            drop(account);
            let interval = round.plan.round_interval().unwrap_or(u64::MAX);
            let ran_unseen = self.last_polled < round.previous && self.last_polled < until;
            let started = until.saturating_sub(used);
            let wait_end = if ran_unseen { started.max(self.last_polled) } else { end };
            waits.record_until(wait_end, round.clients);
            // If this round is late, the samples show for how much of the delay it was running.
            if ran_unseen || excess_delay(round.now - end, interval) > 0 {
                self.add_running_time(started.max(wait_end)..until, round.clients);
            }
        }
        let last_sample = self.slot.lock().last_sample.clone();
        self.record_pending_running(last_sample.clone().filter(|_| self.timer.is_some()), round);
        let mut account = self.slot.lock();
        if let Some(last) = account.itimer.as_mut().map(|itimer| itimer.last.take()) {
            let last = last
                .unwrap_or_else(|| (self.placeholder_stack(NOT_SAMPLED, round), state::UNKNOWN));
            self.record_pending_itimer(&mut account, last, end, round.clients);
        }
        (self.clock.max(account.cpu_since.unwrap_or(0)), last_sample)
    }
}
