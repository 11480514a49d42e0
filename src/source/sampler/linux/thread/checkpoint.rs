//! What one thread does at a checkpoint, with the time that no round or sample has given a stack
//! yet. A *checkpoint* is made when one of several recorders starts, or when any makes a profile.
//! Each recorder's share of that time then waits in a *backlog* for the thread's next sample. Only
//! the sampler's thread runs this.
//!
//! A profile must include that time, so the recorder that makes it gets an estimate. The estimate
//! does not change where the time goes for other recorders, or for the same recorder after a
//! snapshot. The `clients` module has a diagram.

use std::ops::Range;

use super::super::super::client::{ClientId, ProfileCall, SourceType, WallMode};
use super::super::clients::Backlog;
use super::super::locator::Position;
use super::super::placeholder::NOT_SAMPLED;
use super::super::round::{Checkpoint, Round};
use super::super::state;
use super::super::time_sample::{TimeKind, TimeSample};
use super::super::wait_tracker::WaitTracker;
use super::SampledThread;
use crate::Stack;

/// While a sample is expected, a recorder's `take` leaves up to this many nanoseconds to the next
/// profile. There is a limit because a thread that never returns from the kernel must still appear.
const MAX_DEFERRED_NANOS: u64 = 10_000_000_000;

/// Where a profile shows the time whose sample has not come yet.
enum Estimate {
    /// At this stack, which is the latest sample or a placeholder.
    At(Stack, TimeKind),
    /// No known stack is a fair guess, as during a long system call, but a sample will come.
    SampleExpected(TimeKind),
}

impl SampledThread {
    /// Moves the time that has no stack yet from the account to each client's backlog. If a client
    /// is making a profile, adds an estimate of that client's time to `samples`. `clock` is the
    /// thread's CPU time, just read.
    pub fn checkpoint(
        &mut self,
        checkpoint: Checkpoint,
        clock: u64,
        round: &mut Round<'_>,
        samples: &mut Vec<TimeSample>,
    ) {
        if !self.is_timer_checked || clock > self.clock {
            self.check_timer(round);
        }
        let mut account = self.slot.lock();
        self.drain_backlogs(&mut account, round.clients);
        let pending = match (checkpoint.source, &mut account.itimer) {
            (SourceType::Cpu, _) => account.take_cpu(clock),
            (_, Some(itimer)) => itimer.take(round.now),
            (_, None) => account.take_wall(u64::MAX),
        };
        drop(account);
        for client in round.clients.of_type(checkpoint.source) {
            self.backlog(checkpoint.source).add(client, pending, round.now);
        }

        let Some((client, call)) = checkpoint.profile else { return };
        let ran = match checkpoint.source {
            SourceType::Wall(WallMode::Polled) => {
                self.estimate_since_last_poll(client, clock, round, samples)
            }
            _ => 0,
        };
        let time = self.backlog(checkpoint.source).time_for(client) + ran;
        if time == 0 {
            return;
        }
        let (stack, time_kind) = match self.estimate_stack(checkpoint.source, clock, round) {
            Estimate::At(stack, time_kind) => (stack, time_kind),
            Estimate::SampleExpected(_)
                if call == ProfileCall::Take && time < MAX_DEFERRED_NANOS =>
            {
                return self.backlog(checkpoint.source).add(client, ran, round.now);
            }
            Estimate::SampleExpected(time_kind) => {
                (self.placeholder_stack(NOT_SAMPLED, round), time_kind)
            }
        };
        let is_ongoing =
            clock > self.clock || checkpoint.source == SourceType::Wall(WallMode::Itimer);
        let end = if is_ongoing { round.now } else { self.last_ran };
        samples.push(TimeSample { time_kind, stack, time, end });
        checkpoint
            .served()
            .into_iter()
            .for_each(|client| self.backlog(checkpoint.source).remove(client));
    }

    fn backlog(&mut self, source: SourceType) -> &mut Backlog {
        if source == SourceType::Cpu { &mut self.cpu_backlog } else { &mut self.wall_backlog }
    }

