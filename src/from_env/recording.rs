//! A recorder and its file. Whichever comes first, the guard's drop or the end of the process, stops
//! the one and writes the other. Not for a signal handler.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use stack_recorder_profile::internal::Format;

use super::profile_file::ProfileFile;
use crate::collect::exit::AtExit;
use crate::os::lock;
use crate::recorder::output_file::Keep;
use crate::{Builder, Error, StackRecorder};

/// A Firefox profile is drawn from raw samples. This many last for ten threads and a quarter of an hour
/// at the default interval, if the memory limit allows.
const TIMELINE_SAMPLES: usize = 1 << 20;

pub(super) struct Recording {
    running: Shared,
    /// `None` for a trace, which its recorder ends.
    _at_exit: Option<AtExit>,
}

/// `None` once finished. The lock is held while the file is written, so that the guard and the exit
/// task wait for each other.
type Shared = Arc<Mutex<Option<Running>>>;

struct Running {
    recorder: StackRecorder,
    /// `None` for a trace, which its recorder writes.
    file: Option<ProfileFile>,
}

impl Recording {
    pub fn start(mut builder: Builder, path: PathBuf, format: Format) -> Result<Self, Error> {
        if format == Format::Trace {
            let recorder = builder.trace_file_keeping(path, Keep::All).start()?;
            let running = Arc::new(Mutex::new(Some(Running { recorder, file: None })));
            return Ok(Self { running, _at_exit: None });
        }
        if format == Format::Firefox && builder.settings.raw_samples == 0 {
            builder = builder.raw_samples(TIMELINE_SAMPLES);
        }
        // The file comes last, so that a start that fails leaves an older one as it was.
        let mut recorder = builder.start()?;
        let file = ProfileFile::create(path, format, recorder.leave_names_to_caller())?;
        let running = Arc::new(Mutex::new(Some(Running { recorder, file: Some(file) })));
        let shared = running.clone();
        Ok(Self { running, _at_exit: Some(AtExit::new(move || report(finish(&shared)))) })
    }

    /// Stops the recorder and completes the file, unless that has been done.
    pub fn finish(&self) -> Result<(), Error> {
        finish(&self.running)
    }

    /// A function that brings the file up to date and leaves the recorder running.
    pub fn saver(&self) -> impl Fn() + Send + Sync + use<> {
        let running = self.running.clone();
        move || report(save(&running))
    }
}

fn finish(running: &Shared) -> Result<(), Error> {
    let mut running = lock(running);
    match running.take() {
        Some(Running { recorder, file: Some(mut file) }) => file.write(recorder.stop()?),
        // Dropping the recorder ends the trace, but would not tell of a failure.
        Some(Running { recorder, file: None }) => recorder.flush(),
        None => Ok(()),
    }
}

fn save(running: &Shared) -> Result<(), Error> {
    match &mut *lock(running) {
        Some(Running { recorder, file: Some(file) }) if file.can_be_rewritten() => {
            file.write(recorder.snapshot()?)
        }
        Some(Running { recorder, .. }) => recorder.flush(),
        None => Ok(()),
    }
}

/// Prints a failure that there is no caller to return to.
pub(super) fn report(outcome: Result<(), Error>) {
    if let Err(error) = outcome {
        // Not `eprintln!`, which panics if standard error is broken.
        let _ = writeln!(io::stderr(), "stack-recorder: {error}");
    }
}
