//! Records running processes through their control sockets, with a thread for each socket.
//!
//! `arrivals` hears of new processes, and `recording` talks to each.

mod arrivals;
mod recording;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use stack_recorder::serve::control;

use super::Options;
use super::results::Results;
use crate::failure::{Failure, Result};
use crate::remote::{self, Process, TICK};
use crate::terminal::{self, Progress};
use arrivals::{Arrival, Arrivals};
use recording::{Finished, Recording, Request};

/// How often we look for processes that have started since.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// With nothing left to record, we wait this long for a process that is in the middle of an `exec`.
const EXEC_LIMIT: Duration = Duration::from_secs(1);

/// Records `root` and its descendants, or all processes.
pub fn record(root: Option<u32>, options: &Options, results: &mut Results<'_>) -> Result {
    let mut search = Search { root, sockets: BTreeSet::new(), family: root.into_iter().collect() };
    let mut found = search.new_processes()?;
    check(root, &found, &options.kinds)?;
    let (stop, trace) = (stop_on_signals()?, results.needs_traces());

    let progress = Progress::new("starting");
    let (mut recordings, mut finished) = (Vec::<Recording>::new(), Finished::default());
    let (mut arrivals, mut arrived) = (Arrivals::default(), Vec::<Arc<Arrival>>::new());
    let began = Instant::now();
    let (mut searched, mut last_live) = (began, began);
    while !stop.load(Relaxed) && options.time_limit.is_none_or(|limit| began.elapsed() < limit) {
        for process in found.drain(..) {
            arrivals.follow(process.id);
            let arrival = arrived.iter().find(|arrival| arrival.id == process.id);
            for (socket, kinds) in assign(&process, &options.kinds) {
                if !recordings.iter().any(|known| known.has_any(process.id, &kinds)) {
                    let Options { interval, include_args, .. } = *options;
                    let arrival = arrival.cloned();
                    let request = Request { socket, kinds, interval, trace, include_args, arrival };
                    recordings.push(Recording::start(&process, request, stop.clone())?);
                }
            }
        }
        arrived.clear();
        for recording in recordings.extract_if(.., |recording| recording.is_finished()) {
            finished.add(recording)?;
        }
        let live = BTreeSet::from_iter(recordings.iter().map(|recording| recording.id));
        live.iter().for_each(|&id| arrivals.follow(id));
        if !live.is_empty() {
            last_live = Instant::now();
        }
        progress.set(&activity(live.len(), began.elapsed(), options.time_limit));

        let left = options.time_limit.map_or(TICK, |limit| limit.saturating_sub(began.elapsed()));
        for arrival in arrivals.wait(left.min(TICK)) {
            search.family.insert(arrival.id);
            if !arrival.is_new_program {
                finished.note_restart(arrival.id, arrival.time);
            }
            arrived.push(Arc::new(arrival));
        }
        if live.is_empty() || !arrived.is_empty() || searched.elapsed() >= SEARCH_INTERVAL {
            (found, searched) = (search.new_processes().unwrap_or_default(), Instant::now());
            let may_return = || last_live.elapsed() < EXEC_LIMIT && search.is_any_running();
            if live.is_empty() && found.is_empty() && !may_return() {
                break;
            }
        }
    }
    stop.store(true, Relaxed);
    drop((arrivals, arrived));
    progress.set("looking up names; another Ctrl-C gives up");
    recordings.into_iter().try_for_each(|recording| finished.add(recording))?;
    drop(progress);
    finished.add_to(results);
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
    fn is_any_running(&self) -> bool {
        self.family.iter().any(|&id| remote::parent(id).is_some())
    }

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
