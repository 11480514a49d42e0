//! A recorder's settings, and the checks that they must pass before it starts.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::trace::{Output, command_line};
use super::{Kinds, Outlet, Running, Source, StackRecorder, Subscription, run_hook};
use crate::background::ProfilerScope;
use crate::buffer::MAX_DEPTH;
use crate::collect::{Engine, HighestPeak, Settings, Subscriber, both_sinks};
use crate::kind::KindInternals;
use crate::os::{Process, lock};
use crate::profile::ProfileBuilder;
use crate::stream::{Header, Stream, WrittenHolds};
use crate::symbols::{self, OpenFiles};
use crate::{Error, ErrorKind, FlightRecorder, Profile};

/// Sets up a [`StackRecorder`].
#[must_use = "nothing is recorded until `start` is called"]
pub struct Builder {
    pub(crate) sources: Vec<Box<dyn AnySource>>,
    pub(crate) settings: Settings,
    symbolize: bool,
    pub(crate) default_sample_type: Option<String>,
    pub(super) trace: Option<Output>,
    pub(super) flight: Option<FlightRecorder>,
    pub(super) flush_interval: Duration,
    pub(super) include_args: bool,
    pub(super) written_holds: WrittenHolds,
    pub(super) peak_in_trace: HighestPeak,
}

/// A source whose type can still be found out.
pub(crate) trait AnySource: Source + Any {}

impl<S: Source> AnySource for S {}

impl StackRecorder {
    /// A builder with nothing registered.
    pub fn builder() -> Builder {
        let settings =
            Settings { depth: 128, memory_limit: 256 << 20, thread_labels: false, raw_samples: 0 };
        Builder {
            sources: Vec::new(),
            settings,
            symbolize: true,
            default_sample_type: None,
            trace: None,
            flight: None,
            flush_interval: Duration::from_millis(200),
            include_args: false,
            written_holds: WrittenHolds::default(),
            peak_in_trace: HighestPeak::default(),
        }
    }
}

impl Builder {
    /// Adds a kind (`&KIND`), a [`Subscription`] to one, or any other [`Source`]. The profile's
    /// sample types are in the order of registration.
    pub fn register(mut self, source: impl Source) -> Self {
        self.sources.push(Box::new(source));
        self
    }

    /// The most frames that a stack keeps, from 1 to 1,024; 128 by default. Inlined calls do not
    /// count. A deeper stack keeps its leaf end, and ends in `[truncated]`.
    pub fn max_depth(mut self, frames: usize) -> Self {
        self.settings.depth = frames;
        self
    }

