//! The threads that record and encode. A dispatcher owns the always-on recorder, and starts a
//! thread for each request.
//!
//! The *always-on* recorder runs for as long as the service, and has the sources that are served as
//! totals, such as the heap. The others, such as `cpu`, run *on demand*, in a recorder that lasts
//! for one request.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use futures_channel::oneshot;
use http::StatusCode;

use super::endpoint::Endpoint;
use super::render;
use super::response::{self, ErrorResponse, Response};
use super::route::{Format, ProfileRequest};
use crate::background::channel::{Receiver, RecvTimeoutError, Sender, channel};
use crate::expert::OwnThread;
use crate::profile::SampleType;
use crate::serve::sources::{Coverage, NamedSource, Sources};
use crate::{Error, ErrorKind, Profile, StackRecorder};

/// The most requests that are served at once. Two scrapers may each ask for five profiles at the
/// same moment, and this leaves room for people too.
const MAX_REQUESTS: usize = 16;

/// The handle of the dispatcher. Dropping it never waits: the channel is disconnected, and the
/// threads end by themselves.
pub(super) struct Workers {
    jobs: Sender<Job>,
    active_requests: Arc<AtomicUsize>,
    #[cfg_attr(not(feature = "http-server"), expect(dead_code, reason = "only a server joins it"))]
    thread: OwnThread,
    /// The process that has the threads. A forked child does not.
    process: u32,
}

struct Job {
    request: ProfileRequest,
    response_sender: oneshot::Sender<Response>,
    /// Nothing is sent on this channel. It is disconnected when the client hangs up, which drops
    /// the response's future.
    client_gone: Receiver<()>,
    slot: Slot,
}

