//! The profiles that a service has, and how each is made to look like Go's.

use std::time::{Duration, SystemTime};

use crate::expert::BuiltIn;
use crate::serve::sample_types::{BLOCK_SAMPLE_TYPES, Renaming, period_type};
use crate::serve::sources::{Coverage, NamedSource, Sources};
use crate::{Error, Profile};

/// The endpoints of the built-in sources. Each has a path, a source's name, a view, and its
/// description on the index page.
const BUILT_IN: &[(&str, &str, View, &str)] = &[
    ("profile", "cpu", View::Whole, "Where threads use the processor"),
    ("cpu", "cpu", View::Whole, "The same, under its kind's name"),
    ("wall", "wall", View::Whole, "Where threads spend their time, running or blocked"),
    ("await", "await", View::Whole, "Where tracked futures wait"),
    ("threads", "threads", View::Whole, "Where each thread is now"),
    ("goroutine", "threads", View::Goroutines, "The same, under the name that scrapers ask for"),
    ("heap", "heap", View::DefaultingTo("inuse_space"), "Who holds the memory"),
    ("allocs", "heap", View::DefaultingTo("alloc_space"), "Who allocated, freed or not"),
    ("mutex", "contention", View::Holders, "Who held a lock while others waited"),
    ("block", "contention", View::Waiters, "Who waited for a lock"),
    ("tasks", "tasks", View::Whole, "Where each tracked task waits now"),
    ("latency", "latency", View::Whole, "How many operations there were, and how long they took"),
    ("contention", "contention", View::Whole, "Both sides of each wait for a lock"),
];

/// What an endpoint shows of its sources' profile.
#[derive(Clone, Copy)]
enum View {
    /// Every sample type.
    Whole,
    /// Every sample type, with this one, which is in bytes, as the default.
    DefaultingTo(&'static str),
    /// The lock holders' side of contention, which is Go's `mutex` profile.
    Holders,
    /// The waiters' side of contention, renamed to match Go's `block` profile.
    Waiters,
    /// The threads, renamed to match Go's `goroutine` profile.
    Goroutines,
    /// What `stackrec slow` prints.
    SlowReport,
}

pub(super) struct Endpoint {
    pub name: &'static str,
    pub entries: Vec<NamedSource>,
    pub description: String,
    view: View,
}

impl Endpoint {
    /// Every endpoint, in the order of the index page. If two have one name, requests get the
    /// first.
    pub fn all(sources: &Sources) -> Vec<Self> {
        let built_in = BUILT_IN.iter().filter_map(|&(name, source, view, description)| {
            let entry = sources.find(source).ok().filter(|entry| entry.is_built_in)?;
            // If the application has a kind named like an alias, such as `profile`, its kind gets
            // the path.
            (name == source || sources.find(name).is_err()).then(|| Self {
                name,
                entries: vec![entry.clone()],
                description: description.into(),
                view,
            })
        });
        // The application's own kinds, which each get an endpoint under their name.
        let own = sources.entries().iter().filter(|entry| !entry.is_built_in).map(|entry| {
            let description = Vec::from_iter(entry.sample_types()).join(", ");
            Self { name: entry.name, entries: vec![entry.clone()], description, view: View::Whole }
        });
        let (entries, description) = (sources.entries().into(), "Every kind in one file".into());
        let all = Self { name: "all", entries, description, view: View::Whole };
        let slow = sources.built_in(BuiltIn::Latency).map(|_| {
            let entries =
                sources.entries().iter().filter(|entry| entry.coverage != Coverage::Snapshot);
            let description = "Why the slow operations were slow".into();
            Self {
                name: "slow",
                entries: entries.cloned().collect(),
                description,
                view: View::SlowReport,
            }
        });
        built_in
            .chain(own)
            .chain(slow)
            .chain([all])
            .filter(|endpoint| !endpoint.entries.is_empty())
            .collect()
    }

    /// The time that the profile covers if a request names none: the greatest [`Coverage`] among
    /// the endpoint's sources.
    pub fn coverage(&self) -> Coverage {
        self.entries.iter().map(|entry| entry.coverage).max().unwrap_or(Coverage::Totals)
    }

    /// The sample types that this endpoint shows, of the sources that `is_wanted` accepts.
    pub fn sample_types(&self, is_wanted: impl Fn(&&NamedSource) -> bool) -> Vec<&'static str> {
        let all = self.entries.iter().filter(is_wanted).flat_map(NamedSource::sample_types);
        let is_shown = |name: &&str| match self.view {
            View::Holders => ["contentions", "delay"].contains(name),
            View::Waiters => ["waits", "wait"].contains(name),
            _ => true,
        };
        all.filter(is_shown).collect()
    }

    /// Whether it answers with a [`SlowReport`](crate::format::SlowReport), in place of a profile.
    pub fn is_slow_report(&self) -> bool {
        matches!(self.view, View::SlowReport)
    }

    /// Gives a profile the names and the header that Go's would have.
    pub fn to_go_profile(
        &self,
        profile: Profile,
        start: SystemTime,
        duration: Duration,
    ) -> Result<Profile, Error> {
        let renamed = |kind| {
            Renaming::of_all(kind)
                .copy(&profile, profile.samples(), |sample| sample.labels().collect())
                .map(|builder| builder.build())
        };
        let profile = match self.view {
            View::Waiters => renamed(("lock_wait", &BLOCK_SAMPLE_TYPES))?,
            View::Goroutines => renamed(("threads", &[("goroutine", "count")]))?,
            _ => profile,
        };
        let own_default = profile.default_sample_type_index();
        let own_default = own_default.map(|at| profile.sample_types()[at].clone());
        let default_type = match self.view {
            // The header is the same if the heap is unseen, and so has no totals.
            View::DefaultingTo(name) => Some((name, "bytes")),
            _ => own_default.as_ref().map(|of| (of.name(), of.unit())),
        };
        let mut builder = profile.into_builder();
        builder.set_start_time(start).set_duration(duration);
        if let Some((default_type, unit)) = default_type {
            let (name, unit) = period_type(default_type, unit);
            builder.set_default_sample_type(default_type).set_period(name, unit, 1);
        }
        Ok(builder.build())
    }
}
