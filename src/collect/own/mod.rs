//! Keeps the profiler's own threads and work out of the profiles, and its files out of the
//! program's table of descriptors.

pub(crate) mod channel;
mod descriptor;
mod pool;
mod table;

use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) use descriptor::Descriptor;
pub(crate) use pool::Pool;
use table::Table;
pub(crate) use table::with_own_descriptors;

use crate::Error;
use crate::os::{self, PerProcess, QuietThread, lock};

static OWN_THREADS: PerProcess<Mutex<Vec<u32>>> = PerProcess::new();

const STACK_BYTES: usize = 2 << 20;

/// A thread that belongs to the profiler. It is in no profile, though it can record at other
/// threads' [`Stack`](crate::Stack)s, and it takes none of the host's signals.
///
/// Dropping this lets the thread run on.
#[derive(Debug)]
pub struct OwnThread {
    handle: QuietThread,
    parker: std::thread::Thread,
    name: String,
    id: u32,
    table: Table,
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
        // The thread that started one of ours may be waiting for it, and holding the loader's lock.
        if !os::local().own_thread.load(Relaxed) {
            let _profiler = ProfilerScope::enter();
            os::stay_loaded();
        }
        Self::start(name, false, Box::new(body))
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
        Table::current() != Table::PROGRAM
    }

    fn start(
        name: &str,
        leaves_table: bool,
        body: Box<dyn FnOnce() + Send>,
    ) -> Result<Self, Error> {
        let _profiler = ProfilerScope::enter();
        let inherited = Table::current();
        let (tell_id, told_id) = channel::channel();
        let run = move || {
            os::local().own_thread.store(true, Relaxed);
            os::local().in_profiler.store(true, Relaxed);
            inherited.inherit();
            if leaves_table {
                // SAFETY: the thread has just started, and `body` brings no descriptor with it.
                unsafe { Table::leave() };
            }
            tell_id.send((os::thread_id(), std::thread::current(), Table::current()));
            body();
        };
        // Held until the thread is listed, so that nobody finds it and is told that it is the host's.
        let mut own = lock(OWN_THREADS.get());
        own.retain(|&id| !os::thread_is_gone(id));
        let name = name.replace('\0', "");
        let handle = check_address_space()
            .and_then(|()| QuietThread::spawn(&name, STACK_BYTES, Box::new(run)));
        let handle = handle.map_err(|cause| {
            let cure = "raise the limit on threads or on address space";
            Error::new(format!("cannot start the thread {name:?} ({cause}): {cure}"))
                .caused_by(cause)
        })?;
        let (id, parker, table) =
            told_id.recv().ok_or_else(|| Error::new(format!("the thread {name:?} panicked")))?;
        own.push(id);
        Ok(Self { handle, parker, name, id, table })
    }

    fn is_gone(&self) -> bool {
        os::thread_is_gone(self.id)
    }

    /// Ends the thread's present or next [`std::thread::park`].
    pub fn unpark(&self) {
        self.parker.unpark();
    }

    /// Waits for the thread to end.
    ///
    /// # Errors
    /// If it panicked.
    pub fn join(self) -> Result<(), Error> {
        let (name, ended_well) = (self.name, self.handle.join());
        // The kernel wakes the joiner a moment before it forgets the thread, and calls such as
        // `unshare` fail for as long as it remembers.
        let deadline = Instant::now() + Duration::from_millis(100);
        while !os::thread_is_gone(self.id) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(20));
        }
        lock(OWN_THREADS.get()).retain(|&id| !os::thread_is_gone(id));
        if ended_well { Ok(()) } else { Err(Error::new(format!("the thread {name:?} panicked"))) }
    }

    /// Whether the thread with this ID is an `OwnThread`.
    pub fn is_own(id: u32) -> bool {
        lock(OWN_THREADS.get()).contains(&id)
    }
}

/// A thread that gets a used stack starts even if nothing can be mapped. An allocation that then
/// fails would abort the process, so find out first.
fn check_address_space() -> io::Result<()> {
    let room = os::map(STACK_BYTES).ok_or(io::ErrorKind::OutOfMemory)?;
    // SAFETY: it was just mapped, and nobody else knows of it.
    unsafe { os::unmap(room, STACK_BYTES) };
    Ok(())
}

/// Marks the calling thread as doing the profiler's work until it drops, so that a source such as
/// an allocator can leave that work out. Taking, writing and printing a profile are marked, and so
/// is an [`OwnThread`].
#[derive(Debug)]
#[must_use = "the mark ends as soon as this is dropped"]
pub struct ProfilerScope {
    was_active: bool,
    stays_on_thread: std::marker::PhantomData<*const ()>,
}

impl ProfilerScope {
    /// Any context.
    #[inline]
    pub fn enter() -> Self {
        let was_active = Self::is_active();
        os::local().in_profiler.store(true, Relaxed);
        Self { was_active, stays_on_thread: std::marker::PhantomData }
    }

    /// Whether the calling thread is marked. Any context.
    #[inline]
    pub fn is_active() -> bool {
        os::local().in_profiler.load(Relaxed)
    }
}

impl Drop for ProfilerScope {
    #[inline]
    fn drop(&mut self) {
        os::local().in_profiler.store(self.was_active, Relaxed);
    }
}