    /// Adds to `samples` the client's wall-clock time that the rounds have not recorded: the
    /// current wait, and the time since the last poll. Returns the running time in it that has no
    /// sample yet.
    ///
    /// The program chose this moment, so the thread's position now is not a random sample. The CPU
    /// clock therefore decides how much of the time was running.
    fn estimate_since_last_poll(
        &mut self,
        client: ClientId,
        clock: u64,
        round: &mut Round<'_>,
        samples: &mut Vec<TimeSample>,
    ) -> u64 {
        let Some(mut waits) = self.waits.take() else { return 0 };
        // `clock` and `self.clock` are CPU times. `from`, `now` and `ran` are on the monotonic
        // clock.
        let (from, now) = (round.clients.served_until(client), round.now);
        let used = (clock - self.clock).min(now - self.last_polled);
        let ran: Range<u64> = match waits.position() {
            Some(Position::Absent) => now..now,
            Some(Position::Blocked(..)) => {
                if used == 0
                    && self.needs_unwind
                    && let position @ Position::Blocked(..) = self.peek(clock, round)
                {
                    waits.refresh(position);
                }
                samples.extend(waits.samples(from..now - used));
                now - used..now
            }
            Some(Position::Running) if used == 0 => self.last_polled..now,
            Some(Position::Running) | None => match self.peek(clock, round) {
                Position::Running => self.last_polled..now,
                position => {
                    let mut wait = WaitTracker::new(false);
                    wait.enter(position, self.last_polled + used, false);
                    samples.extend(wait.samples(from..now));
                    self.last_polled..self.last_polled + used
                }
            },
        };
        self.waits = Some(waits);
        let add = |stack: &Stack, time, end| samples.push(TimeSample::running(stack, time, end));
        self.slot.lock().recent.distribute(&(ran.start.max(from)..ran.end), add)
    }

    /// Chooses the stack for the time that waits for a sample.
    fn estimate_stack(
        &mut self,
        source: SourceType,
        clock: u64,
        round: &mut Round<'_>,
    ) -> Estimate {
        if source == SourceType::Wall(WallMode::Itimer) {
            return self.estimate_itimer_stack(round);
        }
        let time_kind = if source == SourceType::Cpu { TimeKind::Cpu } else { TimeKind::RUNNING };
        let account = self.slot.lock();
        let (schedule, last_sample) = (account.schedule, account.last_sample.clone());
        drop(account);
        // The thread has used CPU time since a poll last found it off its processor.
        let is_active = clock > self.off_cpu_clock;
        let Some(schedule) = schedule.filter(|_| self.timer.is_some()) else {
            return match self.awaits_timer && is_active {
                true => Estimate::SampleExpected(time_kind),
                false => {
                    Estimate::At(self.placeholder_stack(self.why_no_sample(), round), time_kind)
                }
            };
        };
        // The signal is delayed, by a long system call, if the thread has run through a kernel tick
        // since its timer expired. A thread that runs in short bursts can miss ticks, but hardly
        // ten of them.
        let is_delayed = clock > schedule.next.max(self.off_cpu_clock) + schedule.tick * 3 / 2
            || clock > schedule.next + schedule.tick * 10;
        match last_sample {
            _ if is_delayed => Estimate::SampleExpected(time_kind),
            Some(stack) => Estimate::At(stack, time_kind),
            None if is_active => Estimate::SampleExpected(time_kind),
            None => Estimate::At(self.placeholder_stack(NOT_SAMPLED, round), time_kind),
        }
    }

    /// Chooses the stack for the time that waits for the interval timer.
    fn estimate_itimer_stack(&mut self, round: &mut Round<'_>) -> Estimate {
        let unknown = TimeKind::Wall { state: state::UNKNOWN, is_idle: false };
        if let Some(frame) = self.why_no_alarms(round) {
            return Estimate::At(self.placeholder_stack(frame, round), unknown);
        }
        // A thread that has not run since its last `SIGALRM` is still at that stack, however late
        // the next one is.
        let is_delayed =
            self.is_alarm_overdue(round) == Some(true) && self.off_cpu_clock < self.clock;
        let account = self.slot.lock();
        let itimer = account.itimer.as_ref().filter(|_| !is_delayed);
        match itimer.and_then(|itimer| Some((itimer, itimer.last.as_ref()?))) {
            Some((itimer, (stack, state))) => Estimate::At(stack.clone(), itimer.time_kind(state)),
            None => Estimate::SampleExpected(unknown),
        }
    }
}
