//! The profiles that a service has, and how each is made to look like Go's.

use std::time::{Duration, SystemTime};

use crate::serve::Sources;
use crate::serve::recast::{BLOCK_SAMPLE_TYPES, period_type, recast};
use crate::serve::sources::{Nature, Offer};
use crate::{Error, Profile};

/// A built-in source's endpoints: the path, the source, the view, and what the index says.
const BUILT_IN: &[(&str, &str, View, &str)] = &[
    ("profile", "cpu", View::Whole, "Where threads use the processor"),
    ("cpu", "cpu", View::Whole, "The same, under its kind's name"),
    ("wall", "wall", View::Whole, "Where threads spend their time, running or blocked"),
    ("await", "await", View::Whole, "Where tracked futures wait"),
    ("threads", "threads", View::Whole, "Where each thread is now"),
    ("goroutine", "threads", View::Goroutines, "The same, under the name that scrapers ask for"),
    ("heap", "heap", View::Showing("inuse_space"), "Who holds the memory"),
    ("allocs", "heap", View::Showing("alloc_space"), "Who allocated, freed or not"),
    ("mutex", "contention", View::Holders, "Who held a lock while others waited"),
    ("block", "contention", View::Waiters, "Who waited for a lock"),
    ("contention", "contention", View::Whole, "Both sides of each wait for a lock"),
];

#[derive(Clone, Copy)]
enum View {
    Whole,
    /// With this default sample type.
    Showing(&'static str),
    Holders,
    Waiters,
    Goroutines,
}

pub(super) struct Endpoint {
    pub name: &'static str,
    pub offers: Vec<Offer>,
    pub about: String,
    view: View,
}

impl Endpoint {
    /// In the order of the index page. Where two have one name, the first counts.
    pub fn all(sources: &Sources) -> Vec<Self> {
        let built_in = BUILT_IN.iter().filter_map(|&(name, source, view, about)| {
            let offer = sources.find(source).ok().filter(|offer| offer.is_built_in)?;
            // A kind of the application's own keeps its name.
            (name == source || sources.find(name).is_err()).then(|| Self {
                name,
                offers: vec![offer.clone()],
                about: about.into(),
                view,
            })
        });
        let own = sources.offers().iter().filter(|offer| !offer.is_built_in).map(|offer| {
            let about = Vec::from_iter(offer.sample_types()).join(", ");
            Self { name: offer.name, offers: vec![offer.clone()], about, view: View::Whole }
        });
        let (offers, about) = (sources.offers().into(), "Every kind in one file".into());
        let all = Self { name: "all", offers, about, view: View::Whole };
        built_in.chain(own).chain([all]).filter(|endpoint| !endpoint.offers.is_empty()).collect()
    }

    /// `Interval` if any of its sources has nothing to show unless it records for a while.
    pub fn nature(&self) -> Nature {
        self.offers.iter().map(|offer| offer.nature).max().unwrap_or(Nature::Totals)
    }

    /// What it takes from the standing recorder.
    pub fn standing_sample_types(&self) -> Vec<&'static str> {
        let standing = self.offers.iter().filter(|offer| offer.nature == Nature::Totals);
        match self.view {
            View::Holders => vec!["contentions", "delay"],
            View::Waiters => vec!["waits", "wait"],
            _ => standing.flat_map(Offer::sample_types).collect(),
        }
    }

    /// Gives a profile the names and the header that Go's would have.
    pub fn dress(
        &self,
        profile: Profile,
        began: SystemTime,
        lasted: Duration,
    ) -> Result<Profile, Error> {
        let renamed = |kind| {
            recast(&profile, kind, profile.samples(), |sample| sample.labels().collect())
                .map(|builder| builder.build())
        };
        let profile = match self.view {
            View::Waiters => renamed(("lock_wait", &BLOCK_SAMPLE_TYPES))?,
            View::Goroutines => renamed(("threads", &[("goroutine", "count")]))?,
            _ => profile,
        };
        let shown = match self.view {
            View::Showing(name) => Some(profile.sample_type_index(name)?),
            _ => profile.default_sample_type_index(),
        };
        let shown = shown.map(|at| profile.sample_types()[at].clone());
        let mut builder = profile.into_builder();
        builder.set_start_time(began).set_duration(lasted);
        if let Some(shown) = shown {
            let (name, unit) = period_type(shown.name(), shown.unit());
            builder.set_default_sample_type(shown.name()).set_period(name, unit, 1);
        }
        Ok(builder.build())
    }
}
