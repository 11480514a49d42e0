//! [`from_env`]: a recorder that the environment turns on, and whose file is written however the
//! process ends. `docs/environment.md` is the manual. Only `signals` runs in a signal handler.
//!
//! | Module | Job |
//! |---|---|
//! | `variables` | Reads and checks the environment |
//! | `sources` | Registers the sources that are listed |
//! | `recording` | Holds the recorder, and stops it once: when the guard drops, or as an exit task |
//! | `profile_file` | Writes the profile, first without names and then with them |
//! | `signals` | Runs the exit tasks before `SIGTERM`, `SIGINT` or `SIGABRT` ends the process |
//! | `panic_hook` | Runs them before a panic aborts |

pub(crate) mod panic_hook;
mod profile_file;
mod recording;
#[cfg_attr(unix, path = "signals/mod.rs")]
#[cfg_attr(not(unix), path = "signals/unsupported.rs")]
mod signals;
mod sources;
mod variables;

use std::fmt;

use crate::background::ProfilerScope;
use crate::collect::exit;
use crate::os::Process;
use crate::{Builder, Error, StackRecorder};
use recording::Recording;
use signals::Signals;
use variables::Variables;

/// Records the sources that `STACK_RECORDER` lists, and writes them to a file at the end. While that
/// variable is unset or empty, this does nothing at all.
///
/// ```no_run
/// fn main() -> Result<(), stack_recorder::Error> {
///     let _profiler = stack_recorder::from_env()?;
///     // The program runs.
///     Ok(())
/// }
/// ```
///
/// | Variable | Value |
/// |---|---|
/// | `STACK_RECORDER` | Some of `wall,cpu,threads,await,contention,heap,latency,tasks`, or `all` |
/// | `STACK_RECORDER_OUTPUT` | The file, whose extension gives its format, or a folder. It is `PROGRAM.pb.gz` by default. |
/// | `STACK_RECORDER_REBIND` | `0` leaves the program's imports as they are |
///
/// The file is written when the [`Profiler`] drops, at [`process::exit`](std::process::exit), when a
/// panic or `abort` ends the process, and on a `SIGTERM` or `SIGINT` that the program does not handle.
/// The exit status stays the program's.
///
/// No file is overwritten. An older `app.pb.gz` is renamed to `app.old1.pb.gz`. If another recorder
/// is using the name, as a parent process may be, this one writes `app.pid4711.pb.gz`.
///
/// [`Builder::start_from_env`] adds kinds and settings of your own.
///
/// # Errors
/// If a variable is wrong, the file cannot be created, or a source cannot start.
pub fn from_env() -> Result<Profiler, Error> {
    StackRecorder::builder().start_from_env()
}

/// # The environment
impl Builder {
    /// As [`from_env`], with this builder's settings.
    ///
    /// Your own kinds and sources are recorded whenever `STACK_RECORDER` lists anything, which may be
    /// just the name of one of them. A built-in source is recorded only if it is listed, so
    /// registering one here only gives its settings.
    ///
    /// ```no_run
    /// use stack_recorder::{Heap, Kind, StackRecorder, Unit};
    ///
    /// static RETRIES: Kind<1> = Kind::new("retries", [("retries", Unit::Count)]);
    ///
    /// let _profiler = StackRecorder::builder()
    ///     .register(&RETRIES)
    ///     .register(Heap::every_bytes(64 << 10))
    ///     .start_from_env()?;
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for [`from_env`] and [`start`](Self::start).
    pub fn start_from_env(self) -> Result<Profiler, Error> {
        let Some(variables) = Variables::read()? else { return Ok(Profiler(None)) };
        let _profiler = ProfilerScope::enter();
        let rebinds = variables.rebinds && sources::allow_rebinding(&self);
        let builder = sources::choose(self, &variables)?;
        // This can fail, so it comes before an older file is moved.
        let signals = Signals::watch(rebinds)?;
        let recording = Recording::start(builder, variables.path, variables.format)?;
        signals.save_if_immune(recording.saver());
        panic_hook::install();
        Ok(Profiler(Some(Active { recording, _signals: signals, process: Process::current() })))
    }
}

/// The guard that [`from_env`] returns. Dropping it stops the recording and writes the file. A failure
/// to write is then printed to standard error.
///
/// In a forked child it does nothing.
#[must_use = "recording stops as soon as this is dropped: write `let _profiler = …`"]
pub struct Profiler(Option<Active>);

/// The fields drop in order, so signals are watched until the file is whole.
struct Active {
    recording: Recording,
    _signals: Signals,
    process: Process,
}

impl Profiler {
    /// Does what dropping does, but returns a failure instead of printing it.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn stop(mut self) -> Result<(), Error> {
        self.finish()
    }

    fn finish(&mut self) -> Result<(), Error> {
        let Some(active) = self.0.take() else { return Ok(()) };
        let _profiler = ProfilerScope::enter();
        if active.process != Process::current() {
            // The file is the parent's, and the parent's threads may have held any lock at the fork.
            std::mem::forget(active);
            return Ok(());
        }
        let outcome = active.recording.finish();
        drop(active);
        exit::give_way_to_abort();
        outcome
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        recording::report(self.finish());
    }
}

/// A program may keep the guard in a static, or hand it to another thread.
const _: fn(&Profiler) -> &(dyn Send + Sync) = |profiler| profiler;

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("is_on", &self.0.is_some()).finish()
    }
}
