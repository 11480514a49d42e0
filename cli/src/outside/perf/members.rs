//! Which processes belong to a target, and opening the perf events that cover them.

use std::fs::File;
use std::io;

use foldhash::HashSet;

use super::events::{Events, Scope};
use crate::outside::{Target, procfs};

/// A thread that starts while we attach may have been missed by the events of the thread that made it.
/// So the threads are listed again, up to this many times.
const ATTACH_PASSES: usize = 3;

pub fn open_events(target: &Target, events: &mut Events) -> io::Result<()> {
    match target {
        Target::Command => events.open(Scope::ChildrenOf(std::process::id())),
        Target::Process(root) => attach(*root, events),
        Target::Cgroup(path) => events.open(Scope::Cgroup(&File::open(path)?)),
        Target::Machine => events.open(Scope::Machine),
    }
}

fn attach(root: u32, events: &mut Events) -> io::Result<()> {
    let (mut tried, mut has_root) = (HashSet::default(), false);
    for _ in 0..ATTACH_PASSES {
        let known = tried.len();
        let tasks = procfs::with_descendants([root]).into_iter().flat_map(procfs::threads);
        for task in tasks.filter(|&task| tried.insert(task)) {
            match events.open(Scope::Thread(task.thread)) {
                Ok(()) => has_root |= task.process == root,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                // A descendant may be another user's.
                Err(error) if has_root && error.kind() == io::ErrorKind::PermissionDenied => {}
                Err(error) => return Err(error),
            }
        }
        if tried.len() == known {
            break;
        }
    }
    if has_root { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
}

/// The processes that belong to `target` now, given the `known` ones, which have belonged to it.
pub fn list(target: &Target, known: impl Iterator<Item = u32>) -> Vec<u32> {
    match target {
        Target::Command => procfs::with_descendants(known),
        Target::Process(root) => {
            procfs::with_descendants([*root].into_iter().chain(known.filter(|id| id != root)))
        }
        Target::Cgroup(path) => procfs::cgroup_members(path),
        Target::Machine => procfs::processes().collect(),
    }
}
