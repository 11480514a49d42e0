//! The settings of a recorder's trace, and the opening, flushing and ending of it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::output_file::{Content, Keep, OutputFile};
use super::{Builder, Running, StackRecorder};
use crate::background::{OwnThread, ProfilerScope};
use crate::collect::exit::{self, AtExit};
use crate::collect::{Engine, FlushPace, ReadMode};
use crate::format::printable;
use crate::os::lock;
use crate::stream::{self, Stream};
use crate::{Error, ErrorKind};

/// Where a trace goes.
pub(super) enum Output {
    File(PathBuf, Keep),
    Writer(Box<dyn Write + Send>),
    Sums(File),
}

impl Output {
    /// The trace's name in errors and warnings.
    pub fn name(&self) -> String {
        match self {
            Self::File(path, _) => trace_at(path),
            Self::Writer(_) | Self::Sums(_) => "the trace".into(),
        }
    }

    fn open(self, stream: &Stream) -> Result<stream::Output, Error> {
        let name = self.name();
        let (file, keep) = match self {
            Self::Writer(writer) => return Ok(stream::Output::Timeline(writer)),
            Self::Sums(file) => return Ok(stream::Output::Sums(file)),
            Self::File(path, keep) => (OutputFile::open(&path, Content::Trace, keep), keep),
        };
        let file = match file {
            Ok(file) => file,
            // An older trace is in the way and cannot be renamed. The program's own previous run
            // may have left it, and that must not keep the program from restarting.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && keep == Keep::Few => {
                stream.abandon(cause.to_string());
                return Ok(stream::Output::Timeline(Box::new(io::sink())));
            }
            Err(cause) => {
                let is_busy = cause.kind() == io::ErrorKind::ResourceBusy;
                let kind = if is_busy { ErrorKind::InUse } else { ErrorKind::Io };
                let error = Error::new(format!("cannot create {name}: {cause}"));
                return Err(error.with_kind(kind).caused_by(cause));
            }
        };
        if let Some(path) = &file.other_path {
            stream.set_actual_name(trace_at(path));
        }
        Ok(stream::Output::Timeline(Box::new(file)))
    }
}

fn trace_at(path: &Path) -> String {
    format!("the trace {}", printable(&path.to_string_lossy()))
}

/// # Traces
impl Builder {
    /// Also streams every sample to this file as it is recorded, with its time, thread, processor,
    /// labels and payload. The file is a Perfetto trace, which by custom ends in `.pftrace`.
    /// [`Profile::read`](crate::Profile::read) and `stackrec` read it too, even if the process was
    /// killed.
    ///
    /// `start` creates the file, which only its owner can read. An older `app.pftrace` is kept as
    /// `app.old1.pftrace`, and up to five are kept in all. If another recorder is writing the file,
    /// in any process, this one writes `app.writer2.pftrace` and its profiles say so.
    ///
    /// If the process calls `exit` without stopping the recorder, the end of the trace is still
    /// written, in no more than five seconds.
    ///
    /// No recording thread ever waits for the disk. While it is behind, samples are written as sums.
    /// If it fails, the trace ends there, and the recorder's profiles have a warning.
    ///
    /// ```
    /// use stack_recorder::{Kind, Profile, StackRecorder, Unit};
    ///
    /// static SENT: Kind<1> = Kind::new("sent", [("sent", Unit::Bytes)]);
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let folder = folder.path();
    /// let path = folder.join("sent.pftrace");
    /// let recorder = StackRecorder::builder().register(&SENT).trace_file(&path).start()?;
    /// SENT.record([1500]);
    /// recorder.stop()?;
    /// assert_eq!(Profile::read(&path)?.total("sent"), Some(1500));
    /// # Ok::<(), stack_recorder::Error>(())
    /// ```
    pub fn trace_file(self, path: impl Into<PathBuf>) -> Self {
        self.trace_file_keeping(path.into(), Keep::Few)
    }

    pub(crate) fn trace_file_keeping(mut self, path: PathBuf, keep: Keep) -> Self {
        self.trace = Some(Output::File(path, keep));
        self
    }

    /// As [`trace_file`](Self::trace_file), to a socket, a pipe or any other writer. It is used and
    /// dropped on a thread of its own, gets large writes, and may block. `stop` gives up on it
    /// after two seconds without progress, or ten in all.
    pub fn trace_writer(mut self, writer: impl Write + Send + 'static) -> Self {
        self.trace = Some(Output::Writer(Box::new(writer)));
        self
    }

