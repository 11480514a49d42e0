//! Records running processes through their control sockets, with a thread for each socket.
//!
//! A process is *reachable* if it has such a socket. This file searches for those at intervals,
//! `new_processes` learns of processes that announce themselves as they start, and `recording`
//! drives one socket.

mod new_processes;
mod recording;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use stack_recorder::serve::control::internal::sockets;

use super::options::Options;
use super::results::Results;
use crate::failure::{Failure, Result};
use crate::remote::{self, POLL_INTERVAL, Process};
use crate::terminal::{self, Progress};
use new_processes::{NewProcess, NewProcessListeners};
use recording::{FinishedRecordings, Recording, Request};

/// How often the control sockets are searched for new processes.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// When nothing is left to record, wait this long for a process that is in the middle of an `exec`.
const EXEC_TIMEOUT: Duration = Duration::from_secs(1);

/// Records `root` and its descendants, or all reachable processes if `root` is `None`.
pub fn record(root: Option<u32>, options: &Options, results: &mut Results<'_>) -> Result {
    let mut search =
        SocketSearch { root, sockets: BTreeSet::new(), tracked: root.into_iter().collect() };
    let mut found = search.new_processes()?;
    check(root, &found, &options.kinds)?;
    let (stop, trace) = (stop_on_signals()?, results.needs_traces());

    let progress = Progress::new("starting");
    let (mut recordings, mut finished) = (Vec::<Recording>::new(), FinishedRecordings::default());
    let (mut listeners, mut announced) =
        (NewProcessListeners::default(), Vec::<Arc<NewProcess>>::new());
    let began = Instant::now();
    let (mut searched, mut last_live) = (began, began);
    while !stop.load(Relaxed) && options.time_limit.is_none_or(|limit| began.elapsed() < limit) {
        for process in found.drain(..) {
            listeners.follow(process.id);
            let new_process = announced.iter().find(|new_process| new_process.id == process.id);
            for (socket, kinds) in kinds_by_socket(&process, &options.kinds) {
                if !recordings.iter().any(|known| known.has_any(process.id, &kinds)) {
                    let Options { interval, heap_rate, include_args, .. } = *options;
                    let new_process = new_process.cloned();
                    let request = Request {
                        socket,
                        kinds,
                        interval,
                        heap_rate,
                        trace,
                        include_args,
                        new_process,
                    };
                    recordings.push(Recording::start(&process, request, stop.clone())?);
                }
            }
        }
        // An announced process goes on once its recordings have started, or now if it has none.
        announced.clear();
        for recording in recordings.extract_if(.., |recording| recording.is_finished()) {
            finished.add(recording)?;
        }
        let live = BTreeSet::from_iter(recordings.iter().map(|recording| recording.id));
        live.iter().for_each(|&id| listeners.follow(id));
        if !live.is_empty() {
            last_live = Instant::now();
        }
        progress.set(&progress_text(live.len(), began.elapsed(), options.time_limit));

        let left =
            options.time_limit.map_or(POLL_INTERVAL, |limit| limit.saturating_sub(began.elapsed()));
        for new_process in listeners.wait(left.min(POLL_INTERVAL)) {
            search.tracked.insert(new_process.id);
            if !new_process.is_new_program {
                finished.note_restart(new_process.id, new_process.time);
            }
            announced.push(Arc::new(new_process));
        }
        if live.is_empty() || !announced.is_empty() || searched.elapsed() >= SEARCH_INTERVAL {
            (found, searched) = (search.new_processes().unwrap_or_default(), Instant::now());
            let may_be_in_exec = || last_live.elapsed() < EXEC_TIMEOUT && search.is_any_running();
            if live.is_empty() && found.is_empty() && !may_be_in_exec() {
                break;
            }
        }
    }
    stop.store(true, Relaxed);
    drop((listeners, announced));
    progress.set("looking up names; another Ctrl-C gives up");
    recordings.into_iter().try_for_each(|recording| finished.add(recording))?;
    drop(progress);
    finished.add_to(results);
    Ok(())
}

fn progress_text(processes: usize, elapsed: Duration, limit: Option<Duration>) -> String {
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

/// Fails if there is no process to record, or none offers one of the `kinds`.
fn check(root: Option<u32>, found: &[Process], kinds: &[String]) -> Result {
    match root {
        Some(root) if found.is_empty() => return Err(remote::unreachable(root)),
        Some(root) if found.iter().all(|process| process.id != root) => {
            terminal::note(&format!("process {root} is not reachable, but descendants of it are"));
        }
        None if found.is_empty() => {
            let message =
                format!("no process is reachable; to make one so, {}", remote::HOW_TO_CONNECT);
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
fn kinds_by_socket(process: &Process, wanted: &[String]) -> BTreeMap<PathBuf, Vec<String>> {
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

/// Finds the control sockets of `root` and its descendants, or of all processes.
struct SocketSearch {
    root: Option<u32>,
    /// The sockets that have been seen already.
    sockets: BTreeSet<PathBuf>,
    /// The root, and the descendants seen so far. A descendant stays here even if its parent ends.
    tracked: BTreeSet<u32>,
}

impl SocketSearch {
    fn is_any_running(&self) -> bool {
        self.tracked.iter().any(|&id| remote::parent(id).is_some())
    }

    /// The processes to be recorded that have opened a socket since the last call.
    fn new_processes(&mut self) -> Result<Vec<Process>> {
        let mut new = BTreeSet::new();
        for socket in sockets()? {
            let mut ancestors =
                std::iter::successors(Some(socket.process), |&id| remote::parent(id));
            if self.sockets.insert(socket.path)
                && (self.root.is_none() || ancestors.any(|id| self.tracked.contains(&id)))
            {
                self.tracked.insert(socket.process);
                new.insert(socket.process);
            }
        }
        remote::processes(|id| new.contains(&id))
    }
}
