//! The sampler on Linux. The parent module explains rounds, accounts and checkpoints.
//!
//! This file starts and ends the sampler's thread, and sends it requests. Its functions run on a
//! recorder's thread, and never in a signal handler. Each module below imports only those above it.
//!
//! | Module | Job | Runs in a signal handler |
//! |---|---|---|
//! | `kernel`, `signal_set`, `state`, `arch` | CPU clocks, signal sets, values of the `state` label, registers | Yes |
//! | `activity`, `kept_files`, `procfs`, `thread_list` | Read `/proc/self/task`, and find the threads | No |
//! | `scheduling` | Asks the kernel to wake the sampler's thread on time | No |
//! | `plan` | Merges the clients' settings | Only `excess_delay` |
//! | `placeholder`, `warnings` | What a profile says when a stack cannot be had | No |
//! | `signal`, `nesting` | Claim a free signal, and keep it out of the program's handlers | Only `restore_default` |
//! | `alt_stack` | Gives our handlers enough stack | Yes |
//! | `lock`, `time_sample`, `recent`, `account` | Hold each thread's time until it has a stack | Yes |
//! | `handler`, `entry` | The signal handlers, and their entry points in assembly | Yes |
//! | `timer` | The CPU timers and the interval timer | No |
//! | `clients` | Delivers the time from before a checkpoint to each recorder | No |
//! | `round` | The context of one pass over the threads | No |
//! | `signal_mask`, `locator`, `wait_tracker` | One thread's signal mask, position and current wait | No |
//! | `thread` | Polls one thread, and divides its time | No |
//! | `sleepers` | Watches the threads that have slept for long, as a group | No |
//! | `residual_cpu`, `thread_set` | All the threads, and the CPU time of those that were missed | No |
//! | `dump` | Collects every thread's stack, for `Threads` | No |
//! | `sampler` | Answers requests, and runs the rounds | No |

mod account;
pub(crate) mod activity;
mod alt_stack;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod arch;
mod clients;
mod dump;
#[cfg_attr(target_arch = "x86_64", path = "entry/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "entry/aarch64.rs")]
mod entry;
mod handler;
mod kept_files;
mod kernel;
mod locator;
mod lock;
mod nesting;
pub(crate) mod placeholder;
mod plan;
mod procfs;
mod recent;
mod residual_cpu;
mod round;
mod sampler;
pub(crate) mod scheduling;
mod signal;
mod signal_mask;
mod signal_set;
mod sleepers;
pub mod state;
mod thread;
mod thread_list;
mod thread_set;
mod time_sample;
mod timer;
mod wait_tracker;
mod warnings;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::round::Checkpoint;
use self::sampler::{Sampler, Starter};
use self::signal_set::SignalSet;
use super::client::{Client, ProfileCall, SourceType, WallMode};
use super::kinds::{CPU, THREADS, WALL};
use crate::background::channel::{Receiver, RecvTimeoutError, Sender, channel};
use crate::collect::Engine;
use crate::expert::{Draft, OwnThread, PerProcess};
use crate::os;
use crate::{Error, Stack};

const HAS_PANICKED: &str = "the sampler's thread has panicked: stop all recorders and start anew";

/// Work for the sampler's thread.
type Request = Box<dyn FnOnce(&mut Sampler) + Send>;

/// A handle on the sampler's thread, which runs for as long as it has clients.
struct SamplerThread {
    requests: Sender<Request>,
    thread: OwnThread,
    clients: Vec<Client>,
}

/// Locks the process's sampler. Callers keep the lock while they wait for an answer, so there is
/// one request at a time.
fn lock_sampler() -> MutexGuard<'static, Option<SamplerThread>> {
    static SAMPLER: PerProcess<Mutex<Option<SamplerThread>>> = PerProcess::new();
    SAMPLER.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a checkpoint, so that a recorder that is about to start gets none of the earlier time.
pub(super) fn before_start(source: SourceType) {
    let caller = os::thread_id();
    if let Some(thread) = &*lock_sampler()
        && thread.clients.iter().any(|client| client.config.source == source)
    {
        let checkpoint = Checkpoint { source, profile: None };
        thread.run(&[], move |sampler| sampler.checkpoint(&[checkpoint], caller));
    }
}

/// Starts sampling for `client`, and starts the sampler's thread if this is the first client.
pub(super) fn add_client(client: Client) -> Result<(), Error> {
    [&WALL, &CPU, &THREADS].into_iter().for_each(|kind| Engine::note_paced(kind.into()));
    let mut slot = lock_sampler();
    let mut thread = slot.take().map_or_else(SamplerThread::start, Ok)?;
    let has_room = alt_stack::make_room_here();
    let starter = Starter { id: os::thread_id(), mask: SignalSet::blocked_here(), has_room };
    let added = client.clone();
    let outcome = thread.run(&[], move |sampler| sampler.add_client(added, starter));
    let outcome = outcome.unwrap_or_else(|| Err(Error::new(HAS_PANICKED)));
    thread.clients.extend(outcome.is_ok().then_some(client));
    *slot = thread.end_if_unused();
    outcome
}