    /// For `stackrec record`: as [`trace_writer`](Self::trace_writer), but the trace has no times.
    /// Samples are added up in the file, so it grows only with their distinct stacks, labels and
    /// threads. It must be empty, and open for reading and writing but not for appending.
    #[doc(hidden)]
    pub fn trace_sums(mut self, file: File) -> Self {
        self.trace = Some(Output::Sums(file));
        self
    }

    /// How often the trace is brought up to date, and so the most that a crash costs; 200 ms by
    /// default, and at least 1 ms.
    pub fn flush_interval(mut self, interval: Duration) -> Self {
        self.flush_interval = interval;
        self
    }

    /// Whether the trace holds the program's arguments, up to 64 KiB of them. By default it names
    /// only the program, because arguments can hold passwords and traces are passed around.
    pub fn include_args(mut self, include: bool) -> Self {
        self.include_args = include;
        self
    }
}

impl StackRecorder {
    /// Brings the trace up to date now, and returns once its output has it all: before `exec`, say.
    /// Without a trace this does nothing.
    ///
    /// # Errors
    /// If the output has failed, takes nothing for two seconds or needs more than ten, and in a child
    /// that inherited the recorder through `fork`.
    pub fn flush(&self) -> Result<(), Error> {
        let _profiler = ProfilerScope::enter();
        let Running { stream: Some(stream), subscriber, sources, .. } = self.running()? else {
            return Ok(());
        };
        lock(sources).before_flush();
        let time = Engine::flush(subscriber, &mut FlushPace::default());
        subscriber.wait_for_interpreters(|_, _| ());
        time.map_or(Ok(()), |time| stream.flush(time))
    }
}

impl Running {
    pub(super) fn open_trace(&self, output: Output, interval: Duration) -> Result<(), Error> {
        let Some(stream) = &self.stream else { return Ok(()) };
        let (subscriber, sources) = (self.subscriber.clone(), self.sources.clone());
        let mut pace = FlushPace::regular();
        stream.open(output.open(stream)?, interval, move || {
            // A thread that holds this lock is taking a profile, or is stopping the recorder and
            // waiting for this thread. Waiting for the lock could therefore deadlock.
            if let Ok(mut sources) = sources.try_lock() {
                sources.before_flush();
            }
            Engine::flush(&subscriber, &mut pace)
        })
    }

    /// Registers the exit handler that ends the trace. The handler leaves the recorder running,
    /// since one of the program's own exit handlers may still use it.
    pub(super) fn end_trace_at_exit(self: &Arc<Self>) -> Option<AtExit> {
        // A recorder that starts on one of the profiler's own threads belongs to a tool, such as
        // the preload library. The tool stops it later, after the program's destructors have run.
        if OwnThread::has_own_descriptors() {
            return None;
        }
        let running = Arc::downgrade(self);
        Some(AtExit::new(move || {
            let Some(running) = running.upgrade() else { return };
            let sources = &mut *lock(&running.sources);
            if let (Some(stream), false) = (&running.stream, sources.is_stopped) {
                // The trace ends here, so the sources are told to keep nothing back.
                let end = running.gather_from(sources, ReadMode::Snapshot, ReadMode::Stop).end;
                let end =
                    Engine::flush(&running.subscriber, &mut FlushPace::default()).unwrap_or(end);
                exit::note_collected();
                stream.end_for_exit(end, running.symbolize);
            }
        }))
    }
}

/// The command line for the trace's header, cut to 64 KiB.
pub(super) fn command_line(include_args: bool) -> Vec<Vec<u8>> {
    let words =
        if include_args { std::env::args_os().collect() } else { Vec::from_iter(program()) };
    let mut arguments: Vec<Vec<u8>> = words.into_iter().map(OsString::into_encoded_bytes).collect();
    let mut room: usize = 64 << 10;
    arguments.retain_mut(|argument| {
        let has_room = room > 0;
        argument.truncate(room);
        room = room.saturating_sub(argument.len() + 1);
        has_room
    });
    arguments
}

/// The first word of the command line. A program that sets its title, as `setproctitle` does, may
/// have put its arguments in that word. So if it contains a space, the executable's path is used.
fn program() -> Option<OsString> {
    let is_one_word =
        |word: &OsString| !word.as_encoded_bytes().iter().any(u8::is_ascii_whitespace);
    let first = std::env::args_os().next().filter(is_one_word);
    first.or_else(|| Some(std::env::current_exe().ok()?.into()))
}
