//! Finds the threads of this process, whoever made them. Only the sampler's thread runs this.

use std::collections::HashSet;
use std::io;

use super::kernel;
use super::procfs::Procfs;
use crate::background::channel::channel;
use crate::expert::OwnThread;
use crate::os;

/// No kernel gives out an ID this large.
const ID_LIMIT: u32 = 1 << 22;

/// A list of the newest threads begins this many places early, in case known threads have ended.
const OVERLAP: usize = 16;

#[derive(Default)]
pub(super) struct ThreadList {
    /// The first ID that `probe_ids` has not tried. Used only without `/proc`.
    untried: Option<u32>,
    /// The number of threads at the last scan, if `/proc` told it.
    count: Option<usize>,
}

impl ThreadList {
    /// Whether the last scan counted fewer threads than the caller knows, so that some have ended.
    pub fn has_fewer_than(&self, known: usize) -> bool {
        self.count.is_some_and(|count| count < known)
    }

    /// Returns thread IDs that include those of all new threads. `known` has the live threads that
    /// the caller knows. If the process has just that many, the list is empty.
    pub fn scan(&mut self, procfs: &mut Procfs, known: &HashSet<u32>) -> io::Result<Vec<u32>> {
        self.count = procfs.thread_count().ok();
        let Some(count) = self.count else { return self.probe_ids() };
        if count == known.len() {
            return Ok(Vec::new());
        }
        // The kernel lists threads oldest first, and passes over one far faster than it lists it.
        let skipped = count.min(known.len()).saturating_sub(OVERLAP);
        if skipped > 0
            && let Ok(newest) = procfs.threads(skipped)
            && newest.first().is_some_and(|id| known.contains(id))
            && known.len() + newest.iter().filter(|id| !known.contains(id)).count() >= count
        {
            return Ok(newest);
        }
        procfs.threads(0)
    }

    /// Finds new threads without `/proc`, by trying to read the CPU clock of each ID since the last
    /// scan.
    ///
    /// The kernel gives out IDs in order, so a thread that is started here gives the upper bound.
    /// Only a thread that is older than a whole cycle of IDs can be missed.
    fn probe_ids(&mut self) -> io::Result<Vec<u32>> {
        let (tell, told) = channel();
        let report = move || tell.send(os::thread_id());
        OwnThread::spawn("stackrec-id", report)
            .and_then(OwnThread::join)
            .map_err(io::Error::other)?;
        let newest = told.recv().ok_or(io::ErrorKind::BrokenPipe)?;
        let first = self.untried.replace(newest).unwrap_or_else(std::process::id);
        let (before_wrap, after_wrap) =
            if first <= newest { (first..newest, 0..0) } else { (first..ID_LIMIT, 1..newest) };
        Ok(before_wrap.chain(after_wrap).filter(|&id| kernel::cpu_time(id).is_some()).collect())
    }
}
