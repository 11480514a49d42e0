//! The sampler behind `Wall`, `Cpu` and `Threads`. A process has one, shared by all recorders.
//!
//! Each started source is a *client* of the sampler, and reaches it through a [`SamplerHandle`].
//! Nothing in this file runs in a signal handler. Only Linux has a sampler: `linux/mod.rs` lists
//! its files, and `docs/time.md` describes it for users.
//!
//! # Three kinds of thread take part
//!
//! A signal would make a blocked thread's system call fail with `EINTR`, and a running thread's
//! stack cannot be read from outside. So blocked and running threads are sampled in different ways.
//!
//! 1. **The sampler's thread**, `stackrec-time`, polls the program's threads once in each interval.
//!    One such pass is a *round*. It finds new threads and reads each thread's CPU clock. If a
//!    thread has blocked somewhere new, the sampler gets its registers from `/proc`, unwinds it
//!    from outside, and records the wait there. If a thread is running, the sampler adds the
//!    elapsed time to that thread's *account*, which holds the time that has no stack yet.
//!    Threads that have slept for long are watched as a group, by the process's CPU clock.
//! 2. **Each of the program's threads** has a timer on its own CPU clock, which fires only while
//!    the thread runs. The signal handler captures the stack, and records at it both the wall-clock
//!    time in the account and the CPU time that earlier samples have not covered, up to the timer's
//!    expiry. With `Wall::itimer()`, `SIGALRM` reaches every thread, blocked or not, and its
//!    handler records all the wall-clock time.
//! 3. **A recorder's thread** calls the `SamplerHandle` when it starts, stops, flushes a trace or
//!    makes a profile. The handle sends a request to the sampler's thread and waits for the answer.
//!
//! ```text
//!  recorder's thread           sampler's thread                  a thread of the program
//!  ─────────────────           ────────────────                  ───────────────────────
//!  SamplerHandle ──request──▶  at each round, for each thread:   CPU timer fires
//!                ◀──answer───    blocked: unwind, record wait      capture the stack
//!                                running: add time ──▶ Account ──▶ record the time there
//! ```
//!
//! A sample's value is the time that has really passed, by the kernel's clocks. So a late round or
//! a lost signal costs detail, and never time.
//!
//! # Several recorders
//!
//! Most time is recorded once, for all recorders. But a profile needs even the time that has no
//! stack yet, and a new recorder must not get time from before its start. At those moments the
//! sampler makes a *checkpoint*, after which each client gets the earlier time separately.
//! `linux/clients.rs` has the rules. Time is moved and never copied, so each recorder gets each
//! nanosecond of its own period once.

mod client;
mod kinds;
#[cfg_attr(tuned, path = "linux/mod.rs")]
#[cfg_attr(not(tuned), path = "unsupported.rs")]
pub(crate) mod platform;

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use self::client::{Client, ClientConfig, ClientId, ProfileCall};
pub(super) use self::client::{SourceType, WallMode};
pub(super) use self::kinds::{CPU, IDLE, STATE, THREADS, WALL};
use crate::expert::{Draft, Outlet, now};
use crate::{Error, ErrorKind, Stack};

/// The intervals that a user may ask for. With a shorter one, the program would do little but be
/// sampled.
const INTERVALS: RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_secs(10);

/// One source's connection to the sampler. The source forwards its [`Source`](crate::Source) hooks
/// to the methods here.
#[derive(Clone, Debug)]
pub(super) struct SamplerHandle {
    pub config: ClientConfig,
    /// When `before_start` was called.
    since: Option<u64>,
    /// `Some` from a successful `start` until `stop`.
    client: Option<Client>,
}

impl SamplerHandle {
    pub fn new(source: SourceType) -> Self {
        let interval = Duration::from_millis(10);
        let config = ClientConfig { source, interval, signal: None, marks_idle: false };
        Self { config, since: None, client: None }
    }

    pub fn before_start(&mut self) {
        platform::before_start(self.config.source);
        self.since = Some(now());
    }

    pub fn start(&mut self) -> Result<(), Error> {
        let ClientConfig { source, interval, .. } = self.config;
        if !INTERVALS.contains(&interval) {
            return Err(Error::new(format!(
                "the interval of {} is {interval:?}: give from {:?} to {:?}",
                source.name(),
                INTERVALS.start(),
                INTERVALS.end()
            ))
            .with_kind(ErrorKind::InvalidInput));
        }
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let client = Client {
            id: ClientId(NEXT_ID.fetch_add(1, Relaxed)),
            config: self.config,
            outlet: Outlet::of_starting_recorder(),
            since: self.since.unwrap_or_else(now),
        };
        platform::add_client(client.clone())?;
        self.client = Some(client);
        Ok(())
    }

    pub fn is_started(&self) -> bool {
        self.client.is_some()
    }

    /// The present stacks of the threads with these IDs, for a started handle of `SourceType::Threads`.
    pub fn stacks_of(&self, threads: Vec<u32>) -> Vec<Stack> {
        platform::stacks_of(threads)
    }

    pub fn flush(&self) {
        self.client.iter().for_each(platform::flush);
    }

    pub fn before_profile(&self, draft: &mut Draft<'_>) {
        let call = match (draft.is_snapshot(), draft.is_last()) {
            (true, _) => ProfileCall::Snapshot,
            (_, true) => ProfileCall::Stop,
            _ => ProfileCall::Take,
        };
        self.client.iter().for_each(|client| platform::before_profile(client, call, draft));
    }

    pub fn stop(&mut self) {
        self.client.take().iter().for_each(platform::remove_client);
    }
}
