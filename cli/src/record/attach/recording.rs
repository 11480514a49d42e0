//! One recording through one control socket, on a thread of its own.
//!
//! A process may be killed at any moment. So a trace is streamed as it is recorded, and for a profile we
//! ask for a snapshot now and then, which stands in if the last answer never comes.

use std::collections::BTreeMap;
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

use super::arrivals::Arrival;
use crate::failure::{Failure, Result};
use crate::record::results::{Results, temporary_file};
use crate::remote::{self, ANSWER_LIMIT, Connection, Process};
use crate::terminal;

/// The least time between snapshots, and so about the most that a process's end costs.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(500);

/// The wait after a snapshot is this many times as long as it took, which bounds their cost at 1%.
const SNAPSHOT_SPACING: u32 = 100;

pub struct Request {
    pub socket: PathBuf,
    pub kinds: Vec<String>,
    pub interval: Option<Duration>,
    pub trace: bool,
    pub include_args: bool,
    /// Holds the process back until the recording has started.
    pub arrival: Option<Arc<Arrival>>,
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
    /// The latest answer that holds a profile.
    answer: Value,
    trouble: Option<io::Error>,
}

impl Recording {
    pub fn start(process: &Process, request: Request, stop: Arc<AtomicBool>) -> Result<Self> {
        let (id, socket, kinds) = (process.id, request.socket.clone(), request.kinds.clone());
        let trace = request.trace.then(temporary_file).transpose()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut answer = Value::Null;
            let trouble = follow(id, request, trace.as_ref(), &stop, &mut answer).err();
            Outcome { trace, answer, trouble }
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

fn follow(
    process: u32,
    request: Request,
    trace: Option<&File>,
    stop: &AtomicBool,
    answer: &mut Value,
) -> io::Result<()> {
    let mut connection = Connection::open(process, &request.socket)?;
    connection.trace = trace;
    let interval = request.interval.map(|interval| interval.as_nanos() as u64);
    let Request { kinds, trace, include_args, arrival, .. } = request;
    let params = json!({
        "kinds": kinds, "interval_nanos": interval, "trace": trace, "include_args": include_args,
    });
    connection.call("start", params, ANSWER_LIMIT)?;
    drop(arrival);
    let outcome = record_until(stop, &mut connection, answer);
    connection.parting.map_or(outcome, |last| {
        *answer = last;
        Ok(())
    })
}

fn record_until(
    stop: &AtomicBool,
    connection: &mut Connection<'_>,
    answer: &mut Value,
) -> io::Result<()> {
    let mut next_snapshot = Instant::now() + SNAPSHOT_INTERVAL;
    while !stop.load(Relaxed) {
        connection.receive()?;
        let now = Instant::now();
        if connection.trace.is_none() && now >= next_snapshot {
            *answer = connection.call("snapshot", json!({}), ANSWER_LIMIT)?;
            next_snapshot = now + SNAPSHOT_INTERVAL.max(now.elapsed() * SNAPSHOT_SPACING);
        }
    }
    *answer = connection.call("stop", json!({}), ANSWER_LIMIT)?;
    Ok(())
}

/// The recordings that have ended. A server may fork thousands of children, so they keep neither a
/// thread nor a file each.
#[derive(Default)]
pub struct Finished {
    recordings: Vec<Ended>,
    /// The traces, one after another.
    traces: Option<File>,
    /// When each of these processes last opened its socket anew and went on with the same program.
    restarts: BTreeMap<u32, Instant>,
}

struct Ended {
    id: u32,
    name: String,
    began: Instant,
    /// Where its trace is in [`Finished::traces`].
    trace: Option<Range<u64>>,
    answer: Value,
    trouble: Option<io::Error>,
}

impl Finished {
    /// Waits for the recording to end.
    pub fn add(&mut self, recording: Recording) -> Result {
        let Recording { id, name, began, thread, .. } = recording;
        let Outcome { trace, answer, trouble } =
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        let trace = trace.map(|trace| self.keep(trace)).transpose()?;
        self.recordings.push(Ended { id, name, began, trace, answer, trouble });
        Ok(())
    }

    fn keep(&mut self, mut trace: File) -> Result<Range<u64>> {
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

    pub fn add_to(mut self, results: &mut Results<'_>) {
        self.recordings.sort_by_key(|recording| recording.began);
        for Ended { id, name, began, trace, answer, trouble } in self.recordings {
            let process = format!("process {id}");
            match trouble {
                Some(error) if remote::has_hung_up(&error) => terminal::note(&format!(
                    "{process} ended or hung up, so its last moments are missing"
                )),
                Some(error) => terminal::warning(&format!("{process}: {error}")),
                None => {}
            }
            if let Some((Range { start, end }, mut all)) = trace.zip(self.traces.as_ref()) {
                let warnings = answer["warnings"].as_array().into_iter().flatten();
                warnings.filter_map(Value::as_str).for_each(terminal::warning);
                if start < end && all.seek(SeekFrom::Start(start)).is_ok() {
                    results.add_trace(&process, all.take(end - start));
                }
            } else if let Some(pprof) = answer.get("pprof") {
                let went_on = self.restarts.get(&id).is_some_and(|&restart| began < restart);
                let pprof = remote::decode(pprof).unwrap_or_default();
                match Reader::new().read_from(&process, &*pprof) {
                    Ok(profile) if went_on => {
                        results.add_profile(id, &name, &without_live(profile))
                    }
                    Ok(profile) => results.add_profile(id, &name, &profile),
                    Err(error) => terminal::warning(&error.to_string()),
                }
            }
        }
    }
}

/// For a recording that ended before its program did: the blocks that were live may have been freed.
fn without_live(profile: Profile) -> Profile {
    let names = profile.sample_types().iter().map(|of| of.name());
    let kept = Vec::from_iter(names.filter(|name| !name.starts_with("inuse_")));
    profile.keep_sample_types(&kept).unwrap_or(profile)
}
