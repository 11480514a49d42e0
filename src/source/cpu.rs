//! [`Cpu`]: where every thread uses the processor. This file has only the settings, and `sampler`
//! does the work. Nothing here runs in a signal handler.

use std::time::Duration;

use super::sampler::{CPU, SamplerHandle, SourceType};
use crate::expert::Draft;
use crate::{Error, Source, Subscription, Timeline};

/// The CPU time of every thread, as the sample type `cpu`.
///
/// A stack is where a thread was running, and its value is the nanoseconds of user and system time
/// that the thread used since its previous sample. So the total is the kernel's own at any
/// interval, threads that lived for less than one included, apart from the profiler's threads.
///
/// Each thread has a timer on its own CPU clock, which fires only while it runs.
///
/// ```
/// use stack_recorder::{Cpu, StackRecorder};
///
/// # if cfg!(target_os = "linux") {
/// let recorder = StackRecorder::builder().register(Cpu::default()).start()?;
/// let sum: u64 = (0..1_000_000).map(std::hint::black_box).sum();
/// println!("{}", recorder.stop()?);
/// # }
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// `start` fails on systems other than Linux.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Cpu(SamplerHandle);

impl Default for Cpu {
    fn default() -> Self {
        Self(SamplerHandle::new(SourceType::Cpu))
    }
}

impl Cpu {
    /// The CPU time between a thread's samples, from 100 µs to 10 s; 10 ms by default. The kernel
    /// gives at most one sample for each of its ticks, which are 1 to 10 ms apart. Recorders that
    /// run at once get the shortest interval that any asked for.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.0.config.interval = interval;
        self
    }

    /// The signal that samples running threads: a real-time one, `SIGPROF`, `SIGVTALRM`, `SIGURG`,
    /// `SIGUSR1` or `SIGUSR2`. By default it is `SIGURG`, or another if the program handles that.
    ///
    /// `Cpu`, [`Wall`](crate::Wall) and [`Threads`](crate::Threads) share one signal. `start` fails
    /// if the program handles or ignores this one, or a running source has named another.
    pub fn signal(mut self, number: i32) -> Self {
        self.0.config.signal = Some(number);
        self
    }
}

impl Source for Cpu {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(&CPU).timeline(Timeline::default().running_time("cpu"))]
    }

    fn before_start(&mut self) {
        self.0.before_start();
    }

    fn start(&mut self) -> Result<(), Error> {
        self.0.start()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0.before_profile(draft);
    }

    fn before_flush(&mut self) {
        self.0.flush();
    }

    fn stop(&mut self) {
        self.0.stop();
    }
}
