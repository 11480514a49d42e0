//! Tells a thread that waits for work from one that waits in the middle of its work.
//!
//! Only a sample whose `state` label says `blocked`, and which is outside any operation, can be idle.
//! It is idle in three cases:
//!
//! 1. An event loop or an executor has nothing to run: the thread is in `epoll_wait`, or in a
//!    `block_on` that `main` called. Any other `block_on` is a function that waits for a result.
//! 2. A spawned thread waits on a condition variable or a channel, or for a connection or a signal,
//!    in its top loop. That is, its stack has at most one function of the user's, besides closures.
//! 3. A spawned thread is in a function in which a well-known pool waits for its next job.
//!
//! A wait for a lock, a read, a sleep or a join is never idle. The label `idle` plays no part: it marks
//! any long wait, also one for a lock, and only while some other recorder asks for it.

use super::{Owner, owner};
use crate::LabelValue;
use crate::profile::latency::OWN;
use crate::profile::{Frame, Profile, Sample};

const STATE: &str = "state";

/// Parts of the names of functions in which a pool's thread waits for a job. They are deep in code
/// that counts as the user's, because an interpreter or a virtual machine may be what is profiled.
const POOL_WAITS: &[&str] = &[
    // Python's `ThreadPoolExecutor`
    "_queue_SimpleQueue_get",
    // Node.js
    "::StartIoThreadMain",
    // Java's executors, and the threads of HotSpot itself
    "ThreadPoolExecutor.getTask",
    "ForkJoinPool.awaitWork",
    "CompileQueue::get",
    "Monitor::wait_without_safepoint_check",
    "PosixSemaphore::wait",
    "JVM_WaitForReferencePendingList",
    "os::signal_wait",
];

/// Parts of the names of functions that wait until another thread or process has something new.
const EVENT_WAITS: &[&str] = &[
    "pthread_cond_wait",
    "pthread_cond_timedwait",
    "pthread_cond_clockwait",
    "condition_variable::wait",
    "Condvar::wait",
    "Condvar>::wait",
    ">::recv",
    "Receiver::recv",
    "crossbeam_channel::select::",
];

/// Parts of the names of functions that use one of the [`EVENT_WAITS`] to wait for a result.
const RESULT_WAITS: &[&str] = &["Barrier", "LockLatch", "WaitGroup", "__future_base", "::send"];

/// The system calls that are themselves a wait for an event.
const EVENT_CALLS: &[&str] = &["accept", "accept4", "rt_sigtimedwait", "rt_sigsuspend", "pause"];

/// What a frame says about the wait beneath it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A function of the user's, other than the next three.
    Function,
    Closure,
    Main,
    PoolWait,
    /// The code that calls `main`.
    ProcessStart,
    /// Stands for frames that are not known, which may be the user's.
    Gap,
    BlockOn,
    EventWait,
    ResultWait,
    Other,
}

impl Role {
    fn of(frame: Frame<'_>) -> Self {
        let name = &*frame.name();
        let is_among = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let is_users = owner(&frame) == Owner::User;
        match name {
            "[truncated]" => Self::Gap,
            _ if name == "_start" || name.starts_with("__libc_start") => Self::ProcessStart,
            _ if is_users && (name == "main" || name.ends_with("::main")) => Self::Main,
            _ if is_users && is_among(POOL_WAITS) => Self::PoolWait,
            _ if is_users && is_among(&["{closure", "{lambda"]) => Self::Closure,
            _ if is_users => Self::Function,
            _ if name.contains("block_on") => Self::BlockOn,
            _ if is_among(RESULT_WAITS) => Self::ResultWait,
            // A socket's `recv` is a read.
            _ if is_among(EVENT_WAITS) && !name.contains("::net::") => Self::EventWait,
            _ => Self::Other,
        }
    }

    fn is_users(self) -> bool {
        matches!(self, Self::Function | Self::Closure | Self::Main | Self::PoolWait)
    }
}

pub(super) struct IdleRule {
    /// The roles of each location's frames. Each list is empty until a blocked sample needs it.
    by_location: Vec<Vec<Role>>,
    /// The roles of the sample at hand, leaf first.
    stack: Vec<Role>,
}

impl IdleRule {
    pub fn new(profile: &Profile) -> Self {
        Self { by_location: vec![Vec::new(); profile.locations().len()], stack: Vec::new() }
    }

    /// Whether the sample is an idle thread's.
    pub fn applies_to(&mut self, sample: Sample<'_>) -> bool {
        let Some(LabelValue::Text(state)) = sample.label(STATE) else { return false };
        if !state.starts_with("blocked") || sample.label(OWN.operation).is_some() {
            return false;
        }
        self.stack.clear();
        for location in sample.locations() {
            let roles = &mut self.by_location[location.id().index()];
            if roles.is_empty() {
                roles.extend(location.frames().map(Role::of));
            }
            self.stack.extend_from_slice(roles);
        }
        is_idle(&self.stack, state.strip_prefix("blocked in ").unwrap_or_default())
    }
}

/// `stack` is leaf first. `call` is the system call, or empty if that is not known.
fn is_idle(stack: &[Role], call: &str) -> bool {
    let innermost = stack.iter().position(|role| role.is_users()).unwrap_or(stack.len());
    let (wait, callers) = stack.split_at(innermost);
    let has = |role| stack.contains(&role);
    let functions = callers.iter().filter(|&&role| role == Role::Function).count();
    let is_event_loop = call.starts_with("epoll_");
    // The outermost decides, since a barrier is built on a condition variable.
    let kind_of_wait = wait.iter().rfind(|role| matches!(role, Role::EventWait | Role::ResultWait));
    let is_event = kind_of_wait == Some(&Role::EventWait) || EVENT_CALLS.contains(&call);

    if wait.contains(&Role::BlockOn) {
        return (is_event_loop || is_event) && functions == 0 && has(Role::Main);
    }
    let is_spawned = !has(Role::Main) && !has(Role::ProcessStart);
    // A stack that ends in the user's code has lost its root, and may be of any depth.
    let is_whole = !has(Role::Gap) && stack.last().is_some_and(|root| !root.is_users());
    is_event_loop || is_spawned && (has(Role::PoolWait) || is_event && is_whole && functions <= 1)
}
