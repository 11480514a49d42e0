//! The one sampler of a process, which serves every `Wall`, `Cpu` and `Threads` of every recorder.
//! The platform is chosen here, once.

#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "unsupported.rs")]
mod platform;

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::expert::{Draft, Outlet, now};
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct ClientId(u64);

/// A source that has started, as the sampler knows it.
#[derive(Clone, Debug)]
#[cfg_attr(not(tuned), expect(dead_code, reason = "only the sampler reads these"))]
struct Client {
    id: ClientId,
    request: Request,
    outlet: Outlet,
    /// When its recorder began. Earlier time and earlier trouble are no concern of its profiles.
    since: u64,
}

/// Why a client's recorder is making a profile.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Snapshot,
    Take,
    Stop,
}

/// One source's dealings with the sampler. Its methods are the hooks of a `Source`.
#[derive(Clone, Debug)]
pub(super) struct Member {
    pub request: Request,
    /// The time of `before_start`.
    since: Option<u64>,
    client: Option<Client>,
}

impl Member {
    pub fn new(job: Job) -> Self {
        let interval = Duration::from_millis(10);
        let request = Request { job, interval, signal: None, marks_idle: false };
        Self { request, since: None, client: None }
    }

    pub fn before_start(&mut self) {
        platform::before_join(self.request.job);
        self.since = Some(now());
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
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let client = Client {
            id: ClientId(NEXT_ID.fetch_add(1, Relaxed)),
            request: self.request,
            outlet: Outlet::of_starting_recorder(),
            since: self.since.unwrap_or_else(now),
        };
        platform::join(client.clone())?;
        self.client = Some(client);
        Ok(())
    }

    pub fn flush(&self) {
        self.client.iter().for_each(|client| platform::flush(client.id));
    }

    pub fn before_profile(&self, draft: &mut Draft<'_>) {
        let occasion = match (draft.is_snapshot(), draft.is_last()) {
            (true, _) => Occasion::Snapshot,
            (_, true) => Occasion::Stop,
            _ => Occasion::Take,
        };
        self.client.iter().for_each(|client| platform::complete(client, occasion, draft));
    }

    pub fn stop(&mut self) {
        self.client.take().into_iter().for_each(|client| platform::leave(client.id));
    }
}
