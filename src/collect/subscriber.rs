//! One recorder as the engine sees it: the kinds that it wants, and the filters, interpreters and
//! store that their samples go through.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use stack_recorder_core::engine::OPERATIONS;

use super::depth::cut_to_depth;
use super::filer::Filer;
use super::interpreter::{Interpreter, Record};
use super::peak::{HighestPeak, PeakSubscription};
use super::store::{DataLoss, Store};
use super::{LevelSet, TraceSink};
use crate::buffer::holds::HoldReport;
use crate::buffer::{CAPTURES, CollectedSample};
use crate::kind::{DynKind, KindInternals, Loss, RecordDetail};
use crate::os::{self, Thread, lock};
use crate::panic::catch_panic;
use crate::sampling::Rate;
use crate::symbols::generated;
use crate::{Error, Labels};

/// How long a profile waits for interpreters that are behind.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(crate) type Filter = Arc<dyn Fn(&Thread, &Labels) -> bool + Send + Sync>;
pub(crate) type Interpret = Arc<Mutex<dyn FnMut(&mut Record<'_>) + Send>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub depth: usize,
    pub memory_limit: usize,
    pub thread_labels: bool,
    /// The most raw samples that one profile keeps.
    pub raw_samples: usize,
}

/// What a recorder wants of one kind.
pub(crate) struct KindSubscription {
    pub kind: &'static DynKind,
    pub rate: Rate,
    /// Whether its timed records get the label `duration`.
    pub labels_durations: bool,
    filter: Option<Filter>,
    interpreter: Option<Interpreter>,
}

impl KindSubscription {
    pub(super) fn is_interpreted(&self) -> bool {
        self.interpreter.is_some()
    }
}

pub(crate) struct Subscriber {
    pub settings: Settings,
    /// One *feed* for each kind that the recorder has registered.
    pub feeds: Vec<KindSubscription>,
    pub store: Arc<Mutex<Store>>,
    pub(super) peak: Option<PeakSubscription>,
    pub(super) filer: Filer,
    /// The recorder's trace and flight recorder, if it has either.
    sink: Option<Arc<dyn TraceSink>>,
}

impl Subscriber {
    pub fn new(settings: Settings, sink: Option<Arc<dyn TraceSink>>) -> Self {
        let mut store = Store::new(settings);
        store.sink.clone_from(&sink);
        let (store, filer) = (Arc::new(Mutex::new(store)), Filer::default());
        Self { settings, feeds: Vec::new(), store, peak: None, filer, sink }
    }

