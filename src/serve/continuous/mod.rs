//! Hands a profile to a sink at every interval.
//!
//! One thread, the `Uploader`, takes a profile and retries it until the sink accepts it. It takes
//! no other profile meanwhile, so during an outage the samples add up in the recorder. That needs
//! no queue here: the recorder keeps to its memory limit, and knows which values are sums and which
//! are levels.

mod folder;
#[cfg(feature = "pyroscope")]
mod pyroscope;
mod sink;
mod uploader;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use folder::Folder;
#[cfg(feature = "pyroscope")]
pub use pyroscope::Pyroscope;
pub use sink::{Sink, SinkError};

use crate::background::channel::{Receiver, Sender, channel};
use crate::collect::exit::{AtExit, EXIT_LIMIT};
use crate::expert::{OwnThread, ProfilerScope};
use crate::{Error, ErrorKind, StackRecorder};
use uploader::{StopRequest, Uploader};

const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// Intervals and time limits are clamped to this, so that adding one to an `Instant` cannot
/// overflow.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// Continuous profiling: [`take`](StackRecorder::take)s a profile at every interval, on a thread of
/// its own, and hands it to a [`Sink`].
///
/// A sink that is slow or down never stalls the program. Its profile is offered again after waits
/// that grow from half a second to a minute, and the next profile covers all the time since, so
/// totals are kept and memory is bounded. Failures and profiles' warnings go to the `log` crate.
///
/// If the process calls `exit` without stopping this, the last interval is still sent, in no more
/// than five seconds.
///
/// ```
/// use stack_recorder::serve::{Continuous, Folder};
/// use stack_recorder::{Contention, StackRecorder};
/// use std::time::Duration;
///
/// # let temporary = tempfile::tempdir().unwrap();
/// # let path = temporary.path();
/// let recorder = StackRecorder::builder().register(Contention::default()).start()?;
/// let profiling = Continuous::start(recorder, Duration::from_secs(10), Folder::new(path)?)?;
/// // The service runs.
/// profiling.stop(Duration::from_secs(5))?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
#[must_use = "profiling stops as soon as this is dropped"]
pub struct Continuous {
    /// `None` once stopped. The lock is held throughout `Running::stop`, so that the exit handler
    /// and a call of `stop` wait for each other.
    running: Arc<Mutex<Option<Running>>>,
    at_exit: Option<AtExit>,
    /// The process that started this. A forked child has none of the threads.
    process: u32,
}

struct Running {
    /// Shared with the uploader, so that the recorder can be stopped while the uploader is stuck in
    /// the sink.
    recorder: Arc<Mutex<Option<StackRecorder>>>,
    stop_request: Sender<StopRequest>,
    /// Receives the result of `Uploader::run`.
    outcome: Receiver<Result<(), Error>>,
    thread: OwnThread,
}

impl Continuous {
    /// Takes over a recorder.
    ///
    /// # Errors
    /// If the interval is under 10 ms, or the system has no thread to give.
    pub fn start(
        mut recorder: StackRecorder,
        interval: Duration,
        sink: impl Sink,
    ) -> Result<Self, Error> {
        let _profiler = ProfilerScope::enter();
        if interval < MIN_INTERVAL {
            let why = format!(
                "the interval is {interval:?}: give at least {MIN_INTERVAL:?}, such as 10 s"
            );
            return Err(Error::new(why).with_kind(ErrorKind::InvalidInput));
        }
        let symbolize = recorder.leave_names_to_caller();
        let recorder = Arc::new(Mutex::new(Some(recorder)));
        let ((stop_request, stop_requests), (report, outcome)) = (channel(), channel());
        let uploader =
            Uploader::new(Box::new(sink), symbolize, interval.min(MAX_DURATION), stop_requests);
        let shared = recorder.clone();
        let thread = OwnThread::spawn("stackrec-push", move || report.send(uploader.run(&shared)))?;
        let running =
            Arc::new(Mutex::new(Some(Running { recorder, stop_request, outcome, thread })));
        let shared = running.clone();
        let at_exit = AtExit::new(move || {
            if let Err(error) = Running::stop(&shared, EXIT_LIMIT) {
                log::error!("{error}");
            }
        });
        Ok(Self { running, at_exit: Some(at_exit), process: std::process::id() })
    }

    /// Stops the recorder and sends what is left, in no more than this time. Dropping does the same,
    /// with five seconds. If names cannot be looked up in time, the profile is sent without them.
    ///
    /// # Errors
    /// If the sink did not accept all that was left in time, and in a child that inherited this
    /// through `fork`.
    pub fn stop(mut self, limit: Duration) -> Result<(), Error> {
        self.finish(limit)
    }

    fn finish(&mut self, limit: Duration) -> Result<(), Error> {
        let _profiler = ProfilerScope::enter();
        let Some(at_exit) = self.at_exit.take() else { return Ok(()) };
        if self.process != std::process::id() {
            std::mem::forget((self.running.clone(), at_exit));
            let why = "this belongs to the parent process: start anew after fork";
            return Err(Error::new(why).with_kind(ErrorKind::Unsupported));
        }
        Running::stop(&self.running, limit)
    }
}

impl Running {
    fn stop(running: &Mutex<Option<Self>>, limit: Duration) -> Result<(), Error> {
        let mut running = running.lock();
        let Some(Self { recorder, stop_request, outcome, thread }) = running.take() else {
            return Ok(());
        };
        let deadline = Instant::now() + limit.min(MAX_DURATION);
        // Stopping the recorder may wait for a source or an interpreter, so another thread does it,
        // and this one can keep to the deadline.
        let stopper = OwnThread::spawn("stackrec-stop", move || {
            let recorder = recorder.lock().take();
            if let Some(last_profile) = recorder.map(StackRecorder::stop) {
                stop_request.send(StopRequest::new(last_profile, deadline));
            }
        })?;
        let outcome = outcome.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let outcome = outcome.map_err(|_| {
            Error::new(format!(
                "the last profile was not sent within {limit:?}: the sink is too slow"
            ))
            .with_kind(ErrorKind::Io)
        })?;
        stopper.join().and(thread.join()).and(outcome)
    }
}

impl Drop for Continuous {
    fn drop(&mut self) {
        let is_own_process = self.process == std::process::id();
        if let (Err(error), true) = (self.finish(EXIT_LIMIT), is_own_process) {
            log::error!("{error}");
        }
    }
}

impl fmt::Debug for Continuous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuous").field("process", &self.process).finish_non_exhaustive()
    }
}
