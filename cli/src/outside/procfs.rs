//! Reads what `/proc` says about other processes and their threads. Any of them may end at any moment.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use stack_recorder::expert::os::status_field;
use stack_recorder::internal::time::Activity;

/// A thread, by the IDs that it has in our PID namespace.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Task {
    pub process: u32,
    pub thread: u32,
}

/// How much a thread has run.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Usage {
    /// Its CPU clock, in nanoseconds. While it runs, this is up to a tick behind.
    pub cpu: u64,
    /// The nanoseconds for which it has waited for a processor, up to when it last got one.
    pub delay: u64,
    /// How often it has been given a processor.
    pub turns: u64,
}

/// What a thread's `status` file says.
pub struct Status {
    pub process: u32,
    pub parent: u32,
    /// The ID that the process knows itself by, in its own PID namespace.
    pub own_id: u32,
    /// The user who owns the files that it makes.
    pub user: u32,
    /// The thread has ended, and is waiting to be reaped.
    pub is_dead: bool,
    pub has_memory: bool,
    pub has_seccomp_filter: bool,
}

impl Task {
    pub fn main_thread(process: u32) -> Self {
        Self { process, thread: process }
    }

    /// Parses a file that is short enough for one read.
    fn parse<T>(self, name: &str, parse: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
        let mut buffer = [0; 256];
        let path = format!("/proc/{}/task/{}/{name}", self.process, self.thread);
        let length = File::open(path)?.read(&mut buffer)?;
        parse(&buffer[..length]).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// This takes the permission to trace the thread, but does not disturb it.
    pub fn activity(self) -> io::Result<Activity> {
        self.parse("syscall", |line| Activity::parse(str::from_utf8(line).ok()?))
    }

    pub fn usage(self) -> io::Result<Usage> {
        self.parse("schedstat", |line| {
            let mut numbers = str::from_utf8(line).ok()?.split_ascii_whitespace().map(str::parse);
            let mut next = || numbers.next()?.ok();
            Some(Usage { cpu: next()?, delay: next()?, turns: next()? })
        })
    }

    pub fn name(self) -> io::Result<String> {
        self.parse("comm", |line| Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into()))
    }
}

/// The status of the thread with this ID, in whichever process.
pub fn status(thread: u32) -> Option<Status> {
    let text = fs::read(format!("/proc/{thread}/status")).ok()?;
    let last = |name| status_field(&text, name)?.split_ascii_whitespace().last()?.parse().ok();
    let process = last("Tgid:")?;
    Some(Status {
        process,
        parent: last("PPid:")?,
        own_id: last("NStgid:").unwrap_or(process),
        user: last("Uid:")?,
        is_dead: status_field(&text, "State:")?.starts_with(['Z', 'X']),
        has_memory: status_field(&text, "VmSize:").is_some(),
        has_seccomp_filter: last("Seccomp:").is_some_and(|mode: u32| mode != 0),
    })
}

/// The arguments after the program's name.
pub fn arguments(process: u32) -> Vec<Vec<u8>> {
    let all = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    let all = all.strip_suffix(b"\0").unwrap_or(&all);
    all.split(|&byte| byte == 0).skip(1).map(Vec::from).collect()
}

fn numbered_entries(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn threads(process: u32) -> impl Iterator<Item = Task> {
    numbered_entries(&format!("/proc/{process}/task")).map(move |thread| Task { process, thread })
}

/// Every process but this one.
pub fn processes() -> impl Iterator<Item = u32> {
    let own = std::process::id();
    numbered_entries("/proc").filter(move |&id| id != own)
}

/// `roots` and then their descendants, apart from this process.
pub fn with_descendants(roots: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut found = Vec::from_iter(roots);
    let mut children = HashMap::<u32, Vec<u32>>::default();
    for id in processes().filter(|id| !found.contains(id)) {
        children.entry(crate::remote::parent(id).unwrap_or(0)).or_default().push(id);
    }
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// The processes in the cgroup at `path` and in those below it, apart from this one.
pub fn cgroup_members(path: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    let ids = listed.lines().filter_map(|line| line.parse().ok());
    // A process of another PID namespace is listed as zero.
    let mut members = Vec::from_iter(ids.filter(|&id| id != 0 && id != std::process::id()));
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            members.extend(cgroup_members(&entry.path()));
        }
    }
    members
}

/// The ID that the kernel has last given to a thread or a process.
pub fn newest_id() -> Option<u32> {
    fs::read_to_string("/proc/loadavg").ok()?.split_ascii_whitespace().last()?.parse().ok()
}

/// The path by which we reach what `thread` knows by `path`, while it lives.
pub fn in_root_of(thread: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{thread}/root")).join(path.strip_prefix("/").unwrap_or(path))
}