/// Stops sampling for `client`, and ends the sampler's thread if this was the last client.
pub(super) fn remove_client(client: &Client) {
    let mut slot = lock_sampler();
    let Some(mut thread) = slot.take() else { return };
    let id = client.id;
    thread.run(&[client], move |sampler| sampler.remove_client(id));
    thread.clients.retain(|other| other.id != id);
    *slot = thread.end_if_unused();
}

/// Records the time whose stack is known, before the client's trace is flushed.
pub(super) fn flush(client: &Client) {
    if let Some(thread) = &*lock_sampler()
        && let served @ [_, ..] = &thread.served_by(client)[..]
    {
        // Only the polling `Wall` has waits to record, so no other costs a pass over the threads.
        let polled = SourceType::Wall(WallMode::Polled);
        let has_waits = served.iter().any(|client| client.config.source == polled);
        thread.run(served, move |sampler| has_waits.then(|| sampler.flush()));
    }
}

/// Adds what the client's profile still lacks: the time that has no stack yet or, for `Threads`,
/// every thread's stack. Also adds the warnings.
pub(super) fn before_profile(client: &Client, call: ProfileCall, draft: &mut Draft<'_>) {
    let Some(thread) = &*lock_sampler() else { return };
    let (source, since, caller) = (client.config.source, client.since, os::thread_id());
    let own_stack = (source == SourceType::Threads).then(Stack::capture);
    let served = thread.served_by(client);
    let checkpoint =
        |it: &&Client| Checkpoint { source: it.config.source, profile: Some((it.id, call)) };
    let checkpoints: Vec<_> = served.iter().map(checkpoint).collect();
    let answer = thread.run(&served, move |sampler| {
        let stacks = own_stack.map(|stack| sampler.dump_stacks((caller, stack), |_| true));
        let previews = (!checkpoints.is_empty()).then(|| sampler.checkpoint(&checkpoints, caller));
        (stacks, previews, sampler.warnings(source, since))
    });
    let Some((stacks, previews, warnings)) = answer else { return draft.warn(HAS_PANICKED) };
    stacks.iter().flatten().for_each(|stack| draft.add(&THREADS, stack, [1]));
    previews.iter().flatten().for_each(|sample| sample.preview_in(draft));
    warnings.into_iter().for_each(|warning| draft.warn(warning));
}

/// The present stacks of the threads with these IDs, of which the caller is none.
pub(super) fn stacks_of(threads: Vec<u32>) -> Vec<Stack> {
    let caller = (os::thread_id(), Stack::default());
    let dump = move |sampler: &mut Sampler| sampler.dump_stacks(caller, |id| threads.contains(&id));
    lock_sampler().as_ref().and_then(|thread| thread.run(&[], dump)).unwrap_or_default()
}

impl SamplerThread {
    fn start() -> Result<Self, Error> {
        let (requests, received) = channel();
        // SAFETY: no request or answer holds a descriptor, and the sampler runs no code of the user's.
        let thread =
            unsafe { OwnThread::spawn_with_own_descriptors("stackrec-time", || serve(received)) }?;
        Ok(Self { requests, thread, clients: Vec::new() })
    }

    /// The clients for which `client` makes requests. A recorder calls each of its sources in turn,
    /// and one pass over the threads serves both its `Wall` and its `Cpu`. So the first of those
    /// acts for all, and the others for none.
    fn served_by(&self, client: &Client) -> Vec<&Client> {
        let is_sibling = |it: &&Client| {
            it.config.source != SourceType::Threads
                && it.outlet.is_for_same_recorder(&client.outlet)
        };
        let siblings: Vec<_> = self.clients.iter().filter(is_sibling).collect();
        let is_first = siblings.first().is_some_and(|first| first.id == client.id);
        if is_first { siblings } else { Vec::new() }
    }

    /// Runs `work` on the sampler's thread, on behalf of `clients`, and waits for its result. Then
    /// records, on the calling thread, the samples that are queued for single recorders. Returns
    /// `None` if the sampler's thread has panicked.
    fn run<R: Send + 'static>(
        &self,
        clients: &[&Client],
        work: impl FnOnce(&mut Sampler) -> R + Send + 'static,
    ) -> Option<R> {
        let (reply, replied) = channel();
        let asking: Vec<_> = clients.iter().map(|client| client.id).collect();
        let request = move |sampler: &mut Sampler| {
            let answer = work(sampler);
            reply.send((answer, sampler.take_deliveries(&asking)));
        };
        self.requests.send(Box::new(request));
        let (answer, deliveries) = replied.recv()?;
        for (outlet, samples) in deliveries {
            samples.iter().for_each(|sample| sample.send_to(&outlet));
        }
        Some(answer)
    }

    /// Ends the thread and returns `None` if no client is left.
    fn end_if_unused(self) -> Option<Self> {
        if !self.clients.is_empty() {
            return Some(self);
        }
        drop(self.requests);
        // If the thread panicked, each client that has made a request since then was told.
        let _ = self.thread.join();
        alt_stack::free_unused(|_| false);
        None
    }
}

/// The body of the sampler's thread. It answers requests between rounds, until the sender is
/// dropped.
fn serve(requests: Receiver<Request>) {
    let mut sampler = Sampler::default();
    loop {
        match requests.recv_timeout(sampler.run_due_round().unwrap_or(Duration::MAX)) {
            Ok(request) => request(&mut sampler),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
