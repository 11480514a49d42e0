//! A thread dump: every thread's stack at one moment, or as near to one moment as running threads
//! allow. Blocked threads are unwound from outside, and each running thread gets a one-shot CPU
//! timer. Only the sampler's thread runs this.

use std::collections::HashMap;

use super::super::kinds::STATE;
use super::locator::Position;
use super::placeholder::{NOT_SAMPLED, UNREADABLE};
use super::round::Round;
use super::state;
use super::thread::SampledThread;
use super::timer::CpuTimer;
use super::warnings::Problem;
use crate::Stack;
use crate::expert::{StackFrame, labeled_stack, now, stack_from_frames};

/// How many nanoseconds a running thread is given to get a processor and be sampled at a kernel
/// tick.
const RUNNING_TIMEOUT: u64 = 1_000_000_000;

/// The timeout for a thread whose state `/proc` does not give. It is short because the thread may
/// be blocked.
const UNKNOWN_STATE_TIMEOUT: u64 = 50_000_000;

/// A dump in progress. The sampler runs its rounds between the calls of [`step`](Self::step).
pub(super) struct ThreadDump {
    pending: HashMap<u32, PendingThread>,
    /// The stacks so far, each labelled with its thread's state.
    pub stacks: Vec<Stack>,
    /// When the first step ended. The timeouts start then, because that step takes long if there
    /// are many threads.
    began: Option<u64>,
}

/// A thread whose stack is not known yet.
struct PendingThread {
    /// The thread's CPU time when the dump began. Any later sample is recent enough.
    start_clock: u64,
    timer: Option<CpuTimer>,
}

enum Attempt {
    Found(Stack, &'static str),
    Gone,
    NotYet,
}

impl ThreadDump {
    /// Begins a dump. `caller` is the ID and the stack of the thread that waits for it.
    pub fn new<'a>(threads: impl Iterator<Item = &'a SampledThread>, caller: (u32, Stack)) -> Self {
        let mut dump = Self { pending: HashMap::new(), stacks: Vec::new(), began: None };
        for thread in threads {
            if thread.id == caller.0 {
                dump.stacks.push(in_state(&caller.1, state::RUNNING));
            } else if let Some(start_clock) = thread.read_clock() {
                dump.pending.insert(thread.id, PendingThread { start_clock, timer: None });
            }
        }
        dump
    }

    /// Tries to get the stacks that are still missing. Returns `true` if any remain.
    pub fn step(&mut self, threads: &mut [SampledThread], round: &mut Round<'_>) -> bool {
        let waited = self.began.map_or(0, |began| now() - began);
        let mut pending = std::mem::take(&mut self.pending);
        for thread in threads {
            let Some(mut request) = pending.remove(&thread.id) else { continue };
            match request.try_stack(thread, waited, round) {
                Attempt::Found(stack, state) => self.stacks.push(in_state(&stack, state)),
                Attempt::Gone => {}
                Attempt::NotYet => drop(self.pending.insert(thread.id, request)),
            }
        }
        self.began.get_or_insert_with(now);
        !self.pending.is_empty()
    }
}

fn in_state(stack: &Stack, state: &str) -> Stack {
    labeled_stack(stack, &[(STATE, state.into())])
}

impl PendingThread {
    fn try_stack(
        &mut self,
        thread: &mut SampledThread,
        waited: u64,
        round: &mut Round<'_>,
    ) -> Attempt {
        let Some(clock) = thread.read_clock() else { return Attempt::Gone };
        let account = thread.slot.lock();
        let (last_sample, is_fresh) =
            (account.last_sample.clone(), account.last_sample_clock > self.start_clock);
        let itimer_sample = account.itimer.as_ref().and_then(|itimer| itimer.last.clone());
        drop(account);
        let position = thread.locator.peek(round.procfs, clock, last_sample.as_ref());
        let (frame, state) = match (position, last_sample.filter(|_| is_fresh), itimer_sample) {
            (Ok(Position::Blocked(stack, state)), ..) | (Err(_), _, Some((stack, state))) => {
                return Attempt::Found(stack, state);
            }
            (Ok(Position::Absent), ..) => return Attempt::Gone,
            (_, Some(stack), _) => return Attempt::Found(stack, state::RUNNING),
            (Ok(Position::Running), ..) => match self.request_sample(thread, round) {
                Err(frame) => (frame, state::RUNNING),
                Ok(()) if waited > RUNNING_TIMEOUT => (NOT_SAMPLED, state::RUNNING),
                Ok(()) => return Attempt::NotYet,
            },
            (Err(_), ..)
                if waited < UNKNOWN_STATE_TIMEOUT && self.request_sample(thread, round).is_ok() =>
            {
                return Attempt::NotYet;
            }
            (Err(error), ..) => {
                round.problems.note(Problem::diagnose_read_error(round.procfs), Some(error));
                (UNREADABLE, state::UNKNOWN)
            }
        };
        thread.locator.refresh_name(round.procfs);
        Attempt::Found(stack_from_frames(thread.locator.thread, [StackFrame::Name(frame)]), state)
    }

    /// Starts the one-shot timer, unless it runs already. The error is a placeholder frame.
    fn request_sample(
        &mut self,
        thread: &SampledThread,
        round: &mut Round<'_>,
    ) -> Result<(), &'static str> {
        if self.timer.is_none() {
            self.timer = thread.request_sample(round)?;
        }
        Ok(())
    }
}
