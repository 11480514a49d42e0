//! One recording through one control socket, on a thread of its own.
//!
//! A process may be killed at any moment. So a trace is streamed as it is recorded. For a profile
//! we ask for a snapshot now and then, and use the latest one if the response to `stop` never
//! comes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stack_recorder::Profile;
use stack_recorder::format::Reader;

use super::new_processes::NewProcess;
use crate::failure::{Failure, Result};
use crate::record::peak;
use crate::record::results::{Results, temporary_file};
use crate::remote::{self, Connection, Process, RESPONSE_TIMEOUT};
use crate::terminal;

/// The least time between snapshots, and so about how much is lost when a process is killed.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(500);

/// The wait after a snapshot is this many times as long as it took, which bounds their cost at 1%.
const SNAPSHOT_SPACING: u32 = 100;

pub struct Request {
    pub socket: PathBuf,
    pub kinds: Vec<String>,
    pub interval: Option<Duration>,
    pub heap_rate: Option<u64>,
    pub trace: bool,
    pub include_args: bool,
    /// A process that has only just started waits until this is dropped, which happens once the
    /// recording has started.
    pub new_process: Option<Arc<NewProcess>>,
}

pub struct Recording {
    pub id: u32,
    name: String,
    socket: PathBuf,
    kinds: Vec<String>,
    began: Instant,
    thread: JoinHandle<Outcome>,
}

struct Outcome {
    trace: Option<File>,
    /// The latest response that holds a profile.
    response: Value,
    error: Option<io::Error>,
}

impl Recording {
    pub fn start(process: &Process, request: Request, stop: Arc<AtomicBool>) -> Result<Self> {
        let (id, socket, kinds) = (process.id, request.socket.clone(), request.kinds.clone());
        let trace = request.trace.then(temporary_file).transpose()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut response = Value::Null;
            let error = run_recording(id, request, trace.as_ref(), &stop, &mut response).err();
            Outcome { trace, response, error }
        });
        let thread =
            thread.map_err(|error| Failure::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { id, name: process.name.clone(), socket, kinds, began: Instant::now(), thread })
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Whether this is recording one of these kinds in that process.
    pub fn has_any(&self, process: u32, kinds: &[String]) -> bool {
        self.id == process
            && !self.thread.is_finished()
            && Path::exists(&self.socket)
            && kinds.iter().any(|kind| self.kinds.contains(kind))
    }
}

/// The body of a recording's thread. `response` always has the latest profile, even after an error.
fn run_recording(
    process: u32,
    request: Request,
    trace: Option<&File>,
    stop: &AtomicBool,
    response: &mut Value,
) -> io::Result<()> {
    let mut connection = Connection::open(process, &request.socket)?;
    connection.trace = trace;
    let interval = request.interval.map(|interval| interval.as_nanos() as u64);
    let Request { kinds, heap_rate, trace, include_args, new_process, .. } = request;
    let params = json!({
        "kinds": kinds, "interval_nanos": interval, "trace": trace, "include_args": include_args,
        "heap_rate_bytes": heap_rate, "heap_peak": true,
    });
    let accepted = connection.call("start", params, RESPONSE_TIMEOUT)?;
    if accepted["heap_rate_bytes"].as_u64() != heap_rate {
        terminal::warning(&format!(
            "process {process} keeps its own heap rate: update its stack-recorder for --heap-rate"
        ));
    }
    drop(new_process);
    let outcome = record_until(stop, &mut connection, response);
    connection.final_result.map_or(outcome, |last| {
        *response = last;
        Ok(())
    })
}

fn record_until(
    stop: &AtomicBool,
    connection: &mut Connection<'_>,
    response: &mut Value,
) -> io::Result<()> {
    let mut next_snapshot = Instant::now() + SNAPSHOT_INTERVAL;
    while !stop.load(Relaxed) {
        connection.receive()?;
        let now = Instant::now();
        if connection.trace.is_none() && now >= next_snapshot {
            *response = connection.call("snapshot", json!({}), RESPONSE_TIMEOUT)?;
            next_snapshot = now + SNAPSHOT_INTERVAL.max(now.elapsed() * SNAPSHOT_SPACING);
        }
    }
    *response = connection.call("stop", json!({}), RESPONSE_TIMEOUT)?;
    Ok(())
}

