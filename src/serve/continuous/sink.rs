//! The [`Sink`] trait, which receives continuous profiles, and its error.

use std::fmt;
use std::time::Duration;

use crate::Profile;
use crate::format::printable;

/// Where [`Continuous`](super::Continuous) sends its profiles. A closure is one.
///
/// ```
/// use stack_recorder::serve::{Continuous, SinkError};
/// use stack_recorder::{Contention, Profile, StackRecorder};
/// use std::time::Duration;
///
/// # fn upload(_: Vec<u8>) -> std::io::Result<()> { Ok(()) }
/// let sink = |profile: &Profile| -> Result<(), SinkError> {
///     let mut pprof = Vec::new();
///     profile.write_pprof_to(&mut pprof)?;
///     Ok(upload(pprof)?)
/// };
/// let recorder = StackRecorder::builder().register(Contention::default()).start()?;
/// let profiling = Continuous::start(recorder, Duration::from_secs(10), sink)?;
/// # Ok::<(), stack_recorder::Error>(())
/// ```
pub trait Sink: Send + 'static {
    /// Stores or sends one profile. It runs on the profiler's own thread, and may block.
    ///
    /// # Errors
    /// Unless the error is [permanent](SinkError::permanent), the next call has the same profile.
    /// A panic counts as a permanent error.
    fn send(&mut self, profile: &Profile) -> Result<(), SinkError>;
}

impl<F: FnMut(&Profile) -> Result<(), SinkError> + Send + 'static> Sink for F {
    fn send(&mut self, profile: &Profile) -> Result<(), SinkError> {
        self(profile)
    }
}

/// Why a sink did not take a profile, and whether to offer it again. `?` makes a temporary one of
/// any error. The message is logged, so it should hold no secret.
#[derive(Debug)]
pub struct SinkError {
    message: String,
    /// The least wait before a retry. `None` if the error is permanent.
    pub(super) retry_after: Option<Duration>,
    /// The sink has queued what it could not send, and retries that at any later call. So the next
    /// profile need not wait for this one.
    pub(super) is_queued: bool,
}

impl SinkError {
    /// The profile is to be offered again.
    pub fn temporary(why: impl fmt::Display) -> Self {
        Self::retry_after(Duration::ZERO, why)
    }

    /// The profile is to be offered again, and no sooner than this, up to an hour.
    pub fn retry_after(wait: Duration, why: impl fmt::Display) -> Self {
        Self { message: why.to_string(), retry_after: Some(wait), is_queued: false }
    }

    /// The profile is to be given up. Later ones are still offered.
    pub fn permanent(why: impl fmt::Display) -> Self {
        Self { message: why.to_string(), retry_after: None, is_queued: false }
    }
}

impl<E: std::error::Error> From<E> for SinkError {
    fn from(error: E) -> Self {
        Self::temporary(error)
    }
}

impl fmt::Display for SinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.message))
    }
}
