//! Gives a thread a CPU timer for as long as the timer's signal cannot harm it. The signal could do
//! harm if the thread blocks it (see `signal_mask`), or if it overflowed the thread's alternate
//! stack (see `nesting`). Only the sampler's thread runs this.

use std::io;

use super::super::account::Schedule;
use super::super::placeholder::{NOT_SAMPLED, SIGNALS_BLOCKED};
use super::super::round::Round;
use super::super::signal_mask::SignalMask;
use super::super::timer::CpuTimer;
use super::super::warnings::Problem;
use super::{SampledThread, TIMER_TOLERANCE};

impl SampledThread {
    /// Deletes the thread's timers.
    pub fn disarm(&mut self) {
        (self.timer, self.stalled_timer) = (None, None);
        self.slot.lock().schedule = None;
    }

    /// Gives the thread a timer, if the plan has timers and the thread can take the signal.
    pub fn arm(&mut self, round: &mut Round<'_>) {
        self.awaits_timer = false;
        let wanted = round.signal.zip(round.plan.timer_interval());
        let Some((signal, interval)) = wanted.filter(|_| self.timer.is_none()) else { return };
        if self.needs_guard(round) {
            // Only a sample gives a thread a larger alternate stack, and an idle thread takes none,
            // so it would keep the guard enabled forever. That does no harm if only the C library has
            // handlers to guard. Otherwise the timer must wait until the thread runs.
            if !self.has_run && round.nesting.guards_program() {
                self.awaits_timer = true;
                return;
            }
            round.nesting.enable();
        }
        self.awaits_timer = !self.mask.update(self.id, signal, round);
        if !self.awaits_timer
            && self.mask.is_open()
            && let Some(next) = self.read_clock()
        {
            self.slot.lock().schedule = Some(Schedule { next, interval, tick: round.tick });
            // The first expiry is immediate, so that even a short-lived thread may be sampled.
            self.timer = self.start_timer(signal, (0, interval), round);
        }
    }

    /// Starts a timer that fires once, as soon as the thread runs. A signal that was sent directly
    /// could interrupt a blocking call.
    ///
    /// Returns `Ok(None)` if the caller should try again later. The error is the placeholder frame
    /// to show instead of a stack.
    pub fn request_sample(&self, round: &mut Round<'_>) -> Result<Option<CpuTimer>, &'static str> {
        let signal = round.signal.ok_or(NOT_SAMPLED)?;
        if self.needs_guard(round) {
            round.nesting.enable();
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

    /// `times` is the CPU time until the first expiry, and the interval, which is zero for a timer
    /// that fires once.
    fn start_timer(
        &self,
        signal: i32,
        times: (u64, u64),
        round: &mut Round<'_>,
    ) -> Option<CpuTimer> {
        let note = |error: io::Error| {
            // `EINVAL` and `ESRCH` mean that the thread is ending.
            if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ESRCH)) {
                round.problems.note(Problem::NoTimer, Some(error));
            }
        };
        CpuTimer::start(self.id, signal, times).map_err(note).ok()
    }

    /// Whether our signal could overflow the thread's alternate stack, unless the *nesting guard*
    /// blocks it during the program's handlers.
    fn needs_guard(&self, round: &mut Round<'_>) -> bool {
        !self.slot.lock().has_room && {
            round.nesting.scan(round.now);
            round.nesting.has_alt_stack_handlers()
        }
    }

    /// Whether the nesting guard must stay enabled for this thread. If the guard would alter the
    /// program's handlers, a thread that has never run loses its timer instead, until it does run.
    pub fn keeps_guard_enabled(&mut self, round: &Round<'_>) -> bool {
        let is_idle = !self.has_run && self.timer.is_some();
        if is_idle && round.nesting.guards_program() && !self.slot.lock().has_room {
            self.disarm();
            self.awaits_timer = true;
        }
        let may_be_signalled = round.plan.itimer.is_some()
            || self.timer.is_some()
            || (self.has_run && self.awaits_timer);
        may_be_signalled && !self.slot.lock().has_room
    }

    /// Deletes the timer of a thread that has blocked the signal, and starts a new one once the
    /// signal is unblocked. Also replaces a timer that has stopped firing.
    pub(super) fn check_timer(&mut self, round: &mut Round<'_>) {
        self.is_timer_checked = true;
        let Some(signal) = round.signal else { return };
        if self.timer.is_none() {
            return self.arm(round);
        }
        let account = self.slot.lock();
        let overdue = account.schedule.filter(|it| self.clock > it.next + TIMER_TOLERANCE);
        self.stalled_timer.take_if(|(_, since)| account.last_sample_clock > *since);
        drop(account);
        if overdue.is_some() && self.blocks(signal, round) {
            self.mask = SignalMask::Blocked;
        } else if let Some(Schedule { next, interval, .. }) = overdue
            && self
                .stalled_timer
                .as_ref()
                .is_none_or(|&(_, since)| self.clock > since + interval + TIMER_TOLERANCE)
            && let Some(clock) = self.read_clock()
        {
            // A timer that expires while the program has briefly reset the signal's action never
            // fires again, so start another. The old one is kept until a sample comes, because its
            // signal may only be delayed by a long system call. The replacement can stop in the same
            // way, and is then replaced in turn.
            let first = interval - (clock - next) % interval;
            if let Some(replacement) = self.start_timer(signal, (first, interval), round) {
                let replaced = self.timer.replace(replacement);
                let oldest = self.stalled_timer.take().map(|(timer, _)| timer).or(replaced);
                self.stalled_timer = oldest.map(|timer| (timer, clock));
            }
        } else if self.is_mask_unconfirmed {
            self.is_mask_unconfirmed = !self.mask.update(self.id, signal, round);
            self.is_timer_checked = !self.is_mask_unconfirmed;
        }
        if !self.mask.is_open() {
            self.disarm();
        }
    }

    /// Whether the program has blocked the signal on this thread.
    pub(super) fn blocks(&self, signal: i32, round: &mut Round<'_>) -> bool {
        round.procfs.status(self.id).is_some_and(|status| {
            status.blocks(signal)
                && round.nesting.handler_for_mask(status.blocked_signals).is_none()
        })
    }
}
