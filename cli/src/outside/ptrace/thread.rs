//! One thread that is being polled.
//!
//! The thread's own clock gives its CPU time, which goes to its next sample. The rest of each round's
//! time goes to the waits in which it is found, apart from what it has spent preempted. Where it is found
//! must not decide how much it has run: on a busy machine we tend to get a processor just as it blocks.

use std::io::ErrorKind;
use std::mem::take;

use stack_recorder::internal::time::{Activity, UNREADABLE, state};

use super::process::Mapped;
use super::stop::{Outcome, Snapshot, Workers};
use crate::outside::output::{Output, Place, StackId, When, Who};
use crate::outside::procfs::{Task, Usage};
use crate::outside::recording::Recording;
use crate::outside::running_time::RunningTime;
use crate::outside::unwind::{End, Memory, Stack};

/// How much of a stack is copied at first, and once it has proved to be deeper.
const STACK_BYTES: usize = 64 << 10;
const MOST_STACK_BYTES: usize = 4 << 20;

/// Among many threads, a sleeper is polled again after this part of its sleep, or this many nanoseconds.
const SKIPPED_PART: u64 = 32;
const LONGEST_SKIP: u64 = 200_000_000;

/// How many of a thread's last waits are remembered.
const RECENT_WAITS: usize = 8;

pub struct Thread {
    task: Task,
    who: Who,
    usage: Usage,
    polled: u64,
    /// Where it is blocked and since when, if it is.
    wait: Option<(Place, u64)>,
    recent_waits: Vec<StackId>,
    running: RunningTime,
    /// Time off the processor that no wait has got yet. The CPU clock of a running thread lags, so this
    /// may be negative.
    asleep: i64,
    /// While a worker is stopping it: the time that has counted as preempted since that began.
    stopping: Option<u64>,
    stack_bytes: usize,
}

