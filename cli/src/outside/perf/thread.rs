//! Divides the life of one thread into running and waiting, from its context switches.
//!
//! Its running time goes to its next sample of the clock. A wait goes to the stack that was sampled as it
//! began, or that was read from the thread while it lasted, or else is left to [`ShortWaits`].

use stack_recorder::expert::now;
use stack_recorder::internal::time::{LOST, NOT_SAMPLED, state};

use super::short_waits::ShortWaits;
use super::wait_reader::RecentWaits;
use crate::outside::output::{Output, Place, StackId, When, Who};
use crate::outside::procfs::Task;
use crate::outside::running_time::RunningTime;
use crate::outside::unwind::OuterFrames;

/// The kernel's clock for a thread is compared with our count after this much CPU time.
const CHECK_INTERVAL: u64 = 20_000_000;

/// The kernel's clock for a running thread is at most this far behind: a tick at 100 Hz.
const LONGEST_TICK: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum State {
    /// On this processor.
    Running(u32),
    /// Preempted, or new.
    Runnable,
    /// Asleep, or woken and waiting for a processor.
    Blocked(Wait),
    /// No switch has been seen yet, or some were lost.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Wait {
    /// From the sample as it began.
    pub sampled: Option<Place>,
    /// What was read from the thread, and when. It holds only if the wait lasted that long.
    pub read: Option<(Place, u64)>,
    /// Whether reading the thread could tell no more.
    pub is_settled: bool,
}

pub struct Thread {
    pub task: Task,
    pub who: Who,
    pub state: State,
    /// When the state began, or up to when its time is accounted for.
    pub since: u64,
    /// The wait that a sample has announced, just before the switch.
    pub next_wait: Wait,
    pub recent_waits: RecentWaits,
    pub outer_frames: OuterFrames,
    /// A thread of the kernel sleeps in no code of the user's, so its waits are left out.
    pub is_kernel: bool,
    /// When it was first found to be gone without a record of its end.
    pub missed_at: Option<u64>,
    running: RunningTime,
    short_waits: ShortWaits,
    /// What the kernel's clock for the thread should read by our count, and what that was at the last
    /// check.
    clock: u64,
    checked_clock: u64,
    /// Whether the count began with that clock.
    has_clock: bool,
    /// Whether the last switch took the thread off its processor. A thread that began while we attached
    /// has two sets of events, and each reports every switch.
    was_switched_out: Option<bool>,
}

impl Thread {
    /// `clock` is the kernel's for the thread at the time `since`, if that is known.
    pub fn new(task: Task, who: Who, (state, since): (State, u64), clock: Option<u64>) -> Self {
        Self {
            task,
            who,
            state,
            since,
            next_wait: Wait::default(),
            recent_waits: RecentWaits::default(),
            outer_frames: OuterFrames::default(),
            is_kernel: false,
            missed_at: None,
            running: RunningTime::default(),
            short_waits: ShortWaits::default(),
            clock: clock.unwrap_or(0),
            checked_clock: clock.unwrap_or(0),
            has_clock: clock.is_some(),
            was_switched_out: None,
        }
    }

    /// Accounts for the time in the present state, and enters `next`.
    pub fn enter(&mut self, next: State, time: u64, output: &mut Output) {
        let length = time.saturating_sub(self.since);
        self.since += length;
        match std::mem::replace(&mut self.state, next) {
            State::Running(_) => {
                self.running.wall += length;
                self.add_cpu(length as i64);
            }
            State::Runnable => self.running.wall += length,
            State::Blocked(_) | State::Unknown if self.is_kernel => {}
            State::Blocked(wait) => {
                let read = wait.read.filter(|&(_, read_at)| read_at <= time);
                match read.map(|(place, _)| place).or(wait.sampled) {
                    Some(place) => {
                        output.add_wall(self.who, place, length, When::Span(self.since));
                        let others = self.short_waits.sample(length, place);
                        output.add_wall(self.who, place, others, When::Before(self.since));
                    }
                    None => self.short_waits.add(length),
                }
            }
            State::Unknown => {
                let place = Place { stack: output.stacks.note(LOST), state: state::UNKNOWN };
                output.add_wall(self.who, place, length, When::Span(self.since));
            }
        }
    }

