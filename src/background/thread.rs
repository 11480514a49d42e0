//! Starts the profiler's own threads, and keeps the list of them that samplers skip. Not for a signal
//! handler.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::channel::channel;
use super::scope::ProfilerScope;
use super::table::DescriptorTable;
use crate::os::{self, PerProcess, RawThread, lock};
use crate::{Error, ErrorKind};

/// The IDs of this process's `OwnThread`s.
static OWN_THREADS: PerProcess<Mutex<Vec<u32>>> = PerProcess::new();

/// How many of them are inside their body. It grows only while `OWN_THREADS` is locked.
static RUNNING: PerProcess<AtomicUsize> = PerProcess::new();

/// Counts a thread in `RUNNING` until it is dropped.
struct Running;

impl Running {
    fn enter() -> Self {
        RUNNING.get().fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        RUNNING.get().fetch_sub(1, SeqCst);
    }
}

const STACK_BYTES: usize = 2 << 20;

/// A thread that belongs to the profiler. It is in no profile, though it can record at other
/// threads' [`Stack`](crate::Stack)s, and it takes none of the host's signals.
///
/// Dropping this detaches the thread.
#[derive(Debug)]
pub struct OwnThread {
    handle: RawThread,
    /// The thread's `std` handle, for `unpark`.
    parker: std::thread::Thread,
    name: String,
    id: u32,
    pub(super) table: DescriptorTable,
}

impl OwnThread {
    /// Starts a thread with this name. It shares the calling thread's file descriptors.
    ///
    /// A shared library that has called this stays loaded after `dlclose`, since the thread may still
    /// be running its code.
    ///
    /// # Errors
    /// If the system has no thread to give.
    pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Self, Error> {
        Self::keep_code_loaded();
        Self::start(name, false, Box::new(body))
    }

    /// If this code is in a shared library, keeps that loaded after `dlclose`.
    pub(crate) fn keep_code_loaded() {
        // `stay_loaded` takes the loader's lock, so one of our own threads skips it: the thread
        // that started ours may be holding that lock while it waits for ours.
        if !os::local().own_thread.load(Relaxed) {
            let _profiler = ProfilerScope::enter();
            os::stay_loaded();
        }
    }

    /// Starts a thread with an empty table of file descriptors, which only the threads that it
    /// starts will share. It can keep files open whatever the program closes or duplicates, and no
    /// child process inherits them.
    ///
    /// Only Linux has such tables, and a sandbox may refuse them. Then the thread shares the
    /// caller's descriptors, and [`has_own_descriptors`](Self::has_own_descriptors) tells it so.
    ///
    /// # Errors
    /// If the system has no thread to give.
    ///
    /// # Safety
    /// A descriptor's number means another file in another table. So `body` must not bring one in or
    /// pass one out, nor run code that prints or logs.
    pub unsafe fn spawn_with_own_descriptors(
        name: &str,
        body: impl FnOnce() + Send + 'static,
    ) -> Result<Self, Error> {
        Self::start(name, true, Box::new(body))
    }

    /// Whether the calling thread's file descriptors are out of the program's reach.
    pub fn has_own_descriptors() -> bool {
        DescriptorTable::current() != DescriptorTable::PROGRAM
    }

    /// Starts a thread. With `wants_own_table`, `body` must keep the rules of
    /// [`spawn_with_own_descriptors`](Self::spawn_with_own_descriptors).
    pub(super) fn start(
        name: &str,
        wants_own_table: bool,
        body: Box<dyn FnOnce() + Send>,
    ) -> Result<Self, Error> {
        let _profiler = ProfilerScope::enter();
        let inherited = DescriptorTable::current();
        let (report_started, started) = channel();
        let run = move || {
            os::local().own_thread.store(true, Relaxed);
            os::local().in_profiler.store(true, Relaxed);
            let _running = Running::enter();
            inherited.inherit();
            if wants_own_table {
                // SAFETY: this thread has just started and has used no descriptor, and whoever asks
                // for a table promises that `body` brings none with it.
                unsafe { DescriptorTable::leave() };
            }
            report_started.send((
                os::thread_id(),
                std::thread::current(),
                DescriptorTable::current(),
            ));
            body();
        };
        // The list stays locked until the new thread is in it, so that a sampler which finds the
        // thread sooner is not told by `is_own` that it is the program's.
        let mut own_threads = lock(OWN_THREADS.get());
        own_threads.retain(|&id| !os::thread_is_gone(id));
        let name = name.replace('\0', "");
        let handle = check_address_space()
            .and_then(|()| RawThread::spawn(&name, STACK_BYTES, Box::new(run)));
        let handle = handle.map_err(|cause| {
            let cure = "raise the limit on threads or on address space";
            Error::new(format!("cannot start the thread {name:?} ({cause}): {cure}"))
                .with_kind(ErrorKind::Io)
                .caused_by(cause)
        })?;
        let (id, parker, table) =
            started.recv().ok_or_else(|| Error::new(format!("the thread {name:?} panicked")))?;
        own_threads.push(id);
        Ok(Self { handle, parker, name, id, table })
    }

    pub(super) fn is_gone(&self) -> bool {
        os::thread_is_gone(self.id)
    }

    /// Wakes the thread from its current or next [`std::thread::park`].
    pub fn unpark(&self) {
        self.parker.unpark();
    }

    /// Waits for the thread to end.
    ///
    /// # Errors
    /// If it panicked.
    pub fn join(self) -> Result<(), Error> {
        let (name, has_returned) = (self.name, self.handle.join());
        // The kernel wakes the joiner a moment before it removes the thread from the process. Until
        // then, calls that need a single-threaded process, such as `unshare`, fail.
        let deadline = Instant::now() + Duration::from_millis(100);
        while !os::thread_is_gone(self.id) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(20));
        }
        lock(OWN_THREADS.get()).retain(|&id| !os::thread_is_gone(id));
        if has_returned { Ok(()) } else { Err(Error::new(format!("the thread {name:?} panicked"))) }
    }

    /// Whether the thread with this ID is an `OwnThread`.
    pub fn is_own(id: u32) -> bool {
        lock(OWN_THREADS.get()).contains(&id)
    }

    /// Whether every thread of the program has ended, for certain. Only Linux tells.
    #[cfg(unix)]
    pub(crate) fn are_alone() -> bool {
        // No thread of ours starts meanwhile, so `RUNNING` can only be less than it was at the reading.
        let _own_threads = lock(OWN_THREADS.get());
        let status = std::fs::read("/proc/self/status").unwrap_or_default();
        let field = |name| os::status_field(&status, name);
        // The kernel counts a main thread that has ended.
        field("State:").is_some_and(|state| state.starts_with('Z'))
            && field("Threads:").and_then(|count| count.parse().ok())
                == Some(RUNNING.get().load(SeqCst) + 1)
    }
}

/// Fails if the address space is nearly full. A thread can start even then, on a stack that libc
/// has cached, but its first failed allocation would abort the process.
fn check_address_space() -> io::Result<()> {
    let mapping = os::map(STACK_BYTES).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: `mapping` was just mapped with this size, and no other code has its address.
    unsafe { os::unmap(mapping, STACK_BYTES) };
    Ok(())
}
