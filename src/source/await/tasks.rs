//! [`Tasks`]: where every tracked task waits at this moment, as samples and as text.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use stack_recorder_profile::internal::latency::bucket;
use stack_recorder_profile::internal::task_dump::{BRANCH_SET, STATE, WAITED, task_dump};

use super::branches::{frames, shared_stack, single_stack};
use super::record::{TASKS, is_tracking};
use super::state::Position;
use super::{relay, task, watch};
use crate::expert::{Draft, now};
use crate::labels::encoding::{write_label, write_nanoseconds};
use crate::record::stack::{named_stack, with_label_words};
use crate::{Error, Profile, Source, Stack, StackRecorder, Subscription, hash};

/// The stack of a task that is not waiting.
const BEING_POLLED: &str = "[being polled]";

/// A profile waits for the tasks that the start has woken, for as long as one is polled in each
/// `PATIENCE`, and up to `MAX_WAIT` after the start. Their executor may be stuck, or be the caller.
const PATIENCE: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(2);

/// Each tracked task's chain of `.await`s at the moment that a profile is taken, as the sample type
/// `tasks`.
///
/// A value is a number of tasks. They have their labels, the label `state` as for
/// [`Await`](crate::Await), and `waited`: how long ago their last poll ended, rounded down. A task that
/// waits for several things counts once, at the frames that they share, and the sample type
/// `task_branches` counts it at each of them.
///
/// ```
/// use stack_recorder::{Await, StackRecorder, Tasks};
///
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// let recorder = StackRecorder::builder().register(Tasks::default()).start()?;
/// let (_never_sent, reply) = tokio::sync::oneshot::channel::<()>();
/// tokio::spawn(Await::track(reply));
/// tokio::task::yield_now().await;
///
/// let profile = recorder.snapshot()?;
/// assert_eq!(profile.total("tasks"), Some(1));
/// println!("{}", Tasks::text(&profile)?);
/// # Ok::<(), stack_recorder::Error>(())
/// # }).unwrap();
/// ```
///
/// A poll costs as much as with `Await`. A task that began to wait earlier is seen if a recorder had
/// either source then, or the process was serving profiles.
#[derive(Clone, Debug, Default)]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Tasks {
    started: Option<Instant>,
}

impl Tasks {
    /// Returns every tracked task, in the format of [`text`](Self::text). It does not disturb a recorder
    /// that is running.
    ///
    /// # Errors
    /// If no task can be found, because no recorder has `Tasks` or `Await` and the process serves no
    /// profiles, or if a recorder cannot start.
    pub fn dump() -> Result<String, Error> {
        if !is_tracking() && !relay::is_wanted() {
            return Err(Error::new(
                "tasks are not being tracked: first start a recorder with Tasks or Await, or serve \
                 profiles with PprofService or control::listen",
            )
            .with_kind(crate::ErrorKind::Unsupported));
        }
        let builder = StackRecorder::builder().register(Self::default());
        Self::text(&builder.start()?.stop()?)
    }

    /// Formats a profile's `tasks` samples for a person to read. Tasks with the same stack, state and
    /// labels are listed together with the range of their waits, the largest group first.
    ///
    /// # Errors
    /// If the profile has no such sample type.
    pub fn text(profile: &Profile) -> Result<String, Error> {
        task_dump(profile)
    }

    fn wait_for_polls(&self) {
        let Some(started) = self.started else { return };
        let (mut fewest, mut progressed) = (usize::MAX, Instant::now());
        loop {
            let left = relay::polls_to_come();
            if left < fewest && fewest != usize::MAX {
                progressed = Instant::now();
            }
            fewest = fewest.min(left);
            if left == 0 || progressed.elapsed() > PATIENCE || started.elapsed() > MAX_WAIT {
                return;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Source for Tasks {
    fn subscriptions(&self) -> Vec<Subscription> {
        vec![Subscription::new(&TASKS).in_hook().needs_debug_info("::poll_tracked")]
    }

    fn start(&mut self) -> Result<(), Error> {
        watch::begin();
        self.started = Some(Instant::now());
        Ok(())
    }

    fn before_profile(&mut self, draft: &mut Draft<'_>) {
        self.wait_for_polls();
        let mut list = TaskList { draft, now: now(), branch_sets: HashMap::default() };
        let being_polled = named_stack(&[BEING_POLLED]);
        // A future's task is made after its relay is marked, so in this order none counts twice.
        for position in task::positions().chain(relay::positions()) {
            match position {
                Position::Polled => list.add(&being_polled, "running", None, None, [1, 1]),
                Position::Scheduled(at, since) => {
                    list.add(&at, "scheduled", Some(since), None, [1, 1])
                }
                Position::Waiting(branches, since) => list.add_waiting(&branches, since),
            }
        }
    }

    fn stop(&mut self) {
        watch::end();
    }
}

struct TaskList<'a, 'b> {
    draft: &'a mut Draft<'b>,
    now: u64,
    /// Numbers each distinct set of branches, so that a reader can tell whose a branch is.
    branch_sets: HashMap<u64, i64>,
}

impl TaskList<'_, '_> {
    fn add_waiting(&mut self, branches: &[Stack], since: u64) {
        if let Some(stack) = single_stack(branches.iter()) {
            return self.add(stack, "waiting", Some(since), None, [1, 1]);
        }
        let hashes =
            branches.iter().map(|stack| hash::of(crate::unwind::Frame::as_bits(frames(stack))));
        let next = self.branch_sets.len() as i64 + 1;
        let set = Some(*self.branch_sets.entry(hashes.fold(0, u64::wrapping_add)).or_insert(next));
        self.add(&shared_stack(branches.iter()), "waiting", Some(since), set, [0, 1]);
        branches.iter().for_each(|stack| self.add(stack, "waiting", Some(since), set, [1, 0]));
    }

    fn add(
        &mut self,
        at: &Stack,
        state: &str,
        since: Option<u64>,
        set: Option<i64>,
        values: [i64; 2],
    ) {
        let labeled = with_label_words(at, |out| {
            write_label(STATE, state.into(), out);
            if let Some(since) = since {
                write_nanoseconds(WAITED, bucket(self.now.saturating_sub(since)), out);
            }
            if let Some(set) = set {
                write_label(BRANCH_SET, set.into(), out);
            }
        });
        self.draft.add(&TASKS, &labeled, values);
    }
}
