//! Finds the stack of a wait that has no sample, from the thread while it is still in that wait.

use std::io::ErrorKind;

use stack_recorder::expert::now;
use stack_recorder::internal::time::{Activity, UNREADABLE, state};
use stack_recorder::internal::unwind::FrameRegisters;

use super::tasks::Tasks;
use super::thread::{State, Thread, Wait};
use crate::outside::output::Place;
use crate::outside::procfs::Task;
use crate::outside::recording::{Process, Recording};
use crate::outside::unwind::{End, Memory, Stack};

/// A wait is read once it is this many nanoseconds old, and so likely to outlast the reading.
const OLD_WAIT: u64 = 1_000_000;

/// How many nanoseconds each poll may spend on reading waits.
const BUDGET: u64 = 1_000_000;

const REMEMBERED_WAITS: usize = 4;

/// Where a thread has waited lately, the latest first, each with its registers.
#[derive(Default)]
pub struct RecentWaits(Vec<(Place, FrameRegisters)>);

impl RecentWaits {
    pub fn add(&mut self, place: Place, leaf: FrameRegisters) {
        self.0.retain(|known| known.0 != place);
        self.0.truncate(REMEMBERED_WAITS - 1);
        self.0.insert(0, (place, leaf));
    }

    /// The kernel gives no registers for a thread that has been woken and waits for a processor. But a
    /// call overwrites the return address of the last one from the same frame. So if an earlier wait's
    /// registers still lead to that wait's stack, the thread is there again.
    fn find(&self, process: &mut Process, task: Task, recording: &mut Recording) -> Option<Place> {
        let is_there = |(place, leaf): &&(Place, FrameRegisters)| {
            let memory = &mut Memory::new(task.thread, &process.space, Stack::Live);
            recording.walk.begin(Some(*leaf), memory);
            recording.walk.end == End::Root
                && recording.stack(process, task, &[], now()) == place.stack
        };
        self.0.iter().find(is_there).map(|known| known.0)
    }
}

/// Reads the waits that lack a whole stack, the oldest first. Unless `reads_all`, it skips young ones and
/// stops when its time is up.
pub fn read_waits(tasks: &mut Tasks, reads_all: bool, recording: &mut Recording) {
    if !recording.settings.wall {
        return;
    }
    let began = now();
    let is_due = |thread: &&Thread| {
        matches!(thread.state, State::Blocked(Wait { is_settled: false, .. }))
            && (reads_all || thread.since + OLD_WAIT <= began)
    };
    let mut due =
        Vec::from_iter(tasks.threads.values().filter(is_due).map(|it| (it.since, it.task)));
    due.sort_unstable_by_key(|&(since, _)| since);
    for (_, task) in due.into_iter().take_while(|_| reads_all || now() - began < BUDGET) {
        let Some((entry, thread)) = tasks.known(task) else { continue };
        let State::Blocked(wait) = &mut thread.state else { continue };
        let activity = if thread.is_kernel { Ok(Activity::Absent) } else { task.activity() };
        let place = match activity {
            Ok(Activity::Running) => thread.recent_waits.find(&mut entry.process, task, recording),
            Ok(activity) => {
                recording.blocked_place(&mut entry.process, task, activity).filter(|&place| {
                    thread.recent_waits.add(place, recording.walk.frames[0]);
                    wait.sampled.is_none() || recording.walk.end == End::Root
                })
            }
            Err(ref error)
                if error.kind() == ErrorKind::PermissionDenied && wait.sampled.is_none() =>
            {
                let warning =
                    "some waits lack stacks: run stackrec as root, or give it CAP_SYS_PTRACE";
                recording.output.warn(warning.into());
                Some(Place {
                    stack: recording.output.stacks.note(UNREADABLE),
                    state: state::UNKNOWN,
                })
            }
            Err(_) => None,
        };
        // `/proc` also says `running` of a thread that is just going to sleep.
        wait.is_settled = place.is_some() || !matches!(activity, Ok(Activity::Running));
        wait.read = place.map(|place| (place, now()));
    }
}
