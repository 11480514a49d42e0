//! The thread that owns a process's recorder and control socket.
//!
//! The keeper gives itself a table of descriptors of its own, which the recorder's threads inherit.
//! So the program can close, count and reuse descriptors as it likes, and no child inherits ours.
//! The trace stays open through `setuid` and `chroot`.
//!
//! The program's threads only ask the keeper to stop, and wait for a limited time. They can do that
//! in a signal handler, on a small stack, and with the allocator locked.
//!
//! Some calls need the keeper gone, and another starts after them. Each keeper writes a trace of its
//! own, and a [`Handover`] carries the heap's live blocks from one to the next.

use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use stack_recorder::expert::{Handover, OwnThread, PerProcess, ProfilerScope, catch_panic, now};
use stack_recorder::serve::{Sources, control};
use stack_recorder::{Contention, Cpu, Heap, Source, Threads};

use crate::next::{KeptErrno, Uncancellable};
use crate::session::{self, Session, Ticket};
use crate::{follower, threads};

/// How often the keeper looks whether the recording is over.
const ROUND: Duration = Duration::from_millis(100);

/// Rounds double from this, and the short ones end in a flush. A pool's workers are often killed
/// when they have lived for less than the recorder's own flush interval. Any sooner, and the main
/// thread might have no sample yet, so that its time would be flushed without a stack.
const FIRST_ROUND: Duration = Duration::from_millis(25);

/// How long a thread waits for the keeper, which may need a lock that the thread was holding when a
/// signal interrupted it.
const PATIENCE_NANOS: u64 = 3_000_000_000;

/// For this long a waiting thread stays runnable. Asleep, it would be sampled at our stack, and a
/// brief process would seem to have spent its life there.
const YIELDING_NANOS: u64 = 50_000_000;

const ABSENT: u32 = 0;
const STARTING: u32 = 1;
const RUNNING: u32 = 2;
const STOPPING: u32 = 3;

static PHASE: AtomicU32 = AtomicU32::new(ABSENT);
/// The keeper's process and thread. The child of a `vfork` shares these words, and has no keeper.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static THREAD: AtomicU32 = AtomicU32::new(0);

/// How many threads are inside [`without`], and whether the last to leave must start a keeper.
static CALLERS: AtomicU32 = AtomicU32::new(0);
static MUST_RESTART: AtomicBool = AtomicBool::new(false);

/// There for as long as the recording goes on, from the first keeper to the last.
static HANDOVER: PerProcess<Mutex<Option<Handover>>> = PerProcess::new();

/// Whether threads of the program are left. Only after [`outlive_main_thread`] is it `WATCHED`.
static PROGRAM: AtomicU32 = AtomicU32::new(ALIVE);
const ALIVE: u32 = 0;
const WATCHED: u32 = 1;
const ENDED: u32 = 2;

/// Once the main thread has ended, each keeper has one watcher, which ends with it. These say whether
/// the present keeper's has been started, and give its thread ID, or zero.
static HAS_WATCHER: AtomicBool = AtomicBool::new(false);
static WATCHER: AtomicU32 = AtomicU32::new(0);

/// Starts recording this process, which has no keeper.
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
        THREAD.store(threads::current(), SeqCst);
        let _ = catch_panic(|| keep(session, last_process));
        PHASE.store(ABSENT, SeqCst);
    };
    // SAFETY: the keeper opens all that it uses, and prints nothing.
    match unsafe { OwnThread::spawn_with_own_descriptors("stackrec-keeper", run) } {
        Ok(_) => drop(wait_until(|| PHASE.load(SeqCst) != STARTING)),
        Err(error) => {
            PHASE.store(ABSENT, SeqCst);
            session.complain(&format!("is not recorded: {error}"));
        }
    }
    // The thread that was to end the last keeper has gone with it.
    if PROGRAM.load(SeqCst) != ALIVE {
        outlive_main_thread();
    }
}

/// Ends the trace, and waits until no thread of ours is left. Gives whether this call did that, so
/// that its caller may [`start`] again. Any context.
pub fn stop() -> bool {
    let _errno = KeptErrno::new();
    // Another thread may be starting a keeper. If it is this one, it has been interrupted.
    if !is_parents() && !ProfilerScope::is_active() {
        wait_until(|| PHASE.load(SeqCst) != STARTING);
    }
    let Some(keeper) = thread() else { return false };
    let has_asked = PHASE.compare_exchange(RUNNING, STOPPING, SeqCst, SeqCst).is_ok();
    wake(&PHASE);
    if !wait_until(|| threads::is_gone(keeper)) {
        return false;
    }
    let watcher = WATCHER.load(SeqCst);
    if has_asked && watcher != 0 && watcher != threads::current() {
        // The watcher may be just about to sleep, so one wake-up is not enough.
        wait_until(|| {
            wake(&PROGRAM);
            threads::is_gone(watcher)
        });
    }
    has_asked
}