    fn add_cpu(&mut self, time: i64) {
        self.running.cpu += time;
        self.clock = self.clock.saturating_add_signed(time);
    }

    /// Accounts for a context switch, after which the thread is in the state `next`. Returns whether
    /// this is the first report of it.
    pub fn switch(&mut self, next: State, cpu: u32, time: u64, output: &mut Output) -> bool {
        let is_out = !matches!(next, State::Running(_));
        if self.was_switched_out.replace(is_out) == Some(is_out) {
            return false;
        }
        // Until its first switch, the state was only what `/proc` showed a little later.
        self.state = match (self.state, is_out) {
            (State::Runnable | State::Blocked(_), true) => State::Running(cpu),
            (State::Running(_), false) => State::Runnable,
            (state, _) => state,
        };
        self.enter(next, time, output);
        self.next_wait = Wait::default();
        true
    }

    /// Accounts for a sample of the clock.
    pub fn sample(&mut self, stack: StackId, cpu: u32, time: u64, output: &mut Output) {
        if self.was_switched_out.is_none() && self.state != State::Unknown {
            self.state = State::Running(cpu);
        }
        self.enter(State::Running(cpu), time, output);
        self.was_switched_out = Some(false);
        self.running.sample(self.who, stack, When::Instant(self.since, Some(cpu)), output);
    }

    /// Gives up on a stack for the time that the thread has run, up to `time`.
    pub fn lose_samples(&mut self, time: u64, output: &mut Output) {
        if let State::Running(_) = self.state {
            self.enter(self.state, time, output);
        }
        let lost = output.stacks.note(LOST);
        self.running.give_to(self.who, lost, When::Before(self.since), output);
    }

    /// Forgets the state, since switches are being lost from `time` on.
    pub fn lose_switches(&mut self, time: u64, output: &mut Output) {
        self.enter(State::Unknown, time, output);
        self.was_switched_out = None;
    }

    pub fn is_check_due(&self) -> bool {
        self.clock >= self.checked_clock + CHECK_INTERVAL
    }

    /// Corrects our count of CPU time by the kernel's clock. The two differ by the time that a switch
    /// itself takes, and in a virtual machine by the time that the host has taken away. The records up to
    /// the time `read_until` must have been handled.
    pub fn check_clock(&mut self, read_until: u64, output: &mut Output) {
        let mut kernel_lag = 0;
        if let State::Running(_) = self.state {
            self.enter(self.state, read_until, output);
            kernel_lag = LONGEST_TICK;
        }
        if let Ok(usage) = self.task.usage() {
            if !std::mem::replace(&mut self.has_clock, true) {
                self.clock = usage.cpu;
            }
            // The thread may have run since the last record.
            let least = usage.cpu.saturating_sub(now() - read_until);
            self.add_cpu(
                self.clock.clamp(least, usage.cpu + kernel_lag) as i64 - self.clock as i64,
            );
        }
        self.checked_clock = self.clock;
    }

    /// Records the time that has no stack yet, since the thread ends or starts another program. Running
    /// time stays for that program if it has no sample to go to.
    pub fn flush(&mut self, time: u64, is_exec: bool, output: &mut Output) {
        self.enter(self.state, time, output);
        if !is_exec || self.running.has_been_sampled() {
            self.running.finish(self.who, self.since, output);
        }
        for (place, time) in self.short_waits.finish() {
            let nowhere =
                || Place { stack: output.stacks.note(NOT_SAMPLED), state: state::BLOCKED };
            let place = place.unwrap_or_else(nowhere);
            output.add_wall(self.who, place, time, When::Before(self.since));
        }
    }
}
