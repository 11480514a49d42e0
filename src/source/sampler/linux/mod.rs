//! The sampler on Linux. `docs/time.md` has the method.
//!
//! # Who does what
//!
//! The **ticker** is a thread of ours that makes a *round* at every interval: it finds new threads,
//! reads each thread's CPU clock, and unwinds those that have blocked somewhere new. It keeps a
//! blocked thread's time itself. The time of a running thread it adds to that thread's *account*.
//!
//! The **handlers** run on the program's threads, when a thread's CPU timer fires or the interval
//! timer is passed on. Each captures its stack and records there what its account holds.
//!
//! A **recorder's thread** makes a round too, before a profile and before another recorder starts,
//! and records all that is still kept back. Time is moved and never copied, under the sampler's lock
//! or an account's, so each nanosecond is recorded once, and within the period that it belongs to.
//!
//! From the bottom up: `arch` and `state` name what a thread is doing; `kernel`, `census` and
//! `hearing` ask about threads; `signal` and `timer` own what we borrow from the process; `lock`, `account` and `handler`
//! run in handlers; `plan` merges the requests; `watched` and `timeline` follow one thread; `unseen`
//! finds the CPU time that they missed; `rounds` drives them all; `snapshot` serves `Threads`.

mod account;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod census;
mod handler;
mod hearing;
mod kernel;
mod lock;
mod plan;
mod rounds;
mod signal;
mod snapshot;
mod state;
mod timeline;
mod timer;
mod trouble;
mod unseen;
mod watched;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::plan::Plan;
use self::rounds::Sampler;
use super::{Job, Request};
use crate::expert::{OwnThread, PerProcess};
use crate::{Error, Stack};

#[derive(Default)]
struct Shared {
    requests: Vec<Request>,
    sampler: Sampler,
    ticker: Option<Ticker>,
}

fn shared() -> MutexGuard<'static, Shared> {
    static SHARED: PerProcess<Mutex<Shared>> = PerProcess::new();
    SHARED.get().lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn join(request: Request) -> Result<(), Error> {
    let mut shared = shared();
    shared.requests.push(request);
    let outcome = shared.follow_requests();
    drop(shared);
    outcome.inspect_err(|_| leave(request))
}

pub(super) fn leave(request: Request) {
    let mut shared = shared();
    if let Some(at) = shared.requests.iter().position(|other| *other == request) {
        shared.requests.remove(at);
    }
    // Asking for less takes nothing new from the process, so it cannot fail.
    let _ = shared.follow_requests();
    if shared.requests.is_empty() {
        shared.sampler = Sampler::default();
    }
    if shared.sampler.tick_interval().is_none()
        && let Some(ticker) = shared.ticker.take()
    {
        drop(shared);
        ticker.stop();
    }
}

/// Records all the time that has passed and is not recorded yet.
pub(super) fn flush() {
    shared().sampler.flush();
}

/// Every thread's present stack, labelled with its state.
pub(super) fn stacks() -> Vec<Stack> {
    shared().sampler.stacks()
}

pub(super) fn warnings(job: Job, since: u64) -> Vec<String> {
    shared().sampler.warnings(job, since)
}

impl Shared {
    fn follow_requests(&mut self) -> Result<(), Error> {
        self.sampler.adopt(Plan::of(&self.requests)?)?;
        match &self.ticker {
            Some(ticker) => ticker.thread.unpark(),
            None if self.sampler.tick_interval().is_some() => self.ticker = Some(Ticker::start()?),
            None => {}
        }
        Ok(())
    }
}

struct Ticker {
    thread: OwnThread,
    stop: Arc<AtomicBool>,
}

impl Ticker {
    fn start() -> Result<Self, Error> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = OwnThread::spawn("stackrec-time", move || Self::run(&stopped))?;
        Ok(Self { thread, stop })
    }

    fn run(stop: &AtomicBool) {
        let random = RandomState::new();
        for round in 0u64.. {
            let mut shared = shared();
            let interval = shared.sampler.tick_interval();
            let Some(interval) = interval.filter(|_| !stop.load(Relaxed)) else { return };
            let began = Instant::now();
            shared.sampler.tick();
            drop(shared);
            // From half the interval to one and a half: a fixed one would keep step with a periodic
            // program. Resting for as long as the round took leaves the lock to others half the time.
            let period = Duration::from_nanos(interval / 2 + random.hash_one(round) % interval);
            let took = began.elapsed();
            std::thread::park_timeout(period.saturating_sub(took).max(took.min(period)));
        }
    }

    fn stop(self) {
        self.stop.store(true, Relaxed);
        self.thread.unpark();
        // A panic on that thread has been printed, and cost only detail: a flush finds the time.
        let _ = self.thread.join();
    }
}
