//! [`StackRecorder`]: a subscription to the process's engine, from which profiles are taken.
//! Nothing in this module may run in a signal handler or an allocator.

mod builder;
mod flight;
mod frame_rules;
mod handover;
mod outlet;
pub(crate) mod output_file;
mod source;
mod trace;

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use stack_recorder_profile::internal::withhold_kinds;

pub(crate) use builder::AnySource;
pub use builder::Builder;
pub use handover::Handover;
pub use outlet::Outlet;
pub use source::{Draft, Source, Subscription};

use crate::background::ProfilerScope;
use crate::collect::exit::AtExit;
use crate::collect::{Engine, LevelSet, ReadMode, Store, Subscriber, Unseen, WhyUnseen, export};
use crate::flight::Flight;
use crate::os::{self, Process, lock};
use crate::panic::catch_panic;
use crate::profile::{KindId, ProfileBuilder};
use crate::stream::Stream;
use crate::symbols::{NameCache, OpenFiles, own_frames};
use crate::{DynKind, Error, ErrorKind, Profile};

/// Gathers what is recorded in the kinds that it has registered, and gives it as profiles.
///
/// Every value recorded while it runs is in exactly one of its [`take`](Self::take)s or its
/// [`stop`](Self::stop). Several recorders may run at once, and each sees everything. Dropping one
/// stops it.
///
/// A forked child inherits no recording: its kinds are off until it starts a recorder of its own.
///
/// ```
/// use stack_recorder::{Kind, StackRecorder, Unit};
///
/// static RETRIES: Kind<1> = Kind::new("retries", [("retries", Unit::Count)]);
///
/// let recorder = StackRecorder::builder().register(&RETRIES).start()?;
/// RETRIES.record([3]);
/// assert_eq!(recorder.take()?.total("retries"), Some(3));
/// RETRIES.record([1]);
/// assert_eq!(recorder.stop()?.total("retries"), Some(1));
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[must_use = "recording stops as soon as this is dropped"]
pub struct StackRecorder {
    /// `None` once the recorder has stopped.
    running: Option<Arc<Running>>,
    /// Writes the end of the trace, if the process exits without stopping the recorder.
    at_exit: Option<AtExit>,
    process: Process,
    /// Whether profiles are symbolized. `Running::symbolize` is the trace's setting, which
    /// `leave_names_to_caller` does not change.
    symbolize: bool,
}

