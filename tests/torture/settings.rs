//! What to run, as the environment tells it, and starting a copy of this test to run it.

use std::process::Command;
use std::str::FromStr;

use crate::loads::{self, Load};

#[derive(Clone)]
pub struct Settings {
    pub seconds: f64,
    /// About how many the loads keep busy between them.
    pub cores: f64,
    pub profiler: Profiler,
    pub loads: Vec<&'static Load>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Profiler {
    Ours,
    PprofRs,
    /// As its README advises, it drops the samples that land in the system's libraries.
    PprofRsWithBlocklist,
    /// Ours and the last.
    Both,
}

const PROFILERS: [(&str, Profiler); 4] = [
    ("stack-recorder", Profiler::Ours),
    ("pprof-rs", Profiler::PprofRs),
    ("pprof-rs-blocklist", Profiler::PprofRsWithBlocklist),
    ("both", Profiler::Both),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Runs for the time, and checks its profiles.
    Worker,
    /// Calls `exit` when the time is up, with everything still running.
    Quitter,
}

impl Role {
    pub fn of_this_process() -> Option<Self> {
        variable("ROLE").map(|role: u8| [Self::Worker, Self::Quitter][usize::from(role)])
    }
}

fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("TORTURE_{name}")).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("TORTURE_{name} is {text:?}, not a number")))
}

impl Settings {
    pub fn from_environment() -> Self {
        let profiler = variable("PROFILER").map_or(Profiler::Ours, |wanted: String| {
            let found = PROFILERS.iter().find(|(name, _)| *name == wanted);
            found.unwrap_or_else(|| panic!("{wanted:?} is none of {:?}", PROFILERS.map(|p| p.0))).1
        });
        let loads = variable("LOADS").map(|names: String| loads::named(&names));
        Self {
            seconds: variable("SECONDS").unwrap_or(15.0),
            cores: variable("CORES").unwrap_or(0.7),
            profiler,
            loads: loads.unwrap_or_else(|| loads::ALL.iter().collect()),
        }
    }

    /// A copy of the test of this name.
    pub fn command(&self, test: &str, role: Role) -> Command {
        let profiler = PROFILERS.iter().find(|(_, profiler)| *profiler == self.profiler).unwrap().0;
        // The file may have been rebuilt during a long run.
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["--exact", test, "--nocapture", "--include-ignored"])
            .env("TORTURE_ROLE", (role as u8).to_string())
            .env("TORTURE_SECONDS", self.seconds.to_string())
            .env("TORTURE_CORES", self.cores.to_string())
            .env("TORTURE_PROFILER", profiler)
            .env(
                "TORTURE_LOADS",
                Vec::from_iter(self.loads.iter().map(|load| load.name)).join(","),
            );
        command
    }
}