/// The recordings that have ended. A server may fork thousands of children, so a finished recording
/// keeps neither a thread nor a file of its own.
#[derive(Default)]
pub struct FinishedRecordings {
    recordings: Vec<FinishedRecording>,
    /// The traces, one after another.
    traces: Option<File>,
    /// By process ID: when the process last reopened its socket without changing its program.
    restarts: BTreeMap<u32, Instant>,
}

struct FinishedRecording {
    id: u32,
    name: String,
    began: Instant,
    /// Where its trace is in [`FinishedRecordings::traces`].
    trace: Option<Range<u64>>,
    response: Value,
    error: Option<io::Error>,
}

impl FinishedRecordings {
    /// Waits for the recording to end.
    pub fn add(&mut self, recording: Recording) -> Result {
        let Recording { id, name, began, thread, .. } = recording;
        let Outcome { trace, response, error } =
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let trace = trace.map(|trace| self.append_trace(trace)).transpose()?;
        self.recordings.push(FinishedRecording { id, name, began, trace, response, error });
        Ok(())
    }

    /// Appends a trace to `traces`, and returns where it is.
    fn append_trace(&mut self, mut trace: File) -> Result<Range<u64>> {
        let all = match &mut self.traces {
            Some(all) => all,
            none => none.insert(temporary_file()?),
        };
        let mut append = || {
            let start = all.stream_position()?;
            trace.rewind()?;
            io::Result::Ok(start..start + io::copy(&mut trace, all)?)
        };
        append()
            .map_err(|error| Failure::Failed(format!("cannot keep a trace: {error}; set TMPDIR")))
    }

    pub fn note_restart(&mut self, process: u32, time: Instant) {
        self.restarts.insert(process, time);
    }

    /// The recordings whose peak is left out, by their positions. A process is recorded anew after each
    /// pause, and only the highest of those peaks is its own.
    fn lower_peaks(&self) -> BTreeSet<usize> {
        let mut by_process: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (at, recording) in self.recordings.iter().enumerate() {
            by_process.entry((recording.id, &recording.name)).or_default().push(at);
        }
        let peak_of = |&at: &usize| {
            let pprof = remote::decode(self.recordings[at].response.get("pprof")?).ok()?;
            Reader::new().read_from("", &*pprof).ok()?.total(peak::SAMPLE_TYPE)
        };
        let repeated = by_process.into_values().filter(|positions| positions.len() > 1);
        let all_but_highest = |mut positions: Vec<usize>| {
            positions.sort_by_cached_key(peak_of);
            positions.pop();
            positions
        };
        repeated.flat_map(all_but_highest).collect()
    }

    pub fn add_to(mut self, results: &mut Results<'_>) {
        self.recordings.sort_by_key(|recording| recording.began);
        let lower_peaks = self.lower_peaks();
        for (at, recording) in self.recordings.into_iter().enumerate() {
            let FinishedRecording { id, name, began, trace, response, error } = recording;
            let process = format!("process {id}");
            match error {
                Some(error) if remote::has_hung_up(&error) => terminal::note(&format!(
                    "{process} ended or hung up, so its last moments are missing"
                )),
                Some(error) => terminal::warning(&format!("{process}: {error}")),
                None => {}
            }
            if let Some((Range { start, end }, mut all)) = trace.zip(self.traces.as_ref()) {
                let warnings = response["warnings"].as_array().into_iter().flatten();
                warnings.filter_map(Value::as_str).for_each(terminal::warning);
                if start < end && all.seek(SeekFrom::Start(start)).is_ok() {
                    results.add_trace(&process, all.take(end - start));
                }
            } else if let Some(pprof) = response.get("pprof") {
                let has_restarted = self.restarts.get(&id).is_some_and(|&restart| began < restart);
                let pprof = remote::decode(pprof).unwrap_or_default();
                match Reader::new().read_from(&process, &*pprof) {
                    Ok(mut profile) => {
                        // The blocks that were live when a recording ended before its program may
                        // have been freed since, and would look like leaks.
                        if has_restarted {
                            profile = without_sample_types(profile, "inuse_");
                        }
                        if lower_peaks.contains(&at) {
                            profile = without_sample_types(profile, "peak_");
                        }
                        results.add_profile(id, &name, &profile);
                    }
                    Err(error) => terminal::warning(&error.to_string()),
                }
            }
        }
    }
}

fn without_sample_types(profile: Profile, prefix: &str) -> Profile {
    let names = profile.sample_types().iter().map(|of| of.name());
    let kept = Vec::from_iter(names.filter(|name| !name.starts_with(prefix)));
    profile.keep_sample_types(&kept).unwrap_or(profile)
}
