//! Takes the stack of each thread of a process, once. Only a thread that is running is stopped for that.

use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder::format::Reader;
use stack_recorder::internal::time::{Activity, NOT_SAMPLED, state};

use super::output::Place;
use super::procfs::{self, Task};
use super::ptrace::{self, Mapped, Workers};
use super::recording::Recording;
use super::{Method, Settings, Target, refusal};

/// How often a thread may change between running and blocked while we look at it.
const ATTEMPTS: usize = 20;

/// A thread in a long system call does not stop until that returns.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

const STACK_BYTES: usize = 1 << 20;

/// A profile with the sample type `threads`.
pub fn threads(process: u32) -> Result<Profile, String> {
    let refused = |error| refusal::explain(&Target::Process(process), &[(Method::Ptrace, error)]);
    ptrace::check_permission(process).map_err(refused)?;
    let ended = || format!("process {process} has no threads that run a program");
    let is_alive = |task: &Task| task.activity().is_ok_and(|it| it != Activity::Absent);
    let tasks = Vec::from_iter(procfs::threads(process).filter(is_alive));
    let mut recording = Recording::new(Settings::default(), None);
    let mut mapped =
        tasks.iter().find_map(|&task| Mapped::find(task, &mut recording)).ok_or_else(ended)?;
    for task in tasks {
        if let Some(who) = recording.find_thread(&mapped.process, task) {
            let place = locate(task, &mut mapped, &mut recording).unwrap_or_else(|| Place {
                stack: recording.output.stacks.note(NOT_SAMPLED),
                state: state::RUNNING,
            });
            recording.output.add_thread(who, place);
        }
    }
    drop(mapped);
    let trace =
        recording.finish().map_err(|error| format!("cannot keep a trace: {error}; set TMPDIR"))?;
    let profile = Reader::new().read_from("the stacks", trace.ok_or_else(ended)?);
    profile.map_err(|error| error.to_string())
}

fn locate(task: Task, mapped: &mut Mapped, recording: &mut Recording) -> Option<Place> {
    let mut workers = Workers::default();
    for _ in 0..ATTEMPTS {
        let (turns, activity) = (task.usage().ok()?.turns, task.activity().ok()?);
        if let Some(place) = recording.blocked_place(&mut mapped.process, task, activity) {
            if task.usage().ok()?.turns == turns {
                return Some(place);
            }
            continue;
        }
        workers.stop(task, STACK_BYTES).ok()?;
        if let Some(snapshot) = workers.next_outcome(STOP_TIMEOUT)?.1.ok()? {
            let state = snapshot
                .call
                .filter(|_| snapshot.was_waiting)
                .map_or(state::RUNNING, state::blocked_in);
            return Some(Place {
                stack: ptrace::unwind(task, &snapshot, mapped, recording),
                state,
            });
        }
    }
    None
}
