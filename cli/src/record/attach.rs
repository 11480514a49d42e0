//! Records running processes through their control sockets, with a thread for each socket.
//!
//! A process may be killed at any moment. So a trace is streamed as it is recorded, and for a profile we
//! ask for a snapshot now and then, which stands in if the last answer never comes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use stack_recorder::format::Reader;
use stack_recorder::serve::control;

use super::Options;
use super::results::{Results, temporary_file};
use crate::failure::{Failure, Result};
use crate::remote::{self, ANSWER_LIMIT, Connection, Process, TICK};
use crate::terminal::{self, Progress};

/// How often we look for processes that have started since.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// The least time between snapshots, and so about the most that a process's end costs.
const SNAPSHOT_INTERVAL: Duration = Duration::from_millis(500);

/// The wait after a snapshot is this many times as long as it took, which bounds their cost at 1%.
const SNAPSHOT_SPACING: u32 = 100;

/// Records `root` and its descendants, or all processes.
pub fn record(root: Option<u32>, options: &Options, results: &mut Results<'_>) -> Result {
    let mut search = Search { root, sockets: BTreeSet::new(), family: root.into_iter().collect() };
    let mut found = search.new_processes()?;
    check(root, &found, &options.kinds)?;
    let (stop, trace) = (stop_on_signals()?, results.needs_traces());

    let progress = Progress::new("starting");
    let mut recordings: Vec<Recording> = Vec::new();
    let (began, mut searched) = (Instant::now(), Instant::now());
    while !stop.load(Relaxed) && options.time_limit.is_none_or(|limit| began.elapsed() < limit) {
        for process in found.drain(..) {
            for (socket, kinds) in assign(&process, &options.kinds) {
                let taken = |known: &Recording| known.has_any(process.id, &kinds);
                if !recordings.iter().any(taken) {
                    let request = Request { socket, kinds, interval: options.interval, trace };
                    recordings.push(Recording::start(&process, request, stop.clone())?);
                }
            }
        }
        let live = recordings.iter().filter(|recording| !recording.thread.is_finished());
        let live = live.map(|recording| recording.id).collect::<BTreeSet<_>>().len();
        if live == 0 || searched.elapsed() >= SEARCH_INTERVAL {
            (found, searched) = (search.new_processes().unwrap_or_default(), Instant::now());
            if live == 0 && found.is_empty() {
                break;
            }
        }
        progress.set(&activity(live, began.elapsed(), options.time_limit));
        let left = options.time_limit.map_or(TICK, |limit| limit.saturating_sub(began.elapsed()));
        thread::sleep(left.min(TICK));
    }
    stop.store(true, Relaxed);
    progress.set("looking up names; another Ctrl-C gives up");
    let ended: Vec<_> =
        recordings.into_iter().map(|one| (one.id, one.name, one.thread.join())).collect();
    drop(progress);
    for (id, name, outcome) in ended {
        match outcome {
            Ok(outcome) => outcome.add_to(results, id, &name),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    }
    Ok(())
}

fn activity(processes: usize, elapsed: Duration, limit: Option<Duration>) -> String {
    let plural = if processes == 1 { "" } else { "es" };
    let of = limit.map(|limit| format!(" of {}", humantime::format_duration(limit)));
    let (seconds, of) = (elapsed.as_secs(), of.unwrap_or_default());
    format!("recording {processes} process{plural}: {seconds}s{of}; Ctrl-C stops and saves")
}

/// A flag that the first signal sets. A second Ctrl-C ends us at once.
fn stop_on_signals() -> Result<Arc<AtomicBool>> {
    let (stop, interrupted) = (Arc::<AtomicBool>::default(), Arc::<AtomicBool>::default());
    let register = || {
        flag::register_conditional_default(SIGINT, interrupted.clone())?;
        flag::register(SIGINT, interrupted.clone())?;
        [SIGINT, SIGTERM, SIGHUP]
            .iter()
            .try_for_each(|&one| flag::register(one, stop.clone()).map(drop))
    };
    register().map_err(|error| Failure::Failed(format!("cannot handle Ctrl-C: {error}")))?;
    Ok(stop)
}

fn check(root: Option<u32>, found: &[Process], kinds: &[String]) -> Result {
    match root {
        Some(root) if found.is_empty() => return Err(remote::unreachable(root)),
        Some(root) if found.iter().all(|process| process.id != root) => {
            terminal::note(&format!("process {root} is not reachable, but descendants of it are"));
        }
        None if found.is_empty() => {
            let message = format!("no process is reachable; to make one so, {}", remote::CURE);
            return Err(Failure::Failed(message));
        }
        _ => {}
    }
    let offered: BTreeSet<&str> = found.iter().flat_map(Process::kind_names).collect();
    match kinds.iter().find(|&kind| kind != "all" && !offered.contains(kind.as_str())) {
        None => Ok(()),
        Some(kind) => Err(Failure::Failed(format!(
            "no process offers the kind {kind:?}: give --kinds from {}",
            Vec::from_iter(offered).join(",")
        ))),
    }
}

/// The wanted kinds that the process has, by the socket that serves them.
fn assign(process: &Process, wanted: &[String]) -> BTreeMap<PathBuf, Vec<String>> {
    let mut sockets = BTreeMap::<_, Vec<_>>::new();
    for wanted in wanted {
        for (kind, socket) in &process.kinds {
            let kinds = sockets.entry(socket.clone()).or_default();
            if (kind == wanted || wanted == "all") && !kinds.contains(kind) {
                kinds.push(kind.clone());
            }
        }
    }
    sockets.retain(|_, kinds| !kinds.is_empty());
    sockets
}

struct Search {
    root: Option<u32>,
    /// Those that have been looked at.
    sockets: BTreeSet<PathBuf>,
    /// The root and the descendants seen so far, which stay so if their parent ends.
    family: BTreeSet<u32>,
}

impl Search {
    /// The processes to be recorded that have a socket which was not there before.
    fn new_processes(&mut self) -> Result<Vec<Process>> {
        let mut new = BTreeSet::new();
        for socket in control::sockets()? {
            let mut line = std::iter::successors(Some(socket.process), |&id| remote::parent(id));
            if self.sockets.insert(socket.path)
                && (self.root.is_none() || line.any(|id| self.family.contains(&id)))
            {
                self.family.insert(socket.process);
                new.insert(socket.process);
            }
        }
        remote::processes(|id| new.contains(&id))
    }
}

struct Request {
    socket: PathBuf,
    kinds: Vec<String>,
    interval: Option<Duration>,
    trace: bool,
}

struct Recording {
    id: u32,
    name: String,
    socket: PathBuf,
    kinds: Vec<String>,
    thread: JoinHandle<Outcome>,
}

struct Outcome {
    trace: Option<File>,
    /// The latest answer that holds a profile.
    answer: Value,
    trouble: Option<io::Error>,
}

impl Recording {
    fn start(process: &Process, request: Request, stop: Arc<AtomicBool>) -> Result<Self> {
        let (id, socket, kinds) = (process.id, request.socket.clone(), request.kinds.clone());
        let trace = request.trace.then(temporary_file).transpose()?;
        let thread = thread::Builder::new().spawn(move || {
            let mut answer = Value::Null;
            let trouble = follow(id, &request, trace.as_ref(), &stop, &mut answer).err();
            Outcome { trace, answer, trouble }
        });
        let thread =
            thread.map_err(|error| Failure::Failed(format!("cannot start a thread: {error}")))?;
        Ok(Self { id, name: process.name.clone(), socket, kinds, thread })
    }

    /// Whether this is recording one of these kinds in that process.
    fn has_any(&self, process: u32, kinds: &[String]) -> bool {
        self.id == process
            && !self.thread.is_finished()
            && Path::exists(&self.socket)
            && kinds.iter().any(|kind| self.kinds.contains(kind))
    }
}

fn follow(
    process: u32,
    request: &Request,
    trace: Option<&File>,
    stop: &AtomicBool,
    answer: &mut Value,
) -> io::Result<()> {
    let mut connection = Connection::open(process, &request.socket)?;
    connection.trace = trace;
    let interval = request.interval.map(|interval| interval.as_nanos() as u64);
    let params =
        json!({"kinds": request.kinds, "interval_nanos": interval, "trace": request.trace});
    connection.call("start", params, ANSWER_LIMIT)?;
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

impl Outcome {
    fn add_to(self, results: &mut Results<'_>, id: u32, name: &str) {
        let process = format!("process {id}");
        match &self.trouble {
            Some(error) if remote::has_hung_up(error) => {
                terminal::note(&format!(
                    "{process} ended or hung up, so its last moments are missing"
                ));
            }
            Some(error) => terminal::warning(&format!("{process}: {error}")),
            None => {}
        }
        if let Some(mut trace) = self.trace {
            let warnings = self.answer["warnings"].as_array().into_iter().flatten();
            warnings.filter_map(Value::as_str).for_each(terminal::warning);
            if trace.stream_position().is_ok_and(|length| length > 0) && trace.rewind().is_ok() {
                results.add_trace(&process, trace);
            }
        } else if let Some(pprof) = self.answer.get("pprof") {
            match Reader::new().read_from(&process, &*remote::decode(pprof).unwrap_or_default()) {
                Ok(profile) => results.add_profile(id, name, &profile),
                Err(error) => terminal::warning(&error.to_string()),
            }
        }
    }
}
