//! What can go wrong while sampling: the frames that stand in for stacks, and the warnings.

use std::collections::BTreeMap;
use std::io;

use super::super::{Job, WallMode};
use crate::expert::now;

pub(super) const SIGNALS_BLOCKED: &str = "[signals blocked]";
pub(super) const NOT_SAMPLED: &str = "[not sampled]";
pub(super) const ENDED_THREADS: &str = "[ended threads]";
pub(super) const UNREADABLE: &str = "[/proc unreadable]";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trouble {
    Unreadable,
    Unlisted,
    NoTimer,
    SignalTaken,
    ItimerTaken,
}

impl Trouble {
    /// The cause and the cure. The error is the system's, where there is one.
    pub fn explain(self, error: Option<&io::Error>) -> String {
        let cause = error.map(|error| format!(" ({error})")).unwrap_or_default();
        let is_out_of_files = error.and_then(io::Error::raw_os_error) == Some(libc::EMFILE);
        match self {
            Self::Unreadable | Self::Unlisted if is_out_of_files => {
                format!("cannot look at threads in /proc{cause}: raise `ulimit -n`")
            }
            Self::Unreadable => format!(
                "cannot read /proc/self/task/TID/syscall{cause}, which tells where a thread is \
                 blocked: mount /proc, call prctl(PR_SET_DUMPABLE, 1) after setuid, or use \
                 Wall::itimer()"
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
            Self::Unreadable => !is_itimer && job != Job::Cpu,
            Self::NoTimer | Self::SignalTaken => !is_itimer,
            Self::ItimerTaken => is_itimer,
        }
    }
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
