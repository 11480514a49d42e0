//! Finds where one thread is, without signalling it. Only the sampler's thread runs this.
//!
//! The kernel gives the registers of a blocked thread, but reports a thread that waits for a
//! processor only as "running". On a busy machine that can be most of a thread's time, and there
//! are two cases:
//!
//! - The thread was preempted. That happens in proportion to CPU time, so its next CPU sample is an
//!   unbiased stack for the delay.
//! - The thread was woken. Then it is still inside the call that blocked, which may use no CPU time
//!   at all. The return addresses on its stack show which call that is; see [`RememberedStack`].
//!
//! The kernel counts voluntary and involuntary context switches, and those counts tell the cases
//! apart.

use std::io;

use super::activity::Activity;
use super::placeholder::{UNREADABLE, WAITING_FOR_A_CORE};
use super::procfs::{Procfs, Switches};
use super::{kernel, state};
use crate::expert::{StackFrame, now, stack_from_frames};
use crate::os;
use crate::record::StackInternals;
use crate::record::stack::unwound_stack;
use crate::unwind::{Frame, RememberedStack};
use crate::{Stack, Thread, buffer};

/// How many of a thread's waits are remembered. A loop seldom has more.
const KNOWN_WAITS: usize = 16;

/// For this many nanoseconds after a thread has waited for a processor, its context switches are
/// read at every poll. A reading takes some microseconds, so it is skipped on a machine with idle
/// processors.
const READ_SWITCHES_NANOS: u64 = 1_000_000_000;

/// Where a thread was found.
pub(super) enum Position {
    Running,
    /// The stack, and the value of the `state` label.
    Blocked(Stack, &'static str),
    /// The thread has ended, or runs no user code.
    Absent,
}

impl Position {
    /// The position of a thread whose files in `/proc` cannot be read.
    pub fn unreadable(thread: Thread) -> Self {
        Self::Blocked(stack_from_frames(thread, [StackFrame::Name(UNREADABLE)]), state::UNKNOWN)
    }
}

pub(super) struct Locator {
    /// The thread's ID, and its name at the last reading.
    pub thread: Thread,
    /// The stacks at which the thread has been seen blocked, each with its state, oldest first.
    waits: Vec<(RememberedStack, &'static str)>,
    /// The thread's context switches at the last reading.
    switches: Switches,
    /// Until when the switches are read at every poll.
    read_switches_until: u64,
    /// The thread's last CPU sample when it was last seen blocked. It has left that place since.
    outdated_sample: Option<Stack>,
}

/// What is known of a thread already.
pub(super) struct Hints<'a> {
    /// The stack of its last wait. An unwind that gives this stack again is trusted even if the
    /// thread ran meanwhile, since a torn read would not reproduce it.
    pub last_wait: Option<&'a Stack>,
    /// Its last CPU sample.
    pub last_sample: Option<&'a Stack>,
}

impl Locator {
    /// The thread has no name until [`refresh_name`](Self::refresh_name).
    pub fn new(id: u32) -> Self {
        let thread = Thread::new(id, "");
        Self {
            thread,
            waits: Vec::new(),
            switches: Switches::default(),
            read_switches_until: 0,
            outdated_sample: None,
        }
    }

    /// Reads the thread's name again, and says whether it has changed.
    pub fn refresh_name(&mut self, procfs: &mut Procfs) -> bool {
        let named = procfs.thread_with_name(self.thread.id()).unwrap_or(self.thread);
        std::mem::replace(&mut self.thread, named) != named
    }

    /// Finds the thread's position. `clock` is its CPU time, just read, and is updated if the
    /// thread runs meanwhile. An unwind is discarded if the thread ran during it.
    pub fn locate(
        &mut self,
        procfs: &mut Procfs,
        clock: &mut u64,
        hints: Hints<'_>,
    ) -> io::Result<Position> {
        /// A thread that wakes during this many unwinds in a row counts as running.
        const ATTEMPTS: usize = 3;

        let id = self.thread.id();
        for _ in 0..ATTEMPTS {
            let (remembered, state) = match procfs.activity(id) {
                Ok(Activity::Blocked { call, sp, pc }) => {
                    (RememberedStack::of_blocked(pc, sp, buffer::depth()), state::blocked_in(call))
                }
                Ok(Activity::Running) => {
                    return Ok(self
                        .find_woken(procfs, *clock, hints.last_sample)
                        .unwrap_or(Position::Running));
                }
                Err(error) if kernel::cpu_time(id).is_some() && !is_exiting(&error, procfs) => {
                    return Err(error);
                }
                Ok(Activity::Absent) | Err(_) => return Ok(Position::Absent),
            };
            self.refresh_name(procfs);
            let stack = unwound_stack(self.thread, remembered.frames(), None);
            let Some(after) = kernel::cpu_time(id) else { return Ok(Position::Absent) };
            if after == *clock || hints.last_wait == Some(&stack) {
                self.remember(remembered, state, procfs);
                self.outdated_sample = hints.last_sample.cloned();
                // If the thread has run, `clock` is left as it was, so that the next round unwinds
                // again.
                return Ok(Position::Blocked(stack, state));
            }
            *clock = after.max(*clock);
        }
        Ok(Position::Running)
    }

