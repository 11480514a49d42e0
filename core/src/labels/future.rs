//! Labels that follow a future from poll to poll and from thread to thread. Not for signal handlers.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Labels;

impl Labels {
    /// Wraps a future so that it runs inside these labels, on any executor and any of its threads.
    ///
    /// ```
    /// # use stack_recorder_core::Labels;
    /// # tokio::runtime::Runtime::new().unwrap().block_on(async {
    /// let request = Labels::new().with("tenant", "acme").attach(async {
    ///     tokio::task::yield_now().await;
    ///     assert_eq!(Labels::current().get("tenant"), Some("acme".into()));
    /// });
    /// tokio::spawn(request).await.unwrap();
    /// # });
    /// ```
    pub fn attach<F: IntoFuture>(self, future: F) -> Labeled<F::IntoFuture> {
        Labeled { labels: self, future: future.into_future() }
    }
}

/// A future that runs inside a set of labels, made by [`Labels::attach`].
#[derive(Debug)]
#[must_use = "futures do nothing unless they are polled"]
pub struct Labeled<F> {
    labels: Labels,
    /// Pinned whenever the `Labeled` is.
    future: F,
}

impl<F: Future> Future for Labeled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let _scope = self.labels.enter();
        // SAFETY: nothing moves `future` out of a pinned `Labeled`. The field is private, the type
        // has no `Drop`, and it is `Unpin` only if `F` is.
        unsafe { self.map_unchecked_mut(|this| &mut this.future) }.poll(context)
    }
}
