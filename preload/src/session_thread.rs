//! The thread that owns a process's recorder and control socket.
//!
//! This session thread has a descriptor table of its own, which the recorder's threads inherit. So
//! the program can close, count and reuse descriptors as it likes, and no child inherits ours. The
//! trace stays open through `setuid` and `chroot`.
//!
//! The program's threads only ask the session thread to stop, and wait for a limited time. They can
//! do that in a signal handler, on a small stack, and with the allocator locked.
//!
//! Some calls, such as `exec` and `unshare`, need the session thread gone, and a new one starts after
//! them. Each writes a trace of its own, and a [`Handover`] carries the heap's live blocks from one to
//! the next.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use stack_recorder::expert::os::{KeptErrno, thread_id};
use stack_recorder::expert::{Handover, OwnThread, PerProcess, ProfilerScope, catch_panic, now};
use stack_recorder::serve::{Sources, control};
use stack_recorder::{Contention, Cpu, Heap, Source, Threads};

use crate::next::Uncancellable;
use crate::session::{self, RecordingLock, Session};
use crate::{attach, threads};

/// How often the session thread checks whether the recording is over.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The interval doubles from this up to `POLL_INTERVAL`, and each of the short ones ends in a flush,
/// because a pool's workers are often killed before the recorder's own first flush. With a shorter
/// one, the main thread might have no sample yet, and its time would be flushed without a stack.
const FIRST_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How long a thread waits for the session thread, which may need a lock that the waiter held when
/// a signal interrupted it.
const WAIT_LIMIT_NANOS: u64 = 3_000_000_000;

/// For this long a waiting thread stays runnable. Asleep, it would be sampled at our stack, and a
/// brief process would seem to have spent its life there.
const YIELDING_NANOS: u64 = 50_000_000;

// The values of `PHASE`, in the order in which a session thread goes through them.
const ABSENT: u32 = 0;
const STARTING: u32 = 1;
const RUNNING: u32 = 2;
const STOPPING: u32 = 3;

static PHASE: AtomicU32 = AtomicU32::new(ABSENT);
/// The session thread's process ID and thread ID. The child of a `vfork` shares these words, but has
/// no session thread.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static THREAD: AtomicU32 = AtomicU32::new(0);

/// How many threads are inside [`while_stopped`], and whether the last to leave must call [`start`].
static CALLERS: AtomicU32 = AtomicU32::new(0);
static MUST_RESTART: AtomicBool = AtomicBool::new(false);

/// Set for as long as the recording goes on, from the first session thread to the last.
static HANDOVER: PerProcess<Mutex<Option<Handover>>> = PerProcess::new();

/// Whether any thread of the program is left. [`watch_for_last_thread`] sets it to `WATCHED`, and the
/// session thread then sets it to `ENDED` when it finds none.
static PROGRAM: AtomicU32 = AtomicU32::new(ALIVE);
const ALIVE: u32 = 0;
const WATCHED: u32 = 1;
const ENDED: u32 = 2;

/// Once the main thread has ended, each session thread has one watcher thread, which ends with it.
/// These say whether the present watcher has been started, and give its thread ID, or zero.
static HAS_WATCHER: AtomicBool = AtomicBool::new(false);
static WATCHER: AtomicU32 = AtomicU32::new(0);

