//! Finds the threads of this process, whoever made them.

use std::io;

use super::kernel;
use super::procfs::Procfs;
use crate::collect::own::channel::channel;
use crate::expert::OwnThread;

/// No kernel gives out an ID this large.
const ID_LIMIT: u32 = 1 << 22;

#[derive(Default)]
pub(super) struct ThreadList {
    /// Without `/proc`: the first ID that has not been tried.
    untried: Option<u32>,
}

impl ThreadList {
    /// The IDs of threads, among them any that are not one of the `known` living ones.
    pub fn scan(&mut self, procfs: &mut Procfs, known: usize) -> io::Result<Vec<u32>> {
        match procfs.thread_count() {
            Ok(count) if count == known => Ok(Vec::new()),
            Ok(_) => procfs.threads(),
            Err(_) => self.try_ids(),
        }
    }

    /// The kernel gives out IDs in order, so every new thread's lies before that of a thread started
    /// now. Only a thread that is older than a whole cycle of IDs can be missed.
    fn try_ids(&mut self) -> io::Result<Vec<u32>> {
        let (tell, told) = channel();
        let report = move || tell.send(kernel::thread_id());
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
