//! Makes the profile that a request asks for.
//!
//! The *always-on* recorder runs for as long as the service, and has the sources that are served as
//! totals, such as the heap. The others, such as `cpu`, run *on demand*, in a recorder that lasts for one
//! request. If the service has `latency`, every recorder has it, so that all samples have their operations.

use std::time::{Duration, Instant, SystemTime};

use stack_recorder_profile::internal::latency::{OWN, RUNNING};

use super::endpoint::Endpoint;
use super::render;
use super::response::{self, Response};
use super::route::{Format, ProfileRequest};
use crate::background::channel::{Receiver, RecvTimeoutError};
use crate::expert::BuiltIn;
use crate::profile::SampleType;
use crate::profile::SlowerThan;
use crate::serve::sources::{Coverage, NamedSource, Sources};
use crate::source::Findable;
use crate::{Error, ErrorKind, Profile, StackRecorder};

/// The sample types from which the percentiles of operations are told.
const OPERATION_TYPES: [&str; 2] = ["operations", "latency"];

/// Sample types that are no running totals, and so are never subtracted.
const EXTREMES: [&str; 3] = ["peak_objects", "peak_space", "slowest"];

pub(super) struct Recorders {
    sources: Sources,
    /// Records the sources of `Coverage::Totals`, if there are any.
    always_on: Option<StackRecorder>,
    _findable: Option<Findable>,
}

/// Starts a recorder of these sources, if there are any. It does not symbolize: that is done last,
/// so that it costs nothing for samples that are filtered or subtracted away.
fn start_recorder<'a>(
    sources: &Sources,
    entries: impl Iterator<Item = &'a NamedSource>,
) -> Result<Option<StackRecorder>, Error> {
    let mut names: Vec<_> = entries.map(|entry| entry.name).collect();
    if names.is_empty() {
        return Ok(None);
    }
    let latency = sources.built_in(BuiltIn::Latency).map(|entry| entry.name);
    names.extend(latency.filter(|latency| !names.contains(latency)));
    sources.builder(&names, Default::default())?.symbolize(false).start().map(Some)
}

fn has_totals(entry: &&NamedSource) -> bool {
    entry.coverage == Coverage::Totals
}

/// Keeps those of the sample types that the profile was recorded with.
fn keep(profile: &Profile, mut names: Vec<&str>) -> Result<Profile, Error> {
    // `Latency` has this one only beside `Contention`.
    names.retain(|&name| name != "blocked_by" || profile.total(name).is_some());
    profile.keep_sample_types(&names)
}

/// What has changed since `then`. The `wanted` sample types are kept even if they have no totals.
fn change(now: &Profile, then: &Profile, wanted: &[&str]) -> Result<Profile, Error> {
    // An operation that was running then counts whole, under the labels that it has now.
    let count = then.sample_type_index(OPERATION_TYPES[0]).ok();
    let then = &then.filter(|sample| {
        count.is_none_or(|at| sample.values()[at] == 0)
            || sample.label(OWN.outcome) != Some(RUNNING.into())
    });
    let is_unseen =
        |name: &&str| now.total(name).is_none() && now.keep_sample_types(&[name]).is_ok();
    let unseen = wanted.iter().copied().filter(is_unseen);
    let names = now.sample_types().iter().map(SampleType::name).chain(unseen);
    let (extremes, sums): (Vec<_>, Vec<_>) = names.partition(|name| EXTREMES.contains(name));
    if extremes.is_empty() || sums.is_empty() {
        return now.subtract(then);
    }
    merge(
        Some(now.keep_sample_types(&sums)?.subtract(then)?),
        Some(now.keep_sample_types(&extremes)?),
    )
}

fn merge(first: Option<Profile>, second: Option<Profile>) -> Result<Profile, Error> {
    match (first, second) {
        (Some(mut first), Some(second)) => first.merge(&second).map(|()| first),
        (first, second) => Ok(first.or(second).unwrap_or_default()),
    }
}

impl Recorders {
    pub fn start(sources: Sources) -> Result<Self, Error> {
        // The endpoint `all` merges the kinds of two recorders into one profile. Adding them all to
        // a profile here makes a clash of names fail at the start, rather than at that request.
        let mut together = Profile::builder();
        for kind in sources.entries().iter().flat_map(|entry| &entry.kinds) {
            let sample_types = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
            together.add_kind(kind.name(), sample_types)?;
        }
        let always_on = start_recorder(&sources, sources.entries().iter().filter(has_totals))?;
        Ok(Self { always_on, _findable: sources.keep_tasks_findable()?, sources })
    }

