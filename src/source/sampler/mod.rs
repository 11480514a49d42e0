//! The one sampler of a process, which serves every `Wall`, `Cpu` and `Threads` of every recorder.
//! The platform is chosen here, once.

#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "unsupported.rs")]
mod platform;

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::expert::{Draft, now};
use crate::{Error, Kind, Unit};

pub(super) static WALL: Kind<1> = Kind::new("wall", [("wall", Unit::Nanoseconds)]);
pub(super) static CPU: Kind<1> = Kind::new("cpu", [("cpu", Unit::Nanoseconds)]);
pub(super) static THREADS: Kind<1> = Kind::new("threads", [("threads", Unit::Count)]);

/// The label that tells running from blocked.
pub(super) const STATE: &str = "state";
/// The label on a long wait, while some recorder wants to leave those out.
pub(super) const IDLE: &str = "idle";

/// Below this range the program would do little but be sampled.
const INTERVALS: RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WallMode {
    /// A thread of ours looks at the others.
    Polled,
    /// A signal makes each thread look at itself.
    Itimer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Wall(WallMode),
    Cpu,
    Threads,
}

impl Job {
    fn name(self) -> &'static str {
        match self {
            Self::Wall(_) => "Wall",
            Self::Cpu => "Cpu",
            Self::Threads => "Threads",
        }
    }
}

/// What one source asks of the sampler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub job: Job,
    pub interval: Duration,
    pub signal: Option<i32>,
    pub marks_idle: bool,
}

/// One source's dealings with the sampler. Its methods are the hooks of a `Source`.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub request: Request,
    /// Trouble from before this time is no concern of its profiles.
    started: u64,
}

impl Member {
    pub fn new(job: Job) -> Self {
        let interval = Duration::from_millis(10);
        Self { request: Request { job, interval, signal: None, marks_idle: false }, started: 0 }
    }

    pub fn flush(&self) {
        platform::flush();
    }

    pub fn start(&mut self) -> Result<(), Error> {
        let Request { job, interval, .. } = self.request;
        if !INTERVALS.contains(&interval) {
            return Err(Error::new(format!(
                "the interval of {} is {interval:?}: give from {:?} to {:?}",
                job.name(),
                INTERVALS.start(),
                INTERVALS.end()
            )));
        }
        self.started = now();
        platform::join(self.request)
    }

    pub fn before_profile(&self, draft: &mut Draft<'_>) {
        match self.request.job {
            Job::Threads => {
                for stack in platform::stacks() {
                    draft.add(&THREADS, &stack, [1]);
                }
            }
            Job::Wall(_) | Job::Cpu => platform::flush(),
        }
        for warning in platform::warnings(self.request.job, self.started) {
            draft.warn(warning);
        }
    }

    pub fn stop(&self) {
        platform::leave(self.request);
    }
}
