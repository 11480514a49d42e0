//! Finds the threads of this process, whoever made them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc;

use super::kernel;
use crate::expert::OwnThread;

const TASKS: &str = "/proc/self/task";

/// No kernel gives out an ID this large.
const ID_LIMIT: u32 = 1 << 22;

#[derive(Default)]
pub(super) struct Census {
    /// Without `/proc`: the first ID that has not been tried.
    untried: Option<u32>,
}

impl Census {
    /// The IDs of threads, among them any that are not one of the `known` living ones.
    pub fn take(&mut self, known: usize) -> io::Result<Vec<u32>> {
        if self.untried.is_none() {
            // The directory has a link for each thread, which is far cheaper to ask than its list.
            match std::fs::metadata(TASKS) {
                Ok(tasks) if tasks.nlink() == known as u64 + 2 => return Ok(Vec::new()),
                // A `/proc` of another PID namespace would give IDs that mean nothing here.
                Ok(_) if known > 0 || is_listed(kernel::thread_id()) => return list(),
                _ => {}
            }
        }
        self.try_ids()
    }

    /// The kernel gives out IDs in order, so every new thread's lies before that of a thread started
    /// now. Only a thread that is older than a whole cycle of IDs can be missed.
    fn try_ids(&mut self) -> io::Result<Vec<u32>> {
        let (tell, told) = mpsc::channel();
        let report = move || tell.send(kernel::thread_id()).unwrap_or(());
        OwnThread::spawn("stackrec-id", report)
            .and_then(OwnThread::join)
            .map_err(io::Error::other)?;
        let newest = told.recv().map_err(io::Error::other)?;
        let first = self.untried.replace(newest).unwrap_or_else(std::process::id);
        let (before_wrap, after_wrap) =
            if first <= newest { (first..newest, 0..0) } else { (first..ID_LIMIT, 1..newest) };
        Ok(before_wrap.chain(after_wrap).filter(|&id| kernel::cpu_time(id).is_some()).collect())
    }
}

fn is_listed(thread: u32) -> bool {
    std::fs::metadata(format!("{TASKS}/{thread}")).is_ok()
}

fn list() -> io::Result<Vec<u32>> {
    let entries = std::fs::read_dir(TASKS)?.map_while(Result::ok);
    Ok(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}