/// Starts recording this process, which must have no session thread.
pub fn start() {
    let Some(session) = session::get() else { return };
    let _guards = (KeptErrno::new(), ProfilerScope::enter(), Uncancellable::new());
    // This is zero after an `exec`, and the parent's after a `fork`.
    let last_process = PROCESS.swap(std::process::id(), SeqCst);
    if last_process != std::process::id() {
        PROGRAM.store(ALIVE, SeqCst);
        CALLERS.store(0, SeqCst);
        MUST_RESTART.store(false, SeqCst);
    }
    HAS_WATCHER.store(false, SeqCst);
    WATCHER.store(0, SeqCst);
    PHASE.store(STARTING, SeqCst);
    let run = move || {
        THREAD.store(thread_id(), SeqCst);
        let _ = catch_panic(|| run_session(session, last_process));
        PHASE.store(ABSENT, SeqCst);
    };
    // SAFETY: the thread opens every descriptor that it uses, and prints nothing.
    match unsafe { OwnThread::spawn_with_own_descriptors("stackrec-record", run) } {
        Ok(_) => drop(wait_until(|| PHASE.load(SeqCst) != STARTING)),
        Err(error) => {
            PHASE.store(ABSENT, SeqCst);
            session.report_error(&format!("is not recorded: {error}"));
        }
    }
    // The previous watcher has ended with the previous session thread.
    if PROGRAM.load(SeqCst) != ALIVE {
        watch_for_last_thread();
    }
}

/// Ends the trace, and waits until no thread of ours is left. Returns whether this call was the one
/// that ended it, and so may [`start`] again. Any context.
pub fn stop() -> bool {
    let _errno = KeptErrno::new();
    // Wait for a `start` on another thread. Inside a `ProfilerScope`, this call may have interrupted
    // a `start` on this thread, which could not finish.
    if !is_in_other_process() && !ProfilerScope::is_active() {
        wait_until(|| PHASE.load(SeqCst) != STARTING);
    }
    let Some(session_thread) = id() else { return false };
    let has_asked = PHASE.compare_exchange(RUNNING, STOPPING, SeqCst, SeqCst).is_ok();
    wake(&PHASE);
    if !wait_until(|| threads::is_gone(session_thread)) {
        return false;
    }
    let watcher = WATCHER.load(SeqCst);
    if has_asked && watcher != 0 && watcher != thread_id() {
        // The watcher may be just about to sleep, so one wake-up is not enough.
        wait_until(|| {
            wake(&PROGRAM);
            threads::is_gone(watcher)
        });
    }
    has_asked
}

/// Makes a call with no thread of ours in the process, and resumes recording if the call returns.
pub fn while_stopped<R>(call: impl FnOnce() -> R) -> R {
    if is_in_other_process() {
        return call();
    }
    let process = std::process::id();
    CALLERS.fetch_add(1, SeqCst);
    if stop() {
        MUST_RESTART.store(true, SeqCst);
    }
    crate::itimer::disarm();
    let result = call();
    // `daemon` returns in a child, which has started a session thread of its own.
    let is_last = std::process::id() == process && CALLERS.fetch_sub(1, SeqCst) == 1;
    if is_last && MUST_RESTART.swap(false, SeqCst) {
        start();
    }
    result
}

/// The session thread's ID, if this process has one. Any context.
pub fn id() -> Option<u32> {
    let exists = matches!(PHASE.load(SeqCst), RUNNING | STOPPING);
    (exists && !is_in_other_process()).then(|| THREAD.load(SeqCst))
}

/// Whether this library's state is another process's, as in the child of a `vfork`. Any context.
pub fn is_in_other_process() -> bool {
    PROCESS.load(SeqCst) != std::process::id()
}

/// Called when the main thread ends and the process goes on. The C library calls `exit` on the last
/// thread to end, and the session thread would never end. So a watcher thread, which shares the
/// program's descriptors, waits for the program's threads, stops the session thread, and ends last.
pub fn watch_for_last_thread() {
    if is_in_other_process() {
        return;
    }
    // If another thread is inside `while_stopped`, its call of `start` sees this and comes back here.
    PROGRAM.store(WATCHED, SeqCst);
    let Some(session_thread) = id() else { return };
    if HAS_WATCHER.swap(true, SeqCst) {
        return;
    }
    let run = move || {
        WATCHER.store(thread_id(), SeqCst);
        while PROGRAM.load(SeqCst) != ENDED && id() == Some(session_thread) {
            sleep_while(&PROGRAM, WATCHED, POLL_INTERVAL);
        }
        if PROGRAM.load(SeqCst) == ENDED {
            stop();
        }
    };
    match OwnThread::spawn("stackrec-last", run) {
        Ok(_) => wait_until(|| WATCHER.load(SeqCst) != 0 || id() != Some(session_thread)),
        Err(_) => stop(),
    };
}