/// A recorder's kinds, each with its number in the recorder's profiles.
type Kinds = Vec<(&'static DynKind, KindId)>;

/// The state of a recorder that has not stopped. The exit handler shares it.
struct Running {
    subscriber: Arc<Subscriber>,
    /// Held while a profile's values are gathered, so that two profiles never interleave.
    sources: Arc<Mutex<Sources>>,
    stream: Option<Stream>,
    flight: OnceLock<Flight>,
    /// A profile with the kinds and no samples, from which each profile starts.
    empty: ProfileBuilder,
    kinds: Kinds,
    /// An entry for each of `kinds`.
    why_unseen: Vec<Option<WhyUnseen>>,
    symbolize: bool,
    /// Keeps the files of the program and its libraries open, so that even the last profile can be
    /// symbolized after they were deleted.
    _files: Arc<OpenFiles>,
    _generated: crate::symbols::generated::Hold,
    /// Keeps the names of one profile for the next.
    _names: Arc<NameCache>,
}

#[derive(Default)]
struct Sources {
    started: Vec<Box<dyn Source>>,
    /// The first panic of a `before_flush` hook since the last profile, for the next one's
    /// warnings.
    flush_failure: Option<String>,
    is_stopped: bool,
}

impl Sources {
    fn before_flush(&mut self) {
        for source in &mut self.started {
            if let Err(error) = run_hook(|| source.before_flush()) {
                self.flush_failure.get_or_insert_with(|| error.to_string());
            }
        }
    }
}

/// The values for one profile, before they are exported and symbolized.
struct Gathered {
    /// The sums of what was recorded.
    accumulated: Store,
    /// What is held at this moment, and what the sources added to this profile alone.
    levels: Store,
    warnings: Vec<String>,
    unseen: Unseen,
    end: u64,
}

impl StackRecorder {
    /// What has accumulated since the start or the last [`take`](Self::take), which goes on
    /// accumulating.
    ///
    /// # Errors
    /// In a child that inherited the recorder through `fork`. Other trouble never costs the
    /// profile, and is in its [warnings](Profile::warnings).
    pub fn snapshot(&self) -> Result<Profile, Error> {
        self.running()?.profile(ReadMode::Snapshot, self.symbolize)
    }

    /// What has accumulated, which then starts again from nothing. Its memory is given back.
    ///
    /// # Errors
    /// As for [`snapshot`](Self::snapshot).
    pub fn take(&self) -> Result<Profile, Error> {
        self.running()?.profile(ReadMode::Take, self.symbolize)
    }

    /// Stops, and gives what has accumulated. After the last recorder stops, the library has no
    /// thread left, and each of its kinds is back to costing one load.
    ///
    /// # Errors
    /// As for [`snapshot`](Self::snapshot).
    pub fn stop(mut self) -> Result<Profile, Error> {
        let _profiler = ProfilerScope::enter();
        let profile = self.running()?.profile(ReadMode::Stop, self.symbolize);
        self.running = None;
        profile
    }

    /// Turns off the symbolizing of profiles. If it was on, returns the function that symbolizes
    /// one, for a caller that cannot always wait for that work.
    pub(crate) fn leave_names_to_caller(&mut self) -> Option<fn(&mut Profile)> {
        std::mem::take(&mut self.symbolize).then_some(|profile| {
            own_frames::take_back_from_viewers(profile);
            profile.symbolize();
            own_frames::leave_to_viewers(profile);
        })
    }

    fn running(&self) -> Result<&Running, Error> {
        self.running.as_deref().filter(|_| self.process == Process::current()).ok_or_else(|| {
            Error::new("this recorder belongs to the parent process: start a new one after fork")
                .with_kind(ErrorKind::Unsupported)
        })
    }
}

impl Running {
    fn gather(&self, mode: ReadMode) -> Gathered {
        // A dump takes the lock on the sources, so the last one must be over before that is taken.
        let flight = self.flight.get();
        flight.filter(|_| mode == ReadMode::Stop).inspect(|flight| flight.stop());
        let mut gathered = self.gather_from(&mut lock(&self.sources), mode, mode);
        gathered.warnings.extend(flight.and_then(Flight::take_warning));
        gathered
    }

    /// Runs the sources' hooks and collects the values for a profile. The sources are told that the
    /// mode is `announced`. That differs from `mode` only at exit, where they must record all
    /// that they have kept back although the recorder goes on running.
    fn gather_from(&self, sources: &mut Sources, mode: ReadMode, announced: ReadMode) -> Gathered {
        let subscriber = &self.subscriber;
        let Sources { started: sources, flush_failure, is_stopped } = sources;
        let warnings = Vec::from_iter(flush_failure.take());
        let levels = Store::new(subscriber.settings);
        let mut draft = Draft { subscriber, mode: announced, levels, warnings };
        for source in sources.iter_mut() {
            let failure = run_hook(|| source.before_profile(&mut draft)).err();
            draft.warnings.extend(failure.map(|error| error.to_string()));
        }
        if mode == ReadMode::Stop {
            let failures =
                sources.iter_mut().rev().filter_map(|source| run_hook(|| source.stop()).err());
            draft.warnings.extend(failures.map(|error| error.to_string()));
            *is_stopped = true;
        }
        let Draft { mut levels, mut warnings, .. } = draft;
        subscriber.end_levels(LevelSet::Drafted, os::now());
        let end = Engine::read(subscriber, mode, &mut levels);
        subscriber.settle(mode == ReadMode::Stop);
        let mut store = lock(&subscriber.store);
        let accumulated = if mode == ReadMode::Snapshot { store.clone() } else { store.take(end) };
        drop(store);
        if let Some(stream) = &self.stream {
            stream.add_warnings(&warnings);
            warnings.extend(match mode {
                ReadMode::Stop => stream.finish(end, self.symbolize),
                _ => stream.warnings(),
            });
        }
        let unseen = Unseen::now(&self.why_unseen);
        if mode == ReadMode::Stop {
            // Only now, so that a source can keep something up for as long as its kinds are on.
            sources.clear();
        }
        Gathered { accumulated, levels, warnings, unseen, end }
    }

    fn profile(&self, mode: ReadMode, symbolize: bool) -> Result<Profile, Error> {
        let _profiler = ProfilerScope::enter();
        let Gathered { accumulated, levels, warnings, unseen, end } = self.gather(mode);
        let mut builder = self.empty.clone();
        export(&mut builder, &self.kinds, (&accumulated, &levels), end)?;
        drop((accumulated, levels));
        for warning in unseen.warnings.into_iter().chain(warnings) {
            builder.add_warning(warning);
        }
        let mut profile = builder.build();
        let unseen = Vec::from_iter(unseen.kinds.iter().map(|&at| self.kinds[at].0.name()));
        withhold_kinds(&mut profile, &unseen);
        crate::symbols::add_names(&mut profile, symbolize);
        own_frames::leave_to_viewers(&mut profile);
        Ok(profile)
    }
}

impl Drop for StackRecorder {
    fn drop(&mut self) {
        let _profiler = ProfilerScope::enter();
        let (running, at_exit) = (self.running.take(), self.at_exit.take());
        if self.process != Process::current() {
            // This is a forked child. The parent's threads do not exist here, so they cannot be
            // joined, and they may have held any of the recorder's locks at the fork.
            std::mem::forget((running, at_exit));
        } else if let Some(running) = running {
            running.gather(ReadMode::Stop);
        }
    }
}

impl fmt::Debug for StackRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds =
            self.running.iter().flat_map(|running| &running.kinds).map(|(kind, _)| kind.name());
        f.debug_struct("StackRecorder").field("kinds", &kinds.collect::<Vec<_>>()).finish()
    }
}

/// Runs one of a source's hooks, and turns a panic into an error.
fn run_hook<R>(hook: impl FnOnce() -> R) -> Result<R, Error> {
    catch_panic(hook).map_err(|message| Error::new(format!("a source panicked: {message}")))
}
