//! A file or socket that stays open in the profiler's table, and that any thread can use.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::{OwnThread, Pool, Table};
use crate::os::{Checked, Handle};

/// A file or socket that the program can neither see nor close. Each use of it runs on a thread that
/// has its table, so the thread that asks is free to run users' code too.
///
/// Where the system gives no such table, it is in the program's, and is [`Checked`] before each use.
///
/// A forked child has neither the table nor its threads, so it must forget an inherited one.
pub(crate) struct Descriptor<T: Handle> {
    /// `None` only while it is dropped.
    handle: Option<Checked<T>>,
    home: Home,
}

/// The table that a descriptor is in.
#[derive(Clone)]
struct Home {
    table: Table,
    /// The threads to ask, for a thread that has another table.
    pool: Option<Arc<Pool>>,
}

impl Home {
    /// Where the calling thread's new descriptors go.
    fn choose() -> Self {
        if !OwnThread::has_own_descriptors() {
            let pool = Pool::get();
            if let Some(table) = pool.table() {
                return Self { table, pool: Some(pool) };
            }
        }
        Self { table: Table::current(), pool: None }
    }

    /// Runs `job` in this table. Its argument says whether it may block.
    fn run<R: Send>(&self, job: impl FnOnce(bool) -> io::Result<R> + Send) -> io::Result<R> {
        match &self.pool {
            _ if self.table == Table::current() => job(true),
            Some(pool) => pool.run(job),
            None => Err(io::Error::other("it was opened by a thread with other descriptors")),
        }
    }

    fn open<T: Handle>(
        self,
        open: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<Descriptor<T>> {
        let handle = self.run(|_| Checked::new(open()?, self.table == Table::PROGRAM))?;
        Ok(Descriptor { handle: Some(handle), home: self })
    }
}

#[allow(dead_code, reason = "only the optional features have sockets")]
impl<T: Handle> Descriptor<T> {
    /// Keeps what `open` gives. Like the closures below, it must not print, log or run users' code.
    pub fn open(open: impl FnOnce() -> io::Result<T> + Send) -> io::Result<Self> {
        Home::choose().open(open)
    }

    /// Keeps a descriptor that comes from this one, as a connection does from a listener.
    pub fn derive<U: Handle>(
        &self,
        open: impl FnOnce(&T) -> io::Result<U> + Send,
    ) -> io::Result<Descriptor<U>> {
        self.home.clone().open(|| open(self.handle()?))
    }

    /// Uses it for something that does not wait for a peer.
    pub fn with<R: Send>(&self, work: impl FnOnce(&T) -> io::Result<R> + Send) -> io::Result<R> {
        self.home.run(|_| work(self.handle()?))
    }

    /// Uses it for something that may wait for a long time, and tries again if that is interrupted.
    /// Fails if the wait would take the pool's last thread, for which all other work would wait too.
    pub fn wait<R: Send>(&self, mut work: impl FnMut(&T) -> io::Result<R> + Send) -> io::Result<R> {
        self.home.run(|may_block| {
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
        let handle = self.handle.as_ref().and_then(Checked::get);
        handle.ok_or_else(|| io::Error::other("the program closed its descriptor"))
    }
}

impl<T: Handle> Drop for Descriptor<T> {
    fn drop(&mut self) {
        let _ = self.home.run(|_| Ok(self.handle.take().map(drop)));
        // If it is still here, its number means something else in this thread's table.
        std::mem::forget(self.handle.take());
    }
}
