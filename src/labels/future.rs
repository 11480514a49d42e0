//! Labels that follow a future from poll to poll and from thread to thread.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::Labels;

impl Labels {
    /// Wraps a future so that it runs inside these labels, on any executor and any of its threads.
    ///
    /// ```
    /// use stack_recorder::Labels;
    ///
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

pin_project_lite::pin_project! {
    /// A future that runs inside a set of labels, made by [`Labels::attach`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Labeled<F> {
        labels: Labels,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for Labeled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _scope = this.labels.enter();
        this.future.poll(context)
    }
}
