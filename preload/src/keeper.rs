//! The thread that owns a process's recorder and control socket.
//!
//! The keeper gives itself a table of descriptors of its own, which the recorder's threads inherit.
//! So the program can close, count and reuse descriptors as it likes, and no child inherits ours.
//! The trace stays open through `setuid` and `chroot`.
//!
//! The program's threads only ask the keeper to stop, and wait for a limited time. They can do that
//! in a signal handler, on a small stack, and with the allocator locked.

use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use stack_recorder::expert::{OwnThread, ProfilerScope, catch_panic, now};
use stack_recorder::serve::{Sources, control};
use stack_recorder::{Contention, Cpu, Heap, Threads, Wall};

use crate::next::KeptErrno;
use crate::session::{self, Session};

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

/// Whether threads of the program are left. Only after [`outlive_main_thread`] is it `WATCHED`.
static PROGRAM: AtomicU32 = AtomicU32::new(ALIVE);
const ALIVE: u32 = 0;
const WATCHED: u32 = 1;
const ENDED: u32 = 2;

/// Starts recording this process, which has no keeper.
pub fn start() {
    let Some(session) = session::get() else { return };
    let (_errno, _profiler) = (KeptErrno::new(), ProfilerScope::enter());
    if PROCESS.swap(std::process::id(), SeqCst) != std::process::id() {
        PROGRAM.store(ALIVE, SeqCst);
    } else if PROGRAM.load(SeqCst) != ALIVE {
        // The thread that was to end the last keeper has gone with it.
        return;
    }
    PHASE.store(STARTING, SeqCst);
    let run = move || {
        // SAFETY: `gettid` has no arguments and no effects.
        THREAD.store(unsafe { libc::syscall(libc::SYS_gettid) } as u32, SeqCst);
        let _ = catch_panic(|| keep(session));
        PHASE.store(ABSENT, SeqCst);
    };
    match OwnThread::spawn_with_own_descriptors("stackrec-keeper", run) {
        Ok(_) => drop(wait_until(|| PHASE.load(SeqCst) != STARTING)),
        Err(error) => {
            PHASE.store(ABSENT, SeqCst);
            session.complain(&format!("is not recorded: {error}"));
        }
    }
}

/// Ends the trace, and waits until no thread of ours is left. Gives whether this call did that, so
/// that its caller may [`start`] again. Any context.
pub fn stop() -> bool {
    let Some(keeper) = thread() else { return false };
    let _errno = KeptErrno::new();
    let has_asked = PHASE.compare_exchange(RUNNING, STOPPING, SeqCst, SeqCst).is_ok();
    wake(&PHASE);
    // SAFETY: signal 0 is never delivered.
    let is_gone = || unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), keeper, 0) } != 0;
    wait_until(is_gone) && has_asked
}

/// Makes a call with no thread of ours in the process, and records on if it returns.
pub fn without<R>(call: impl FnOnce() -> R) -> R {
    let has_stopped = stop();
    let result = call();
    if has_stopped {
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
    if thread().is_none() {
        return;
    }
    PROGRAM.store(WATCHED, SeqCst);
    let run = || {
        while PROGRAM.load(SeqCst) != ENDED && PHASE.load(SeqCst) != ABSENT {
            sleep_while(&PROGRAM, WATCHED, ROUND);
        }
        stop();
    };
    if OwnThread::spawn("stackrec-last", run).is_err() {
        stop();
    }
}

fn keep(session: &Session) {
    if !OwnThread::has_own_descriptors() {
        return session.complain(
            "is not recorded: a thread cannot have descriptors of its own; allow close_range or \
             unshare in the seccomp profile",
        );
    }
    let Some(ticket) = session.join() else { return };
    let sources = Sources::none().register(Wall::default()).register(Cpu::default());
    let sources = sources.register(Threads::default()).register(Heap::default());
    // Being reachable is an extra, which a process under another user or root may have to do without.
    let _reachable = control::listen(sources.register(Contention::default()));
    let failed = |error| session.complain(&format!("is not recorded: {error}"));
    let mut recorder = session.record().map_err(failed).ok();

    PHASE.store(RUNNING, SeqCst);
    let mut round = FIRST_ROUND;
    while PHASE.load(SeqCst) == RUNNING {
        sleep_while(&PHASE, RUNNING, round);
        recorder.take_if(|_| !ticket.is_valid());
        if let Some(recorder) = &recorder
            && round < ROUND
            && PHASE.load(SeqCst) == RUNNING
        {
            // A trace that cannot be written says so by ending early.
            let _ = recorder.flush();
        }
        round = ROUND.min(round * 2);
        if PROGRAM.load(SeqCst) == WATCHED && has_program_ended() {
            PROGRAM.store(ENDED, SeqCst);
            wake(&PROGRAM);
        }
    }
}

fn has_program_ended() -> bool {
    let is_zombie = |id: u32| {
        let status = std::fs::read(format!("/proc/self/task/{id}/stat")).unwrap_or_default();
        status.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"))
    };
    let is_done = |id| OwnThread::is_own(id) || is_zombie(id);
    // Without `/proc` there is no telling, and it is safer to stop recording.
    numbers_in("/proc/self/task").map_or(true, |threads| threads.into_iter().all(is_done))
}

fn numbers_in(folder: &str) -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir(folder)?.map_while(Result::ok);
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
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
