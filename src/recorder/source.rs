//! What a recorder can register: a kind, a kind with options, or a source that records by itself.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::AnySource;
use crate::buffer::CollectedSample;
use crate::collect::{Filter, Interpret, LevelSet, ReadMode, Record, Store, Subscriber, WhyUnseen};
use crate::os::Thread;
use crate::profile::FrameRule;
use crate::record::StackInternals;
use crate::{DynKind, Error, Kind, Labels, Sampling, Stack, Timeline};

/// Something that a recorder can [`register`](crate::Builder::register).
///
/// A source names the kinds that it records, and is told when a recorder starts, takes a profile
/// and stops. Several recorders may run at once, each with its own value of the source, and each
/// sees all that is recorded in a kind. So a source that runs a sampler should run only one for the
/// process; [`expert`](crate::expert) has the parts for that.
///
/// A panic in a hook fails `start`, and later becomes a warning in the profile.
///
/// ```
/// use stack_recorder::expert::Draft;
/// use stack_recorder::{Kind, Source, Stack, StackRecorder, Subscription, Unit};
///
/// static BACKLOG: Kind<1> = Kind::new("backlog", [("backlog", Unit::Count)]);
///
/// /// Puts the length of a queue in each profile.
/// struct Backlog(Vec<&'static str>);
///
/// impl Source for Backlog {
///     fn subscriptions(&self) -> Vec<Subscription> {
///         vec![Subscription::new(&BACKLOG)]
///     }
///
///     fn before_profile(&mut self, draft: &mut Draft<'_>) {
///         draft.add(&BACKLOG, &Stack::capture(), [self.0.len() as i64]);
///     }
/// }
///
/// let recorder = StackRecorder::builder().register(Backlog(vec!["a", "b"])).start()?;
/// assert_eq!(recorder.stop()?.total("backlog"), Some(2));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
pub trait Source: Send + 'static {
    /// The kinds to turn on.
    fn subscriptions(&self) -> Vec<Subscription>;

    /// Called before this recorder receives anything. Values that the source has kept back, and that
    /// belong to recorders already running, should be recorded now.
    fn before_start(&mut self) {}

    /// Called once the kinds are on.
    ///
    /// # Errors
    /// An error fails the recorder's `start`. The sources that had started are stopped again.
    fn start(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Called before each profile, the last included. What is recorded here is in that profile.
    fn before_profile(&mut self, _draft: &mut Draft<'_>) {}

    /// Called before each flush of this recorder's [trace](crate::Builder::trace_file), usually on
    /// the trace's thread, and before each dump of its flight recorder. Values that the source has kept back should be recorded now.
    fn before_flush(&mut self) {}

    /// Called once if `start` succeeded, while the kinds are still on. What is recorded here is in
    /// the last profile.
    fn stop(&mut self) {}
}

impl<const N: usize> Source for &'static Kind<N> {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(*self)]
    }
}

impl Source for &'static DynKind {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(*self)]
    }
}

impl Source for Subscription {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![self.clone()]
    }
}

/// A kind, and how one recorder wants it: sampled, interpreted, filtered, and shown on a timeline.
#[derive(Clone)]
#[must_use = "a subscription does nothing until a recorder registers it"]
pub struct Subscription {
    pub(crate) kind: &'static DynKind,
    pub(super) sampling: Sampling,
    pub(super) interpreter: Option<Interpret>,
    pub(super) filter: Option<Filter>,
    pub(crate) timeline: Timeline,
    pub(super) frame_rules: Vec<FrameRule>,
    pub(super) why_unseen: Option<WhyUnseen>,
    pub(super) companion: Option<fn() -> Box<dyn AnySource>>,
    pub(super) peak_of: Option<&'static DynKind>,
    pub(super) only_beside: Option<&'static DynKind>,
    pub(super) labels_durations: bool,
}

impl Subscription {
    /// A subscription to every event of the kind, as it was recorded.
    pub fn new(kind: impl Into<&'static DynKind>) -> Self {
        Self {
            kind: kind.into(),
            sampling: Sampling::ALL,
            interpreter: None,
            frame_rules: Vec::new(),
            why_unseen: None,
            companion: None,
            filter: None,
            peak_of: None,
            only_beside: None,
            labels_durations: false,
            timeline: Timeline::default(),
        }
    }

