//! Merges the settings of all clients into one plan for sampling. A *client* is one recorder's
//! `Wall`, `Cpu` or `Threads`. Only [`excess_delay`] may run in a signal handler.

use super::super::client::{ClientConfig, SourceType, WallMode};
use crate::{Error, ErrorKind};

/// The nanoseconds between searches for new threads, for `Cpu` and `Wall::itimer()`. It need not
/// follow their intervals, since a thread's first sample includes all the time that the thread has
/// used.
const SCAN_INTERVAL: u64 = 10_000_000;

/// The most nanoseconds between rounds, so that waits are recorded as often as a trace needs them.
const MAX_ROUND_INTERVAL: u64 = 100_000_000;

/// What the sampler does for all its clients together. Times are in nanoseconds. The default plan
/// does nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Plan {
    /// The shortest intervals asked for by `Wall::default()`, `Wall::itimer()` and `Cpu`. Each is
    /// `None` while no such source runs.
    pub polled: Option<u64>,
    pub itimer: Option<u64>,
    pub cpu: Option<u64>,
    pub marks_idle: bool,
    /// Whether any client samples running threads by their CPU timers.
    pub needs_signal: bool,
    /// The signal for those timers, if a client has named one.
    pub signal: Option<i32>,
}

impl Plan {
    pub fn of(configs: &[ClientConfig]) -> Result<Self, Error> {
        let finest = |source| {
            let alike = configs.iter().filter(|config| config.source == source);
            alike.map(|config| config.interval.as_nanos() as u64).min()
        };
        let (polled, itimer) =
            (SourceType::Wall(WallMode::Polled), SourceType::Wall(WallMode::Itimer));
        if finest(polled).is_some() && finest(itimer).is_some() {
            return Err(Error::new(
                "Wall::default() and Wall::itimer() cannot run at once: use the same one as the \
                 running recorder",
            )
            .with_kind(ErrorKind::InvalidInput));
        }
        let signalled = configs.iter().filter(|config| config.source != itimer);
        let mut named = signalled.clone().filter_map(|config| config.signal);
        let signal = named.next();
        if let (Some(first), Some(second)) = (signal, named.find(|&other| Some(other) != signal)) {
            return Err(Error::new(format!(
                "signals {first} and {second} are both named, but Wall, Cpu and Threads share one: \
                 name the same one, or name it once"
            ))
            .with_kind(ErrorKind::InvalidInput));
        }
        Ok(Self {
            polled: finest(polled),
            itimer: finest(itimer),
            cpu: finest(SourceType::Cpu),
            marks_idle: configs.iter().any(|config| config.marks_idle),
            needs_signal: signalled.count() > 0,
            signal,
        })
    }

    /// The interval of each thread's CPU timer, or `None` if threads need no timers.
    pub fn timer_interval(&self) -> Option<u64> {
        self.polled.into_iter().chain(self.cpu).min()
    }

    /// The mean time between rounds (the sampler's passes over the threads), or `None` if no rounds
    /// are needed.
    pub fn round_interval(&self) -> Option<u64> {
        let scan = self.cpu.or(self.itimer).map(|_| SCAN_INTERVAL);
        self.polled.into_iter().chain(scan).min().map(|interval| interval.min(MAX_ROUND_INTERVAL))
    }
}

/// The part of a `pause` between two samples that exceeds two intervals, as when the process was
/// throttled or stopped.
///
/// Callers give that time to the earlier sample, which shows where the delay found the thread. The
/// later sample would be biased: if the thread's wait ran out during the delay, it shows the thread
/// awake. Any context.
pub(super) fn excess_delay(pause: u64, interval: u64) -> u64 {
    pause.saturating_sub(interval.saturating_mul(2))
}
