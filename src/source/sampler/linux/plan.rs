//! Merges what all the sources ask for into one way of sampling.

use super::super::{Job, Request, WallMode};
use crate::Error;

/// How often new threads are looked for on behalf of `Cpu`. Its interval does not matter here,
/// since a thread's first sample brings all the time that it has used.
const SCAN_INTERVAL: u64 = 10_000_000;

/// The longest pause between rounds, so that waits can be recorded as often as timelines need.
const LONGEST_TICK: u64 = 100_000_000;

/// Times are in nanoseconds. The default plan does nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// The intervals of `Wall::default()`, `Wall::itimer()` and `Cpu`, where they are on.
    pub polled: Option<u64>,
    pub itimer: Option<u64>,
    pub cpu: Option<u64>,
    pub marks_idle: bool,
    /// Whether running threads are sampled by their CPU timers, and by which signal if that is named.
    pub needs_signal: bool,
    pub signal: Option<i32>,
}

impl Plan {
    pub fn of(requests: &[Request]) -> Result<Self, Error> {
        let finest = |job| {
            let alike = requests.iter().filter(|request| request.job == job);
            alike.map(|request| request.interval.as_nanos() as u64).min()
        };
        let (polled, itimer) = (Job::Wall(WallMode::Polled), Job::Wall(WallMode::Itimer));
        if finest(polled).is_some() && finest(itimer).is_some() {
            return Err(Error::new(
                "Wall::default() and Wall::itimer() cannot run at once: use the same one as the \
                 running recorder",
            ));
        }
        let signalled = requests.iter().filter(|request| request.job != itimer);
        let mut named = signalled.clone().filter_map(|request| request.signal);
        let signal = named.next();
        if let (Some(first), Some(second)) = (signal, named.find(|&other| Some(other) != signal)) {
            return Err(Error::new(format!(
                "signals {first} and {second} are both named, but Wall, Cpu and Threads share one: \
                 name the same one, or name it once"
            )));
        }
        Ok(Self {
            polled: finest(polled),
            itimer: finest(itimer),
            cpu: finest(Job::Cpu),
            marks_idle: requests.iter().any(|request| request.marks_idle),
            needs_signal: signalled.count() > 0,
            signal,
        })
    }

    /// The interval of each thread's CPU timer, if they have any.
    pub fn timer_interval(&self) -> Option<u64> {
        self.polled.into_iter().chain(self.cpu).min()
    }

    /// The mean time between rounds, if there are any.
    pub fn tick_interval(&self) -> Option<u64> {
        let scan = self.cpu.or(self.itimer).map(|_| SCAN_INTERVAL);
        self.polled.into_iter().chain(scan).min().map(|interval| interval.min(LONGEST_TICK))
    }
}

/// How much of a pause between two samples is clearly a delay, as when the process was throttled or
/// stopped. That time goes to the earlier sample, which is a fair one of where the delay found a
/// thread: the later sees it woken if its wait ran out meanwhile. Any context.
pub(super) fn delay_in(pause: u64, interval: u64) -> u64 {
    pause.saturating_sub(interval.saturating_mul(2))
}
