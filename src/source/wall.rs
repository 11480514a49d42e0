//! [`Wall`]: where every thread spends its time, on a processor or off it. This file has only the
//! settings, and `sampler` does the work. Nothing here runs in a signal handler.

use std::fmt;
use std::time::Duration;

use super::sampler::{IDLE, STATE, SamplerHandle, SourceType, WALL, WallMode};
use crate::expert::Draft;
use crate::{Error, Labels, Source, Subscription, Thread, Timeline};

/// The wall-clock time of every thread, running or blocked, as the sample type `wall`.
///
/// A stack is where a thread was, and its value is the nanoseconds spent there. Each thread's values
/// add up to its lifetime under the recorder, so ten threads give ten seconds a second. The label
/// `state` is `running` (on a processor, or preempted), or names the system call, as in
/// `blocked in futex`.
///
/// Threads need no registration, and may have been made by C code or have blocked long ago. No
/// signal is sent to a blocked thread, so no call fails with `EINTR`.
///
/// ```
/// use stack_recorder::{StackRecorder, Wall};
///
/// # if cfg!(target_os = "linux") {
/// let recorder = StackRecorder::builder().register(Wall::default()).start()?;
/// std::thread::sleep(std::time::Duration::from_millis(100));
/// let profile = recorder.stop()?;
/// assert!(profile.total("wall") >= Some(100_000_000));
/// # }
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// `start` fails on systems other than Linux, and where `/proc/self/task/TID/syscall` cannot be
/// read: without `/proc`, after `setuid`, with file capabilities, or under gVisor. [`Wall::itimer`] works without it.
#[derive(Clone)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Wall {
    sampler: SamplerHandle,
    subscription: Subscription,
}

impl Default for Wall {
    fn default() -> Self {
        Self::in_mode(WallMode::Polled)
    }
}

impl Wall {
    fn in_mode(mode: WallMode) -> Self {
        let timeline = Timeline::default().join_spans().state_label(STATE).running_time("wall");
        Self {
            sampler: SamplerHandle::new(SourceType::Wall(mode)),
            subscription: Subscription::new(&WALL).timeline(timeline),
        }
    }

    /// Samples with `setitimer(ITIMER_REAL)`, whose handler passes `SIGALRM` on to every thread.
    /// It needs no permission in `/proc`, but it disturbs the program:
    ///
    /// - `poll`, `select`, `epoll_wait`, sleeps, timed waits on futexes and semaphores, and calls on
    ///   sockets that have a timeout fail with `EINTR`. Code that retries with the whole timeout, as
    ///   `read_exact` does, never times out. Pipe writes and `MSG_WAITALL` reads can come back short.
    /// - Every idle thread is woken at every interval.
    /// - The timer survives an `exec` without `fork`, and kills the new program. Stop first.
    ///
    /// `start` fails if the program handles `SIGALRM` or has set that timer, or if a running
    /// recorder has [`Wall::default`]. Where the kernel does not tell the handler which call it
    /// interrupted, `state` is plain `blocked`.
    pub fn itimer() -> Self {
        Self::in_mode(WallMode::Itimer)
    }

    /// The mean time between samples, from 100 µs to 10 s; 10 ms by default. It sets how fine the
    /// profile is, and not its totals. Recorders that run at once get the shortest that any asked for.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.sampler.config.interval = interval;
        self
    }

    /// The signal that samples running threads, as for [`Cpu::signal`](crate::Cpu::signal).
    /// [`Wall::itimer`] uses `SIGALRM` whatever is named here.
    pub fn signal(mut self, number: i32) -> Self {
        self.sampler.config.signal = Some(number);
        self
    }

    /// Keeps only the time whose thread and labels the closure accepts. Time must pass every filter
    /// that is given. The closure must be quick, and must not call a recorder.
    ///
    /// ```
    /// use stack_recorder::Wall;
    ///
    /// let no_pool = Wall::default().filter(|thread, _| !thread.name().starts_with("pool-"));
    /// let requests_only = Wall::default().filter(|_, labels| labels.get("request").is_some());
    /// ```
    pub fn filter(
        mut self,
        accept: impl Fn(&Thread, &Labels) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.subscription = self.subscription.filter(accept);
        self
    }

    /// Keeps only the main thread's time.
    pub fn main_thread_only(self) -> Self {
        self.filter(|thread, _| thread.id() == std::process::id())
    }

    /// Leaves out idle threads: a wait counts for its first second only, and not at all if it began
    /// before sampling did. A thread inside [`Labels`] is at work, and its waits count in full.
    ///
    /// Other recorders meanwhile see such waits with the label `idle`.
    pub fn skip_idle(mut self) -> Self {
        self.sampler.config.marks_idle = true;
        self.filter(|_, labels| {
            labels.get(IDLE).is_none() || labels.iter().any(|(key, _)| key != IDLE && key != STATE)
        })
    }
}

impl Source for Wall {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![self.subscription.clone()]
    }

    fn before_start(&mut self) {
        self.sampler.before_start();
    }

    fn start(&mut self) -> Result<(), Error> {
        self.sampler.start()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.sampler.before_profile(draft);
    }

    fn before_flush(&mut self) {
        self.sampler.flush();
    }

    fn stop(&mut self) {
        self.sampler.stop();
    }
}

impl fmt::Debug for Wall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wall").field("config", &self.sampler.config).finish_non_exhaustive()
    }
}
