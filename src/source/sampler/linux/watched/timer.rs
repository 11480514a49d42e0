//! Gives a thread a CPU timer for as long as its signal can do the thread no harm.

use std::io;

use super::super::account::Schedule;
use super::super::round::Round;
use super::super::signal_mask::SignalMask;
use super::super::timer::CpuTimer;
use super::super::trouble::{NOT_SAMPLED, SIGNALS_BLOCKED, Trouble};
use super::{GRACE, Watched};

impl Watched {
    pub fn disarm(&mut self) {
        (self.timer, self.silent_timer) = (None, None);
        self.slot.lock().schedule = None;
    }

    /// Gives it a timer, if the plan has them and it can take the signal.
    pub fn arm(&mut self, round: &mut Round<'_>) {
        self.awaits_timer = false;
        let wanted = round.signal.zip(round.plan.timer_interval());
        let Some((signal, interval)) = wanted.filter(|_| self.timer.is_none()) else { return };
        if self.needs_guard(round) {
            // An idle thread never gets the sample that would end the need, so its timer can wait.
            if !self.has_run {
                self.awaits_timer = true;
                return;
            }
            round.nesting.raise();
        }
        self.awaits_timer = !self.mask.update(self.id, signal, round);
        if !self.awaits_timer
            && self.mask.is_open()
            && let Some(next) = self.read_clock()
        {
            self.slot.lock().schedule = Some(Schedule { next, interval, tick: round.tick });
            // It fires at once, so that even a brief thread may be seen.
            self.timer = self.start_timer(signal, (0, interval), round);
        }
    }

    /// Sets a timer that fires once, as soon as the thread is running: a signal sent outright could
    /// find it blocked. `Ok(None)` means not yet. The error is the frame to show in place of a stack.
    pub fn request_sample(&self, round: &mut Round<'_>) -> Result<Option<CpuTimer>, &'static str> {
        let signal = round.signal.ok_or(NOT_SAMPLED)?;
        if self.needs_guard(round) {
            round.nesting.raise();
        }
        let mut mask = self.mask;
        if !mask.update(self.id, signal, round) {
            return Ok(None);
        }
        if !mask.is_open() {
            return Err(SIGNALS_BLOCKED);
        }
        self.start_timer(signal, (0, 0), round).map(Some).ok_or(NOT_SAMPLED)
    }

    fn start_timer(
        &self,
        signal: i32,
        times: (u64, u64),
        round: &mut Round<'_>,
    ) -> Option<CpuTimer> {
        let note = |error: io::Error| {
            // These two mean that the thread is ending.
            if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)) {
                round.troubles.note(Trouble::NoTimer, Some(error));
            }
        };
        CpuTimer::start(self.id, signal, times).map_err(note).ok()
    }

    /// Whether a signal could overflow its alternate stack, unless the nesting guard is raised.
    fn needs_guard(&self, round: &mut Round<'_>) -> bool {
        !self.slot.lock().has_room && {
            round.nesting.scan(round.now);
            round.nesting.has_exposed_handlers()
        }
    }

    /// Whether the nesting guard must stay raised for this thread. An idle one gives up its timer
    /// instead, until it runs.
    pub fn keeps_guard_raised(&mut self, round: &Round<'_>) -> bool {
        if !self.has_run && self.timer.is_some() && !self.slot.lock().has_room {
            self.disarm();
            self.awaits_timer = true;
        }
        let may_be_signalled = round.plan.itimer.is_some()
            || (self.has_run && (self.timer.is_some() || self.awaits_timer));
        may_be_signalled && !self.slot.lock().has_room
    }

    /// Takes the timer from a thread that has blocked the signal, and gives it back afterwards.
    pub(super) fn check_timer(&mut self, round: &mut Round<'_>) {
        self.is_checked = true;
        let Some(signal) = round.signal else { return };
        if self.timer.is_none() {
            return self.arm(round);
        }
        let account = self.slot.lock();
        let overdue = account.schedule.filter(|it| self.clock > it.next + GRACE);
        self.silent_timer.take_if(|(_, since)| account.last_run_clock > *since);
        drop(account);
        if overdue.is_some() && self.blocks(signal, round) {
            self.mask = SignalMask::Blocked;
        } else if let Some(Schedule { next, interval, .. }) = overdue
            && self.silent_timer.is_none()
            && let Some(clock) = self.read_clock()
        {
            // A timer that fires while the program has reset the signal for a moment never fires
            // again. It is kept until a sample comes, since its signal may only be held up in a call.
            let first = interval - (clock - next) % interval;
            if let Some(successor) = self.start_timer(signal, (first, interval), round) {
                self.silent_timer = self.timer.replace(successor).map(|timer| (timer, clock));
            }
        } else if self.is_unvetted {
            self.is_unvetted = !self.mask.update(self.id, signal, round);
            self.is_checked = !self.is_unvetted;
        }
        if !self.mask.is_open() {
            self.disarm();
        }
    }

    /// Whether the program has blocked the signal on this thread.
    pub(super) fn blocks(&self, signal: i32, round: &mut Round<'_>) -> bool {
        round.procfs.status(self.id).is_some_and(|status| {
            status.blocks(signal) && round.nesting.handler_behind(status.blocked_signals).is_none()
        })
    }
}
