//! What a thread does between its tries for a lock, and how it reports the wait to the lock's
//! [`LockHook`](crate::sync::LockHook). It spins, then yields the processor, and then the caller
//! puts it to sleep.

use std::hint::spin_loop;

use super::state::Lock;
use crate::expert::now;
use crate::source::contention::{LockWait, SpinningWait};

/// The length of each round of spinning, in nanoseconds. The rounds grow because each try takes the
/// lock's cache line from the holder.
const SPINS: [u64; 5] = [256, 256, 512, 1024, 2048];
/// The sum of `SPINS`.
const ALL_SPINS: u64 = 4096;
/// How many more tries come before sleeping. Each follows a yield of the processor, which the
/// holder may need.
const YIELDS: usize = 4;

pub(super) struct Waiter<'a> {
    lock: &'a Lock,
    /// `None` until the first `pause` or `before_sleep`.
    recording: Option<Recording<'a>>,
    /// How many times `pause` has spun or yielded since the last sleep.
    round: usize,
    /// When the spinning began, and when its latest round was planned to end.
    since: u64,
    until: u64,
}

/// How the wait is being recorded.
enum Recording<'a> {
    /// The thread is still spinning. Such waits are too short and frequent to time, so their rounds
    /// are sampled.
    Sampled(SpinningWait<'a>),
    /// The wait is timed.
    Exact(LockWait<'a>),
}

impl<'a> Waiter<'a> {
    /// Records nothing until `pause` or `before_sleep`.
    #[inline(always)]
    pub fn new(lock: &'a Lock) -> Self {
        Self { lock, recording: None, round: 0, since: 0, until: 0 }
    }

    /// Spins or yields before the next try. Returns `false`, without pausing, once it is time to
    /// sleep.
    pub fn pause(&mut self) -> bool {
        match SPINS.get(self.round) {
            Some(&nanoseconds) => self.spin(nanoseconds),
            None if self.round < SPINS.len() + YIELDS => {
                self.before_sleep();
                std::thread::yield_now();
            }
            None => return false,
        }
        self.round += 1;
        true
    }

    fn spin(&mut self, nanoseconds: u64) {
        let Lock { hook, name, .. } = self.lock;
        if self.round == 0 {
            self.since = now();
            self.until = self.since;
        }
        let begin = || match SpinningWait::begin(hook, *name, self.since, ALL_SPINS) {
            Some(wait) => Recording::Sampled(wait),
            None => Recording::Exact(hook.wait(*name)),
        };
        let is_recorded = match self.recording.get_or_insert_with(begin) {
            Recording::Sampled(wait) => wait.sample_round(nanoseconds),
            Recording::Exact(_) => true,
        };
        if is_recorded {
            self.lock.request_hook();
        }
        self.until += nanoseconds;
        // The number of iterations is bounded too, so that the loop ends even if a test has frozen
        // the clock.
        let mut times = (0..nanoseconds).map(|_| {
            spin_loop();
            now()
        });
        let ended = times.find(|&time| time >= self.until).unwrap_or(self.until);
        // The thread was preempted. A wait this long must be measured, and not sampled by its
        // planned length.
        if ended > self.since + 2 * ALL_SPINS {
            self.before_sleep();
        }
    }

    /// Switches to measuring the wait exactly, since from here on it may take any time. Profiles
    /// then see it even before it ends.
    pub fn before_sleep(&mut self) {
        self.recording = Some(Recording::Exact(match self.recording.take() {
            None => self.lock.hook.wait(self.lock.name),
            Some(Recording::Sampled(wait)) => wait.into_exact(),
            Some(Recording::Exact(wait)) => wait,
        }));
        self.lock.request_hook();
    }

    pub fn after_sleep(&mut self) {
        self.round = 0;
    }

    /// Ends the wait, whether it `acquired` the lock or timed out.
    #[inline(always)]
    pub fn end(self, acquired: bool) {
        let may_have_delay = match self.recording {
            None => false,
            Some(Recording::Sampled(wait)) => wait.acquired(),
            Some(Recording::Exact(wait)) if acquired => {
                wait.acquired();
                true
            }
            gave_up => {
                drop(gave_up);
                true
            }
        };
        // The next unlock must be charged for the rest of this wait, even if nobody ever waits
        // again.
        if may_have_delay {
            self.lock.request_hook();
        }
    }
}
