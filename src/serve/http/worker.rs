//! The threads that record and encode. A dispatcher owns the `Recorders`, and starts a
//! thread for each request.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_channel::oneshot;
use http::StatusCode;

use super::recorders::Recorders;
use super::render;
use super::response::{ErrorResponse, Response};
use super::route::Work;
use crate::Error;
use crate::background::channel::{Receiver, Sender, channel};
use crate::expert::OwnThread;
use crate::serve::sources::Sources;

/// The most requests that are served at once. Two scrapers may each ask for five profiles at the
/// same moment, and this leaves room for people too.
const MAX_REQUESTS: usize = 16;

/// The handle of the dispatcher. Dropping it never waits: the channel is disconnected, and the
/// threads end by themselves.
pub(super) struct Workers {
    jobs: Sender<Job>,
    active_requests: Arc<AtomicUsize>,
    #[cfg_attr(not(feature = "http-server"), expect(dead_code, reason = "only a server joins it"))]
    thread: OwnThread,
    /// The process that has the threads. A forked child does not.
    process: u32,
}

struct Job {
    work: Work,
    response_sender: oneshot::Sender<Response>,
    /// Nothing is sent on this channel. It is disconnected when the client hangs up, which drops
    /// the response's future.
    client_gone: Receiver<()>,
    slot: Slot,
}

/// Counts a request towards [`MAX_REQUESTS`] until it is dropped.
struct Slot(Arc<AtomicUsize>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Workers {
    pub fn start(sources: Sources) -> Result<Self, Error> {
        let recorders = Recorders::start(sources)?;
        let (jobs, queue) = channel();
        // Starting a thread and stopping a recorder both block, so the dispatcher does them rather
        // than the executor.
        let thread = OwnThread::spawn("stackrec-pprof", move || dispatch(recorders, queue))?;
        Ok(Self { jobs, active_requests: Arc::default(), thread, process: std::process::id() })
    }

    /// Queues a request. Dropping the returned future ends its recording.
    pub fn submit(
        &self,
        work: Work,
    ) -> Result<impl Future<Output = Response> + use<>, ErrorResponse> {
        if self.process != std::process::id() {
            let why = "this service belongs to the parent process: make a new one after fork";
            return Err(ErrorResponse::new(StatusCode::INTERNAL_SERVER_ERROR, why));
        }
        let (others, slot) =
            (self.active_requests.fetch_add(1, Relaxed), Slot(self.active_requests.clone()));
        if others >= MAX_REQUESTS {
            let why = format!("{MAX_REQUESTS} profiles are being made already: try again later");
            return Err(ErrorResponse::new(StatusCode::TOO_MANY_REQUESTS, why));
        }
        let ((response_sender, response_receiver), (client_present, client_gone)) =
            (oneshot::channel(), channel::<()>());
        self.jobs.send(Job { work, response_sender, client_gone, slot });
        Ok(async move {
            let response = response_receiver.await;
            drop(client_present);
            let why = "this request's thread failed: the process may be at its limit on threads";
            response.unwrap_or_else(|_| {
                ErrorResponse::new(StatusCode::INTERNAL_SERVER_ERROR, why).into()
            })
        })
    }

    /// Waits until the recorders have stopped and the threads have ended.
    #[cfg(feature = "http-server")]
    pub fn join(self) {
        drop(self.jobs);
        let _ = self.thread.join();
    }
}

/// The body of the dispatcher.
fn dispatch(recorders: Recorders, queue: Receiver<Job>) {
    let (recorders, mut threads) = (Arc::new(recorders), Vec::new());
    while let Some(job) = queue.recv() {
        // A thread holds `is_running` until it is done, so that its handle can be dropped then.
        let (recorders, is_running) = (recorders.clone(), Arc::new(()));
        threads.retain(|(alive, _)| std::sync::Weak::strong_count(alive) > 0);
        let alive = Arc::downgrade(&is_running);
        let body = move || {
            run(&recorders, job);
            drop((recorders, is_running));
        };
        // If the thread cannot start, the job is dropped, which gives its client an error.
        threads.extend(OwnThread::spawn("stackrec-reply", body).map(|thread| (alive, thread)));
    }
    threads.into_iter().for_each(|(_, thread)| drop(thread.join()));
}

fn run(recorders: &Recorders, Job { work, response_sender, client_gone, slot }: Job) {
    let response = match work {
        Work::Profile(request) => recorders.respond(&request, &client_gone),
        Work::Flight => render::flight(),
    };
    drop(slot);
    let _ =
        response_sender.send(response.unwrap_or_else(|error| ErrorResponse::from(error).into()));
}
