//! An operation that follows a future from poll to poll and from thread to thread. Not for signal
//! handlers.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::raw::{OpenOperation, RawOperation};
use super::{Operation, entered};
use crate::table::{RawTracker, TASK_WATCHERS, table};

impl Operation {
    /// Begins an operation that lasts until the future has finished, on any executor and any of its
    /// threads. It does what `stack_recorder::Await::track` does too.
    ///
    /// The time before the first poll counts. If the future is dropped before it has finished, the
    /// operation ends then, with the label `outcome=cancelled`.
    ///
    /// ```
    /// # use stack_recorder_core::Operation;
    /// # tokio::runtime::Runtime::new().unwrap().block_on(async {
    /// let request = Operation::track("GET /users/{id}", async { tokio::task::yield_now().await });
    /// tokio::spawn(request.with_id("4bf92f35")).await.unwrap();
    /// # });
    /// ```
    #[inline]
    pub fn track<F: IntoFuture>(name: &str, future: F) -> TrackedOperation<F::IntoFuture> {
        let open = OpenOperation::begin(name);
        TrackedOperation { tracker: RawTracker::default(), future: future.into_future(), open }
    }
}

/// As [`Operation::track`], for an operation that has begun. The future is made inside it.
#[inline]
pub fn track_begun<F>(
    open: Option<OpenOperation>,
    make: impl FnOnce() -> F,
) -> TrackedOperation<F> {
    let inside = InPoll::enter(open.as_ref());
    let future = make();
    drop(inside);
    TrackedOperation { tracker: RawTracker::default(), future, open }
}

/// A future that is an operation, made by [`Operation::track`].
#[must_use = "futures do nothing unless they are polled"]
pub struct TrackedOperation<F> {
    // Fields drop in order, so the last wait and the future's destructor are part of the latency.
    tracker: RawTracker,
    /// Pinned whenever the `TrackedOperation` is.
    future: F,
    open: Option<OpenOperation>,
}

impl<F> TrackedOperation<F> {
    /// As [`Operation::with_id`].
    pub fn with_id(self, id: &str) -> Self {
        self.open.iter().for_each(|open| open.set_id(id));
        self
    }
}

/// Keeps the thread inside an operation for one poll, even if that panics.
struct InPoll<'a>(&'a RawOperation);

impl<'a> InPoll<'a> {
    #[inline]
    fn enter(operation: Option<&'a OpenOperation>) -> Option<Self> {
        let cell = operation?.cell()?;
        // SAFETY: the guard borrows a reference, is never forgotten, and leaves the cell as it drops.
        if unsafe { entered::enter(cell) } { Some(Self(cell)) } else { None }
    }
}

impl Drop for InPoll<'_> {
    #[inline]
    fn drop(&mut self) {
        entered::leave(self.0);
    }
}

impl<F: Future> Future for TrackedOperation<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: nothing moves `future` out of a pinned `TrackedOperation`. The field is private, the
        // type has no `Drop`, and it is `Unpin` only if `F` is.
        let (tracker, future, open) = unsafe {
            let Self { tracker, future, open } = self.get_unchecked_mut();
            (tracker, Pin::new_unchecked(future), open)
        };
        let inside = InPoll::enter(open.as_ref());
        let poll = match TASK_WATCHERS.load(Relaxed) == 0 && !tracker.is_filled {
            true => future.poll(context),
            false => poll_tracked(tracker, future, context),
        };
        drop(inside);
        if let Some(open) = open.take_if(|_| poll.is_ready()) {
            open.end(true);
        }
        poll
    }
}

/// This must never be inlined: symbolization looks for a frame of this name to tell whether the task's
/// own frames have debug information.
#[inline(never)]
fn poll_tracked<F: Future>(
    tracker: &mut RawTracker,
    mut future: Pin<&mut F>,
    context: &mut Context<'_>,
) -> Poll<F::Output> {
    let mut output = Poll::Pending;
    let mut poll = |context: &mut Context<'_>| {
        output = future.as_mut().poll(context);
        if output.is_ready() { Poll::Ready(()) } else { Poll::Pending }
    };
    // SAFETY: the tracker is empty, or the installed engine has filled it.
    unsafe { (table().poll_task)(tracker, std::any::type_name::<F>, context, &mut poll) };
    output
}

impl<F> fmt::Debug for TrackedOperation<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrackedOperation").field("is_recorded", &self.open.is_some()).finish()
    }
}
