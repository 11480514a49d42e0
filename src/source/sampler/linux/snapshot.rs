//! Every thread's stack at one moment, or as near to one as running threads allow.

use std::time::Duration;

use super::super::STATE;
use super::timeline::{Place, locate};
use super::timer::CpuTimer;
use super::trouble::{NOT_SAMPLED, SIGNALS_BLOCKED, Trouble, UNREADABLE};
use super::watched::{Round, Watched};
use super::{kernel, state};
use crate::Stack;
use crate::expert::{labeled_stack, named_stack, now};

/// How long a running thread has to get a processor and meet a tick of the kernel.
const PATIENCE: u64 = 1_000_000_000;

/// The same for a thread that may as well be blocked, for all that the kernel tells.
const BLIND_PATIENCE: u64 = 50_000_000;

/// A thread whose stack is not known yet.
struct Question<'a> {
    watched: &'a Watched,
    /// Its CPU time when it was asked. A later sample is the answer.
    asked: u64,
    timer: Option<CpuTimer>,
}

enum Answer {
    At(Stack, &'static str),
    Gone,
    NotYet,
}

pub(super) fn stacks(threads: &mut [Watched], round: &mut Round<'_>) -> Vec<Stack> {
    let mut open: Vec<_> = threads
        .iter_mut()
        .map(|watched| {
            watched.rename();
            Question { asked: watched.clock, watched, timer: None }
        })
        .collect();
    let (mut stacks, began) = (Vec::new(), now());
    // The time that a first pass over many threads takes is not held against any of them.
    let mut waited = 0;
    loop {
        open.retain_mut(|question| match question.pursue(waited, round) {
            Answer::At(stack, state) => {
                stacks.push(labeled_stack(&stack, &[(STATE, state.into())]));
                false
            }
            Answer::Gone => false,
            Answer::NotYet => true,
        });
        if open.is_empty() {
            return stacks;
        }
        std::thread::sleep(Duration::from_millis(1));
        waited = now() - began;
    }
}

impl Question<'_> {
    fn pursue(&mut self, waited: u64, round: &mut Round<'_>) -> Answer {
        let thread = self.watched.thread;
        if thread.id() == kernel::thread_id() {
            return Answer::At(Stack::capture(), state::RUNNING);
        }
        let Some(mut clock) = kernel::cpu_time(thread.id()) else { return Answer::Gone };
        let place = locate(thread, &mut clock, None);
        let account = self.watched.slot.lock();
        let sampled = account.last_run.clone().filter(|_| account.last_run_clock > self.asked);
        let alarmed = account.alarms.as_ref().and_then(|alarms| alarms.last.clone());
        drop(account);
        let instead = |name, state| Answer::At(named_stack(thread, name), state);
        match (place, sampled, alarmed) {
            (Ok(Place::Blocked(stack, state)), ..) | (Err(_), _, Some((stack, state))) => {
                Answer::At(stack, state)
            }
            (Ok(Place::Absent), ..) => Answer::Gone,
            (_, Some(stack), _) => Answer::At(stack, state::RUNNING),
            (Ok(Place::Running), ..) => match self.ask(round) {
                Err(reason) => instead(reason, state::RUNNING),
                Ok(()) if waited > PATIENCE => instead(NOT_SAMPLED, state::RUNNING),
                Ok(()) => Answer::NotYet,
            },
            (Err(_), ..) if waited < BLIND_PATIENCE && self.ask(round).is_ok() => Answer::NotYet,
            (Err(error), ..) => {
                round.troubles.note(Trouble::Unreadable, Some(error));
                instead(UNREADABLE, state::UNKNOWN)
            }
        }
    }

    /// Sets a timer that fires once, as soon as the thread is running: a signal sent outright could
    /// find it blocked. The error is the frame to show if it cannot be asked.
    fn ask(&mut self, round: &mut Round<'_>) -> Result<(), &'static str> {
        if self.timer.is_none() {
            let signal = round.signal.ok_or(NOT_SAMPLED)?;
            let mut hearing = self.watched.hearing;
            if !hearing.test(self.watched.thread.id(), signal) {
                return Ok(());
            }
            if !hearing.is_good() {
                return Err(SIGNALS_BLOCKED);
            }
            let timer = self.watched.start_timer(signal, 0, round.troubles);
            self.timer = Some(timer.ok_or(NOT_SAMPLED)?);
        }
        Ok(())
    }
}
