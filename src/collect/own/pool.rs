//! Threads that share one private table of descriptors, and run closures for other threads.
//!
//! Only a thread in a table can start another thread in it. So a worker that takes a job first
//! makes sure that another is idle, and a job that blocks never holds up the next one.
//!
//! The first worker starts with the first job. All are joined when the last `Arc<Pool>` is dropped.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};

use super::{OwnThread, Table};
use crate::os::{PerProcess, lock};

const THREAD_NAME: &str = "stackrec-files";

/// A worker ends if it finds this many others idle. Two is the least that serves one caller without
/// starting a thread for each job, and the third allows for a second caller.
const MAX_IDLE: usize = 3;

static POOL: PerProcess<Mutex<Weak<Pool>>> = PerProcess::new();

/// Its argument says whether another worker is left to take the next job.
type Job<'a> = Box<dyn FnOnce(bool) + Send + 'a>;

#[derive(Default)]
pub(crate) struct Pool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    /// The workers' table, once there is a worker.
    table: Option<Table>,
    workers: Vec<OwnThread>,
    /// How many of them are not running a job.
    idle: usize,
    /// Each with the flag on which its caller waits.
    jobs: VecDeque<(Job<'static>, Arc<Done>)>,
    is_closing: bool,
}

#[derive(Default)]
struct Done(Mutex<bool>, Condvar);

impl Pool {
    /// The process's pool. While anybody holds it, its threads and its table are kept.
    pub fn get() -> Arc<Self> {
        let mut known = lock(POOL.get());
        known.upgrade().unwrap_or_else(|| {
            let pool = Arc::default();
            *known = Arc::downgrade(&pool);
            pool
        })
    }

    /// The workers' table. `None` if the system gives no thread, or no table for it.
    pub(super) fn table(&self) -> Option<Table> {
        let mut state = lock(&self.0.state);
        if state.table.is_none() && !Table::are_refused() {
            let shared = self.0.clone();
            let work = move || {
                if OwnThread::has_own_descriptors() {
                    shared.work();
                }
            };
            let worker = OwnThread::start(THREAD_NAME, true, Box::new(work)).ok()?;
            if worker.table == Table::PROGRAM {
                let _ = worker.join();
                return None;
            }
            (state.table, state.idle) = (Some(worker.table), 1);
            state.workers.push(worker);
        }
        state.table
    }

    /// Runs `job` on a worker, and waits for it. [`table`](Self::table) must have given one.
    ///
    /// The job is told whether it may block: it may not if no other worker could be started.
    pub(super) fn run<R: Send>(&self, job: impl FnOnce(bool) -> R + Send) -> R {
        let mut outcome = None;
        let job: Job<'_> = Box::new(|may_block| {
            outcome = Some(catch_unwind(AssertUnwindSafe(|| job(may_block))));
        });
        let done = Arc::new(Done::default());
        // SAFETY: only the lifetime changes. A worker sets `done` after the job has run and been
        // dropped, and nothing between here and the end of the wait can return or unwind.
        let job = unsafe { std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        lock(&self.0.state).jobs.push_back((job, done.clone()));
        self.0.has_work.notify_one();
        drop(done.1.wait_while(lock(&done.0), |is_done| !*is_done));
        outcome.expect("the job has run").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Shared {
    fn work(self: Arc<Self>) {
        let mut state = lock(&self.state);
        loop {
            let has_nothing_to_do = |state: &mut State| state.jobs.is_empty() && !state.is_closing;
            let waited = self.has_work.wait_while(state, has_nothing_to_do);
            state = waited.unwrap_or_else(PoisonError::into_inner);
            let Some((job, done)) = state.jobs.pop_front() else { return };
            state.idle -= 1;
            if state.idle == 0 {
                let shared = self.clone();
                state.workers.retain(|worker| !worker.is_gone());
                if let Ok(spare) = OwnThread::spawn(THREAD_NAME, move || shared.work()) {
                    state.workers.push(spare);
                    state.idle = 1;
                }
            }
            let may_block = state.idle > 0;
            drop(state);

            job(may_block);

            // This worker counts as idle before the caller can bring its next job.
            state = lock(&self.state);
            *lock(&done.0) = true;
            done.1.notify_one();
            if state.idle >= MAX_IDLE {
                return;
            }
            state.idle += 1;
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.is_closing = true;
        let workers = std::mem::take(&mut state.workers);
        drop(state);
        self.0.has_work.notify_all();
        // Jobs catch their panics, so a worker has nothing to report.
        workers.into_iter().for_each(|worker| drop(worker.join()));
    }
}
