//! What can go wrong while sampling: the frames that stand in for stacks, and the warnings.

use std::collections::BTreeMap;
use std::io;

use super::super::{Job, WallMode};
use super::procfs::Procfs;
use crate::expert::now;

pub(super) const SIGNALS_BLOCKED: &str = "[signals blocked]";
pub(super) const NOT_SAMPLED: &str = "[not sampled]";
pub(super) const ENDED_THREADS: &str = "[ended threads]";
pub(super) const WAITING_FOR_A_CORE: &str = "[waiting for a core]";
pub(super) const UNREADABLE: &str = "[/proc unreadable]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    /// `/proc/self/task` cannot be opened.
    NoProc,
    /// It can, but not a thread's `syscall` file.
    Unreadable,
    Unlisted,
    NoTimer,
    SignalTaken,
    ItimerTaken,
}

impl Trouble {
    /// Why a thread's `syscall` file could not be read.
    pub fn of_reading(procfs: &mut Procfs) -> Self {
        if procfs.thread_count().is_ok() { Self::Unreadable } else { Self::NoProc }
    }

    /// The cause and the cure. The error is the system's, where there is one.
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

    fn concerns(self, job: Job) -> bool {
        let is_itimer = job == Job::Wall(WallMode::Itimer);
        match self {
            Self::Unlisted => true,
            Self::NoProc | Self::Unreadable => !is_itimer && job != Job::Cpu,
            Self::NoTimer | Self::SignalTaken => !is_itimer,
            Self::ItimerTaken => is_itimer,
        }
    }
}

/// The cause, and the cures that come before the one that always works.
fn why_unreadable(error: Option<io::ErrorKind>) -> String {
    // SAFETY: these calls only read the process's own settings.
    let (is_dumpable, gained_privileges, changed_ids) = unsafe {
        (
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

/// When each trouble was last met, and with what error.
#[derive(Default)]
pub(super) struct Troubles(BTreeMap<Trouble, (u64, Option<io::Error>)>);

impl Troubles {
    pub fn note(&mut self, trouble: Trouble, error: Option<io::Error>) {
        self.0.insert(trouble, (now(), error));
    }

    pub fn warnings(&self, job: Job, since: u64) -> Vec<String> {
        let met = self.0.iter().filter(|(it, (time, _))| *time >= since && it.concerns(job));
        met.map(|(trouble, (_, error))| trouble.explain(error.as_ref())).collect()
    }
}
