//! [`Await`]: where tasks wait. This takes locks and allocates, so none of it may run in a signal
//! handler.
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
//! `Await` has no thread of its own. Three kinds of thread take part:
//!
//! 1. **The executor's thread** polls. It records the last wait, and collects the new branches.
//! 2. **Whichever thread wakes or drops a clone**, such as a timer or I/O thread, notes the time
//!    without a lock, and passes the wake on to the executor.
//! 3. **A recorder's thread** visits every task before a profile, a flush or a start, and records
//!    the time so far. That is how a task that never wakes still appears.
//!
//! # Files
//!
//! Each module imports only those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `clock` | Reads the time from the cycle counter |
//! | `record` | The kind, and time that cannot be recorded until its stack is known |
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
//! | `tracker` | What a `Tracked` future keeps between polls |

mod branches;
mod clock;
mod known_points;
mod loan;
mod point;
mod recent_points;
mod record;
mod self_wake;
mod stale_wake;
mod state;
mod status;
mod task;
mod timeout;
mod totals;
mod tracker;
mod verdict;
mod waker;

use std::pin::Pin;
use std::task::{Context, Poll};

use self::record::AWAIT;
use self::tracker::Tracker;
use crate::expert::Draft;
use crate::{Source, Subscription, Timeline};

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
/// the timer. A wait that began while no recorder had `Await` is not seen.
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
    /// Wraps a future so that its waits are recorded. While no recorder has `Await`, a poll costs
    /// two loads and two branches more. A wrapper that another one polls directly adds nothing, so
    /// no wait counts twice.
    pub fn track<F: IntoFuture>(future: F) -> Tracked<F::IntoFuture> {
        Tracked { tracker: None, future: future.into_future() }
    }
}

impl Source for Await {
    fn subscriptions(&self) -> Vec<Subscription> {
        let timeline = Timeline::default().join_spans().provisional_spans().state_label("state");
        vec![
            Subscription::new(&AWAIT)
                .in_hook()
                .needs_debug_info("::poll_tracked")
                .timeline(timeline),
        ]
    }

    fn before_start(&mut self) {
        task::flush_all();
    }

    fn start(&mut self) -> Result<(), crate::Error> {
        task::recorder_started();
        Ok(())
    }

    fn before_flush(&mut self) {
        task::flush_all();
    }

    fn before_profile(&mut self, _: &mut Draft<'_>) {
        task::flush_all();
    }

    fn stop(&mut self) {
        task::recorder_stopped();
    }
}

pin_project_lite::pin_project! {
    /// A future whose waits are recorded, made by [`Await::track`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Tracked<F> {
        tracker: Option<Tracker>,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Tracked<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        if AWAIT.is_enabled() || self.tracker.is_some() {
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
        if !AWAIT.is_enabled() || waker::is_ours(context.waker()) {
            *this.tracker = None;
            return this.future.poll(context);
        }
        let Tracker { task, stable } = this.tracker.get_or_insert_with(Tracker::new);
        let Some(mut locked) = task.lock() else { return this.future.poll(context) };
        let kept = locked.begin_poll().then_some(&mut *stable);
        let poll = waker::with_waker(task, context.waker(), kept, |waker| {
            this.future.poll(&mut Context::from_waker(waker))
        });
        if poll.is_pending() {
            locked.end_poll();
            locked.state().suspend(|| stable.strong_count() > 0);
        } else {
            locked.finish();
        }
        poll
    }
}
