//! Stops a running thread for as long as it takes to copy its registers and its stack.
//!
//! We attach for each sample anew, with `PTRACE_SEIZE` and `PTRACE_INTERRUPT`. Those send no signal. If
//! we are killed meanwhile, the kernel detaches us and the thread runs on. Between samples the thread is
//! not traced, so its signals, its children and a debugger are as they would be without us.
//!
//! A thread stops only on its way back to user code, which can take long. So each stop is made by a
//! worker of its own. After anything unexpected the worker ends, which makes the kernel let go of
//! whatever it still traces.
#![expect(unsafe_code, reason = "nix can neither wait for nor pass on a real-time signal")]

use std::io;
use std::mem::MaybeUninit;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use libc::c_long;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::unistd::Pid;
use stack_recorder::expert::now;
use stack_recorder::internal::time::Activity;
use stack_recorder::internal::unwind::FrameRegisters;

use crate::outside::procfs::Task;
use crate::outside::unwind::{arch, read_process};

/// With this result, the kernel makes a system call again unless a signal handler has to run.
const ERESTARTNOHAND: i64 = 514;

/// The results that the kernel has for a call that it will make again.
const RESTART_CODES: [i64; 4] = [512, 513, ERESTARTNOHAND, 516];

const WORKER_STACK_BYTES: usize = 256 << 10;

/// A thread as it was while it stood still.
pub struct Snapshot {
    pub time: u64,
    pub registers: FrameRegisters,
    /// From the stack pointer on.
    pub stack: Vec<u8>,
    /// The system call from which it was returning.
    pub call: Option<c_long>,
    /// That call was waiting, and we have woken it.
    pub was_waiting: bool,
    /// It was not on a processor when we asked it to stop.
    pub was_off_cpu: bool,
}

/// `None` if the thread was no longer running, or has ended.
pub type Outcome = io::Result<Option<Snapshot>>;

/// A thread to stop, and how many bytes of its stack to copy.
type Job = (Task, usize);

/// What a worker reports, with the way to reach it if it can take another job.
type Report = (Task, Outcome, Option<Sender<Job>>);

pub struct Workers {
    idle: Vec<Sender<Job>>,
    reports: (Sender<Report>, Receiver<Report>),
}

impl Default for Workers {
    fn default() -> Self {
        Self { idle: Vec::new(), reports: mpsc::channel() }
    }
}

impl Workers {
    /// Begins to stop `task`. [`next_outcome`](Self::next_outcome) will tell how that went.
    pub fn stop(&mut self, task: Task, stack_bytes: usize) -> io::Result<()> {
        if self.idle.pop().is_some_and(|worker| worker.send((task, stack_bytes)).is_ok()) {
            return Ok(());
        }
        let reports = self.reports.0.clone();
        let work = move || {
            let mut job = Some((task, stack_bytes));
            while let Some((task, stack_bytes)) = job {
                let (outcome, (jobs, next)) = (snapshot(task, stack_bytes), mpsc::channel());
                let may_go_on = outcome.is_ok();
                let _ = reports.send((task, outcome, may_go_on.then_some(jobs)));
                job = may_go_on.then(|| next.recv().ok()).flatten();
            }
        };
        std::thread::Builder::new().stack_size(WORKER_STACK_BYTES).spawn(work).map(drop)
    }

    /// Waits for up to `limit` for a stop to finish.
    pub fn next_outcome(&mut self, limit: Duration) -> Option<(Task, Outcome)> {
        let (task, outcome, worker) = self.reports.1.recv_timeout(limit).ok()?;
        self.idle.extend(worker);
        Some((task, outcome))
    }
}

/// After an error the calling thread may still be tracing, and must end.
fn snapshot(task: Task, stack_bytes: usize) -> Outcome {
    let (mut stack, turns) = (vec![0; stack_bytes], task.usage()?.turns);
    if task.activity()? != Activity::Running {
        return Ok(None);
    }
    let id = Pid::from_raw(task.thread as i32);
    ptrace::seize(id, ptrace::Options::empty())?;
    ptrace::interrupt(id)?;
    // A thread that calls `exec` takes the ID of its process.
    let (id, signal) = wait_for_stop()?;

    let mut read = || {
        let mut raw = ptrace::getregs(id)?;
        let (time, registers) = (now(), arch::from_ptrace(&raw));
        let (mut call, mut was_waiting) = (None, false);
        if let Some((number, result)) = arch::system_call(&mut raw) {
            // Some calls, such as `epoll_wait`, fail after any stop. `close` has done its work by then.
            let has_failed = *result as i64 == -i64::from(libc::EINTR) && number != libc::SYS_close;
            (call, was_waiting) = (
                Some(number),
                has_failed || RESTART_CODES.contains(&(*result as i64).wrapping_neg()),
            );
            if has_failed {
                *result = -ERESTARTNOHAND as u64;
                ptrace::setregs(id, raw)?;
            }
        }
        let length = read_process(id.as_raw() as u32, registers.sp, &mut stack);
        let was_off_cpu = task.usage().is_ok_and(|usage| usage.turns != turns);
        stack.truncate(length);
        let stack = std::mem::take(&mut stack);
        nix::Result::Ok(Snapshot { time, registers, stack, call, was_waiting, was_off_cpu })
    };
    let snapshot = read();
    // SAFETY: this request takes no pointer. Its last argument is the signal to deliver.
    Errno::result(unsafe {
        libc::ptrace(libc::PTRACE_DETACH, id.as_raw(), 0_usize, signal as usize)
    })?;
    Ok(Some(snapshot?))
}

/// Waits until the thread that the caller traces has stopped. Gives its ID, and the signal that it was
/// about to get, or zero.
fn wait_for_stop() -> nix::Result<(Pid, i32)> {
    // The report is left in place. So an exit is still its parent's to collect, and a signal is still
    // delivered if we are killed before we pass it on.
    let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    let mut report = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `report` is writable, all zeros are a valid `siginfo_t`, and `waitid` fills the fields
    // that are read.
    let (code, id, status) = unsafe {
        while libc::waitid(libc::P_ALL, 0, report.as_mut_ptr(), flags) != 0 {
            if Errno::last() != Errno::EINTR {
                return Err(Errno::last());
            }
        }
        let report = report.assume_init();
        (report.si_code, report.si_pid(), report.si_status())
    };
    // The stop that we asked for, and one for job control, have an event above the signal's number.
    let signal = if status >> 8 == 0 { status } else { 0 };
    if code == libc::CLD_TRAPPED { Ok((Pid::from_raw(id), signal)) } else { Err(Errno::ESRCH) }
}