impl Thread {
    /// Its time counts from `since`, when it had this `usage`.
    pub fn new(task: Task, who: Who, since: u64, usage: Usage) -> Self {
        Self {
            task,
            who,
            usage,
            polled: since,
            wait: None,
            recent_waits: Vec::new(),
            running: RunningTime::default(),
            asleep: 0,
            stopping: None,
            stack_bytes: STACK_BYTES,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    pub fn may_skip(&self, time: u64) -> bool {
        let skip = |(_, since): (_, u64)| ((self.polled - since) / SKIPPED_PART).min(LONGEST_SKIP);
        self.wait.is_some_and(|wait| time - self.polled < skip(wait))
    }

    /// Counts a sleeper that was skipped as asleep until `time`.
    pub fn note_asleep_until(&mut self, time: u64) {
        self.polled = time.max(self.polled);
    }

    /// Accounts for the time up to `time`. Gives the CPU time that it has used since the last poll, or
    /// `None` if it has ended.
    pub fn poll(
        &mut self,
        time: u64,
        mapped: &mut Mapped,
        workers: Option<&mut Workers>,
        recording: &mut Recording,
    ) -> Option<u64> {
        // A clock that has gone back is that of another thread, which has got the same ID.
        let usage = self.task.usage().ok().filter(|usage| usage.cpu >= self.usage.cpu)?;
        let before = std::mem::replace(&mut self.usage, usage);
        let (used, elapsed) = (usage.cpu - before.cpu, time.saturating_sub(self.polled));
        if usage == before && self.wait.is_some() {
            self.polled += elapsed;
            return Some(0);
        }
        let place = self.locate(mapped, recording)?;
        if let Some(who) = recording.find_thread(&mapped.process, self.task) {
            self.who = who;
        }
        let previous = self.polled;
        self.polled += elapsed;
        self.running.cpu += used as i64;
        self.running.wall += used;
        self.asleep += elapsed as i64 - used as i64;

        if let Some((old, since)) = self.wait.take() {
            // If this round is very late, the thread stayed where it was for most of the delay.
            let for_new = place.map_or(0, |_| 2 * recording.settings.interval.as_nanos() as u64);
            let end = previous + self.take_asleep(elapsed.saturating_sub(used + for_new));
            recording.output.add_wall(self.who, old, end - since, When::Span(end));
        }
        if let Some(place) = place {
            let since = self.polled - self.take_asleep(self.polled);
            self.enter_wait(place, since);
            return Some(used);
        }
        let preempted = self.take_asleep(usage.delay.saturating_sub(before.delay));
        self.running.wall += preempted;
        if let Some(time) = &mut self.stopping {
            *time += preempted;
        } else if workers.is_some_and(|it| it.stop(self.task, self.stack_bytes).is_ok()) {
            self.stopping = Some(preempted);
        }
        Some(used)
    }

    /// Takes up to `most` of the time that no wait has got yet.
    fn take_asleep(&mut self, most: u64) -> u64 {
        let taken = most.min(self.asleep.max(0) as u64);
        self.asleep -= taken as i64;
        taken
    }

    /// Where the thread is blocked, or `Some(None)` if it is running. `None` if it has ended.
    fn locate(&mut self, mapped: &mut Mapped, recording: &mut Recording) -> Option<Option<Place>> {
        let task = self.task;
        let activity = match task.activity() {
            Ok(Activity::Absent) => return None,
            Ok(Activity::Running) => return Some(None),
            Ok(_) if self.is_stopping() => return Some(None),
            Ok(blocked) => blocked,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                recording.output.warn(format!(
                    "the kernel does not tell where process {} is: run stackrec as root",
                    task.process
                ));
                let stack = recording.output.stacks.note(UNREADABLE);
                return Some(Some(Place { stack, state: state::UNKNOWN }));
            }
            Err(_) => return None,
        };
        let place =
            mapped.unwind(task, recording, |process, it| it.blocked_place(process, task, activity));
        // The stack is worthless if the thread has run while it was read.
        Some(place.filter(|_| task.usage().is_ok_and(|usage| usage.turns == self.usage.turns)))
    }

    fn enter_wait(&mut self, place: Place, since: u64) {
        self.wait = Some((place, since));
        if !self.recent_waits.contains(&place.stack) {
            self.recent_waits.truncate(RECENT_WAITS - 1);
            self.recent_waits.insert(0, place.stack);
        }
    }

    /// Takes the result of a stop that [`poll`](Self::poll) has begun.
    pub fn take_outcome(
        &mut self,
        outcome: Outcome,
        mapped: &mut Mapped,
        recording: &mut Recording,
    ) {
        let Some(time) = self.stopping.take() else { return };
        match outcome {
            Ok(Some(snapshot)) => self.sample(&snapshot, time, mapped, recording),
            Err(error)
                if error.kind() == ErrorKind::PermissionDenied
                    && self.task.activity().is_ok_and(|it| it != Activity::Absent) =>
            {
                recording.output.warn(format!(
                    "process {} could not be stopped for a sample: a debugger may be attached to it, or a \
                     sandbox forbids ptrace",
                    self.task.process
                ));
            }
            _ => {}
        }
    }

    /// `preempted` is the time that has counted as that, because the thread seemed to be running.
    fn sample(
        &mut self,
        snapshot: &Snapshot,
        preempted: u64,
        mapped: &mut Mapped,
        recording: &mut Recording,
    ) {
        let stack = unwind(self.task, snapshot, mapped, recording);
        if recording.walk.end == End::BeyondCopy && snapshot.stack.len() == self.stack_bytes {
            self.stack_bytes = MOST_STACK_BYTES.min(4 * self.stack_bytes);
        }
        let output = &mut recording.output;
        // A thread that has been woken and waits for a processor looks like one that runs. It has used
        // none of its CPU time in that wait.
        let is_waiting =
            snapshot.was_off_cpu && (snapshot.was_waiting || self.recent_waits.contains(&stack));
        match snapshot.call.filter(|_| is_waiting) {
            Some(call) => {
                let preempted = preempted.min(self.running.wall);
                self.running.wall -= preempted;
                let wall = preempted + self.take_asleep(u64::MAX);
                let place = Place { stack, state: state::blocked_in(call) };
                output.add_wall(self.who, place, wall, When::Span(self.polled));
            }
            None => {
                self.running.sample(self.who, stack, When::Instant(snapshot.time, None), output)
            }
        }
    }

    /// Records all the time up to the last poll.
    pub fn finish(&mut self, output: &mut Output) {
        if let Some((place, since)) = take(&mut self.wait) {
            output.add_wall(self.who, place, self.polled - since, When::Span(self.polled));
        }
        self.running.wall = self.running.wall.saturating_add_signed(take(&mut self.asleep));
        self.running.finish(self.who, self.polled, output);
    }
}

/// The stack in a snapshot of `task`.
pub fn unwind(
    task: Task,
    snapshot: &Snapshot,
    mapped: &mut Mapped,
    recording: &mut Recording,
) -> StackId {
    mapped.unwind(task, recording, |process, recording| {
        let copy = Stack::Copy(snapshot.registers.sp, &snapshot.stack);
        recording
            .walk
            .begin(Some(snapshot.registers), &mut Memory::new(task.thread, &process.space, copy));
        recording.stack(process, task, &[], snapshot.time)
    })
}
