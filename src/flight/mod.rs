//! The flight recorder: keeps a recorder's latest samples in memory, and writes them as a trace on
//! demand. Nothing here may run in a signal handler.
//!
//! | Module | Job |
//! |---|---|
//! | `ring` | Takes the samples as a trace would, and forgets the oldest |
//! | `dump` | Brings the ring up to date, and plays it into the writer of a trace |
//! | `triggers` | Notices slow operations and panics, and has a thread dump for them |
//! | `folder` | Names those dumps, and removes the oldest |
#![forbid(unsafe_code)]

mod dump;
mod folder;
mod ring;
mod triggers;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[cfg(any(feature = "control", feature = "http"))]
pub(crate) use dump::dump_latest;
use dump::{Collect, Dumper};
use folder::Folder;
pub(crate) use ring::Ring;
use stack_recorder_core::engine::OPERATIONS;
use triggers::Triggers;
pub(crate) use triggers::note_operation;

use crate::collect::Settings;
use crate::kind::KindInternals;
use crate::os::lock;
use crate::stream::Header;
use crate::{Error, ErrorKind};

/// Keeps the last seconds of a recorder's timeline in memory, and writes them as an ordinary trace when
/// something has gone wrong.
///
/// A dump is made by [`StackRecorder::dump`](crate::StackRecorder::dump), by `stackrec dump PID`, by a
/// request to `/debug/pprof/flight`, or by the triggers here. Those are served on a thread of their own.
///
/// ```
/// use stack_recorder::{Contention, FlightRecorder, Latency, StackRecorder};
/// use std::time::Duration;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let stalls = folder.path();
/// let flight = FlightRecorder::new(Duration::from_secs(10))
///     .folder(stalls)
///     .slower_than(Duration::from_millis(500))
///     .on_panic(true);
/// let builder = StackRecorder::builder().register(Latency::default()).register(Contention::default());
/// let recorder = builder.flight_recorder(flight).start()?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// The samples take at most 3/32 of the recorder's [`memory_limit`](crate::Builder::memory_limit). If
/// that holds less than was asked for, the dump is shorter and says so.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is given to a recorder's builder"]
pub struct FlightRecorder {
    window: Duration,
    folder: Option<PathBuf>,
    slower_than: Option<Duration>,
    on_panic: bool,
    min_interval: Duration,
    max_files: usize,
}

impl FlightRecorder {
    /// Keeps this much of the latest time, and has no triggers.
    pub fn new(window: Duration) -> Self {
        let min_interval = Duration::from_secs(60);
        Self {
            window,
            folder: None,
            slower_than: None,
            on_panic: false,
            min_interval,
            max_files: 10,
        }
    }

    /// Where the triggers' dumps go, under names such as `flight-20261231T235959.250Z-4242-slow.pftrace`.
    /// `start` creates the folder.
    pub fn folder(self, path: impl Into<PathBuf>) -> Self {
        Self { folder: Some(path.into()), ..self }
    }

    /// Dumps when an [`Operation`](crate::Operation) ends that took this long, or has gone on for a second
    /// longer still. The recorder must have [`Latency`](crate::Latency).
    pub fn slower_than(self, limit: Duration) -> Self {
        Self { slower_than: Some(limit), ..self }
    }

    /// Whether to dump when a thread panics. That adds a panic hook, which calls the one before it. If
    /// the panic ends the process, that waits for the dump for up to five seconds.
    pub fn on_panic(self, dump: bool) -> Self {
        Self { on_panic: dump, ..self }
    }

    /// The least time between two dumps for slow operations, and between two for panics; a minute by
    /// default.
    pub fn min_interval(self, interval: Duration) -> Self {
        Self { min_interval: interval, ..self }
    }

    /// How many dumps the folder keeps, those of other runs included; the ten newest by default.
    pub fn max_files(self, count: usize) -> Self {
        Self { max_files: count, ..self }
    }

    fn has_triggers(&self) -> bool {
        self.on_panic || self.slower_than.is_some()
    }

    /// Checks the settings, and makes the ring for a recorder whose trace would have this header.
    pub(crate) fn ring(&self, header: Header, settings: Settings) -> Result<Arc<Ring>, Error> {
        let has_operations = header.kinds.iter().any(|(kind, _)| kind.is((&OPERATIONS).into()));
        let problem = if self.window.is_zero() {
            "keeps no time: give it a window, such as 10 s"
        } else if self.has_triggers() && self.folder.is_none() {
            "has a trigger but nowhere to dump: give it a folder"
        } else if self.slower_than.is_some() && !has_operations {
            "has slower_than, but the recorder has no operations: register Latency"
        } else if self.max_files == 0 {
            "may keep no file: give max_files of 1 or more"
        } else {
            return Ok(Arc::new(Ring::new(self.window, header, settings)));
        };
        Err(Error::new(format!("the flight recorder {problem}")).with_kind(ErrorKind::InvalidInput))
    }
}

/// A flight recorder that runs.
pub(crate) struct Flight {
    dumper: Arc<Dumper>,
    triggers: Mutex<Option<Triggers>>,
}

impl Flight {
    pub fn start(
        settings: FlightRecorder,
        ring: Arc<Ring>,
        collect: Collect,
        symbolize: bool,
    ) -> Result<Self, Error> {
        let dumper = Dumper::new(ring, collect, symbolize);
        let folder = settings.folder.as_ref().filter(|_| settings.has_triggers());
        let folder = folder.map(|path| Folder::create(path, settings.max_files)).transpose()?;
        let triggers = folder.map(|folder| Triggers::start(&settings, dumper.clone(), folder));
        Ok(Self { dumper, triggers: Mutex::new(triggers.transpose()?) })
    }

    pub fn dump_to_file(&self, path: &Path) -> Result<(), Error> {
        self.dumper.dump_to_file(path, None)
    }

    /// Writes the dump that a trigger has asked for, if there is one, and ends the triggers.
    pub fn stop(&self) {
        drop(lock(&self.triggers).take());
    }

    /// Why a trigger's dump has failed since the last call, if one has.
    pub fn take_warning(&self) -> Option<String> {
        lock(&self.dumper.failure).take()
    }
}
