//! [`Await`]: where tasks wait.
//!
//! A future that is pending has no stack. But while it is polled, the chain of `.await`s is on the
//! polling thread's stack, and the future at its end clones the waker in order to be woken. So
//! `waker` captures the stack in each clone, and `clock` charges each wait to the clones that are
//! alive during it.

mod branches;
mod charge;
mod clock;
mod deadline;
mod doubt;
mod restless;
mod task;
mod waker;

use std::pin::Pin;
use std::task::{Context, Poll};

use self::task::Tracker;
use crate::expert::Draft;
use crate::{Kind, Source, Subscription, Timeline, Unit};

/// `await` is last, since viewers show a kind's last sample type by default.
static AWAIT: Kind<2> =
    Kind::new("await", [("await_branches", Unit::Nanoseconds), ("await", Unit::Nanoseconds)]);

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
        vec![Subscription::new(&AWAIT).timeline(timeline)]
    }

    fn before_start(&mut self) {
        task::flush_all();
    }

    fn before_flush(&mut self) {
        task::flush_all();
    }

    fn before_profile(&mut self, _: &mut Draft<'_>) {
        task::flush_all();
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
    /// Never inlined: `symbols::async_frames` looks for this frame.
    #[cold]
    #[inline(never)]
    fn poll_tracked(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        if !AWAIT.is_enabled() || waker::is_ours(context.waker()) {
            *this.tracker = None;
            return this.future.poll(context);
        }
        let Tracker { task, steady } = this.tracker.get_or_insert_with(Tracker::new);
        let is_steady = task.clock().is_none_or(|mut clock| clock.begin_poll());
        let kept = is_steady.then_some(&mut *steady);
        let poll = waker::with_capturing(task, context.waker(), kept, |waker| {
            this.future.poll(&mut Context::from_waker(waker))
        });
        if let Some(mut clock) = task.clock() {
            match poll {
                Poll::Pending => clock.suspend(steady.strong_count() > 0),
                Poll::Ready(_) => clock.finish(),
            }
        }
        poll
    }
}
