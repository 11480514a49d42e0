//! A file or socket that stays open in the profiler's descriptor table, and that any thread can
//! use. Not for a signal handler.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::file_threads::FileThreads;
use super::table::DescriptorTable;
use super::thread::OwnThread;
use crate::os::{CheckedHandle, Handle};

/// A file or socket that the program can neither see nor close. Each use is handed to a thread that
/// has the descriptor's table, so the calling thread can stay in the program's table and run users'
/// code. Closures that are passed to these methods run on that other thread, and so must not print,
/// log or run users' code.
///
/// Where the system gives no private table, the descriptor is in the program's table, and
/// [`CheckedHandle`] checks before each use that the program has not closed it.
///
/// A forked child has neither the table nor its threads, so it must `mem::forget` an inherited
/// `Descriptor`.
pub(crate) struct Descriptor<T: Handle> {
    /// `None` only during `drop`.
    handle: Option<CheckedHandle<T>>,
    access: TableAccess,
}

/// The table that a descriptor is in, and the way to reach it.
#[derive(Clone)]
struct TableAccess {
    table: DescriptorTable,
    /// Runs the jobs of callers that have another table. `None` if the descriptor was opened in its
    /// opener's table.
    pool: Option<Arc<FileThreads>>,
}

impl TableAccess {
    /// The calling thread's table if that is private, or else the pool's, or else the program's.
    fn for_new_descriptor() -> Self {
        if !OwnThread::has_own_descriptors() {
            let pool = FileThreads::get();
            if let Some(table) = pool.table() {
                return Self { table, pool: Some(pool) };
            }
        }
        Self { table: DescriptorTable::current(), pool: None }
    }

    /// Runs `job` on a thread that has this table. `job` is told whether it may block.
    fn run<R: Send>(&self, job: impl FnOnce(bool) -> io::Result<R> + Send) -> io::Result<R> {
        match &self.pool {
            _ if self.table == DescriptorTable::current() => job(true),
            Some(pool) => pool.run(job),
            None => Err(io::Error::other("it was opened by a thread with other descriptors")),
        }
    }

    fn open<T: Handle>(
        self,
        open: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<Descriptor<T>> {
        let handle =
            self.run(|_| CheckedHandle::new(open()?, self.table == DescriptorTable::PROGRAM))?;
        Ok(Descriptor { handle: Some(handle), access: self })
    }
}

#[allow(dead_code, reason = "only the optional features have sockets")]
impl<T: Handle> Descriptor<T> {
    /// Runs `open` in the profiler's table, and keeps the descriptor that it returns.
    pub fn open(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        TableAccess::for_new_descriptor().open(open)
    }

    /// Opens another descriptor from this one and in the same table, as `accept` does.
    pub fn derive<U: Handle>(
        &self,
        open: impl FnOnce(&T) -> io::Result<U> + Send,
    ) -> io::Result<Descriptor<U>> {
        self.access.clone().open(|| open(self.handle()?))
    }

    /// Runs `work` on the descriptor. `work` must not wait for a peer.
    pub fn with<R: Send>(&self, work: impl FnOnce(&T) -> io::Result<R> + Send) -> io::Result<R> {
        self.access.run(|_| work(self.handle()?))
    }

    /// Runs `work`, which may block for a long time, and runs it again after `EINTR`. Fails if
    /// `work` would block the pool's last thread, since all other file work would then wait for it.
    pub fn with_blocking<R: Send>(
        &self,
        mut work: impl FnMut(&T) -> io::Result<R> + Send,
    ) -> io::Result<R> {
        self.access.run(|may_block| {
            if !may_block {
                return Err(io::Error::other("the process is at its limit on threads"));
            }
            loop {
                match work(self.handle()?) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    outcome => return outcome,
                }
            }
        })
    }

    fn handle(&self) -> io::Result<&T> {
        let handle = self.handle.as_ref().and_then(CheckedHandle::get);
        handle.ok_or_else(|| io::Error::other("the program closed its descriptor"))
    }
}

impl<T: Handle> Drop for Descriptor<T> {
    fn drop(&mut self) {
        let _ = self.access.run(|_| Ok(self.handle.take().map(drop)));
        // If the table could not be reached, leak the descriptor: in this thread's table its number
        // means another file.
        std::mem::forget(self.handle.take());
    }
}
