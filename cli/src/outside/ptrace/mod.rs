//! Samples with the permission to trace alone.
//!
//! At each interval a *round* reads every thread's state from `/proc`. A blocked thread is unwound where
//! it sleeps, and never notices. A running thread is stopped for a moment.
//!
//! | Module | Job |
//! |---|---|
//! | `new_tasks`, `member` | Find the threads and processes that have started, and which are ours |
//! | `process`, `thread` | Divide their time among stacks |
//! | `stop`, `suspension` | Stop a thread to copy its stack, and see to it that it runs on |

mod member;
mod new_tasks;
mod process;
mod stop;
mod suspension;
mod thread;

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use member::{Member, is_orphan_of_command};
use new_tasks::NewTasks;
pub use process::Mapped;
use process::Polled;
use stack_recorder::expert::now;
use stack_recorder::internal::time::request_prompt_wakeups;
pub use stop::Workers;
use suspension::DeferredSuspension;
pub use thread::unwind;

use super::output::Who;
use super::procfs::{self, Task};
use super::recording::Recording;
use super::{Sampling, Target};

/// How long the last stops get to finish.
const LAST_STOP_TIMEOUT: Duration = Duration::from_millis(100);

struct PtraceSampling {
    is_command: bool,
    members: HashMap<u32, Member>,
    new_tasks: NewTasks,
    workers: Workers,
    last_round: u64,
    first_thread: Option<Who>,
    /// `None` for a command, which Ctrl-Z suspends together with us.
    suspension: Option<DeferredSuspension>,
}

/// Fails unless we may trace the process with this ID.
pub fn check_permission(process: u32) -> io::Result<()> {
    let mut results = procfs::threads(process).map(|task| task.usage().and(task.activity()));
    let first = results.next().unwrap_or_else(|| Err(io::Error::from_raw_os_error(libc::ESRCH)));
    // A main thread that has ended belongs to root.
    first.or_else(|error| results.find(Result::is_ok).unwrap_or(Err(error))).map(drop)
}

pub fn start(target: &Target, recording: &mut Recording) -> io::Result<Box<dyn Sampling>> {
    let root = match *target {
        Target::Command => None,
        Target::Process(id) => Some(id),
        Target::Cgroup(_) | Target::Machine => return Err(io::ErrorKind::Unsupported.into()),
    };
    check_permission(root.unwrap_or(std::process::id()))?;
    // The workers inherit this. Every thread of ours is under a filter, or none.
    let own = procfs::status(std::process::id());
    request_prompt_wakeups(own.is_none_or(|status| status.has_seccomp_filter));
    let mut sampling = PtraceSampling {
        is_command: root.is_none(),
        members: HashMap::default(),
        new_tasks: NewTasks::after(procfs::newest_id().ok_or(io::ErrorKind::NotFound)?),
        workers: Workers::default(),
        last_round: 0,
        first_thread: None,
        suspension: root.map(|_| DeferredSuspension::new()).transpose()?,
    };
    if let Some(root) = root {
        sampling
            .members
            .extend(procfs::with_descendants([root]).into_iter().map(|id| (id, Member::default())));
    }
    sampling.last_round = recording.output.begin();
    sampling.round(true, recording);
    Ok(Box::new(sampling))
}

impl PtraceSampling {
    fn add_new_tasks(&mut self, recording: &mut Recording) {
        let found = self.new_tasks.find().unwrap_or_else(|| {
            let tasks = procfs::with_descendants(self.members.keys().copied())
                .into_iter()
                .flat_map(procfs::threads);
            tasks
                .filter_map(|Task { thread, .. }| Some((thread, procfs::status(thread)?)))
                .collect()
        });
        for (id, status) in found {
            if let Some(member) = self.members.get_mut(&status.process) {
                if let Some(polled) = member.polled.as_mut().filter(|_| !status.is_dead) {
                    polled.add_thread(id, self.last_round, true, recording);
                }
            } else if status.process != std::process::id()
                && (self.members.contains_key(&status.parent)
                    || self.is_command && is_orphan_of_command(status.process, status.parent))
            {
                self.members
                    .insert(status.process, Member::child_of(status.parent, self.last_round));
            }
        }
    }

    fn is_stopping_any(&self) -> bool {
        self.members.values().filter_map(|it| it.polled.as_ref()).any(Polled::is_stopping_any)
    }

    fn take_outcomes(&mut self, limit: Duration, recording: &mut Recording) -> bool {
        let Some((task, outcome)) = self.workers.next_outcome(limit) else { return false };
        if let Some(polled) = self.members.get_mut(&task.process).and_then(|it| it.polled.as_mut())
        {
            polled.take_outcome(task, outcome, recording);
        }
        true
    }

    fn round(&mut self, may_stop: bool, recording: &mut Recording) {
        let time = now();
        while self.take_outcomes(Duration::ZERO, recording) {}
        self.add_new_tasks(recording);
        let untouchable =
            self.members.iter_mut().flat_map(|(&id, member)| member.untouchable(id, time));
        let untouchable = Vec::from_iter(untouchable);

        self.members.retain(|&id, member| {
            let is_inside =
                recording.is_recorded_inside.as_mut().is_some_and(|is_inside| is_inside(id));
            member.is_recorded_inside = is_inside;
            let is_new = std::mem::take(&mut member.is_new);
            if let Some(polled) = member.polled.take_if(|it| is_inside || it.has_new_program()) {
                polled.finish(self.last_round, recording);
            }
            if member.polled.is_none() && !is_inside {
                member.polled = Polled::find(id, self.last_round, is_new, recording);
            }
            let Some(polled) = &mut member.polled else {
                return crate::remote::parent(id).is_some();
            };
            self.first_thread.get_or_insert(polled.first_thread);
            let workers = (may_stop && !untouchable.contains(&id)).then_some(&mut self.workers);
            if !polled.poll(time, workers, recording) {
                member.polled.take().into_iter().for_each(|polled| polled.finish(time, recording));
            }
            true
        });
        self.last_round = time;
    }
}

impl Sampling for PtraceSampling {
    fn poll(&mut self, recording: &mut Recording) -> Duration {
        let suspension = self.suspension.take_if(|it| it.is_asked_for());
        if !self.members.is_empty() {
            self.round(suspension.is_none(), recording);
        }
        if let Some(suspension) = suspension {
            if !self.is_stopping_any() {
                suspension.suspend();
            }
            self.suspension = Some(suspension);
        }
        // The pauses vary, so that a periodic program cannot fall into step with them.
        recording.settings.interval.mul_f64(0.5 + fastrand::f64())
    }

    fn follow(&mut self, process: u32) {
        if self.members.is_empty() {
            self.last_round = now();
        }
        self.members.insert(process, Member::just_started());
        self.new_tasks = NewTasks::after(process);
    }

    fn process_count(&self) -> usize {
        self.members.values().filter(|member| !member.is_recorded_inside).count()
    }

    fn finish(&mut self, recording: &mut Recording) {
        self.round(false, recording);
        while self.is_stopping_any() && self.take_outcomes(LAST_STOP_TIMEOUT, recording) {}
        for polled in self.members.drain().filter_map(|(_, member)| member.polled) {
            polled.finish(self.last_round, recording);
        }
        let sees_all = self.is_command && recording.is_recorded_inside.is_none();
        if let Some(first) = self.first_thread.filter(|_| sees_all) {
            recording.add_unseen_cpu_of_commands(first);
        }
    }
}
