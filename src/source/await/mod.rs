//! [`Await`] and [`Tasks`]: where tasks wait. This takes locks and allocates, so none of it may run in
//! a signal handler.
//!
//! # How a pending future gets a stack
//!
//! A future that is pending has no stack. But while it is polled, its whole chain of `.await`s is
//! on the polling thread's stack, and the future at the end of the chain clones the waker so that
//! it can be woken later. So [`Tracked`] polls its future with a waker of our own, whose `clone`
//! captures the stack. Each clone that is still alive when the poll ends is a *branch*: one thing
//! that the task waits for. A `select!` or a `join!` has several.
//!
//! The time from `Pending` to the wake is recorded as `waiting`, at the branch that woke the task.
//! The time from the wake to the next poll is recorded there as `scheduled`.
//!
//! Every wait is measured, and none is sampled. To make that cheap, a task that waits often
//! recognizes its stacks in place of capturing them, and keeps sums of its own. A short-lived future
//! takes over the task of one that has ended, with its memory and its sums.
//!
//! # Threads
//!
//! Three kinds of thread take part, besides the one that watches for `blocking` polls:
//!
//! 1. **The executor's thread** polls. It records the last wait, and collects the new branches.
//! 2. **Whichever thread wakes or drops a clone**, such as a timer or I/O thread, notes the time
//!    without a lock, and passes the wake on to the executor.
//! 3. **A recorder's thread** visits every task before a profile, a flush or a start, and records
//!    the time so far. That is how a task that never wakes still appears.
//!
//! # Files
//!
//! | Module | Job |
//! |---|---|
//! | `record` | The kinds, and time that cannot be recorded until its stack is known |
//! | `totals` | The sums of a stack at which a task waits often |
//! | `status` | The words through which wakers report to a task, and which lock its state |
//! | `loan`, `point` | A stack at which a task waits, and the waker that a future keeps there |
//! | `known_points` | Recognizes the points at which a task has waited before |
//! | `branches` | The list of a wait's branches, and the frames that they share |
//! | `recent_points` | The points of the futures that had the task before |
//! | `timeout` | Lets the time of a timeout go to the future that timed out, and not to its timer |
//! | `stale_wake` | Detects a wake by a waker that a finished or dropped future left behind |
//! | `verdict` | Combines those two, and remembers the result |
//! | `self_wake` | Detects a task that wakes itself whenever it is given a new waker |
//! | `state` | One task's state machine, which decides where each span of time goes |
//! | `task` | Who may use that state, the list of all tasks, and their reuse |
//! | `waker` | The wakers that a future is polled with |
//! | `delay` | Charges a wait to the stack that wakes the task |
//! | `blocking` | Times each poll, and finds the stack of a long one |
//! | `relay` | Keeps futures findable while no recorder tracks them |
//! | `tracker` | What a tracked future keeps between polls, and the course of a poll |
//! | `watch`, `tasks` | What `Await` and `Tasks` do when a recorder starts, takes a profile and stops |

mod blocking;
mod branches;
mod delay;
mod known_points;
mod loan;
mod point;
mod recent_points;
mod record;
mod relay;
mod self_wake;
mod stale_wake;
mod state;
mod status;
mod task;
mod tasks;
mod timeout;
mod totals;
mod tracker;
mod verdict;
mod waker;
mod watch;

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use stack_recorder_core::engine::TASK_WATCHERS;

use self::record::{AWAIT, BLOCKING, DELAYS};
#[cfg(any(feature = "control", feature = "http"))]
pub(crate) use self::relay::Findable;
pub use self::tasks::Tasks;
use self::tracker::Tracker;
pub(crate) use self::tracker::{drop_tracker, poll_task};
use self::watch::AwaitWatch;
use crate::{Sampling, Source, Subscription, Timeline};

/// The time that futures spend pending, as the sample type `await`, on any executor and platform.
///
/// Wrap each task in [`Await::track`]. A stack is the chain of `.await`s at which the task waited,
/// and its value is the nanoseconds between polls. The label `state` is `waiting` until the task is
/// woken, and `scheduled` from then until the executor polls it.
///
/// A task that waits for several things at once is charged once, to the one that wakes it. Until
/// one does, the time shows at the frames that they share, under `[one of several branches]`. The
/// sample type `await_branches` counts the same time in full at each of them, so it shows what a
/// `select!` gave up on. When a `timeout` fires, the time goes to the future that timed out and not to
/// the timer. A wait that began before the recorder is seen if another one had `Await` or [`Tasks`]
/// then, or the process was serving profiles.
///
/// Two more kinds say whose fault the waiting is:
///
/// | Sample type | Stack | Meaning |
/// |---|---|---|
/// | `await_delay` | Where a task was woken, as by an unlock or a send | The time that it had waited. Wakes by timers, I/O and a task's end are left out |
/// | `blocking_polls`, `blocking` | Where a poll of 50 ms or more was meanwhile | Such polls, and their time |
///
/// An optimized build inlines most async functions, so their frames need debug information: set
/// `debug = "limited"` under `[profile.release]` in `Cargo.toml`.
///
/// ```
/// use stack_recorder::{Await, StackRecorder};
/// use std::time::Duration;
///
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// let recorder = StackRecorder::builder().register(Await::default()).start()?;
/// let task = tokio::spawn(Await::track(async {
///     tokio::time::sleep(Duration::from_millis(100)).await;
/// }));
/// task.await.unwrap();
/// println!("{}", recorder.stop()?);
/// # Ok::<(), stack_recorder::Error>(())
/// # }).unwrap();
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use = "a source does nothing until a recorder registers it"]
pub struct Await {}

impl Await {
    /// Wraps a future so that its waits are recorded. While no recorder has `Await` or [`Tasks`] and the
    /// process serves no profiles, a poll costs a few loads and branches more. A wrapper that another one
    /// polls directly adds nothing, so no wait counts twice.
    pub fn track<F: IntoFuture>(future: F) -> Tracked<F::IntoFuture> {
        Tracked { tracker: Tracker::default(), future: future.into_future() }
    }
}

impl Source for Await {
    fn subscriptions(&self) -> Vec<Subscription> {
        let spans = Timeline::default().join_spans();
        let waits = Subscription::new(&AWAIT)
            .needs_debug_info("::poll_tracked")
            .timeline(spans.clone().provisional_spans().state_label("state"))
            .with_companion(|| Box::new(AwaitWatch::default()));
        let delays = Subscription::new(&DELAYS).sampling(Sampling::by_weight(0, delay::THRESHOLD));
        vec![waits.in_hook(), delays.in_hook(), Subscription::new(&BLOCKING).timeline(spans)]
    }
}

pin_project_lite::pin_project! {
    /// A future whose waits are recorded, made by [`Await::track`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Tracked<F> {
        tracker: Tracker,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Tracked<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        if TASK_WATCHERS.load(Relaxed) != 0 || !self.tracker.is_empty() {
            return self.poll_tracked(context);
        }
        self.project().future.poll(context)
    }
}

impl<F: Future> Tracked<F> {
    /// This must never be inlined: `Await`'s subscription names this frame, and symbolization looks
    /// for it to tell whether the task's own frames have debug information.
    #[inline(never)]
    fn poll_tracked(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.tracker.poll(
            std::any::type_name::<F>,
            context,
            #[inline(always)]
            |context| this.future.poll(context),
        )
    }
}