    /// The most memory to use for what is recorded, in bytes; 256 MiB by default. It is a ceiling:
    /// a typical stack takes under 1 KiB, and nothing is set aside in advance.
    ///
    /// At the limit a value loses its labels, and then its stack, and is added to `[lost]`. So
    /// totals stay right, and the profile's warnings say what happened.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.settings.memory_limit = bytes;
        self
    }

    /// Whether profiles, and the end of a trace, get function names, files and lines; they do by
    /// default. Without, they hold addresses and build IDs, for [`Profile::symbolize`], `stackrec`
    /// or `go tool pprof` to resolve later.
    pub fn symbolize(mut self, symbolize: bool) -> Self {
        self.symbolize = symbolize;
        self
    }

    /// Whether each sample gets the labels `thread_name` and `thread_id`; it does not by default.
    pub fn thread_labels(mut self, add: bool) -> Self {
        self.settings.thread_labels = add;
        self
    }

    /// Also keeps up to this many individual samples in each profile, with their time, thread,
    /// processor and payload, for [`Profile::raw_samples`]. Further samples still count in the
    /// sums, and a warning says how many there were.
    pub fn raw_samples(mut self, most: usize) -> Self {
        self.settings.raw_samples = most;
        self
    }

    /// The sample type that viewers show first. By default it is the last value of the first kind.
    pub fn default_sample_type(mut self, name: impl Into<String>) -> Self {
        self.default_sample_type = Some(name.into());
        self
    }

    /// Turns the kinds on, and starts the sources.
    ///
    /// # Errors
    /// If nothing is registered, a name is empty or used twice, a setting is out of range or at odds
    /// with a running recorder's, a source cannot start, or the trace's file cannot be created. Then
    /// nothing is left running.
    pub fn start(mut self) -> Result<StackRecorder, Error> {
        let _profiler = ProfilerScope::enter();
        symbols::install_host();
        self.check_settings()?;
        let subscriptions = self.subscriptions();
        self.sources.extend(subscriptions.iter().filter_map(|of| of.companion).map(|make| make()));
        let (mut empty, kinds) = empty_profile(&subscriptions)?;
        let default_sample_type = self.choose_default_sample_type(&empty, &kinds)?;
        empty.set_default_sample_type(default_sample_type);
        let frame_rules = super::frame_rules::of_recorder(&subscriptions);
        for rule in &frame_rules {
            empty.add_frame_rule(rule.clone());
        }

        let why_unseen = Vec::from_iter(subscriptions.iter().map(|of| of.why_unseen));
        let header = Header {
            kinds: subscriptions.iter().map(|of| (of.kind, of.timeline.clone())).collect(),
            why_unseen: why_unseen.clone(),
            default_sample_type: default_sample_type.into(),
            frame_rules,
            thread_labels: self.settings.thread_labels,
            command_line: Vec::new(),
            has_times: true,
        };
        let header = || Header { command_line: command_line(self.include_args), ..header.clone() };
        let stream = self.trace.as_ref().map(|output| {
            let header = Header { has_times: !matches!(output, Output::Sums(_)), ..header() };
            Stream::new(output.name(), header, self.written_holds.clone(), self.settings)
        });
        let ring =
            self.flight.as_ref().map(|flight| flight.ring(header(), self.settings)).transpose()?;
        let sinks = [stream.as_ref().map(Stream::sink), ring.clone().map(|ring| ring as _)];
        let mut subscriber = Subscriber::new(self.settings, both_sinks(sinks));
        for subscription in subscriptions {
            let Subscription { kind, sampling, interpreter, filter, .. } = subscription;
            if let Some(watched) = subscription.peak_of {
                subscriber.add_peak((watched, kind), &self.peak_in_trace);
            }
            let rate = sampling.rate(kind.name(), kind.width())?;
            subscriber.add_feed(
                (kind, rate),
                subscription.labels_durations,
                filter,
                interpreter,
            )?;
        }
        for source in &mut self.sources {
            run_hook(|| source.before_start())?;
        }
        let subscriber = Arc::new(subscriber);
        let generated = symbols::generated::Hold::new();
        Engine::subscribe(&subscriber)?;

        // If anything fails from here on, dropping `recorder` stops the sources and unsubscribes.
        let (process, symbolize, sources) = (Process::current(), self.symbolize, Arc::default());
        let running = Running {
            subscriber,
            sources,
            stream,
            flight: OnceLock::new(),
            empty,
            kinds,
            why_unseen,
            symbolize,
            _files: OpenFiles::hold(),
            _generated: generated,
            _names: symbols::hold_name_cache(),
        };
        let running = Arc::new(running);
        let mut recorder =
            StackRecorder { running: Some(running.clone()), at_exit: None, process, symbolize };
        for mut source in self.sources {
            Outlet::while_starting(&running.subscriber, || run_hook(|| source.start()))??;
            lock(&running.sources).started.push(source);
        }
        if let Some((settings, ring)) = self.flight.zip(ring) {
            running.start_flight(settings, ring)?;
        }
        // The trace is opened last, so that a start that fails leaves an older file as it was.
        if let Some(output) = self.trace {
            running.open_trace(output, self.flush_interval)?;
            recorder.at_exit = running.end_trace_at_exit();
        }
        Ok(recorder)
    }

    fn subscriptions(&self) -> Vec<Subscription> {
        let mut all = Vec::from_iter(self.sources.iter().flat_map(|source| source.subscriptions()));
        let kinds = Vec::from_iter(all.iter().map(Subscription::kind));
        all.retain(|of| of.only_beside.is_none_or(|other| kinds.iter().any(|kind| kind.is(other))));
        all
    }

    fn check_settings(&self) -> Result<(), Error> {
        let Settings { depth, memory_limit, .. } = self.settings;
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(invalid_setting(format!(
                "max_depth is {depth}: give from 1 to {MAX_DEPTH} frames"
            )));
        }
        if memory_limit == 0 {
            return Err(invalid_setting(
                "memory_limit is 0: give a number of bytes, such as 64 << 20",
            ));
        }
        if self.flush_interval < Duration::from_millis(1) {
            let interval = self.flush_interval;
            return Err(invalid_setting(format!(
                "flush_interval is {interval:?}: give at least 1 ms"
            )));
        }
        Ok(())
    }

    fn choose_default_sample_type(
        &self,
        empty: &ProfileBuilder,
        kinds: &Kinds,
    ) -> Result<&str, Error> {
        let Some((first, _)) = kinds.first().and_then(|(kind, _)| kind.sample_types().last())
        else {
            return Err(invalid_setting(
                "the recorder has no kinds: register a kind or a source before start",
            ));
        };
        let default = self.default_sample_type.as_deref().unwrap_or(first);
        empty.clone().build().sample_type_index(default)?;
        Ok(default)
    }
}

/// Checks the kinds, and returns the profile without samples that each profile starts from.
fn empty_profile(subscriptions: &[Subscription]) -> Result<(ProfileBuilder, Kinds), Error> {
    let mut empty = Profile::builder();
    let mut kinds = Kinds::new();
    for &Subscription { kind, ref timeline, .. } in subscriptions {
        let name = kind.name();
        if name.is_empty() {
            return Err(invalid_setting("a kind has an empty name: name it"));
        }
        if let Some((other, _)) = kinds.iter().find(|(other, _)| other.name() == name) {
            return Err(invalid_setting(match other.is(kind) {
                true => format!("kind {name:?} is registered twice: register it once"),
                false => format!("two kinds are named {name:?}: rename one"),
            }));
        }
        let sample_types = kind.sample_types().iter().map(|(name, unit)| (*name, unit.name()));
        let id = empty.add_kind(name, sample_types)?;
        empty.set_timeline(id, timeline.clone());
        kinds.push((kind, id));
    }
    Ok((empty, kinds))
}

fn invalid_setting(message: impl Into<String>) -> Error {
    Error::new(message).with_kind(ErrorKind::InvalidInput)
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
