//! Samples the `wall` and `cpu` time of processes that have loaded none of our code.
//!
//! A [`Sampler`] runs one of two methods on a thread of its own. Each follows threads, and gives their
//! time to stacks. Both do the rest through a `Recording`, whose result is an ordinary trace.
//!
//! | Module | Job |
//! |---|---|
//! | `perf` | The method that reads perf events: exact times, copied stacks and the kernel's frames |
//! | `ptrace` | The method that polls `/proc`, and stops each running thread for a moment |
//! | `dump` | Takes each thread's stack once, in that second way |
//! | `refusal` | Says what would allow a method that the kernel has refused |
//! | `procfs` | Reads what `/proc` says about processes and threads |
//! | `recording` | Turns a process's registers and memory into a stack |
//! | `unwind` | Walks a stack through a process's mappings, files and tables |
//! | `generated`, `marker_files`, `kernel` | Name JIT frames, read markers, and name the kernel's frames |
//! | `folders` | Opens the folders of those files, in whichever container |
//! | `running_time` | Holds the time that a thread has run since its last sample |
//! | `output` | Interns stacks, and writes the trace |
//! | `perf_data` | Samples nothing, but reads the file of `perf record` with the same unwinder |

mod dump;
mod folders;
mod generated;
mod kernel;
mod marker_files;
mod output;
mod perf;
mod perf_data;
mod procfs;
mod ptrace;
mod recording;
mod refusal;
mod request;
mod running_time;
mod unwind;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use dump::threads;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
pub use perf_data::read_perf_data;
pub use procfs::cgroup_members;
use recording::Recording;
pub use request::{COMMAND_VARIABLE, IsRecordedInside, Method, Request, Settings, Target};

use crate::failure::{Failure, Result};

/// One method of sampling, while it runs.
trait Sampling {
    /// Accounts for what has happened since the last call. Returns how long to wait for the next.
    fn poll(&mut self, recording: &mut Recording) -> Duration;

    /// Learns of a command that has just been started.
    fn follow(&mut self, process: u32);

    fn process_count(&self) -> usize;

    /// Accounts for all time until now.
    fn finish(&mut self, recording: &mut Recording);
}

/// A recording from outside, while it runs.
pub struct Sampler {
    method: Method,
    /// Takes the IDs of commands. Dropping it ends the recording.
    commands: Sender<u32>,
    process_count: Arc<AtomicUsize>,
    thread: JoinHandle<io::Result<Option<File>>>,
}

impl Sampler {
    /// Starts the first of the request's methods that the kernel allows. The error says why none is
    /// allowed, and names each cure.
    pub fn start(request: Request) -> std::result::Result<Self, String> {
        allow_many_open_files();
        let ((commands, received), (report, reported)) = (mpsc::channel(), mpsc::channel());
        let process_count = Arc::<AtomicUsize>::default();
        let count = process_count.clone();
        let body = move || {
            let Request { target, methods, settings, is_recorded_inside } = request;
            let mut recording = Recording::new(settings, is_recorded_inside);
            match begin(&target, methods, &mut recording) {
                Ok((method, mut sampling)) => {
                    count.store(sampling.process_count(), Relaxed);
                    let _ = report.send(Ok(method));
                    run(&mut *sampling, &mut recording, &received, &count);
                    drop(sampling);
                    recording.finish()
                }
                Err(why) => {
                    let _ = report.send(Err(why));
                    Ok(None)
                }
            }
        };
        let thread = thread::Builder::new().spawn(body);
        let thread = thread.map_err(|error| format!("cannot start a thread: {error}"))?;
        let method = reported.recv().map_err(|_| "the sampler has panicked")??;
        Ok(Self { method, commands, process_count, thread })
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// With [`Target::Command`], call this for each command as soon as it has started.
    pub fn follow(&self, process: u32) {
        let _ = self.commands.send(process);
    }

    /// How many processes are being sampled.
    pub fn process_count(&self) -> usize {
        self.process_count.load(Relaxed)
    }

    /// Ends the recording. Gives a trace with names, or `None` if it has no samples.
    pub fn finish(self) -> Result<Option<File>> {
        drop(self.commands);
        let trace = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        trace.map_err(|error| Failure::Failed(format!("cannot keep a trace: {error}; set TMPDIR")))
    }
}

/// Each thread has several events on each processor, and each library is held open.
fn allow_many_open_files() {
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    }
}

fn begin(
    target: &Target,
    methods: &[Method],
    recording: &mut Recording,
) -> std::result::Result<(Method, Box<dyn Sampling>), String> {
    let mut errors = Vec::new();
    for &method in methods {
        let sampling = match method {
            Method::Perf => perf::start(target, recording),
            Method::Ptrace => ptrace::start(target, recording),
        };
        match sampling {
            Ok(sampling) => return Ok((method, sampling)),
            Err(error) => errors.push((method, error)),
        }
    }
    Err(refusal::explain(target, &errors))
}

fn run(
    sampling: &mut dyn Sampling,
    recording: &mut Recording,
    commands: &Receiver<u32>,
    process_count: &AtomicUsize,
) {
    loop {
        let pause = sampling.poll(recording);
        recording.tidy();
        process_count.store(sampling.process_count(), Relaxed);
        match commands.recv_timeout(pause) {
            Ok(command) => sampling.follow(command),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return sampling.finish(recording),
        }
    }
}
