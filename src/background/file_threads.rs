//! A pool of threads that share one private descriptor table, and run closures in it for other
//! threads. The table is apart from the program's, so that the program cannot close or reuse our
//! file descriptors. Not for a signal handler.
//!
//! Only a thread that has the table can start another thread with it. So a worker that takes a job
//! first makes sure that another worker is idle, and a job that blocks never holds up the next job.
//!
//! The first worker starts with the first job. All are joined when the last `Arc<FileThreads>` is
//! dropped.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, Weak};

use super::channel::{Receiver, Sender, channel};
use super::scope::ProfilerScope;
use super::table::DescriptorTable;
use super::thread::OwnThread;
use crate::os::{PerProcess, lock};

const THREAD_NAME: &str = "stackrec-files";

/// A worker ends if it finds this many others idle. Two is the least that serves one caller without
/// starting a thread for each job, and the third allows for a second caller.
const MAX_IDLE: usize = 3;

static POOL: PerProcess<Mutex<Weak<FileThreads>>> = PerProcess::new();

/// The argument says whether the work may block, which it may if another worker is idle.
type Work<'a> = Box<dyn FnOnce(bool) + Send + 'a>;

struct Job {
    /// Borrows from the caller's stack, so it is declared, and therefore dropped, before `done`.
    work: Work<'static>,
    /// Nothing is sent on this. The caller waits until it is dropped.
    done: Sender<()>,
}

pub(crate) struct FileThreads {
    /// `None` only while the pool is dropped. The workers end when the channel is disconnected.
    jobs: Option<Sender<Job>>,
    shared: Arc<Shared>,
}

struct Shared {
    jobs: Receiver<Job>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The workers' table, once there is a worker.
    table: Option<DescriptorTable>,
    workers: Vec<OwnThread>,
    /// How many of `workers` are not running a job.
    idle: usize,
}

impl FileThreads {
    /// The process's pool. While anybody holds it, its threads and its table are kept.
    pub fn get() -> Arc<Self> {
        let mut current = lock(POOL.get());
        current.upgrade().unwrap_or_else(|| {
            let (sender, receiver) = channel();
            let shared = Arc::new(Shared { jobs: receiver, state: Mutex::default() });
            let pool = Arc::new(Self { jobs: Some(sender), shared });
            *current = Arc::downgrade(&pool);
            pool
        })
    }

    /// The workers' table. Starts the first worker if there is none, and returns `None` if the system
    /// refuses the thread or its table.
    pub(super) fn table(&self) -> Option<DescriptorTable> {
        let mut state = lock(&self.shared.state);
        if state.table.is_none() && !DescriptorTable::are_refused() {
            let shared = self.shared.clone();
            let body = move || {
                if OwnThread::has_own_descriptors() {
                    shared.run_jobs();
                }
            };
            let worker = OwnThread::start(THREAD_NAME, true, Box::new(body)).ok()?;
            if worker.table == DescriptorTable::PROGRAM {
                let _ = worker.join();
                return None;
            }
            (state.table, state.idle) = (Some(worker.table), 1);
            state.workers.push(worker);
        }
        state.table
    }

    /// Runs `work` on a worker, and waits for it. [`table`](Self::table) must have returned `Some`.
    ///
    /// `work` is told whether it may block: it may not if no other worker could be started.
    pub(super) fn run<R: Send>(&self, work: impl FnOnce(bool) -> R + Send) -> R {
        let jobs = self.jobs.as_ref().expect("the pool is not being dropped");
        let mut outcome = None;
        let work: Work<'_> = Box::new(|may_block| {
            outcome = Some(catch_unwind(AssertUnwindSafe(|| work(may_block))));
        });
        let (done, wait_until_done) = channel();
        // SAFETY: only the lifetime changes, and the borrows outlive `work`: `recv` returns only when
        // `done` has been dropped, which happens after `work` has been run or dropped, and nothing
        // between here and the end of `recv` can return or unwind.
        let work = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
        jobs.send(Job { work, done });
        wait_until_done.recv();
        outcome.expect("the job has run").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Shared {
    /// The body of a worker.
    fn run_jobs(self: Arc<Self>) {
        while let Some(job) = self.jobs.recv() {
            let may_block = self.mark_busy();
            (job.work)(may_block);
            // This worker must count as idle before the caller can send its next job, or that job
            // would start a thread for nothing.
            let is_needed = self.mark_idle();
            drop(job.done);
            if !is_needed {
                return;
            }
        }
    }

    /// Starts another worker if the calling one was the last idle one. Returns whether one is idle.
    fn mark_busy(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        state.idle -= 1;
        if state.idle == 0 {
            let shared = self.clone();
            state.workers.retain(|worker| !worker.is_gone());
            if let Ok(spare) = OwnThread::spawn(THREAD_NAME, move || shared.run_jobs()) {
                state.workers.push(spare);
                state.idle = 1;
            }
        }
        state.idle > 0
    }

    /// Returns false if enough workers are idle already, and the calling one should end.
    fn mark_idle(&self) -> bool {
        let mut state = lock(&self.state);
        let is_needed = state.idle < MAX_IDLE;
        state.idle += usize::from(is_needed);
        is_needed
    }
}

impl Drop for FileThreads {
    fn drop(&mut self) {
        self.jobs = None;
        let workers = std::mem::take(&mut lock(&self.shared.state).workers);
        // Jobs catch their panics, so a worker has nothing to report.
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }
}

/// Runs `work` on a thread that has the profiler's own table of file descriptors, and waits for it.
/// What `work` opens takes none of the program's numbers, the program cannot close it, and no child
/// process inherits it.
///
/// `work` must close all that it opens, and must use no descriptor from outside: not standard
/// output, and not a logger's. A mapping of a file may be kept. `/proc/self/fd` still lists the
/// program's descriptors, but `/proc/thread-self` describes the other thread.
///
/// A call costs two switches between threads, so put a loop inside it rather than around it. It may
/// start a thread, so do not call it from a signal handler, an allocator or a callback of
/// `dl_iterate_phdr`. If the caller [has such a table](OwnThread::has_own_descriptors) already, or
/// the system gives none, `work` runs on the calling thread.
pub(crate) fn with_own_descriptors<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    let _profiler = ProfilerScope::enter();
    if OwnThread::has_own_descriptors() {
        return work();
    }
    let pool = FileThreads::get();
    match pool.table() {
        Some(_) => pool.run(|_| work()),
        None => work(),
    }
}
