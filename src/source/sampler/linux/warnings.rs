//! What can go wrong while sampling, and the errors and warnings that report it. Only the sampler's
//! thread runs this.

use std::collections::BTreeMap;
use std::io;

use super::super::client::{SourceType, WallMode};
use super::placeholder::NOT_SAMPLED;
use super::procfs::Procfs;
use crate::expert::now;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Problem {
    /// `/proc/self/task` cannot be opened.
    NoProc,
    /// A thread's `syscall` file cannot be read, although its directory can be opened.
    Unreadable,
    /// New threads cannot be found.
    Unlisted,
    /// The kernel has refused a CPU timer.
    NoTimer,
    /// The program has installed its own handler for the sampling signal.
    SignalTaken,
    /// The program has taken over `SIGALRM` or `ITIMER_REAL`.
    ItimerTaken,
}

impl Problem {
    /// Finds out why a thread's `syscall` file could not be read.
    pub fn diagnose_read_error(procfs: &mut Procfs) -> Self {
        if procfs.thread_count().is_ok() { Self::Unreadable } else { Self::NoProc }
    }

    /// A message that gives the cause and the cure. `error` is the system's error, if there was
    /// one.
    pub fn explain(self, error: Option<&io::Error>) -> String {
        let cause = error.map(|error| format!(" ({error})")).unwrap_or_default();
        let is_out_of_files = error.and_then(io::Error::raw_os_error) == Some(libc::EMFILE);
        match self {
            Self::NoProc | Self::Unreadable | Self::Unlisted if is_out_of_files => {
                format!("cannot look at threads in /proc{cause}: raise `ulimit -n`")
            }
            Self::NoProc => format!(
                "cannot open /proc/self/task{cause}, which tells where threads are blocked: mount \
                 /proc for this process, start before chroot, or use Wall::itimer()"
            ),
            Self::Unreadable => format!(
                "cannot read /proc/self/task/TID/syscall{cause}, which tells where a thread is \
                 blocked, because {}use Wall::itimer()",
                why_unreadable(error.map(io::Error::kind))
            ),
            Self::Unlisted => format!("cannot find new threads{cause}: allow reading /proc"),
            Self::NoTimer => format!(
                "cannot give a thread a CPU timer{cause}, so its running time has no stack: raise \
                 `ulimit -i`"
            ),
            Self::SignalTaken => "the program took over the sampling signal: install its handlers \
                                  before the recorder starts, or name a signal that it leaves alone"
                .into(),
            Self::ItimerTaken => format!(
                "the program took over SIGALRM or ITIMER_REAL, and the time since is under \
                 {NOT_SAMPLED}: use Wall::default()"
            ),
        }
    }

    /// Whether the problem affects the profiles of this type of source.
    fn concerns(self, source: SourceType) -> bool {
        let is_itimer = source == SourceType::Wall(WallMode::Itimer);
        match self {
            Self::Unlisted => true,
            Self::NoProc | Self::Unreadable => !is_itimer && source != SourceType::Cpu,
            Self::NoTimer | Self::SignalTaken => !is_itimer,
            Self::ItimerTaken => is_itimer,
        }
    }
}

/// The middle of the message for [`Problem::Unreadable`]: the cause, and any cure other than
/// `Wall::itimer()`.
fn why_unreadable(error: Option<io::ErrorKind>) -> String {
    // SAFETY: these calls only read the process's own settings.
    let (is_dumpable, gained_privileges, changed_ids) = unsafe {
        (
            // The value 2 closes `/proc` to the process too, but nix would report it as `true`.
            libc::prctl(libc::PR_GET_DUMPABLE) == 1,
            libc::getauxval(libc::AT_SECURE) != 0,
            libc::getauxval(libc::AT_UID) != libc::getauxval(libc::AT_EUID)
                || libc::getauxval(libc::AT_GID) != libc::getauxval(libc::AT_EGID),
        )
    };
    let process = match (gained_privileges, changed_ids) {
        _ if error == Some(io::ErrorKind::NotFound) => {
            return "this kernel has no such file, as under gVisor: ".into();
        }
        _ if is_dumpable => return "a sandbox or security module forbids it: allow it, or ".into(),
        (true, true) => "whose program is setuid or setgid",
        (true, false) => "whose program has file capabilities",
        (false, _) => "that has changed its user or turned off core dumps",
    };
    format!(
        "the kernel closes it to a process {process}: call prctl(PR_SET_DUMPABLE, 1) first, which \
         also allows core dumps, or "
    )
}

/// When each problem last occurred, and with what error.
#[derive(Default)]
pub(super) struct ProblemLog(BTreeMap<Problem, (u64, Option<io::Error>)>);

impl ProblemLog {
    pub fn note(&mut self, problem: Problem, error: Option<io::Error>) {
        self.0.insert(problem, (now(), error));
    }

    /// The messages for the problems that have affected this type of source since the time `since`.
    pub fn warnings(&self, source: SourceType, since: u64) -> Vec<String> {
        let relevant =
            self.0.iter().filter(|(it, (time, _))| *time >= since && it.concerns(source));
        relevant.map(|(problem, (_, error))| problem.explain(error.as_ref())).collect()
    }
}
