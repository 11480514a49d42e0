//! Finds where one thread is, without signalling it.
//!
//! The kernel gives the registers of a blocked thread, but says only "running" of one that waits for
//! a processor. On a busy machine that can be most of a thread's time, and there are two cases:
//!
//! - It was preempted. That happens in proportion to CPU time, so its next CPU sample is a fair one.
//! - It was woken. Then it still stands in the call that blocked, which may use no CPU time at all.
//!   The return addresses on its stack say which call that is; see [`Footprint`].
//!
//! The kernel counts both kinds of switch, and the counts tell the cases apart.

use std::io;

use super::procfs::{Activity, Procfs, Switches};
use super::trouble::{UNREADABLE, WAITING_FOR_A_CORE};
use super::{kernel, state};
use crate::expert::{named_stack, now};
use crate::record::StackInternals;
use crate::record::stack::stack_of_frames;
use crate::unwind::{Footprint, Frame};
use crate::{Stack, Thread, buffer};

/// How many of a thread's waits are remembered. A loop seldom has more.
const KNOWN_WAITS: usize = 16;

/// For this long after a thread has waited for a processor, its switches are counted at every look.
/// That takes some microseconds, which an idle machine is spared.
const CROWDED: u64 = 1_000_000_000;

/// Where a thread was found.
pub(super) enum Place {
    Running,
    Blocked(Stack, &'static str),
    /// It has ended, or never had code of the program's.
    Absent,
}

impl Place {
    /// For a thread that the kernel would not tell about.
    pub fn unreadable(thread: Thread) -> Self {
        Self::Blocked(named_stack(thread, UNREADABLE), state::UNKNOWN)
    }
}

pub(super) struct Locator {
    /// Under the name that it had when that was last read.
    pub thread: Thread,
    /// Where it has been seen blocked, with its state there. The latest is last.
    waits: Vec<(Footprint, &'static str)>,
    /// Its switches when they were last counted.
    switches: Switches,
    crowded_until: u64,
}

/// What is known of a thread already.
pub(super) struct Hints<'a> {
    /// Its last wait. A torn reading would not give the same stack again.
    pub last_wait: Option<&'a Stack>,
    /// Its last CPU sample.
    pub last_run: Option<&'a Stack>,
}

impl Locator {
    pub fn new(id: u32, procfs: &mut Procfs) -> Self {
        let thread = procfs.named(id).unwrap_or(Thread::new(id, ""));
        Self { thread, waits: Vec::new(), switches: Switches::default(), crowded_until: 0 }
    }

    /// Reads the thread's name again, and says whether it has changed.
    pub fn rename(&mut self, procfs: &mut Procfs) -> bool {
        let named = procfs.named(self.thread.id()).unwrap_or(self.thread);
        std::mem::replace(&mut self.thread, named) != named
    }

    /// Finds the thread, whose CPU time was just read as `clock`, and keeps that up to date. A stack
    /// counts only if the thread did not run while it was read.
    pub fn locate(
        &mut self,
        procfs: &mut Procfs,
        clock: &mut u64,
        hints: Hints<'_>,
    ) -> io::Result<Place> {
        /// A thread that wakes during each of these is as good as running.
        const ATTEMPTS: usize = 3;

        let id = self.thread.id();
        for _ in 0..ATTEMPTS {
            let (footprint, state) = match procfs.activity(id) {
                Ok(Activity::Blocked { call, sp, pc }) => {
                    (Footprint::of_blocked(pc, sp, buffer::depth()), state::blocked_in(call))
                }
                Ok(Activity::Running) => {
                    return Ok(self
                        .find_woken(procfs, *clock, hints.last_run)
                        .unwrap_or(Place::Running));
                }
                Err(error) if kernel::cpu_time(id).is_some() && !is_exiting(&error, procfs) => {
                    return Err(error);
                }
                Ok(Activity::Absent) | Err(_) => return Ok(Place::Absent),
            };
            self.rename(procfs);
            let stack = stack_of_frames(self.thread, footprint.frames(), None);
            let Some(after) = kernel::cpu_time(id) else { return Ok(Place::Absent) };
            if after == *clock || hints.last_wait == Some(&stack) {
                self.remember(footprint, state, procfs);
                // If it has moved, the old clock makes the next round look again.
                return Ok(Place::Blocked(stack, state));
            }
            *clock = after.max(*clock);
        }
        Ok(Place::Running)
    }

    /// As [`locate`](Self::locate), between two rounds. The next round must find the same evidence.
    pub fn peek(
        &mut self,
        procfs: &mut Procfs,
        mut clock: u64,
        last_run: Option<&Stack>,
    ) -> io::Result<Place> {
        let switches = self.switches;
        let place = self.locate(procfs, &mut clock, Hints { last_wait: None, last_run });
        self.switches = switches;
        place
    }

    fn remember(&mut self, footprint: Footprint, state: &'static str, procfs: &mut Procfs) {
        self.waits.retain(|(known, _)| known.frames() != footprint.frames());
        if self.waits.len() == KNOWN_WAITS {
            self.waits.remove(0);
        }
        self.waits.push((footprint, state));
        if now() < self.crowded_until
            && let Some(status) = procfs.status(self.thread.id())
        {
            self.switches = status.switches;
        }
    }

    /// The wait in which a runnable thread stands, if it was woken and has not run since.
    fn find_woken(
        &mut self,
        procfs: &mut Procfs,
        clock: u64,
        last_run: Option<&Stack>,
    ) -> Option<Place> {
        let id = self.thread.id();
        let is_still = || kernel::cpu_time(id) == Some(clock);
        if !is_still() {
            return None;
        }
        let switches = procfs.status(id)?.switches;
        let before = std::mem::replace(&mut self.switches, switches);
        self.crowded_until = now() + CROWDED;
        if switches.sleeps == before.sleeps {
            return None;
        }
        // If it has both slept and been preempted, either may have come last.
        let is_surely_woken = switches.preemptions == before.preemptions;

        self.rename(procfs);
        let last_run = last_run.and_then(|stack| stack.site()).map(|site| site.frames());
        let somewhere_below = |outer: &[Frame]| {
            Place::Blocked(
                stack_of_frames(self.thread, outer, Some(WAITING_FOR_A_CORE)),
                state::BLOCKED,
            )
        };
        // A thread leaves a footprint intact for as long as it makes no other call. So it may be
        // running in one of those frames, if that is what it is known to do.
        let runs_in = |wait: &Footprint| last_run.is_some_and(|run| wait.passes_through(run));
        let place = match Footprint::intact(&self.waits)[..] {
            [(wait, state)] if !runs_in(wait) => {
                Place::Blocked(stack_of_frames(self.thread, wait.frames(), None), state)
            }
            _ if !is_surely_woken => return None,
            // It may as well have slept in a page fault there.
            [_] => somewhere_below(last_run.unwrap_or_default()),
            [] => somewhere_below(&Footprint::follow(
                self.waits.iter().map(|(wait, _)| wait),
                buffer::depth(),
            )),
            ref several => somewhere_below(Footprint::shared(several.iter().map(|(wait, _)| wait))),
        };
        is_still().then_some(place)
    }
}

/// A thread that is on its way out has a clock a little longer than it has readable files. Ours
/// tell that from a refusal.
fn is_exiting(error: &io::Error, procfs: &mut Procfs) -> bool {
    error.raw_os_error() != Some(libc::EMFILE) && procfs.activity(kernel::thread_id()).is_ok()
}
