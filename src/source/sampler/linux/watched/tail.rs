//! A thread's *tail*: the time that has passed, and that no round or sample has placed yet.
//!
//! A profile needs it to be complete, so its recorder gets an estimate. Nothing here changes where
//! that time goes for other recorders, or for this one after a snapshot; see `clients`.

use std::ops::Range;

use super::super::super::{ClientId, Job, Occasion, WallMode};
use super::super::clients::Debts;
use super::super::locator::Place;
use super::super::piece::{Measure, Piece};
use super::super::round::{Cut, Round};
use super::super::state;
use super::super::timeline::Timeline;
use super::super::trouble::NOT_SAMPLED;
use super::Watched;
use crate::Stack;

/// A `take` leaves up to this much time to the next profile, if a sample is on its way. A thread that
/// never returns from the kernel must still show.
const LONGEST_DEFERRED: u64 = 10_000_000_000;

/// The stack that stands in for a sample which has not come yet.
enum StandIn {
    Stack(Stack, Measure),
    /// There is no fair one, as in a long system call, but the sample will come.
    Awaited(Measure),
}

impl Watched {
    /// Sets its tail aside, and adds the part of the client that is making a profile to `pieces`.
    /// Its CPU time was just read as `clock`.
    pub fn cut(&mut self, cut: Cut, clock: u64, round: &mut Round<'_>, pieces: &mut Vec<Piece>) {
        if !self.is_checked || clock > self.clock {
            self.check_timer(round);
        }
        let mut account = self.slot.lock();
        self.pay_debts(&mut account, round.clients);
        let unplaced = match (cut.job, &mut account.alarms) {
            (Job::Cpu, _) => account.take_cpu(clock),
            (_, Some(alarms)) => alarms.take(round.now),
            (_, None) => account.take_wall(u64::MAX),
        };
        drop(account);
        for client in round.clients.with_job(cut.job) {
            self.debts(cut.job).add(client, unplaced, round.now);
        }

        let Some((client, occasion)) = cut.profile else { return };
        let ran = match cut.job {
            Job::Wall(WallMode::Polled) => {
                self.estimate_since_last_look(client, clock, round, pieces)
            }
            _ => 0,
        };
        let time = self.debts(cut.job).owed_to(client) + ran;
        if time == 0 {
            return;
        }
        let (stack, measure) = match self.stand_in(cut.job, clock, round) {
            StandIn::Stack(stack, measure) => (stack, measure),
            StandIn::Awaited(_) if occasion == Occasion::Take && time < LONGEST_DEFERRED => {
                return self.debts(cut.job).add(client, ran, round.now);
            }
            StandIn::Awaited(measure) => (self.named_stack(NOT_SAMPLED, round), measure),
        };
        let goes_on = clock > self.clock || cut.job == Job::Wall(WallMode::Itimer);
        let end = if goes_on { round.now } else { self.moved };
        pieces.push(Piece { measure, stack, time, end });
        cut.served().into_iter().for_each(|client| self.debts(cut.job).cancel(client));
    }

    fn debts(&mut self, job: Job) -> &mut Debts {
        if job == Job::Cpu { &mut self.cpu_debts } else { &mut self.wall_debts }
    }

    /// Adds what the client lacks to `pieces`, and gives the running time that has no sample yet.
    /// The program chose this moment, so it is no fair sample, and the thread's clock decides.
    fn estimate_since_last_look(
        &mut self,
        client: ClientId,
        clock: u64,
        round: &mut Round<'_>,
        pieces: &mut Vec<Piece>,
    ) -> u64 {
        let Some(mut timeline) = self.timeline.take() else { return 0 };
        let (from, now) = (round.clients.served_until(client), round.now);
        let used = (clock - self.clock).min(now - self.looked);
        let ran: Range<u64> = match timeline.place() {
            Some(Place::Absent) => now..now,
            Some(Place::Blocked(..)) => {
                if used == 0
                    && self.is_stale
                    && let place @ Place::Blocked(..) = self.peek(clock, round)
                {
                    timeline.refresh(place);
                }
                pieces.extend(timeline.pieces(from..now - used));
                now - used..now
            }
            Some(Place::Running) if used == 0 => self.looked..now,
            Some(Place::Running) | None => match self.peek(clock, round) {
                Place::Running => self.looked..now,
                place => {
                    let mut wait = Timeline::new(false);
                    wait.enter(place, self.looked + used, false);
                    pieces.extend(wait.pieces(from..now));
                    self.looked..self.looked + used
                }
            },
        };
        self.timeline = Some(timeline);
        let add = |stack: &Stack, time, end| pieces.push(Piece::running(stack, time, end));
        self.slot.lock().recent.share(&(ran.start.max(from)..ran.end), add)
    }

    fn stand_in(&mut self, job: Job, clock: u64, round: &mut Round<'_>) -> StandIn {
        if job == Job::Wall(WallMode::Itimer) {
            return self.stand_in_for_alarm(round);
        }
        let measure = if job == Job::Cpu { Measure::Cpu } else { Measure::RUNNING };
        let account = self.slot.lock();
        let (schedule, last_run) = (account.schedule, account.last_run.clone());
        drop(account);
        let is_active = clock > self.rested_clock;
        let Some(schedule) = schedule.filter(|_| self.timer.is_some()) else {
            return match self.awaits_timer && is_active {
                true => StandIn::Awaited(measure),
                false => StandIn::Stack(self.named_stack(self.why_no_sample(), round), measure),
            };
        };
        // The signal is held up if the thread has run through a tick since its timer expired. One
        // that runs in short bursts can miss ticks, but hardly ten.
        let is_held_up = clock > schedule.next.max(self.rested_clock) + schedule.tick * 3 / 2
            || clock > schedule.next + schedule.tick * 10;
        match last_run {
            _ if is_held_up => StandIn::Awaited(measure),
            Some(stack) => StandIn::Stack(stack, measure),
            None if is_active => StandIn::Awaited(measure),
            None => StandIn::Stack(self.named_stack(NOT_SAMPLED, round), measure),
        }
    }

    fn stand_in_for_alarm(&mut self, round: &mut Round<'_>) -> StandIn {
        let unknown = Measure::Wall { state: state::UNKNOWN, is_idle: false };
        if let Some(frame) = self.why_no_alarms(round) {
            return StandIn::Stack(self.named_stack(frame, round), unknown);
        }
        // A thread that has not run since its last alarm is where it was, however late the next is.
        let is_held_up =
            self.is_alarm_overdue(round) == Some(true) && self.rested_clock < self.clock;
        let account = self.slot.lock();
        let alarms = account.alarms.as_ref().filter(|_| !is_held_up);
        match alarms.and_then(|alarms| Some((alarms, alarms.last.as_ref()?))) {
            Some((alarms, (stack, state))) => StandIn::Stack(stack.clone(), alarms.measure(state)),
            None => StandIn::Awaited(unknown),
        }
    }
}