    /// The kind that is subscribed to.
    pub fn kind(&self) -> &'static DynKind {
        self.kind
    }

    /// Has each recorder of this subscription also run the source that `make` gives, which has no kinds.
    pub(crate) fn with_companion(mut self, make: fn() -> Box<dyn AnySource>) -> Self {
        self.companion = Some(make);
        self
    }

    /// Leaves the kind out of each profile for which `why` gives a warning.
    pub(crate) fn unless_unseen(mut self, why: WhyUnseen) -> Self {
        self.why_unseen = Some(why);
        self
    }

    /// Leaves the kind out of a recorder that does not have `other` too.
    pub(crate) fn only_beside(self, other: &'static DynKind) -> Self {
        Self { only_beside: Some(other), ..self }
    }

    /// Whether each of the kind's [timed scopes](Kind::time), and each event that
    /// [lasted](crate::Event::lasting), gets the label `duration`: all of its nanoseconds, rounded down
    /// as [`Latency`](crate::Latency) rounds. `stackrec slow` then gives their percentiles, for which
    /// the kind's first value must count them. It does not by default.
    pub fn duration_labels(self, add: bool) -> Self {
        Self { labels_durations: add, ..self }
    }

    /// Keeps only some events. While several recorders have the kind on, all get the finest rate
    /// that any of them asked for.
    pub fn sampling(mut self, sampling: Sampling) -> Self {
        self.sampling = sampling;
        self
    }

    /// Fills the kind with what `watched` held when the total of its second value was largest. A
    /// process can watch only one kind, and both kinds must have two values.
    pub(crate) fn peak_of(self, watched: &'static Kind<2>) -> Self {
        Self { peak_of: Some(watched.into()), ..self }
    }

    /// Declares how the kind's samples appear in a trace and in the Firefox Profiler.
    ///
    /// ```
    /// use stack_recorder::{Kind, StackRecorder, Subscription, Timeline, Unit};
    ///
    /// static PHASES: Kind<1> = Kind::new("phases", [("phases", Unit::Count)]);
    ///
    /// // Each record is an instant on its thread, titled with its label `phase`.
    /// let timeline = Timeline::default().markers().title_label("phase");
    /// let phases = Subscription::new(&PHASES).timeline(timeline.clone());
    /// let profile = StackRecorder::builder().register(phases).start()?.stop()?;
    /// assert_eq!(profile.timeline("phases"), &timeline);
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    pub fn timeline(mut self, timeline: Timeline) -> Self {
        self.timeline = timeline;
        self
    }

    /// Passes each record through a closure, which can read its [`Payload`](crate::Payload) and
    /// decide what it adds to the profile. Held values do not pass through it.
    ///
    /// The closure has a thread of its own, and may allocate and lock. If it panics, or falls too far
    /// behind, the records concerned are added as they were recorded, with a warning. A profile
    /// waits for it for up to two seconds.
    ///
    /// ```
    /// use stack_recorder::{Kind, StackRecorder, Subscription, Unit};
    ///
    /// static QUERIES: Kind<1> = Kind::new("queries", [("queries", Unit::Count)]);
    ///
    /// let by_statement = Subscription::new(&QUERIES).interpreter(|record| match record.payload() {
    ///     Some::<&[u8]>(b"PING") | None => record.discard(),
    ///     Some(sql) => record.push_frame(&String::from_utf8_lossy(sql)),
    /// });
    /// let recorder = StackRecorder::builder().register(by_statement).start()?;
    /// for sql in ["SELECT 1", "PING"] {
    ///     if let Some(event) = QUERIES.sample([1]) {
    ///         event.record_with(&sql.as_bytes());
    ///     }
    /// }
    /// assert_eq!(recorder.stop()?.total("queries"), Some(1));
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    pub fn interpreter(mut self, interpret: impl FnMut(&mut Record<'_>) + Send + 'static) -> Self {
        self.interpreter = Some(Arc::new(Mutex::new(interpret)));
        self
    }

    /// Keeps only the samples whose thread and labels the closure accepts, for this recorder alone.
    /// A sample must pass every filter that is given.
    ///
    /// The collector waits for the closure, so it must be quick, and must not call a recorder.
    pub fn filter(
        mut self,
        accept: impl Fn(&Thread, &Labels) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.filter = Some(match self.filter {
            Some(first) => {
                Arc::new(move |thread, labels| first(thread, labels) && accept(thread, labels))
            }
            None => Arc::new(accept),
        });
        self
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Subscription");
        fields
            .field("kind", &self.kind.name())
            .field("sampling", &self.sampling)
            .finish_non_exhaustive()
    }
}

/// The profile that is about to be taken. A [`Source`] adds values and warnings through this.
pub struct Draft<'a> {
    pub(super) subscriber: &'a Subscriber,
    pub(super) mode: ReadMode,
    pub(super) levels: Store,
    pub(super) warnings: Vec<String>,
}

impl Draft<'_> {
    /// Adds values to this profile and to no other. It is for a current level, such as the length
    /// of a queue, rather than for events. The kind must be registered. In a trace the values stand
    /// until the next profile, as held values do.
    pub fn add<const N: usize>(&mut self, kind: &'static Kind<N>, stack: &Stack, values: [i64; N]) {
        let sample = CollectedSample::at(stack.site(), kind.into(), &values);
        self.subscriber.add_level(LevelSet::Drafted, Some(&mut self.levels), &sample);
    }

    /// Adds values to this profile, and to no other profile or trace. It is for a
    /// [snapshot](Self::is_snapshot)'s estimate of values that will be recorded later.
    pub fn preview<const N: usize>(
        &mut self,
        kind: &'static Kind<N>,
        stack: &Stack,
        values: [i64; N],
    ) {
        let sample = CollectedSample::at(stack.site(), kind.into(), &values);
        self.subscriber.add_to(&mut self.levels, &sample);
    }

    /// Whether the profile is a [`snapshot`](crate::StackRecorder::snapshot), whose values will all
    /// be in the next profile again.
    pub fn is_snapshot(&self) -> bool {
        self.mode == ReadMode::Snapshot
    }

    /// Whether the recorder is stopping or the process is exiting, so that no value can be left for
    /// a later profile.
    pub fn is_last(&self) -> bool {
        self.mode == ReadMode::Stop
    }

    /// Adds a line to the profile's [warnings](crate::Profile::warnings).
    pub fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }
}

impl fmt::Debug for Draft<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Draft").field("warnings", &self.warnings).finish_non_exhaustive()
    }
}
