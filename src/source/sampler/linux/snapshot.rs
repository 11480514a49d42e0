//! Every thread's stack at one moment, or as near to one as running threads allow.

use std::collections::HashMap;

use super::super::STATE;
use super::locator::Place;
use super::round::Round;
use super::state;
use super::timer::CpuTimer;
use super::trouble::{NOT_SAMPLED, Trouble, UNREADABLE};
use super::watched::Watched;
use crate::Stack;
use crate::expert::{labeled_stack, named_stack, now};

/// How long a running thread has to get a processor and meet a tick of the kernel.
const PATIENCE: u64 = 1_000_000_000;

/// The same for a thread that may as well be blocked, for all that the kernel tells.
const BLIND_PATIENCE: u64 = 50_000_000;

/// A dump in the making. Rounds go on between its steps.
pub(super) struct Snapshot {
    open: HashMap<u32, Question>,
    /// Each labelled with its thread's state.
    pub stacks: Vec<Stack>,
    /// When the first step ended. The time that it took over many threads is held against none.
    began: Option<u64>,
}

/// A thread whose stack is not known yet.
struct Question {
    /// Its CPU time when it was asked. A later sample is the answer.
    asked: u64,
    timer: Option<CpuTimer>,
}

enum Answer {
    At(Stack, &'static str),
    Gone,
    NotYet,
}

impl Snapshot {
    /// The caller, which waits for this, has given its own stack.
    pub fn new(threads: &[Watched], caller: (u32, Stack)) -> Self {
        let mut snapshot = Self { open: HashMap::new(), stacks: Vec::new(), began: None };
        for watched in threads {
            if watched.id == caller.0 {
                snapshot.stacks.push(in_state(&caller.1, state::RUNNING));
            } else if let Some(asked) = watched.read_clock() {
                snapshot.open.insert(watched.id, Question { asked, timer: None });
            }
        }
        snapshot
    }

    /// Looks for the threads that are still missing, and says whether any are left.
    pub fn step(&mut self, threads: &mut [Watched], round: &mut Round<'_>) -> bool {
        let waited = self.began.map_or(0, |began| now() - began);
        let mut open = std::mem::take(&mut self.open);
        for watched in threads {
            let Some(mut question) = open.remove(&watched.id) else { continue };
            match question.pursue(watched, waited, round) {
                Answer::At(stack, state) => self.stacks.push(in_state(&stack, state)),
                Answer::Gone => {}
                Answer::NotYet => drop(self.open.insert(watched.id, question)),
            }
        }
        self.began.get_or_insert_with(now);
        !self.open.is_empty()
    }
}

fn in_state(stack: &Stack, state: &str) -> Stack {
    labeled_stack(stack, &[(STATE, state.into())])
}

impl Question {
    fn pursue(&mut self, watched: &mut Watched, waited: u64, round: &mut Round<'_>) -> Answer {
        let Some(clock) = watched.read_clock() else { return Answer::Gone };
        let account = watched.slot.lock();
        let (last_run, is_fresh) = (account.last_run.clone(), account.last_run_clock > self.asked);
        let alarmed = account.alarms.as_ref().and_then(|alarms| alarms.last.clone());
        drop(account);
        let place = watched.locator.peek(round.procfs, clock, last_run.as_ref());
        let (frame, state) = match (place, last_run.filter(|_| is_fresh), alarmed) {
            (Ok(Place::Blocked(stack, state)), ..) | (Err(_), _, Some((stack, state))) => {
                return Answer::At(stack, state);
            }
            (Ok(Place::Absent), ..) => return Answer::Gone,
            (_, Some(stack), _) => return Answer::At(stack, state::RUNNING),
            (Ok(Place::Running), ..) => match self.ask(watched, round) {
                Err(frame) => (frame, state::RUNNING),
                Ok(()) if waited > PATIENCE => (NOT_SAMPLED, state::RUNNING),
                Ok(()) => return Answer::NotYet,
            },
            (Err(_), ..) if waited < BLIND_PATIENCE && self.ask(watched, round).is_ok() => {
                return Answer::NotYet;
            }
            (Err(error), ..) => {
                round.troubles.note(Trouble::of_reading(round.procfs), Some(error));
                (UNREADABLE, state::UNKNOWN)
            }
        };
        watched.locator.rename(round.procfs);
        Answer::At(named_stack(watched.locator.thread, frame), state)
    }

    fn ask(&mut self, watched: &Watched, round: &mut Round<'_>) -> Result<(), &'static str> {
        if self.timer.is_none() {
            self.timer = watched.request_sample(round)?;
        }
        Ok(())
    }
}
