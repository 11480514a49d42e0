//! Finds the control sockets of the processes that are to be recorded.

use std::collections::BTreeSet;
use std::path::PathBuf;

use stack_recorder::serve::control::internal::sockets;

use crate::failure::Result;
use crate::outside::{Target, cgroup_members};
use crate::remote::{self, Process};

pub struct SocketSearch {
    /// `None` for all processes.
    target: Option<Target>,
    /// The sockets that have been seen already.
    sockets: BTreeSet<PathBuf>,
    /// The root, and the descendants seen so far. A descendant stays here even if its parent ends.
    tracked: BTreeSet<u32>,
}

impl SocketSearch {
    pub fn new(target: Option<Target>) -> Self {
        let mut tracked = BTreeSet::new();
        if let Some(Target::Process(root)) = target {
            tracked.insert(root);
        }
        Self { target, sockets: BTreeSet::new(), tracked }
    }

    pub fn track(&mut self, process: u32) {
        self.tracked.insert(process);
    }

    pub fn is_any_running(&self) -> bool {
        self.tracked.iter().any(|&id| remote::parent(id).is_some())
    }

    fn is_wanted(&self, process: u32) -> bool {
        let mut ancestors = std::iter::successors(Some(process), |&id| remote::parent(id));
        match &self.target {
            Some(Target::Process(_)) => ancestors.any(|id| self.tracked.contains(&id)),
            Some(Target::Cgroup(path)) => cgroup_members(path).contains(&process),
            _ => true,
        }
    }

    /// The processes to be recorded that have opened a socket since the last call.
    pub fn new_processes(&mut self) -> Result<Vec<Process>> {
        let mut new = BTreeSet::new();
        for socket in sockets()? {
            if self.sockets.insert(socket.path) && self.is_wanted(socket.process) {
                self.tracked.insert(socket.process);
                new.insert(socket.process);
            }
        }
        remote::processes(|id| new.contains(&id))
    }
}
