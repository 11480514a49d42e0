//! Runs the command so that signals and its exit status pass through us unchanged.
#![expect(unsafe_code, reason = "the standard library has no signals")]

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::{self, null, null_mut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, sigset_t};

use super::program;
use crate::failure::Result;

/// With the real-time signals. Those of job control act on us and the command alike.
const PASSED_ON: [c_int; 9] = [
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

/// Runs before `main`, where Rust's runtime ignores the signal and forgets how it was.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: this only reads the action, and zeros are one too.
        let action = unsafe {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed();
            libc::sigaction(SIGPIPE, null(), action.as_mut_ptr());
            action.assume_init()
        };
        WAS_SIGPIPE_IGNORED.store(action.sa_sigaction == SIG_IGN, Relaxed);
    }
    note
};

/// Signals that are blocked, for [`Child::wait`] to take, and how things were before.
#[derive(Clone, Copy)]
pub struct Signals {
    held: sigset_t,
    mask_before: sigset_t,
    was_sigchld_ignored: bool,
}

impl Signals {
    /// Call it while this is the only thread.
    pub fn hold() -> Self {
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        let held = set_of(PASSED_ON.into_iter().chain(real_time).chain([SIGCHLD]));
        let mut mask_before = held;
        // SAFETY: both sets are valid, and we have no handler to lose.
        let was_sigchld_ignored = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut mask_before);
            libc::signal(SIGCHLD, SIG_DFL) == SIG_IGN
        };
        Self { held, mask_before, was_sigchld_ignored }
    }

    /// Lets new signals act on us again. Those that wait were meant for the command.
    pub fn release(&self) {
        while self.take(Some(Instant::now())).is_some() {}
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, null_mut()) };
    }

    fn take(&self, deadline: Option<Instant>) -> Option<libc::siginfo_t> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let left = left.map(|left| libc::timespec {
            tv_sec: left.as_secs().try_into().unwrap_or(i32::MAX.into()),
            tv_nsec: left.subsec_nanos() as _,
        });
        let (mut info, left) = (MaybeUninit::uninit(), left.as_ref().map_or(null(), ptr::from_ref));
        // SAFETY: the pointers are valid or null, and a success has written `info`.
        unsafe {
            (libc::sigtimedwait(&self.held, info.as_mut_ptr(), left) > 0)
                .then(|| info.assume_init())
        }
    }
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: zeros are the empty set.
    unsafe {
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

pub struct Child {
    process: std::process::Child,
    signals: Signals,
    was_signalled: bool,
}

impl Child {
    /// The command gets the signal mask and the ignored signals that we were started with.
    pub fn spawn(mut command: Command, &signals: &Signals) -> Result<Self> {
        let restore = move || {
            let action = |is_ignored| if is_ignored { SIG_IGN } else { SIG_DFL };
            // SAFETY: the set is valid, and no handler is installed.
            unsafe {
                libc::signal(SIGPIPE, action(WAS_SIGPIPE_IGNORED.load(Relaxed)));
                libc::signal(SIGCHLD, action(signals.was_sigchld_ignored));
                libc::pthread_sigmask(libc::SIG_SETMASK, &signals.mask_before, null_mut());
            }
            Ok(())
        };
        // SAFETY: those three calls may be made between `fork` and `exec`.
        let process = unsafe { command.pre_exec(restore) }.spawn();
        let process =
            process.map_err(|error| program::cannot_run(command.get_program(), &error))?;
        Ok(Self { process, signals, was_signalled: false })
    }

    /// Passes signals on until the command ends. `None` at the deadline.
    pub fn wait(&mut self, deadline: Option<Instant>) -> Option<ExitStatus> {
        loop {
            if let Some(status) = self.process.try_wait().ok()? {
                return Some(status);
            }
            match self.signals.take(deadline) {
                Some(signal) if signal.si_signo != SIGCHLD => self.pass_on(&signal),
                None if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return None,
                _ => {}
            }
        }
    }

    /// Whether somebody has asked for an end, though the command may have taken it calmly.
    pub fn was_signalled(&self) -> bool {
        self.was_signalled
    }

    fn pass_on(&mut self, signal: &libc::siginfo_t) {
        self.was_signalled |= [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&signal.si_signo);
        let child = self.process.id() as libc::pid_t;
        // SAFETY: a signal from a process has a sender, and the child has not been waited for.
        unsafe {
            let is_for_us_alone = match signal.si_code {
                // A terminal signals the whole group, but tells only the session's leader of a hangup.
                libc::SI_KERNEL => match signal.si_signo {
                    SIGHUP => libc::getsid(0) == libc::getpid(),
                    other => other == libc::SIGALRM,
                },
                _ => signal.si_pid() != child,
            };
            if is_for_us_alone {
                libc::kill(child, signal.si_signo);
            }
        }
    }
}

/// Exits with the command's code, or dies of its signal.
pub fn end_with(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: these only prepare our own death, without a core dump over the command's.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of([signal]), null_mut());
            libc::raise(signal);
        }
    }
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}