    /// Like [`locate`](Self::locate), for use between two rounds. It restores `switches`, so that
    /// the next round reaches the same result as it would have without this call.
    pub fn peek(
        &mut self,
        procfs: &mut Procfs,
        mut clock: u64,
        last_sample: Option<&Stack>,
    ) -> io::Result<Position> {
        let switches = self.switches;
        let position = self.locate(procfs, &mut clock, Hints { last_wait: None, last_sample });
        self.switches = switches;
        position
    }

    /// Adds a wait to `waits`, in place of the oldest if the list is full.
    fn remember(&mut self, remembered: RememberedStack, state: &'static str, procfs: &mut Procfs) {
        self.waits.retain(|(known, _)| known.frames() != remembered.frames());
        if self.waits.len() == KNOWN_WAITS {
            self.waits.remove(0);
        }
        self.waits.push((remembered, state));
        if now() < self.read_switches_until
            && let Some(status) = procfs.status(self.thread.id())
        {
            self.switches = status.switches;
        }
    }

    /// If a runnable thread was woken and has not run since, returns the wait that it is still
    /// inside.
    fn find_woken(
        &mut self,
        procfs: &mut Procfs,
        clock: u64,
        last_sample: Option<&Stack>,
    ) -> Option<Position> {
        let id = self.thread.id();
        let has_not_run = || kernel::cpu_time(id) == Some(clock);
        if !has_not_run() {
            return None;
        }
        let switches = procfs.status(id)?.switches;
        let before = std::mem::replace(&mut self.switches, switches);
        self.read_switches_until = now() + READ_SWITCHES_NANOS;
        // A thread that has not slept since the last reading cannot have been woken.
        if switches.sleeps == before.sleeps {
            return None;
        }
        // If the thread has both slept and been preempted, either may have come last.
        let is_surely_woken = switches.preemptions == before.preemptions;

        self.refresh_name(procfs);
        // A thread that seldom runs keeps one sample through hundreds of waits.
        let last_sample =
            last_sample.filter(|&it| !is_surely_woken || self.outdated_sample.as_ref() != Some(it));
        let last_sample = last_sample.and_then(|stack| stack.site()).map(|site| site.frames());
        let last_sample = last_sample.filter(|frames| RememberedStack::are_loaded(frames));
        self.waits.retain(|(wait, _)| RememberedStack::are_loaded(wait.frames()));
        let waiting_for_core_in = |outer: &[Frame]| {
            Position::Blocked(
                unwound_stack(self.thread, outer, Some(WAITING_FOR_A_CORE)),
                state::BLOCKED,
            )
        };
        // A wait's return addresses stay on the stack until the thread makes another call. So the
        // thread may be running in one of those frames, if its last CPU sample was there.
        let runs_in =
            |wait: &RememberedStack| last_sample.is_some_and(|run| wait.passes_through(run));
        let position = match RememberedStack::intact(&self.waits)[..] {
            [(wait, state)] if !runs_in(wait) => {
                Position::Blocked(unwound_stack(self.thread, wait.frames(), None), state)
            }
            _ if !is_surely_woken => return None,
            // One wait is intact, but the last CPU sample was inside its frames. The thread may
            // instead have slept in a page fault there, so show that sample's stack.
            [_] => waiting_for_core_in(last_sample.unwrap_or_default()),
            [] => waiting_for_core_in(&RememberedStack::outer_frames(
                self.waits.iter().map(|(wait, _)| wait),
                buffer::depth(),
            )),
            ref several => {
                waiting_for_core_in(RememberedStack::shared(several.iter().map(|(wait, _)| wait)))
            }
        };
        has_not_run().then_some(position)
    }
}

/// Whether `error` came from a thread that is exiting, whose files in `/proc` close a little before
/// its clock does. If the sampler's own file is readable, the error was not a lack of permission.
fn is_exiting(error: &io::Error, procfs: &mut Procfs) -> bool {
    error.raw_os_error() != Some(libc::EMFILE) && procfs.activity(os::thread_id()).is_ok()
}