/// The body of the session thread. `last_process` is the process in which the previous one ran.
fn run_session(session: &Session, last_process: u32) {
    if !OwnThread::has_own_descriptors() {
        return session.report_error(
            "is not recorded: a thread cannot have descriptors of its own; allow close_range or \
             unshare in the seccomp profile",
        );
    }
    let sources = Sources::none().register(session.wall()).register(Cpu::default());
    let sources = sources.register(Threads::default()).register(Heap::default());
    // The control socket is optional: a process under another user or root folder may not get one.
    // It stays open after the recording, so that `--pid` finds the children that a daemon forks later.
    let listener = control::listen(sources.register(Contention::default())).ok();

    let lock = session.join();
    let mut handover = HANDOVER.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut recorder = lock.as_ref().and_then(|_| {
        let failed = |error| session.report_error(&format!("is not recorded: {error}"));
        session.record(handover.get_or_insert_with(hand_over_live_blocks)).map_err(failed).ok()
    });
    if listener.is_some() {
        let (this, parent) = (std::process::id(), std::os::unix::process::parent_id());
        attach::wait_for_any([this, last_process, parent], last_process != this);
    }

    PHASE.store(RUNNING, SeqCst);
    let (mut interval, mut jitdumps) = (FIRST_POLL_INTERVAL, 0);
    while PHASE.load(SeqCst) == RUNNING {
        sleep_while(&PHASE, RUNNING, interval);
        if recorder.is_some() && PHASE.load(SeqCst) == RUNNING {
            session.save_deleted_files();
            jitdumps = session.report_jitdumps(jitdumps);
        }
        if !lock.as_ref().is_some_and(RecordingLock::is_held) {
            (recorder, *handover) = (None, None);
        }
        if let Some(recorder) = &recorder
            && interval < POLL_INTERVAL
            && PHASE.load(SeqCst) == RUNNING
        {
            // `stackrec` learns of a failure from the trace, which then ends early.
            let _ = recorder.flush();
        }
        interval = POLL_INTERVAL.min(interval * 2);
        if PROGRAM.load(SeqCst) == WATCHED && threads::has_program_ended() {
            PROGRAM.store(ENDED, SeqCst);
            wake(&PROGRAM);
        }
    }
    if recorder.is_some() {
        session.save_deleted_files();
        session.report_jitdumps(jitdumps);
    }
}

fn hand_over_live_blocks() -> Handover {
    let subscriptions = Heap::default().subscriptions();
    let live = subscriptions.iter().map(|it| it.kind()).find(|kind| kind.name() == "live_heap");
    Handover::new(live.expect("the heap has a kind for its live blocks"))
}

/// Returns false if the time limit has passed. Any context.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let began = now();
    while !is_done() {
        match now() - began {
            ..YIELDING_NANOS => std::thread::yield_now(),
            YIELDING_NANOS..WAIT_LIMIT_NANOS => {
                sleep_while(&AtomicU32::new(0), 0, Duration::from_millis(1));
            }
            _ => return false,
        }
    }
    true
}

/// Sleeps while `word` has this value, for at most `limit`, which must be under a second. Any context.
fn sleep_while(word: &AtomicU32, value: u32, limit: Duration) {
    let limit = libc::timespec { tv_sec: 0, tv_nsec: limit.subsec_nanos().into() };
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads the word and the limit.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wait, value, &raw const limit) };
}

/// Wakes one thread in `sleep_while`. Any context.
fn wake(word: &AtomicU32) {
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only uses the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wake, 1) };
}
