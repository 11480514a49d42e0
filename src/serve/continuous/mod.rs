//! Hands a profile to a sink at every interval.
//!
//! One thread takes a profile and offers it until the sink accepts it, and takes no other meanwhile.
//! So the intervals of an outage are merged where they already are, in the recorder, which keeps to
//! its memory limit and knows which values are sums and which are levels.

mod courier;
mod folder;
#[cfg(feature = "pyroscope")]
mod pyroscope;
mod sink;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub use folder::Folder;
#[cfg(feature = "pyroscope")]
pub use pyroscope::Pyroscope;
pub use sink::{Sink, SinkError};

use crate::collect::exit::{AtExit, EXIT_LIMIT};
use crate::collect::own::channel::{Receiver, Sender, channel};
use crate::expert::{OwnThread, ProfilerScope};
use crate::{Error, StackRecorder};
use courier::{Courier, Ending};

const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// Intervals and time limits are cut to this, which any clock can add.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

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
    /// `None` once stopped. It stays locked while it is being stopped, so that an exit and a `stop`
    /// wait for each other.
    running: Arc<Mutex<Option<Running>>>,
    at_exit: Option<AtExit>,
    process: u32,
}

struct Running {
    /// Shared, so that it can be stopped while the thread is stuck in the sink.
    recorder: Arc<Mutex<Option<StackRecorder>>>,
    ending: Sender<Ending>,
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
            return Err(Error::new(why));
        }
        let add_names = recorder.leave_names_to_caller();
        let recorder = Arc::new(Mutex::new(Some(recorder)));
        let ((ending, endings), (report, outcome)) = (channel(), channel());
        let courier = Courier::new(Box::new(sink), add_names, interval.min(FOREVER), endings);
        let shared = recorder.clone();
        let thread = OwnThread::spawn("stackrec-push", move || report.send(courier.run(&shared)))?;
        let running = Arc::new(Mutex::new(Some(Running { recorder, ending, outcome, thread })));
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
            return Err(Error::new("this belongs to the parent process: start anew after fork"));
        }
        Running::stop(&self.running, limit)
    }
}

impl Running {
    fn stop(running: &Mutex<Option<Self>>, limit: Duration) -> Result<(), Error> {
        let mut running = running.lock();
        let Some(Self { recorder, ending, outcome, thread }) = running.take() else {
            return Ok(());
        };
        let deadline = Instant::now() + limit.min(FOREVER);
        // Stopping may wait for a source or an interpreter, so it is not done here.
        let stopper = OwnThread::spawn("stackrec-stop", move || {
            let recorder = recorder.lock().take();
            if let Some(last) = recorder.map(StackRecorder::stop) {
                ending.send(Ending::new(last, deadline));
            }
        })?;
        let outcome = outcome.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        let outcome = outcome.map_err(|_| {
            Error::new(format!(
                "the last profile was not sent within {limit:?}: the sink is too slow"
            ))
        })?;
        stopper.join().and(thread.join()).and(outcome)
    }
}

impl Drop for Continuous {
    fn drop(&mut self) {
        let is_ours = self.process == std::process::id();
        if let (Err(error), true) = (self.finish(EXIT_LIMIT), is_ours) {
            log::error!("{error}");
        }
    }
}

impl fmt::Debug for Continuous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Continuous").field("process", &self.process).finish_non_exhaustive()
    }
}