/// Counts a request towards [`MAX_REQUESTS`] until it is dropped.
struct Slot(Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

struct Recorders {
    sources: Sources,
    /// Records the sources of `Coverage::Totals`, if there are any.
    always_on: Option<StackRecorder>,
}

impl Workers {
    pub fn start(sources: Sources) -> Result<Self, Error> {
        // The endpoint `all` merges the kinds of two recorders into one profile. Adding them all to
        // a profile here makes a clash of names fail at the start, rather than at that request.
        let mut together = Profile::builder();
        for kind in sources.entries().iter().flat_map(|entry| &entry.kinds) {
            let sample_types = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
            together.add_kind(kind.name(), sample_types)?;
        }
        let always_on = start_recorder(&sources, sources.entries().iter().filter(has_totals))?;
        let (jobs, queue) = channel();
        // Starting a thread and stopping a recorder both block, so the dispatcher does them rather
        // than the executor.
        let dispatch = move || Recorders { sources, always_on }.dispatch(queue);
        let thread = OwnThread::spawn("stackrec-pprof", dispatch)?;
        Ok(Self { jobs, active_requests: Arc::default(), thread, process: std::process::id() })
    }

    /// Queues a request. Dropping the returned future ends its recording.
    pub fn submit(
        &self,
        request: ProfileRequest,
    ) -> Result<impl Future<Output = Response> + use<>, ErrorResponse> {
        if self.process != std::process::id() {
            let why = "this service belongs to the parent process: make a new one after fork";
            return Err(ErrorResponse::new(StatusCode::INTERNAL_SERVER_ERROR, why));
        }
        let (others, slot) =
            (self.active_requests.fetch_add(1, Relaxed), Slot(self.active_requests.clone()));
        if others >= MAX_REQUESTS {
            let why = format!("{MAX_REQUESTS} profiles are being made already: try again later");
            return Err(ErrorResponse::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let ((response_sender, response_receiver), (client_present, client_gone)) =
            (oneshot::channel(), channel::<()>());
        self.jobs.send(Job { request, response_sender, client_gone, slot });
        Ok(async move {
            let response = response_receiver.await;
            drop(client_present);
            let why = "this request's thread failed: the process may be at its limit on threads";
            response.unwrap_or_else(|_| {
                ErrorResponse::new(StatusCode::INTERNAL_SERVER_ERROR, why).into()
            })
        })
    }

    /// Waits until the recorders have stopped and the threads have ended.
    #[cfg(feature = "http-server")]
    pub fn join(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

/// Starts a recorder of these sources, if there are any. It does not symbolize: that is done last,
/// so that it costs nothing for samples that are filtered or subtracted away.
fn start_recorder<'a>(
    sources: &Sources,
    entries: impl Iterator<Item = &'a NamedSource>,
) -> Result<Option<StackRecorder>, Error> {
    let names: Vec<_> = entries.map(|entry| entry.name).collect();
    (!names.is_empty())
        .then(|| sources.builder(&names, Default::default())?.symbolize(false).start())
        .transpose()
}

fn has_totals(entry: &&NamedSource) -> bool {
    entry.coverage == Coverage::Totals
}

/// A snapshot of `recorder`, with only the always-on sample types that the endpoint shows.
fn totals(recorder: Option<&StackRecorder>, endpoint: &Endpoint) -> Result<Option<Profile>, Error> {
    let sample_types = endpoint.always_on_sample_types();
    let recorder = recorder.filter(|_| !sample_types.is_empty());
    recorder.map(|recorder| recorder.snapshot()?.keep_sample_types(&sample_types)).transpose()
}

/// What has changed since `then`. The heap's peak is no running total, so it stays as it is `now`.
fn change(now: &Profile, then: &Profile) -> Result<Profile, Error> {
    let names = now.sample_types().iter().map(SampleType::name);
    let (peaks, sums): (Vec<_>, Vec<_>) =
        names.partition(|name| ["peak_objects", "peak_space"].contains(name));
    if peaks.is_empty() || sums.is_empty() {
        return now.subtract(then);
    }
    merge(Some(now.keep_sample_types(&sums)?.subtract(then)?), Some(now.keep_sample_types(&peaks)?))
}

fn merge(first: Option<Profile>, second: Option<Profile>) -> Result<Profile, Error> {
    match (first, second) {
        (Some(mut first), Some(second)) => first.merge(&second).map(|()| first),
        (first, second) => Ok(first.or(second).unwrap_or_default()),
    }
}

impl Recorders {
    /// The body of the dispatcher.
    fn dispatch(self, queue: Receiver<Job>) {
        let (recorders, mut threads) = (Arc::new(self), Vec::new());
        while let Some(job) = queue.recv() {
            // A thread holds `is_running` until it is done, so that its handle can be dropped then.
            let (recorders, is_running) = (recorders.clone(), Arc::new(()));
            threads.retain(|(alive, _)| std::sync::Weak::strong_count(alive) > 0);
            let alive = Arc::downgrade(&is_running);
            let run = move || {
                recorders.run(job);
                drop((recorders, is_running));
            };
            // If the thread cannot start, the job is dropped, which gives its client an error.
            threads.extend(OwnThread::spawn("stackrec-reply", run).map(|thread| (alive, thread)));
        }
        threads.into_iter().for_each(|(_, thread)| drop(thread.join()));
    }

    fn run(&self, Job { request, response_sender, client_gone, slot }: Job) {
        let response = self.respond(&request, &client_gone);
        drop(slot);
        let _ = response_sender
            .send(response.unwrap_or_else(|error| ErrorResponse::from(error).into()));
    }

    fn respond(
        &self,
        request: &ProfileRequest,
        client_gone: &Receiver<()>,
    ) -> Result<Response, Error> {
        let endpoint = &request.endpoint;
        if (endpoint.coverage(), request.duration, request.format)
            == (Coverage::Snapshot, None, Format::Text)
        {
            return Ok(response::text(self.sources.thread_dump()?));
        }
        let began = SystemTime::now();
        let (mut profile, duration) = match request.duration {
            Some(time) => self.record_interval(endpoint, time, client_gone)?,
            // Parca takes a profile with a duration for a delta, so totals must have none.
            None => (self.current_profile(endpoint)?, Duration::ZERO),
        };
        profile.symbolize();
        render::profile(&endpoint.to_go_profile(profile, began, duration)?, request)
    }

    /// Records for `time`. Returns the change over that interval, and the interval's real length.
    fn record_interval(
        &self,
        endpoint: &Endpoint,
        time: Duration,
        client_gone: &Receiver<()>,
    ) -> Result<(Profile, Duration), Error> {
        // An endpoint such as `threads` shows a state and not a sum, so its change needs a first
        // snapshot to subtract.
        let (on_demand, began) = (self.start_on_demand(endpoint)?, Instant::now());
        let on_demand_before =
            on_demand.as_ref().filter(|_| endpoint.coverage() == Coverage::Snapshot);
        let on_demand_before = on_demand_before.map(StackRecorder::snapshot).transpose()?;
        // This is a new recorder, because the always-on one may be too full by now to take new
        // stacks and labels.
        let fresh_totals =
            start_recorder(&self.sources, endpoint.entries.iter().filter(has_totals))?;
        let totals_before = totals(fresh_totals.as_ref(), endpoint)?;
        if client_gone.recv_timeout(time.saturating_sub(began.elapsed()))
            != Err(RecvTimeoutError::Timeout)
        {
            return Err(Error::new("the client hung up").with_kind(ErrorKind::Io));
        }
        let duration = began.elapsed();
        let on_demand = on_demand.map(StackRecorder::stop).transpose()?;
        let totals = totals(fresh_totals.as_ref(), endpoint)?;
        let since = |now: Option<Profile>, then: Option<Profile>| match (now, then) {
            (Some(now), Some(then)) => change(&now, &then).map(Some),
            (now, _) => Ok(now),
        };
        Ok((merge(since(on_demand, on_demand_before)?, since(totals, totals_before)?)?, duration))
    }

    /// Starts a recorder of those of the endpoint's sources that are not always on.
    fn start_on_demand(&self, endpoint: &Endpoint) -> Result<Option<StackRecorder>, Error> {
        start_recorder(&self.sources, endpoint.entries.iter().filter(|entry| !has_totals(entry)))
    }

    /// The totals so far, and a snapshot of sources such as `Threads`.
    fn current_profile(&self, endpoint: &Endpoint) -> Result<Profile, Error> {
        let on_demand = self.start_on_demand(endpoint)?.map(StackRecorder::stop).transpose()?;
        merge(on_demand, totals(self.always_on.as_ref(), endpoint)?)
    }
}
