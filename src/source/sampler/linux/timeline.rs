//! Divides one thread's wall-clock time between its waits and its running, without signalling it.

use std::io;

use super::account::{IDLE_AFTER, record_wall};
use super::kernel::{self, Activity};
use super::{state, trouble};
use crate::expert::{blocked_stack, named_stack};
use crate::{Stack, Thread};

/// Where a thread was found.
pub(super) enum Place {
    Running,
    Blocked(Stack, &'static str),
    /// It has ended, or never had code of the program's.
    Absent,
}

/// Finds a thread whose CPU time was just read as `clock`, and keeps that up to date. A stack counts
/// only if the thread did not run while it was read, or if it is the `familiar` one, which a torn
/// reading would not give.
pub(super) fn locate(
    thread: Thread,
    clock: &mut u64,
    familiar: Option<&Stack>,
) -> io::Result<Place> {
    /// A thread that wakes during each of these is as good as running.
    const ATTEMPTS: usize = 3;

    for _ in 0..ATTEMPTS {
        let (stack, call) = match kernel::activity(thread.id()) {
            Ok(Activity::Blocked { call, sp, pc }) => (blocked_stack(thread, pc, sp), call),
            Ok(Activity::Running) => break,
            Err(error) if kernel::cpu_time(thread.id()).is_some() && !is_exiting(&error) => {
                return Err(error);
            }
            Ok(Activity::Absent) | Err(_) => return Ok(Place::Absent),
        };
        let Some(after) = kernel::cpu_time(thread.id()) else { return Ok(Place::Absent) };
        if after == *clock || familiar == Some(&stack) {
            // If it has moved, the old clock makes the next round look again.
            return Ok(Place::Blocked(stack, state::blocked_in(call)));
        }
        *clock = after.max(*clock);
    }
    Ok(Place::Running)
}

/// A thread that is on its way out has a clock a little longer than it has readable files. Ours
/// tell that from a refusal.
fn is_exiting(error: &io::Error) -> bool {
    error.raw_os_error() != Some(libc::EMFILE) && kernel::activity(kernel::thread_id()).is_ok()
}

impl Place {
    /// For a thread that the kernel would not tell about.
    pub fn unreadable(thread: Thread) -> Self {
        Self::Blocked(named_stack(thread, trouble::UNREADABLE), state::UNKNOWN)
    }
}

pub(super) struct Timeline {
    /// `None` until the first look.
    place: Option<Place>,
    /// The time up to which the present wait has been recorded.
    since: u64,
    idle_from: u64,
    pub marks_idle: bool,
}

impl Timeline {
    pub fn new(marks_idle: bool) -> Self {
        Self { place: None, since: 0, idle_from: 0, marks_idle }
    }

    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    pub fn stack(&self) -> Option<&Stack> {
        match &self.place {
            Some(Place::Blocked(stack, _)) => Some(stack),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.place, Some(Place::Blocked(_, state::UNKNOWN) | Place::Absent))
    }

    /// Records the present wait, if there is one, up to `end`.
    pub fn record_until(&mut self, end: u64) {
        if let Some(Place::Blocked(stack, state)) = &self.place
            && self.since < end
        {
            let turn = if self.marks_idle { self.idle_from.clamp(self.since, end) } else { end };
            record_wall(stack, state, false, turn - self.since, turn);
            record_wall(stack, state, true, end - turn, end);
            self.since = end;
        }
    }

    /// The thread is at this place from the time `since` on. With `is_old`, it has been there for
    /// nobody knows how long.
    pub fn enter(&mut self, place: Place, since: u64, is_old: bool) {
        self.idle_from = if is_old { 0 } else { since + IDLE_AFTER };
        (self.place, self.since) = (Some(place), since);
    }

    /// The same wait goes on, and its stack has been read again.
    pub fn refresh(&mut self, place: Place) {
        self.place = Some(place);
    }
}
