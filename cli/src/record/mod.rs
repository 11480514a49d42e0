//! `stackrec record`. `launch` runs and records a command, `attach` records running processes, and
//! `results` merges and saves what either has recorded.

mod attach;
mod launch;
mod options;
mod peak;
mod results;

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueHint};

use crate::failure::{Failure, Result};
use crate::outside::Target;
use options::Options;
use results::Results;

/// Where systems mount the hierarchy that perf events go by.
const CGROUP_MOUNTS: [&str; 3] =
    ["/sys/fs/cgroup", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified"];

#[derive(Args)]
#[command(group = ArgGroup::new("target").required(true).multiple(true))]
pub struct RecordCommand {
    /// Record this running process, with its descendants
    #[arg(short, long, group = "target", conflicts_with_all = ["all", "system", "cgroup"])]
    pid: Option<u32>,

    /// Record every process that `stackrec ps` lists
    #[arg(short, long, group = "target", conflicts_with_all = ["system", "cgroup"])]
    all: bool,

    /// Record every process of the machine, and its kernel
    #[arg(long, group = "target")]
    system: bool,

    /// Record the processes in this cgroup, such as system.slice/nginx.service
    #[arg(long, group = "target", value_name = "PATH", value_hint = ValueHint::DirPath)]
    cgroup: Option<PathBuf>,

    #[command(flatten)]
    options: Options,

    #[command(flatten)]
    launch: launch::Launch,
}

impl RecordCommand {
    pub fn run(self) -> Result {
        self.options.check()?;
        if !self.launch.command.is_empty() {
            return self.launch.run(&self.options);
        }
        let target = match (self.pid, &self.cgroup) {
            (Some(id), _) => Some(Target::Process(crate::remote::process_of(id)?)),
            (_, Some(name)) => Some(Target::Cgroup(find_cgroup(name)?)),
            _ => self.system.then_some(Target::Machine),
        };
        let mut results = Results::new(&self.options.output)?;
        attach::record(target, &self.options, &mut results)?;
        if let Some(profile) = results.profile() {
            *profile = launch::hide_preload_frames(profile);
        }
        results.save()
    }
}

/// `name` is a cgroup's folder, or its path as `/proc/PID/cgroup` gives it.
fn find_cgroup(name: &Path) -> Result<PathBuf> {
    let below = |mount| Path::new(mount).join(name.strip_prefix("/").unwrap_or(name));
    let mut paths = [name.into()].into_iter().chain(CGROUP_MOUNTS.map(below));
    paths.find(|path| path.join("cgroup.procs").is_file()).ok_or_else(|| {
        Failure::Failed(format!(
            "there is no cgroup {}: /proc/PID/cgroup names that of a process",
            name.display()
        ))
    })
}
