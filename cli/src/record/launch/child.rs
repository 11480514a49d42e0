//! Runs the command of `stackrec record -- COMMAND`, so that signals and its exit status pass
//! through us unchanged.
#![expect(unsafe_code, reason = "nix has no real-time signals, and cannot set an action safely")]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::{getpid, getsid};

use super::program;
use crate::failure::Result;

/// The signals that are forwarded to the command, along with the real-time signals. Job control
/// signals are not: they reach us and the command alike.
const FORWARDED: [c_int; 9] = [
    SIGHUP,
    SIGINT,
    SIGQUIT,
    SIGTERM,
    libc::SIGABRT,
    libc::SIGALRM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGWINCH,
];

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Records whether `SIGPIPE` was ignored when we were started. It must run before `main`, because
/// Rust's runtime then ignores the signal without saving its action.
#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_SIGPIPE_ACTION: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: with a null new action, `sigaction` only writes the old one to `action`. If it
        // fails, all zeros are a valid `sigaction` too.
        let action = unsafe {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed();
            libc::sigaction(SIGPIPE, null(), action.as_mut_ptr());
            action.assume_init()
        };
        WAS_SIGPIPE_IGNORED.store(action.sa_sigaction == SIG_IGN, Relaxed);
    }
    note
};

/// The signals that we have blocked so that [`Child::wait`] can receive them, and the state that
/// the command must inherit in their place.
#[derive(Clone, Copy)]
pub struct BlockedSignals {
    blocked: SigSet,
    mask_before: SigSet,
    was_sigchld_ignored: bool,
    /// The soft and hard limits on open files, of which a sampler raises the first.
    file_limits: Option<(rlim_t, rlim_t)>,
}

impl BlockedSignals {
    /// Blocks the forwarded signals and `SIGCHLD`. Call this while there is only one thread, since
    /// any other thread would still receive them.
    pub fn block() -> Self {
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let blocked = set_of(FORWARDED.into_iter().chain(real_time).chain([SIGCHLD]));
        let mask_before =
            blocked.thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("SIG_BLOCK is valid");
        // SAFETY: this installs no handler, and this program has none for `SIGCHLD` to lose.
        let was_sigchld_ignored = unsafe { libc::signal(SIGCHLD, SIG_DFL) } == SIG_IGN;
        let file_limits = getrlimit(Resource::RLIMIT_NOFILE).ok();
        Self { blocked, mask_before, was_sigchld_ignored, file_limits }
    }

    /// Restores the signal mask. Pending signals are discarded, since they were meant for the
    /// command.
    pub fn unblock(&self) {
        while self.take(Some(Instant::now())).is_some() {}
        let _ = self.mask_before.thread_set_mask();
    }

    /// Waits for a blocked signal. `None` at the deadline, or if the wait was interrupted.
    fn take(&self, deadline: Option<Instant>) -> Option<libc::siginfo_t> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.map(|left| libc::timespec {
            tv_sec: left.as_secs().try_into().unwrap_or(i32::MAX.into()),
            tv_nsec: left.subsec_nanos() as _,
        });
        let (mut info, left) = (MaybeUninit::uninit(), left.as_ref().map_or(null(), ptr::from_ref));
        // SAFETY: the set and `info` are valid, the timeout is valid or null, and `info` is read
        // only after a success, which has written it.
        unsafe {
            (libc::sigtimedwait(self.blocked.as_ref(), info.as_mut_ptr(), left) > 0)
                .then(|| info.assume_init())
        }
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> SigSet {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: `set` was initialized by `sigemptyset`, which is all that both calls require.
    unsafe {
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        SigSet::from_sigset_t_unchecked(set)
    }
}

pub struct Child {
    process: std::process::Child,
    signals: BlockedSignals,
    was_signalled: bool,
}

impl Child {
    /// The command gets the signal mask, the ignored signals and the limits that we were started with.
    pub fn spawn(mut command: Command, &signals: &BlockedSignals) -> Result<Self> {
        let restore = move || {
            let action = |is_ignored| if is_ignored { SIG_IGN } else { SIG_DFL };
            // SAFETY: the set is initialized, and both actions are `SIG_IGN` or `SIG_DFL`, not
            // handlers.
            unsafe {
                libc::signal(SIGPIPE, action(WAS_SIGPIPE_IGNORED.load(Relaxed)));
                libc::signal(SIGCHLD, action(signals.was_sigchld_ignored));
                libc::pthread_sigmask(libc::SIG_SETMASK, signals.mask_before.as_ref(), null_mut());
            }
            if let Some((soft, hard)) = signals.file_limits {
                setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
            }
            Ok(())
        };
        // SAFETY: `restore` only calls `signal`, `pthread_sigmask` and `setrlimit`, which take no lock
        // and so may be called between `fork` and `exec`.
        let process = unsafe { command.pre_exec(restore) }.spawn();
        let process =
            process.map_err(|error| program::cannot_run(command.get_program(), &error))?;
        Ok(Self { process, signals, was_signalled: false })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// A plain wait would also take the report of a stop that our sampler has made, for which another
    /// thread of ours is waiting.
    fn has_ended(&self) -> bool {
        let mut report = MaybeUninit::<libc::siginfo_t>::zeroed();
        let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
        // SAFETY: `report` is writable, and all zeros are a valid `siginfo_t`.
        let (result, report) = unsafe {
            (libc::waitid(libc::P_PID, self.id(), report.as_mut_ptr(), flags), report.assume_init())
        };
        result != 0
            || [libc::CLD_EXITED, libc::CLD_KILLED, libc::CLD_DUMPED].contains(&report.si_code)
    }

    /// Forwards signals until the command ends. Returns `None` at the deadline.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Option<ExitStatus> {
        loop {
            if self.has_ended() {
                return self.process.wait().ok();
            }
            match self.signals.take(deadline) {
                Some(signal) if signal.si_signo != SIGCHLD => self.forward(&signal),
                None if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return None,
                _ => {}
            }
        }
    }

    /// Whether we have received a signal that asks us to end, even if the command handled it and
    /// succeeded.
    pub fn was_signalled(&self) -> bool {
        self.was_signalled
    }

    /// Sends a signal on to the command, unless the command has received it too, or sent it.
    fn forward(&mut self, signal: &libc::siginfo_t) {
        self.was_signalled |= [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal.si_signo);
        let child = self.process.id() as libc::pid_t;
        let is_for_us_alone = match signal.si_code {
            // A terminal signals the whole process group, except that it sends a hangup only to the
            // session's leader. An alarm that we inherited is ours alone too.
            libc::SI_KERNEL => match signal.si_signo {
                SIGHUP => getsid(None) == Ok(getpid()),
                other => other == libc::SIGALRM,
            },
            // SAFETY: a signal that the kernel did not raise has a sender, and any bits are a valid ID.
            _ => child != unsafe { signal.si_pid() },
        };
        if is_for_us_alone {
            // SAFETY: `kill` takes no pointer. The child has not been reaped, so the ID is still its own.
            unsafe { libc::kill(child, signal.si_signo) };
        }
    }
}

/// Exits with the command's code, or kills this process with the signal that killed the command.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // A core dump of this process would overwrite the command's.
        let _ = prctl::set_dumpable(false);
        // SAFETY: this restores the default action, and so installs no handler.
        unsafe { libc::signal(signal, SIG_DFL) };
        let _ = set_of([signal]).thread_unblock();
        // SAFETY: `raise` takes no pointer, and with the default action it runs no code of ours.
        unsafe { libc::raise(signal) };
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
