//! Each recorder's peak: the highest among the peaks of the *periods* in its interval.
//!
//! [`crate::buffer::holds::peak`] finds the peak of each period. Periods are compared by the totals of
//! the whole process, and the earlier of two equal ones wins, as it does inside a period. So it makes
//! no difference where a snapshot, a flush or another recorder has divided the time.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::{DataLoss, LevelSet, Settings, Store, Subscriber, SumKey};
use crate::buffer::holds::peak::{self, PeriodPeak, WEIGHT};
use crate::buffer::holds::{self, HoldLoss, HoldReport};
use crate::buffer::{CollectedSample, budget};
use crate::kind::{DynKind, KindInternals};
use crate::os::lock;
use crate::profile::saturate;

/// What one recorder accepts of the holds at one moment, under the kind that shows its peak.
pub(super) struct HeldSet {
    holds: Store,
    /// The sum of the weights in `holds`.
    total: i128,
}

struct Peak {
    /// The sum of the weights in the whole process, whatever the recorder accepts.
    process_total: i128,
    held: Arc<HeldSet>,
}

/// The highest peak so far.
#[derive(Clone, Default)]
pub(crate) struct HighestPeak(Arc<Mutex<Option<Peak>>>);

impl fmt::Debug for HighestPeak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HighestPeak").finish_non_exhaustive()
    }
}

/// A recorder's subscription to the peak of a kind.
pub(crate) struct PeakSubscription {
    /// The kind whose holds are watched.
    pub(super) watched: &'static DynKind,
    /// The kind under which they are shown.
    shown_as: &'static DynKind,
    settings: Settings,
    /// Since the last `take`.
    in_interval: HighestPeak,
    /// Since the trace began, if there is one. A `Handover` passes it on to the next trace.
    in_trace: Option<HighestPeak>,
}

impl PeakSubscription {
    pub fn new(
        (watched, shown_as): (&'static DynKind, &'static DynKind),
        settings: Settings,
        in_trace: Option<HighestPeak>,
    ) -> Self {
        let settings = Settings {
            memory_limit: budget::limit_for_share(budget::peak_share(settings.memory_limit)),
            thread_labels: settings.thread_labels || in_trace.is_some(),
            raw_samples: 0,
            ..settings
        };
        Self { watched, shown_as, settings, in_interval: HighestPeak::default(), in_trace }
    }

    pub(super) fn empty_set(&self) -> HeldSet {
        HeldSet { holds: Store::new(self.settings), total: 0 }
    }

    /// Adds an item of a report on the holds to `set`, if the item concerns the peak.
    pub(super) fn add(&self, subscriber: &Subscriber, set: &mut HeldSet, item: &HoldReport<'_>) {
        match *item {
            HoldReport::Held(sample) if sample.kind.is(self.watched) => {
                let sample = CollectedSample { kind: self.shown_as, ..sample };
                subscriber.if_accepted(&sample, |sample| {
                    set.holds.add(sample);
                    set.total += i128::from(sample.values[WEIGHT]);
                });
            }
            // Untracked holds are counted since the kind was turned on, so its own warning covers them.
            HoldReport::Loss(kind, loss @ (HoldLoss::Labels | HoldLoss::Stack), count)
                if kind.is(self.watched) =>
            {
                set.holds.count_own(self.shown_as, DataLoss::Held(loss), count);
            }
            _ => {}
        }
    }

    /// Takes the period's peak for the interval and for the trace, where it is the highest so far.
    fn offer(&self, subscriber: &Subscriber, period: &PeriodPeak) {
        let (total, mut copy) = (period.total(), None);
        for highest in self.in_trace.iter().chain([&self.in_interval]) {
            let mut highest = lock(&highest.0);
            if highest.as_ref().is_none_or(|peak| peak.process_total < total) {
                // The old peak's memory is given back before the new one takes any.
                *highest = None;
                let copy = copy.get_or_insert_with(|| {
                    let mut set = self.empty_set();
                    period.report(&mut |item| self.add(subscriber, &mut set, &item));
                    Arc::new(set)
                });
                *highest = Some(Peak { process_total: total, held: copy.clone() });
            }
        }
    }

    /// Adds the peaks to the profile, if one is being taken, and to the trace's next state.
    ///
    /// `present` is shown instead of a peak that is no higher, so that a peak is never below what is
    /// held beside it. Otherwise a filter could make it so, as could holds that move between tallies
    /// while the present is read.
    pub(super) fn show(
        &self,
        subscriber: &Subscriber,
        present: HeldSet,
        profile: Option<&mut Store>,
    ) {
        let present = Arc::new(present);
        let shown = |highest: &HighestPeak| match &*lock(&highest.0) {
            Some(Peak { held, .. }) if held.total > present.total => held.clone(),
            _ => present.clone(),
        };
        if let Some(profile) = profile {
            let set = shown(&self.in_interval);
            set.for_each(|sample| profile.add(sample));
            profile.count_as(&set.holds);
        }
        if let Some((sink, highest)) = subscriber.sink().zip(self.in_trace.as_ref()) {
            let set = shown(highest);
            set.for_each(|sample| sink.add_level(LevelSet::Held, sample));
            set.holds
                .losses()
                .for_each(|(loss, count)| sink.count_held(self.shown_as, loss, count));
        }
    }

    /// Forgets the interval's peak, after a `take`.
    pub(super) fn begin_interval(&self) {
        *lock(&self.in_interval.0) = None;
    }
}

impl HeldSet {
    fn for_each(&self, mut visit: impl FnMut(&CollectedSample<'_>)) {
        self.holds.sums.for_each(|&SumKey { kind, frames, labels, thread }, sums| {
            let values = &[0, 1].map(|at| saturate(sums[at]));
            visit(&CollectedSample {
                frames,
                thread,
                labels,
                ..CollectedSample::at(None, kind, values)
            });
        });
    }
}

/// The engine's side of the watch on a kind's peak.
#[derive(Default)]
pub(super) struct PeakWatch {
    watched: Option<&'static DynKind>,
    /// How many tallies the last period's peak had.
    last_len: usize,
}

impl PeakWatch {
    /// Starts or stops the watch, as the subscribers want.
    pub fn update(&mut self, subscribers: &[Arc<Subscriber>]) {
        let wanted =
            subscribers.iter().find_map(|subscriber| Some(subscriber.peak.as_ref()?.watched));
        match (std::mem::replace(&mut self.watched, wanted), wanted) {
            (None, Some(kind)) => peak::watch(kind),
            (Some(_), None) => peak::stop_watching(),
            _ => {}
        }
    }

    /// Ends the period, and offers its peak to the subscribers.
    pub fn end_period(&mut self, subscribers: &[Arc<Subscriber>]) {
        let Some(period) = self.watched.map(holds::end_peak_period) else { return };
        self.last_len = period.len();
        for subscriber in subscribers {
            subscriber.peak.iter().for_each(|own| own.offer(subscriber, &period));
        }
    }

    /// Ends the period if it keeps many tallies, most of which may be of threads or labels that are
    /// long gone. The time for that is in proportion to the work that made those tallies.
    pub fn poll(&mut self, subscribers: &[Arc<Subscriber>]) {
        /// This many tallies and their stacks take some tens of kilobytes.
        const FEW: usize = 64;

        if peak::kept_tallies() > 2 * self.last_len + FEW {
            self.end_period(subscribers);
        }
    }
}
