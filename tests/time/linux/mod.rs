//! The sources that sample threads, and the threads that the tests give them.

mod alt_stack;
mod busy_cpu;
mod checkpoints;
mod cpu;
mod names;
mod restricted;
mod side_effects;
mod signals;
mod sleepers;
mod threads;
mod wall;

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use stack_recorder::{Builder, ErrorKind, Profile, Source, StackRecorder, Thread};

use crate::{assert_between, ms};

fn recorder_of(source: impl Source) -> Builder {
    StackRecorder::builder().register(source).thread_labels(true)
}

/// Checks that `start` fails with this kind of error, and returns the message.
#[track_caller]
fn start_error(kind: ErrorKind, source: impl Source) -> String {
    let error = recorder_of(source).start().unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    error.to_string()
}

#[track_caller]
fn assert_near(what: &str, found: f64, truth: f64, tolerance: f64) {
    assert!(
        (found - truth).abs() <= tolerance,
        "{what}: {found:.4}, not {truth:.4} ± {tolerance:.4}"
    );
}

/// Checks one thread's wall-clock total in the only profile of a recorder, which `stop` gave.
#[track_caller]
fn assert_elapsed(what: &str, found: f64, waited: Duration, profile: &Profile) {
    assert_between(what, found, waited, profile.duration());
}

/// The samples that have a real stack, and not a placeholder frame in brackets.
fn with_stacks(profile: &Profile) -> Profile {
    profile.filter(|sample| sample.locations().len() > 1)
}

fn clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn usage(who: i32) -> libc::rusage {
    // SAFETY: the structure is writable, and zeros are a valid one.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    }
}

fn work() {
    (0..2000).for_each(|step| _ = black_box(step));
}

/// Uses this much CPU time.
#[inline(never)]
fn burn(time: Duration) {
    let end = clock(libc::CLOCK_THREAD_CPUTIME_ID) + time;
    while clock(libc::CLOCK_THREAD_CPUTIME_ID) < end {
        work();
    }
}

/// Runs for this much wall-clock time.
#[inline(never)]
fn spin(time: Duration) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        work();
    }
}

/// Returns once the thread has its name.
fn spawn<R: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> R + Send + 'static,
) -> (JoinHandle<R>, u32) {
    let (tell, told) = std::sync::mpsc::channel();
    let body = move || {
        tell.send(Thread::current().id()).unwrap();
        body()
    };
    (thread::Builder::new().name(name.into()).spawn(body).unwrap(), told.recv().unwrap())
}

/// Starts a thread that blocks for good, and returns once it has.
fn spawn_blocked(name: &str, body: impl FnOnce() + Send + 'static) -> u32 {
    let (_, id) = spawn(name, body);
    let mut rounds_asleep = 0;
    while rounds_asleep < 3 {
        thread::sleep(ms(1));
        let status = std::fs::read_to_string(format!("/proc/self/task/{id}/status")).unwrap();
        rounds_asleep = if status.contains("State:\tS") { rounds_asleep + 1 } else { 0 };
    }
    id
}

#[inline(never)]
fn rest_for_ever() {
    loop {
        thread::park();
    }
}

/// A thread that runs until this drops.
struct Hot(Arc<AtomicBool>);

impl Hot {
    fn start(name: &str) -> Self {
        Self::after(name, || {})
    }

    /// Returns once the thread has called `prepare`.
    fn after(name: &str, prepare: fn()) -> Self {
        let is_on = Arc::new(AtomicBool::new(false));
        let shared = is_on.clone();
        spawn(name, move || {
            prepare();
            hot_loop(&shared);
        });
        while !is_on.load(Relaxed) {
            thread::sleep(ms(1));
        }
        Self(is_on)
    }
}

#[inline(never)]
fn hot_loop(is_on: &AtomicBool) {
    is_on.store(true, Relaxed);
    while is_on.load(Relaxed) {
        work();
    }
}

impl Drop for Hot {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

fn set_all_signals(how: i32) {
    // SAFETY: the set is writable, and zeros are a valid one.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(how, &all, std::ptr::null_mut());
    }
}

fn block_all_signals() {
    set_all_signals(libc::SIG_BLOCK);
}

type Handler = extern "C" fn(i32, *mut libc::siginfo_t, *mut libc::c_void);

fn handle(signal: i32, handler: Handler) {
    // SAFETY: zeros are a valid action, and the handler has the signature that the flags promise.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

fn action_of(signal: i32) -> libc::sighandler_t {
    // SAFETY: the action is writable, and zeros are a valid one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

fn all_actions() -> Vec<libc::sighandler_t> {
    (0..=libc::SIGRTMAX()).map(action_of).collect()
}

/// Runs `body` in a forked child, and gives the child's wait status.
pub fn in_forked_child(body: impl FnOnce()) -> i32 {
    // SAFETY: the child runs only `body`, and leaves without the parent's exit handlers.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = 0;
        while libc::waitpid(child, &mut status, 0) != child {}
        status
    }
}
