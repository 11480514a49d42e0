//! What a thread does between its tries for a lock, and what it tells the hook.

use std::hint::spin_loop;

use super::state::Lock;
use crate::expert::now;
use crate::source::contention::{BriefWait, LockWait};

/// The nanoseconds between the first tries. Each look at the lock takes its cache line from the holder.
const SPINS: [u64; 5] = [256, 256, 512, 1024, 2048];
const ALL_SPINS: u64 = 4096;
/// The further tries before sleeping, each after giving up the processor, which the holder may need.
const YIELDS: usize = 4;

pub(super) struct Waiter<'a> {
    lock: &'a Lock,
    watch: Option<Watch<'a>>,
    round: usize,
    /// When the spinning began, and when its last round was to end.
    since: u64,
    until: u64,
}

enum Watch<'a> {
    Sampled(BriefWait<'a>),
    Exact(LockWait<'a>),
}

impl<'a> Waiter<'a> {
    /// It is no wait until it pauses or sleeps.
    #[inline(always)]
    pub fn new(lock: &'a Lock) -> Self {
        Self { lock, watch: None, round: 0, since: 0, until: 0 }
    }

    /// Lets a moment pass before the next try. False if it is time to sleep.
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
        let begin = || match BriefWait::begin(hook, *name, self.since, ALL_SPINS) {
            Some(brief) => Watch::Sampled(brief),
            None => Watch::Exact(hook.wait(*name)),
        };
        let is_watched = match self.watch.get_or_insert_with(begin) {
            Watch::Sampled(brief) => brief.will_spin(nanoseconds),
            Watch::Exact(_) => true,
        };
        if is_watched {
            self.lock.mark_owing();
        }
        self.until += nanoseconds;
        // The count ends it even if a test has frozen the clock.
        let mut times = (0..nanoseconds).map(|_| {
            spin_loop();
            now()
        });
        let ended = times.find(|&time| time >= self.until).unwrap_or(self.until);
        // It was preempted, and a wait of that length must not be left to chance.
        if ended > self.since + 2 * ALL_SPINS {
            self.before_sleep();
        }
    }

    /// From here on the wait may take any time, so it counts exactly, and profiles see it.
    pub fn before_sleep(&mut self) {
        self.watch = Some(Watch::Exact(match self.watch.take() {
            None => self.lock.hook.wait(self.lock.name),
            Some(Watch::Sampled(brief)) => brief.outlasted(),
            Some(Watch::Exact(wait)) => wait,
        }));
        self.lock.mark_owing();
    }

    pub fn after_sleep(&mut self) {
        self.round = 0;
    }

    #[inline(always)]
    pub fn end(self, acquired: bool) {
        let may_owe = match self.watch {
            None => false,
            Some(Watch::Sampled(brief)) => brief.acquired(),
            Some(Watch::Exact(wait)) if acquired => {
                wait.acquired();
                true
            }
            gave_up => {
                drop(gave_up);
                true
            }
        };
        // What is left of this wait must be charged, even if nobody ever waits again.
        if may_owe {
            self.lock.mark_owing();
        }
    }
}
