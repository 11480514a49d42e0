//! Records running processes: through their control sockets, with a thread for each socket, and from
//! outside.
//!
//! A process is *reachable* if it has such a socket. `search` looks for those at intervals,
//! `new_processes` learns of processes that announce themselves as they start, and `recording`
//! drives one socket. `sampling` has the time of the others sampled from outside.

mod new_processes;
mod recording;
mod sampling;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGTERM};
use signal_hook::flag;

use super::options::{Options, is_time};
use super::results::Results;
use crate::failure::{Failure, Result};
use crate::interrupt::Interrupt;
use crate::outside::Target;
use crate::remote::{self, POLL_INTERVAL, Process};
use crate::terminal::{self, Progress};
use new_processes::{NewProcess, NewProcessListeners};
use recording::{FinishedRecordings, Recording, Request};
use sampling::Sampling;
use search::SocketSearch;

/// How often the control sockets are searched for new processes.
const SEARCH_INTERVAL: Duration = Duration::from_millis(250);

/// When nothing is left to record, wait this long for a process that is in the middle of an `exec`.
const EXEC_TIMEOUT: Duration = Duration::from_secs(1);

/// Records `target`, or all reachable processes if that is `None`.
pub fn record(target: Option<Target>, options: &Options, results: &mut Results<'_>) -> Result {
    let mut search = SocketSearch::new(target.clone());
    let mut found = search.new_processes()?;
    let ((interrupt, stop), trace) = (stop_on_signals()?, results.needs_traces());
    let sampling = Sampling::start(target.as_ref(), &found, options, trace)?;
    check(target.as_ref(), &found, &options.kinds, sampling.is_on())?;
    sampling.announce();

    let progress = Progress::new("starting");
    let (mut recordings, mut finished) = (Vec::<Recording>::new(), FinishedRecordings::default());
    let (mut listeners, mut announced) =
        (NewProcessListeners::default(), Vec::<Arc<NewProcess>>::new());
    let began = Instant::now();
    let (mut searched, mut last_live) = (began, began);
    while !interrupt.has_come()
        && !stop.load(Relaxed)
        && options.time_limit.is_none_or(|limit| began.elapsed() < limit)
    {
        for process in found.drain(..) {
            listeners.follow(process.id);
            let new_process = announced.iter().find(|new_process| new_process.id == process.id);
            let has_time = sampling.leave_to_inside(&process);
            for (socket, kinds) in kinds_by_socket(&process, &options.kinds, has_time) {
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
        sampling.take_back(&live);
        let count = live.len().max(sampling.process_count());
        progress.set(&progress_text(count, began.elapsed(), options.time_limit));

        let left =
            options.time_limit.map_or(POLL_INTERVAL, |limit| limit.saturating_sub(began.elapsed()));
        for new_process in listeners.wait(left.min(POLL_INTERVAL)) {
            search.track(new_process.id);
            if !new_process.is_new_program {
                finished.note_restart(new_process.id, new_process.time);
            }
            announced.push(Arc::new(new_process));
        }
        let is_idle = live.is_empty() && !sampling.has_more_to_do();
        if is_idle || !announced.is_empty() || searched.elapsed() >= SEARCH_INTERVAL {
            (found, searched) = (search.new_processes().unwrap_or_default(), Instant::now());
            let may_be_in_exec = || last_live.elapsed() < EXEC_TIMEOUT && search.is_any_running();
            if is_idle && found.is_empty() && !may_be_in_exec() {
                break;
            }
        }
    }
    stop.store(true, Relaxed);
    drop((interrupt, listeners, announced));
    progress.set("looking up names; another Ctrl-C gives up");
    let sampled = sampling.finish();
    recordings.into_iter().try_for_each(|recording| finished.add(recording))?;
    drop(progress);
    results.add_sampled(sampled);
    finished.add_to(results);
    Ok(())
}

fn progress_text(processes: usize, elapsed: Duration, limit: Option<Duration>) -> String {
    let plural = if processes == 1 { "" } else { "es" };
    let of = limit.map(|limit| format!(" of {}", humantime::format_duration(limit)));
    let (seconds, of) = (elapsed.as_secs(), of.unwrap_or_default());
    format!("recording {processes} process{plural}: {seconds}s{of}; Ctrl-C stops and saves")
}

/// Catches the first Ctrl-C, and gives a flag that the other signals which ask us to end set.
fn stop_on_signals() -> Result<(Interrupt, Arc<AtomicBool>)> {
    let stop = Arc::<AtomicBool>::default();
    let register = |one| flag::register(one, stop.clone()).map(drop);
    let interrupt =
        [SIGTERM, SIGHUP].into_iter().try_for_each(register).and_then(|()| Interrupt::catch());
    Ok((
        interrupt.map_err(|error| Failure::Failed(format!("cannot handle Ctrl-C: {error}")))?,
        stop,
    ))
}

/// Fails if there is no process to record, or none offers one of the `kinds`. `has_sampler` is whether
/// time is being sampled from outside.
fn check(
    target: Option<&Target>,
    found: &[Process],
    kinds: &[String],
    has_sampler: bool,
) -> Result {
    let needs_socket = !has_sampler || kinds.iter().any(|kind| !is_time(kind) && kind != "all");
    match target {
        _ if !needs_socket => return Ok(()),
        Some(&Target::Process(root)) if found.is_empty() => return Err(remote::unreachable(root)),
        Some(&Target::Process(root)) if found.iter().all(|process| process.id != root) => {
            terminal::note(&format!("process {root} is not reachable, but descendants of it are"));
        }
        _ if found.is_empty() => {
            let message =
                format!("no process is reachable; to make one so, {}", remote::HOW_TO_CONNECT);
            return Err(Failure::Failed(message));
        }
        _ => {}
    }
    let mut offered: BTreeSet<&str> = found.iter().flat_map(Process::kind_names).collect();
    offered.extend(kinds.iter().map(String::as_str).filter(|kind| has_sampler && is_time(kind)));
    match kinds.iter().find(|&kind| kind != "all" && !offered.contains(kind.as_str())) {
        None => Ok(()),
        Some(kind) => Err(Failure::Failed(format!(
            "no process offers the kind {kind:?}: give --kinds from {}",
            Vec::from_iter(offered).join(",")
        ))),
    }
}

/// The wanted kinds that the process has, by the socket that serves them. `wall` and `cpu` are among
/// them only if it `has_time` to record.
fn kinds_by_socket(
    process: &Process,
    wanted: &[String],
    has_time: bool,
) -> BTreeMap<PathBuf, Vec<String>> {
    let mut sockets = BTreeMap::<_, Vec<_>>::new();
    for wanted in wanted {
        for (kind, socket) in process.kinds.iter().filter(|(kind, _)| has_time || !is_time(kind)) {
            let kinds = sockets.entry(socket.clone()).or_default();
            if (kind == wanted || wanted == "all") && !kinds.contains(kind) {
                kinds.push(kind.clone());
            }
        }
    }
    sockets.retain(|_, kinds| !kinds.is_empty());
    sockets
}
