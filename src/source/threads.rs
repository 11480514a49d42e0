//! [`Threads`]: where every thread is at this moment, as samples and as text. `sampler` collects
//! the stacks. Nothing here runs in a signal handler.

use stack_recorder_profile::internal::thread_dump;

use super::sampler::{STATE, SamplerHandle, SourceType, THREADS};
use crate::expert::Draft;
use crate::{Error, Profile, Source, StackRecorder, Subscription};

/// Each thread's stack at the moment that a profile is taken, as the sample type `threads`.
///
/// A value is the number of threads at that stack, and the label `state` is as for
/// [`Wall`](crate::Wall). It costs nothing between profiles, and wakes no blocked thread.
///
/// ```
/// use stack_recorder::Threads;
///
/// # if cfg!(target_os = "linux") {
/// // From a watchdog, say, that has seen no progress for a minute:
/// eprintln!("{}", Threads::dump()?);
/// # }
/// # Ok::<(), stack_recorder::Error>(())
/// ```
///
/// `start` fails on systems other than Linux.
#[derive(Clone, Debug)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Threads(SamplerHandle);

impl Default for Threads {
    fn default() -> Self {
        Self(SamplerHandle::new(SourceType::Threads))
    }
}

impl Threads {
    /// The signal that samples running threads, as for [`Cpu::signal`](crate::Cpu::signal).
    pub fn signal(mut self, number: i32) -> Self {
        self.0.config.signal = Some(number);
        self
    }

    /// Returns the name, state, labels and stack of every thread, in the format of
    /// [`text`](Self::text). It needs no recorder, and does not disturb one that is running. It
    /// allocates, so it is not for a signal handler.
    ///
    /// # Errors
    /// If a recorder with `Threads` cannot start.
    pub fn dump() -> Result<String, Error> {
        let builder = StackRecorder::builder().register(Self::default()).thread_labels(true);
        Self::text(&builder.start()?.stop()?)
    }

    /// Formats a profile's `threads` samples for a person to read. Threads with the same stack,
    /// state and labels are listed together, the largest group first. They have names if the
    /// recorder had [`thread_labels`](crate::Builder::thread_labels).
    ///
    /// # Errors
    /// If the profile has no such sample type.
    pub fn text(profile: &Profile) -> Result<String, Error> {
        Ok(thread_dump(profile, profile.sample_type_index("threads")?, STATE))
    }
}

impl Source for Threads {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(&THREADS)]
    }

    fn start(&mut self) -> Result<(), Error> {
        self.0.start()
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.0.before_profile(draft);
    }

    fn stop(&mut self) {
        self.0.stop();
    }
}