    pub fn respond(
        &self,
        request: &ProfileRequest,
        client_gone: &Receiver<()>,
    ) -> Result<Response, Error> {
        let endpoint = &request.endpoint;
        let is_plain_text =
            (request.duration, request.format, request.slower_than) == (None, Format::Text, None);
        match &endpoint.entries[..] {
            [only] if is_plain_text && only.coverage == Coverage::Snapshot => {
                let is_tasks = only.name == BuiltIn::Tasks.name();
                let text =
                    if is_tasks { self.sources.task_dump() } else { self.sources.thread_dump() };
                return text.map(response::text);
            }
            _ => {}
        }
        let began = SystemTime::now();
        let ([on_demand, totals], duration) = match request.duration {
            Some(time) => self.record_interval(endpoint, time, client_gone)?,
            // Parca takes a profile with a duration for a delta, so totals must have none.
            None => (self.current_profiles(endpoint)?, Duration::ZERO),
        };
        let select = |limit: Option<SlowerThan>| {
            let part = |profile: &Option<Profile>, are_totals: bool| {
                let Some(profile) = profile else { return Ok(None) };
                let slow = limit.map(|limit| profile.slower_than(limit)).transpose()?;
                let names = endpoint.sample_types(|entry| has_totals(entry) == are_totals);
                keep(slow.as_ref().unwrap_or(profile), names).map(Some)
            };
            merge(part(&on_demand, false)?, part(&totals, true)?)
        };
        let limit = request.slower_than.filter(|_| !endpoint.is_slow_report());
        let mut profile = select(limit)?;
        // A page says what share of all the samples the slow ones are.
        let whole = (limit.is_some() && request.format == Format::Flame).then(|| select(None));
        drop((on_demand, totals));
        profile.symbolize();
        if endpoint.is_slow_report() {
            return render::slow_report(&profile, request);
        }
        let as_go = |profile| endpoint.to_go_profile(profile, began, duration);
        let whole = whole.map(|whole| as_go(whole?)).transpose()?;
        render::profile(&as_go(profile)?, whole.as_ref(), request)
    }

    /// Records for `time`. Returns the change over that interval in the on-demand sources and in the
    /// others, and the interval's real length.
    fn record_interval(
        &self,
        endpoint: &Endpoint,
        time: Duration,
        client_gone: &Receiver<()>,
    ) -> Result<([Option<Profile>; 2], Duration), Error> {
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
        let totals_before = self.totals(fresh_totals.as_ref(), endpoint)?;
        if client_gone.recv_timeout(time.saturating_sub(began.elapsed()))
            != Err(RecvTimeoutError::Timeout)
        {
            return Err(Error::new("the client hung up").with_kind(ErrorKind::Io));
        }
        let duration = began.elapsed();
        let on_demand = on_demand.map(StackRecorder::stop).transpose()?;
        let totals = self.totals(fresh_totals.as_ref(), endpoint)?;
        let since = |now: Option<Profile>, then: Option<Profile>| match (now, then) {
            (Some(now), Some(then)) => {
                change(&now, &then, &endpoint.sample_types(|_| true)).map(Some)
            }
            (now, _) => Ok(now),
        };
        Ok(([since(on_demand, on_demand_before)?, since(totals, totals_before)?], duration))
    }

    /// Starts a recorder of those of the endpoint's sources that are not always on.
    fn start_on_demand(&self, endpoint: &Endpoint) -> Result<Option<StackRecorder>, Error> {
        start_recorder(&self.sources, endpoint.entries.iter().filter(|entry| !has_totals(entry)))
    }

    /// A snapshot of sources such as `Threads`, and the totals so far.
    fn current_profiles(&self, endpoint: &Endpoint) -> Result<[Option<Profile>; 2], Error> {
        let on_demand = self.start_on_demand(endpoint)?.map(StackRecorder::stop).transpose()?;
        Ok([on_demand, self.totals(self.always_on.as_ref(), endpoint)?])
    }

    /// A snapshot of `recorder`, with only the always-on sample types that the request needs.
    fn totals(
        &self,
        recorder: Option<&StackRecorder>,
        endpoint: &Endpoint,
    ) -> Result<Option<Profile>, Error> {
        let mut names = endpoint.sample_types(has_totals);
        let Some(recorder) = recorder.filter(|_| !names.is_empty()) else { return Ok(None) };
        names.extend(self.sources.built_in(BuiltIn::Latency).iter().flat_map(|_| OPERATION_TYPES));
        keep(&recorder.snapshot()?, names).map(Some)
    }
}