/// Makes a call with no thread of ours in the process, and records on if it returns.
pub fn without<R>(call: impl FnOnce() -> R) -> R {
    if is_parents() {
        return call();
    }
    let process = std::process::id();
    CALLERS.fetch_add(1, SeqCst);
    if stop() {
        MUST_RESTART.store(true, SeqCst);
    }
    crate::itimer::disarm();
    let result = call();
    // `daemon` returns in a child, which has started a keeper of its own.
    let is_last = std::process::id() == process && CALLERS.fetch_sub(1, SeqCst) == 1;
    if is_last && MUST_RESTART.swap(false, SeqCst) {
        start();
    }
    result
}

/// The keeper's thread ID, if this process has one. Any context.
pub fn thread() -> Option<u32> {
    let is_there = matches!(PHASE.load(SeqCst), RUNNING | STOPPING);
    (is_there && !is_parents()).then(|| THREAD.load(SeqCst))
}

/// Whether this library's state is another process's, as in the child of a `vfork`. Any context.
pub fn is_parents() -> bool {
    PROCESS.load(SeqCst) != std::process::id()
}

/// For when the main thread ends and the process goes on. The C library calls `exit` on the last
/// thread to end, which ours never would. So one that has the program's descriptors waits for the
/// program's threads, stops the keeper, and ends last.
pub fn outlive_main_thread() {
    if is_parents() {
        return;
    }
    // If another thread is between two keepers, it finds this when it has started the next.
    PROGRAM.store(WATCHED, SeqCst);
    let Some(keeper) = thread() else { return };
    if HAS_WATCHER.swap(true, SeqCst) {
        return;
    }
    let run = move || {
        WATCHER.store(threads::current(), SeqCst);
        while PROGRAM.load(SeqCst) != ENDED && thread() == Some(keeper) {
            sleep_while(&PROGRAM, WATCHED, ROUND);
        }
        if PROGRAM.load(SeqCst) == ENDED {
            stop();
        }
    };
    match OwnThread::spawn("stackrec-last", run) {
        Ok(_) => wait_until(|| WATCHER.load(SeqCst) != 0 || thread() != Some(keeper)),
        Err(_) => stop(),
    };
}

fn keep(session: &Session, last_process: u32) {
    if !OwnThread::has_own_descriptors() {
        return session.complain(
            "is not recorded: a thread cannot have descriptors of its own; allow close_range or \
             unshare in the seccomp profile",
        );
    }
    let sources = Sources::none().register(session.wall()).register(Cpu::default());
    let sources = sources.register(Threads::default()).register(Heap::default());
    // Being reachable is an extra, which a process under another user or root may have to do without.
    // It outlasts the recording, so that `--pid` finds the children that a daemon forks later.
    let listener = control::listen(sources.register(Contention::default())).ok();

    let ticket = session.join();
    let mut handover = HANDOVER.get().lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let mut recorder = ticket.as_ref().and_then(|_| {
        let failed = |error| session.complain(&format!("is not recorded: {error}"));
        session.record(handover.get_or_insert_with(hand_over_live_blocks)).map_err(failed).ok()
    });
    if listener.is_some() {
        let (this, parent) = (std::process::id(), std::os::unix::process::parent_id());
        follower::wait_for_any([this, last_process, parent], last_process != this);
    }

    PHASE.store(RUNNING, SeqCst);
    let mut round = FIRST_ROUND;
    while PHASE.load(SeqCst) == RUNNING {
        sleep_while(&PHASE, RUNNING, round);
        if recorder.is_some() && PHASE.load(SeqCst) == RUNNING {
            session.save_deleted_files();
        }
        if !ticket.as_ref().is_some_and(Ticket::is_valid) {
            (recorder, *handover) = (None, None);
        }
        if let Some(recorder) = &recorder
            && round < ROUND
            && PHASE.load(SeqCst) == RUNNING
        {
            // A trace that cannot be written says so by ending early.
            let _ = recorder.flush();
        }
        round = ROUND.min(round * 2);
        if PROGRAM.load(SeqCst) == WATCHED && threads::has_program_ended() {
            PROGRAM.store(ENDED, SeqCst);
            wake(&PROGRAM);
        }
    }
    if recorder.is_some() {
        session.save_deleted_files();
    }
}

fn hand_over_live_blocks() -> Handover {
    let subscriptions = Heap::default().subscriptions();
    let live = subscriptions.iter().map(|it| it.kind()).find(|kind| kind.name() == "live_heap");
    Handover::new(live.expect("the heap has a kind for its live blocks"))
}

/// Gives false if patience ran out. Any context.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let began = now();
    while !is_done() {
        match now() - began {
            ..YIELDING_NANOS => std::thread::yield_now(),
            YIELDING_NANOS..PATIENCE_NANOS => {
                sleep_while(&AtomicU32::new(0), 0, Duration::from_millis(1));
            }
            _ => return false,
        }
    }
    true
}

/// For at most `limit`, which is under a second. Any context.
fn sleep_while(word: &AtomicU32, value: u32, limit: Duration) {
    let limit = libc::timespec { tv_sec: 0, tv_nsec: limit.subsec_nanos().into() };
    let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only reads the word and the limit.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wait, value, &raw const limit) };
}

/// Any context.
fn wake(word: &AtomicU32) {
    let wake = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel only uses the word's address.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), wake, 1) };
}
