//! Records the time for which no sample will come: that of a thread which cannot be signalled, and
//! the last of a thread that has ended.

use super::super::account::Account;
use super::super::clients::Clients;
use super::super::piece::Measure;
use super::super::plan::delay_in;
use super::super::round::Round;
use super::super::state;
use super::super::trouble::{NOT_SAMPLED, SIGNALS_BLOCKED};
use super::{GRACE, Watched};
use crate::Stack;
use crate::expert::named_stack;

/// Another thread may rename a sleeping one, as a rule just after starting it. So a sleeper's name is
/// read again when its age has doubled, and at least this often.
const LONGEST_UNNAMED: u64 = 10_000_000_000;

impl Watched {
    /// Checks its name and its timers, and records the time that they will not reach.
    pub(super) fn sweep(&mut self, round: &mut Round<'_>) {
        if let Some(timeline) = &self.timeline {
            self.is_stale |= timeline.is_unknown();
            let age = self.born.map_or(LONGEST_UNNAMED, |born| self.named - born);
            if round.now - self.named > age.min(LONGEST_UNNAMED) {
                self.named = round.now;
                self.is_stale |= self.locator.rename(round.procfs);
            }
        }
        if let Some(frame) = self.why_no_alarms(round) {
            let stack = self.named_stack(frame, round);
            self.close_alarms(
                &mut self.slot.lock(),
                (stack, state::UNKNOWN),
                round.now,
                round.clients,
            );
        }
        if !self.is_checked {
            self.check_timer(round);
            if self.timer.is_none() && !self.awaits_timer {
                self.close_running(None, round);
            }
        }
    }

    /// The frame for a thread that the interval timer cannot reach.
    pub(super) fn why_no_alarms(&self, round: &mut Round<'_>) -> Option<&'static str> {
        let is_blocked = self.is_alarm_overdue(round)? && self.blocks(libc::SIGALRM, round);
        if is_blocked { Some(SIGNALS_BLOCKED) } else { round.is_itimer_lost.then_some(NOT_SAMPLED) }
    }

    /// `None` unless the interval timer is on.
    pub(super) fn is_alarm_overdue(&self, round: &Round<'_>) -> Option<bool> {
        let interval = round.plan.itimer?;
        Some(round.now > self.slot.lock().alarms.as_ref()?.last_time + interval + GRACE)
    }

    /// Charges all that waits for an alarm, up to `end`.
    fn close_alarms(
        &mut self,
        account: &mut Account,
        (stack, state): (Stack, &'static str),
        end: u64,
        clients: &mut Clients,
    ) {
        self.pay_debts(account, clients);
        if let Some(alarms) = &mut account.alarms {
            let measure = alarms.measure(state);
            alarms.charge(&stack, state, end);
            self.wall_debts.pay(measure, &[stack], clients);
        }
    }

    /// Charges all that waits for a CPU sample to this stack, or to a frame that says why it has none.
    fn close_running(&mut self, stack: Option<Stack>, round: &mut Round<'_>) {
        let mut account = self.slot.lock();
        self.pay_debts(&mut account, round.clients);
        let clock = self.clock.max(account.last_run_clock);
        if account.is_due(clock) || !self.cpu_debts.is_empty() || !self.wall_debts.is_empty() {
            let stack = stack.unwrap_or_else(|| self.named_stack(self.why_no_sample(), round));
            Measure::Cpu.record(&stack, account.take_cpu(clock), self.moved);
            Measure::RUNNING.record(&stack, account.take_wall(u64::MAX), self.moved);
            self.pay_running_debts(stack, &account, round.clients);
        }
    }

    pub(super) fn why_no_sample(&self) -> &'static str {
        if self.mask.is_open() { NOT_SAMPLED } else { SIGNALS_BLOCKED }
    }

    pub(super) fn named_stack(&mut self, frame: &str, round: &mut Round<'_>) -> Stack {
        self.locator.rename(round.procfs);
        named_stack(self.locator.thread, frame)
    }

    /// Records all that is left of a thread that is gone. Gives the CPU time that it is known to have
    /// used, and where it last ran.
    pub fn end(&mut self, round: &mut Round<'_>) -> (u64, Option<Stack>) {
        // The first look was given a whole interval, so the last is given none. Of the rounds that
        // passed it by, it probably saw half.
        let end = self.looked.midpoint(round.previous);
        if let Some(timeline) = &mut self.timeline {
            timeline.record_until(end, round.clients);
            // If this round is late, its samples show for how much of the delay it went on running.
            let account = self.slot.lock();
            let (until, used) =
                (account.sampled_until, account.last_run_clock.saturating_sub(self.clock));
            drop(account);
            let interval = round.plan.tick_interval().unwrap_or(u64::MAX);
            if delay_in(round.now - end, interval) > 0 {
                self.owe(until.saturating_sub(used).max(end)..until, round.clients);
            }
        }
        let last_run = self.slot.lock().last_run.clone();
        self.close_running(last_run.clone().filter(|_| self.timer.is_some()), round);
        let mut account = self.slot.lock();
        if let Some(last) = account.alarms.as_mut().map(|alarms| alarms.last.take()) {
            let last =
                last.unwrap_or_else(|| (self.named_stack(NOT_SAMPLED, round), state::UNKNOWN));
            self.close_alarms(&mut account, last, end, round.clients);
        }
        (self.clock.max(account.cpu_since.unwrap_or(0)), last_run)
    }
}
