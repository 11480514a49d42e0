//! The sampler on Linux. `docs/time.md` has the method.
//!
//! # Who does what
//!
//! The **sampler's thread** makes a *round* at every interval: it finds new threads, reads each
//! thread's CPU clock, and unwinds those that have blocked somewhere new. It keeps a blocked thread's
//! time itself. The time of a running thread it adds to that thread's *account*. It alone opens
//! files, in a descriptor table of its own.
//!
//! The **handlers** run on the program's threads, when a thread's CPU timer fires or the interval
//! timer is passed on. Each captures its stack and records there what its account holds.
//!
//! A **recorder's thread** sends requests to the sampler's thread, one at a time, and waits. Before a
//! profile it asks for a *cut*, which `clients` explains. Time is moved and never copied, so each
//! recorder gets each nanosecond of its period once.
//!
//! | Modules, from the bottom up | Job |
//! |---|---|
//! | `arch`, `state`, `kernel`, `signal_set`, `procfs`, `thread_list`, `punctuality` | Deal with the kernel |
//! | `signal`, `timer`, `nesting`, `alt_stack` | Borrow from the process, without harm |
//! | `lock`, `piece`, `recent`, `account`, `handler` | Run in signal handlers |
//! | `plan`, `clients`, `trouble`, `round` | What the recorders want, and what they are owed |
//! | `signal_mask`, `locator`, `timeline`, `watched` | Follow one thread |
//! | `unseen`, `threads`, `snapshot` | Follow all threads |
//! | `sampler` | Answers the requests, and makes the rounds |

mod account;
mod alt_stack;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod clients;
mod handler;
mod kernel;
mod locator;
mod lock;
mod nesting;
mod piece;
mod plan;
mod procfs;
mod punctuality;
mod recent;
mod round;
mod sampler;
mod signal;
mod signal_mask;
mod signal_set;
mod snapshot;
mod state;
mod thread_list;
mod threads;
mod timeline;
mod timer;
mod trouble;
mod unseen;
mod watched;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::sampler::{Sampler, Starter};
use self::signal_set::SignalSet;
use super::{Client, ClientId, Job, Occasion, THREADS};
use crate::collect::own::channel::{Receiver, RecvTimeoutError, Sender, channel};
use crate::expert::{Draft, OwnThread, PerProcess};
use crate::{Error, Stack};

const HAS_PANICKED: &str = "the sampler's thread has panicked: stop all recorders and start anew";

type Request = Box<dyn FnOnce(&mut Sampler) + Send>;

/// The sampler's thread, which runs for as long as it has clients.
struct Service {
    requests: Sender<Request>,
    thread: OwnThread,
    clients: usize,
}

fn service() -> MutexGuard<'static, Option<Service>> {
    static SERVICE: PerProcess<Mutex<Option<Service>>> = PerProcess::new();
    SERVICE.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the time so far from a recorder that is about to start.
pub(super) fn before_join(job: Job) {
    let caller = kernel::thread_id();
    if let Some(service) = &*service() {
        service.ask(None, move |sampler| sampler.cut(job, None, caller));
    }
}

pub(super) fn join(client: Client) -> Result<(), Error> {
    let mut slot = service();
    let mut service = slot.take().map_or_else(Service::start, Ok)?;
    let has_room = alt_stack::make_room_here();
    let starter = Starter { id: kernel::thread_id(), mask: SignalSet::blocked_here(), has_room };
    let outcome = service.ask(None, move |sampler| sampler.join(client, starter));
    let outcome = outcome.unwrap_or_else(|| Err(Error::new(HAS_PANICKED)));
    service.clients += usize::from(outcome.is_ok());
    *slot = service.unless_unused();
    outcome
}

pub(super) fn leave(client: ClientId) {
    let mut slot = service();
    let Some(mut service) = slot.take() else { return };
    service.ask(Some(client), move |sampler| sampler.leave(client));
    service.clients -= 1;
    *slot = service.unless_unused();
}

/// Records all the time whose stack is known.
pub(super) fn flush(client: ClientId) {
    if let Some(service) = &*service() {
        service.ask(Some(client), Sampler::flush);
    }
}

/// Completes a client's profile.
pub(super) fn complete(client: &Client, occasion: Occasion, draft: &mut Draft<'_>) {
    let Some(service) = &*service() else { return };
    let (id, job, since, caller) =
        (client.id, client.request.job, client.since, kernel::thread_id());
    let own_stack = (job == Job::Threads).then(Stack::capture);
    let answer = service.ask(Some(id), move |sampler| {
        let (stacks, previews) = match own_stack {
            Some(stack) => (sampler.stacks((caller, stack)), Vec::new()),
            None => (Vec::new(), sampler.cut(job, Some((id, occasion)), caller)),
        };
        (stacks, previews, sampler.warnings(job, since))
    });
    let Some((stacks, previews, warnings)) = answer else { return draft.warn(HAS_PANICKED) };
    stacks.iter().for_each(|stack| draft.add(&THREADS, stack, [1]));
    previews.iter().for_each(|piece| piece.preview_in(draft));
    warnings.into_iter().for_each(|warning| draft.warn(warning));
}

impl Service {
    fn start() -> Result<Self, Error> {
        let (requests, received) = channel();
        // SAFETY: no request or answer holds a descriptor, and the sampler runs no code of the user's.
        let thread =
            unsafe { OwnThread::spawn_with_own_descriptors("stackrec-time", || serve(received)) }?;
        Ok(Self { requests, thread, clients: 0 })
    }

    /// Has the sampler's thread do some work, and then delivers what is owed to single recorders.
    /// `None` if that thread has panicked.
    fn ask<R: Send + 'static>(
        &self,
        client: Option<ClientId>,
        work: impl FnOnce(&mut Sampler) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, replied) = channel();
        let request = move |sampler: &mut Sampler| {
            let answer = work(sampler);
            reply.send((answer, sampler.take_deliveries(client)));
        };
        self.requests.send(Box::new(request));
        let (answer, deliveries) = replied.recv()?;
        for (outlet, pieces) in deliveries {
            pieces.iter().for_each(|piece| piece.send_to(&outlet));
        }
        Some(answer)
    }

    /// Ends the thread if it has no clients.
    fn unless_unused(self) -> Option<Self> {
        if self.clients > 0 {
            return Some(self);
        }
        drop(self.requests);
        // A panic there has been reported to each client that asked for anything since.
        let _ = self.thread.join();
        alt_stack::free_unused(|_| false);
        None
    }
}

fn serve(requests: Receiver<Request>) {
    let mut sampler = Sampler::default();
    loop {
        match requests.recv_timeout(sampler.keep_time().unwrap_or(Duration::MAX)) {
            Ok(request) => request(&mut sampler),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
