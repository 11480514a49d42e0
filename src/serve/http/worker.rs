//! The threads that record and encode: one that owns the standing recorder, and one for each request.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use futures_channel::oneshot;
use http::StatusCode;

use super::endpoint::Endpoint;
use super::reply::{self, Refusal, Response};
use super::route::{Format, Order};
use crate::collect::own::channel::{Receiver, RecvTimeoutError, Sender, channel};
use crate::expert::OwnThread;
use crate::serve::Sources;
use crate::serve::sources::{Nature, Offer};
use crate::{Error, Profile, StackRecorder};

/// Two scrapers ask for five profiles each at the same moment, which leaves room for people.
const MAX_REQUESTS: usize = 16;

/// Dropping this lets the threads end by themselves, so it never waits.
pub(super) struct Workers {
    jobs: Sender<Job>,
    running: Arc<AtomicUsize>,
    #[cfg_attr(not(feature = "http-server"), expect(dead_code, reason = "only a server joins it"))]
    thread: OwnThread,
    process: u32,
}

struct Job {
    order: Order,
    answer: oneshot::Sender<Response>,
    /// Nothing is sent here. It is disconnected when the client hangs up.
    client: Receiver<()>,
    slot: Slot,
}

/// One of the [`MAX_REQUESTS`].
struct Slot(Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct Recorders {
    sources: Sources,
    standing: Option<StackRecorder>,
}

impl Workers {
    pub fn start(sources: Sources) -> Result<Self, Error> {
        // `all` will put the kinds of two recorders in one profile, so a clash must show now.
        let mut together = Profile::builder();
        for kind in sources.offers().iter().flat_map(|offer| &offer.kinds) {
            let sample_types = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
            together.add_kind(kind.name(), sample_types)?;
        }
        let standing = start(&sources, sources.offers().iter().filter(has_totals))?;
        let (jobs, queue) = channel();
        // Starting a thread and stopping a recorder both wait, so neither is left to the executor.
        let dispatch = move || Recorders { sources, standing }.dispatch(queue);
        let thread = OwnThread::spawn("stackrec-pprof", dispatch)?;
        Ok(Self { jobs, running: Arc::default(), thread, process: std::process::id() })
    }

    /// Dropping the future ends the recording.
    pub fn submit(&self, order: Order) -> Result<impl Future<Output = Response> + use<>, Refusal> {
        if self.process != std::process::id() {
            let why = "this service belongs to the parent process: make a new one after fork";
            return Err(Error::new(why).into());
        }
        let (others, slot) = (self.running.fetch_add(1, Relaxed), Slot(self.running.clone()));
        if others >= MAX_REQUESTS {
            let why = format!("{MAX_REQUESTS} profiles are being made already: try again later");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let ((answer, answered), (present, client)) = (oneshot::channel(), channel::<()>());
        self.jobs.send(Job { order, answer, client, slot });
        Ok(async move {
            let response = answered.await;
            drop(present);
            let why = "this request's thread failed: the process may be at its limit on threads";
            response.unwrap_or_else(|_| Refusal::from(Error::new(why)).into())
        })
    }

    /// Waits until the recorders have stopped and the threads have ended.
    #[cfg(feature = "http-server")]
    pub fn join(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

/// A recorder of these sources, if there are any. Names are looked up last, for what is left then.
fn start<'a>(
    sources: &Sources,
    offers: impl Iterator<Item = &'a Offer>,
) -> Result<Option<StackRecorder>, Error> {
    let names: Vec<_> = offers.map(|offer| offer.name).collect();
    (!names.is_empty()).then(|| sources.builder(&names, None)?.symbolize(false).start()).transpose()
}

fn has_totals(offer: &&Offer) -> bool {
    offer.nature == Nature::Totals
}

/// What a recorder of the sources with totals has for the endpoint.
fn totals(recorder: Option<&StackRecorder>, endpoint: &Endpoint) -> Result<Option<Profile>, Error> {
    let sample_types = endpoint.standing_sample_types();
    let recorder = recorder.filter(|_| !sample_types.is_empty());
    recorder.map(|recorder| recorder.snapshot()?.keep_sample_types(&sample_types)).transpose()
}

fn join(first: Option<Profile>, second: Option<Profile>) -> Result<Profile, Error> {
    match (first, second) {
        (Some(mut first), Some(second)) => first.merge(&second).map(|()| first),
        (first, second) => Ok(first.or(second).unwrap_or_default()),
    }
}

impl Recorders {
    fn dispatch(self, queue: Receiver<Job>) {
        let (recorders, mut threads) = (Arc::new(self), Vec::new());
        while let Some(job) = queue.recv() {
            let (recorders, is_running) = (recorders.clone(), Arc::new(()));
            threads.retain(|(alive, _)| std::sync::Weak::strong_count(alive) > 0);
            let alive = Arc::downgrade(&is_running);
            let run = move || {
                recorders.run(job);
                drop((recorders, is_running));
            };
            // A job that is dropped unanswered becomes an error for its client.
            threads.extend(OwnThread::spawn("stackrec-reply", run).map(|thread| (alive, thread)));
        }
        threads.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }

    fn run(&self, Job { order, answer, client, slot }: Job) {
        let response = self.answer(&order, &client);
        drop(slot);
        let _ = answer.send(response.unwrap_or_else(|error| Refusal::from(error).into()));
    }

    fn answer(&self, order: &Order, client: &Receiver<()>) -> Result<Response, Error> {
        let endpoint = &order.endpoint;
        if (endpoint.nature(), order.time, order.format) == (Nature::Moment, None, Format::Text) {
            return Ok(reply::text(self.sources.thread_dump()?));
        }
        let began = SystemTime::now();
        let (mut profile, lasted) = match order.time {
            Some(time) => self.change(endpoint, time, client)?,
            // Parca takes a profile with a duration for a delta, so totals must have none.
            None => (self.present(endpoint)?, Duration::ZERO),
        };
        profile.symbolize();
        reply::profile(&endpoint.dress(profile, began, lasted)?, order)
    }

    /// What changes in this time, and how long that really was.
    fn change(
        &self,
        endpoint: &Endpoint,
        time: Duration,
        client: &Receiver<()>,
    ) -> Result<(Profile, Duration), Error> {
        let (own, began) = (self.start_own(endpoint)?, Instant::now());
        let own_before = own.as_ref().filter(|_| endpoint.nature() == Nature::Moment);
        let own_before = own_before.map(StackRecorder::snapshot).transpose()?;
        // Not the standing recorder, which may be too full by now to take new stacks and labels.
        let counting = start(&self.sources, endpoint.offers.iter().filter(has_totals))?;
        let totals_before = totals(counting.as_ref(), endpoint)?;
        if client.recv_timeout(time.saturating_sub(began.elapsed()))
            != Err(RecvTimeoutError::Timeout)
        {
            return Err(Error::new("the client hung up"));
        }
        let lasted = began.elapsed();
        let own = own.map(StackRecorder::stop).transpose()?;
        let totals = totals(counting.as_ref(), endpoint)?;
        let since = |now: Option<Profile>, then: Option<Profile>| match (now, then) {
            (Some(now), Some(then)) => now.subtract(&then).map(Some),
            (now, _) => Ok(now),
        };
        Ok((join(since(own, own_before)?, since(totals, totals_before)?)?, lasted))
    }

    /// A recorder of the endpoint's sources that the standing one lacks.
    fn start_own(&self, endpoint: &Endpoint) -> Result<Option<StackRecorder>, Error> {
        start(&self.sources, endpoint.offers.iter().filter(|offer| !has_totals(offer)))
    }

    fn present(&self, endpoint: &Endpoint) -> Result<Profile, Error> {
        let own = self.start_own(endpoint)?.map(StackRecorder::stop).transpose()?;
        join(own, totals(self.standing.as_ref(), endpoint)?)
    }
}