    /// Subscribes to a kind, and starts the thread of its interpreter if it has one.
    pub fn add_feed(
        &mut self,
        (kind, rate): (&'static DynKind, Rate),
        labels_durations: bool,
        filter: Option<Filter>,
        interpret: Option<Interpret>,
    ) -> Result<(), Error> {
        let start = |interpret| Interpreter::start(interpret, self.store.clone(), &self.settings);
        let interpreter = interpret.map(start).transpose()?;
        self.filer.has_operations |= kind.is((&OPERATIONS).into());
        let mut store = lock(&self.store);
        store.has_interpreter |= interpreter.is_some();
        store.has_pending |= labels_durations || self.filer.has_operations;
        self.feeds.push(KindSubscription { kind, rate, labels_durations, filter, interpreter });
        Ok(())
    }

    /// Shows the peak of the first kind's holds as the second kind, which needs a feed. A trace's peak
    /// starts from `in_trace`.
    pub fn add_peak(
        &mut self,
        kinds: (&'static DynKind, &'static DynKind),
        in_trace: &HighestPeak,
    ) {
        let in_trace = self.sink.as_ref().map(|_| in_trace.clone());
        self.peak = Some(PeakSubscription::new(kinds, self.settings, in_trace));
        lock(&self.store).has_peak = true;
    }

    pub(super) fn sink(&self) -> Option<&dyn TraceSink> {
        self.sink.as_deref()
    }

    pub(super) fn feed(&self, kind: &DynKind) -> Option<&KindSubscription> {
        self.feeds.iter().find(|feed| feed.kind.is(kind))
    }

    pub(super) fn wants(&self, kind: &DynKind) -> Option<(Rate, RecordDetail)> {
        let feed = self.feed(kind)?;
        let has_timeline = self.sink.as_ref().is_some_and(|sink| sink.has_times());
        let detail = match feed.interpreter {
            _ if self.settings.raw_samples > 0 || has_timeline => RecordDetail::Moment,
            Some(_) => RecordDetail::Record,
            None => RecordDetail::None,
        };
        Some((feed.rate, detail))
    }

    /// The subscription to the sample's kind, if there is one and its filter accepts the sample.
    fn accept(&self, sample: &CollectedSample<'_>) -> Option<&KindSubscription> {
        let feed = self.feed(sample.kind)?;
        // A value that has lost its thread may be one that the filter wants.
        let Some(filter) = feed.filter.as_ref().filter(|_| sample.thread != Thread::UNKNOWN) else {
            return Some(feed);
        };
        let labels = crate::labels::labels_from_words(sample.labels.to_vec());
        let wanted = catch_panic(|| filter(&sample.thread, &labels));
        if wanted.is_err() {
            lock(&self.store).count(sample.kind, DataLoss::FilterPanicked, 1);
        }
        wanted.unwrap_or(true).then_some(feed)
    }

    /// Calls `then` if the recorder wants the sample, with the labels that it has at this moment.
    pub(super) fn if_accepted(
        &self,
        sample: &CollectedSample<'_>,
        then: impl FnOnce(&CollectedSample<'_>),
    ) {
        self.as_of(os::now, sample, |sample| {
            if self.accept(sample).is_some() {
                with_code_versions(sample, then);
            }
        });
    }

    pub fn add(&self, sample: &CollectedSample<'_>) {
        with_code_versions(sample, |sample| {
            match sample.cell.is_none() && sample.filing.is_none() {
                true => self.add_filed(sample, false),
                false => self.add_unfiled(sample),
            }
        });
    }

    /// Adds a sample that has all its labels. `is_traced` says that the trace has had it already.
    #[inline]
    pub(super) fn add_filed(&self, sample: &CollectedSample<'_>, is_traced: bool) {
        match self.accept(sample).map(|feed| &feed.interpreter) {
            Some(Some(interpreter)) if sample.individual.is_some() => interpreter.push(sample),
            Some(_) if is_traced => lock(&self.store).add_traced(sample),
            Some(_) => lock(&self.store).add(sample),
            None => {}
        }
    }

    /// Adds a sample to one profile, and not to the trace.
    pub fn add_to(&self, profile: &mut Store, sample: &CollectedSample<'_>) {
        self.if_accepted(sample, |sample| profile.add(sample));
    }

    /// Adds a sample to the trace, and to no profile.
    pub(super) fn add_to_trace(&self, sample: &CollectedSample<'_>) {
        if let Some(sink) = &self.sink {
            let depth = self.settings.depth;
            self.if_accepted(sample, |sample| cut_to_depth(sample, depth, |it| sink.add(it)));
        }
    }

    /// Adds a *level*, a value that describes the present state, to the set's next state in the
    /// trace and to the one profile that shows it.
    pub fn add_level(
        &self,
        set: LevelSet,
        profile: Option<&mut Store>,
        sample: &CollectedSample<'_>,
    ) {
        self.if_accepted(sample, |sample| {
            profile.into_iter().for_each(|store| store.add(sample));
            self.sink.iter().for_each(|sink| sink.add_level(set, sample));
        });
    }

    /// Adds one item of the report on what is held to the trace's next state, and to the profile if
    /// one is being taken.
    pub(super) fn add_held(&self, profile: Option<&mut Store>, level: HoldReport<'_>) {
        match level {
            HoldReport::Held(sample) => self.add_level(LevelSet::Held, profile, &sample),
            HoldReport::Loss(kind, loss, count) if count > 0 && self.feed(kind).is_some() => {
                let loss = DataLoss::Held(loss);
                profile.into_iter().for_each(|store| store.count_own(kind, loss, count));
                self.sink.iter().for_each(|sink| sink.count_held(kind, loss, count));
            }
            HoldReport::Loss(..) => {}
        }
    }

    /// Says that the set's next state is complete.
    pub fn end_levels(&self, set: LevelSet, time: u64) {
        self.sink.iter().for_each(|sink| sink.end_levels(set, time));
    }

    /// Adds the values that lost their stacks while recording, and the counts of each kind of loss.
    pub(super) fn add_losses(
        &self,
        kind: &'static DynKind,
        values: &[i64],
        counts: [u64; Loss::ALL.len()],
    ) {
        let detail = match self.wants(kind) {
            Some((_, detail)) => detail,
            // Nobody subscribes to the kind of `Stack::capture`, but its losses concern everyone.
            None if kind.is(&CAPTURES) => RecordDetail::None,
            None => return,
        };
        let mut store = lock(&self.store);
        if values.iter().any(|&value| value != 0) {
            store.add(&CollectedSample::at(None, kind, values));
        }
        for (loss, count) in Loss::ALL.into_iter().zip(counts) {
            // If this recorder wants no details, then details that were lost were another
            // recorder's.
            if detail > RecordDetail::None || !matches!(loss, Loss::Detail | Loss::CutPayload) {
                store.count(kind, DataLoss::Recording(loss), count);
            }
        }
    }

    /// Waits up to `MAX_WAIT` for the interpreters to finish what they have been given. If this is
    /// the `last` profile, they are then stopped, and what is left is added uninterpreted.
    pub fn settle(&self, last: bool) {
        self.wait_for_interpreters(|feed, behind| match &feed.interpreter {
            Some(interpreter) if last => interpreter.stop(),
            _ => lock(&self.store).count_own(feed.kind, DataLoss::Deferred, behind),
        });
    }

    /// Waits up to `MAX_WAIT` for the interpreters, and tells `then` how many records each has
    /// left.
    pub fn wait_for_interpreters(&self, mut then: impl FnMut(&KindSubscription, u64)) {
        let deadline = Instant::now() + MAX_WAIT;
        for feed in &self.feeds {
            if let Some(interpreter) = &feed.interpreter {
                then(feed, interpreter.wait(deadline));
            }
        }
    }
}

/// Calls `then` with the sample, whose generated frames now say which code their addresses held. A sum
/// or a level has no time, and gets the code that is there now.
#[inline]
fn with_code_versions(sample: &CollectedSample<'_>, then: impl FnOnce(&CollectedSample<'_>)) {
    let time = sample.individual.and_then(|it| it.moment).map(|moment| moment.end);
    match generated::with_versions(sample.frames, time) {
        Some(frames) => then(&CollectedSample { frames: &frames, ..*sample }),
        None => then(sample),
    }
}
