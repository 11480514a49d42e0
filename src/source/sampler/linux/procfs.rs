//! Reads `/proc/self/task`, which describes the threads of this process without disturbing them.
//!
//! Only the sampler's thread uses this. That thread has a descriptor table of its own, so it keeps
//! the directory open, and can still read it after the program has called `chroot` or unmounted
//! `/proc`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, fstat};
use nix::unistd::{Whence, lseek};

use super::activity::Activity;
use super::kept_files::{KeptFiles, Key};
use super::signal_set::{RESERVED_SIGNAL, SignalSet};
use crate::Thread;
use crate::expert::OwnThread;
use crate::os::innermost_thread_id;

const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);

#[derive(Default)]
pub(super) struct Procfs {
    /// `/proc/self/task`, once it has been opened. It is not kept if this thread shares the
    /// program's descriptor table, where the program could close it.
    directory: Option<OwnedFd>,
    /// Maps each thread's ID to its number in `/proc`. `Some` only if `/proc` was mounted in an
    /// outer PID namespace, as after `unshare --pid`.
    outer_ids: Option<HashMap<u32, u32>>,
    kept: KeptFiles,
}

/// How often a thread has left its processor.
#[derive(Clone, Copy, Default)]
pub(super) struct Switches {
    pub sleeps: u64,
    pub preemptions: u64,
}

/// Some lines of a thread's `status` file.
pub(super) struct Status {
    pub blocked_signals: SignalSet,
    pub switches: Switches,
    pub has_seccomp_filter: bool,
}

impl Procfs {
    fn in_directory<R>(&mut self, work: impl Fn(&OwnedFd) -> nix::Result<R>) -> io::Result<R> {
        if let Some(directory) = &self.directory {
            return Ok(match work(directory) {
                // The program may have lowered the limit on descriptors to what is kept open.
                Err(Errno::EMFILE) => {
                    self.kept.close_all();
                    work(directory)?
                }
                result => result?,
            });
        }
        let directory = File::open("/proc/self/task")?.into();
        if std::fs::read_link("/proc/self")? == Path::new(&std::process::id().to_string()) {
            self.outer_ids = None;
        } else {
            self.outer_ids.get_or_insert_default();
        }
        let result = work(&directory);
        self.directory = OwnThread::has_own_descriptors().then_some(directory);
        Ok(result?)
    }

    /// How many threads there are. The directory has a link for each, so this is far cheaper than
    /// a list.
    pub fn thread_count(&mut self) -> io::Result<usize> {
        self.in_directory(|directory| Ok((fstat(directory)?.st_nlink as usize).saturating_sub(2)))
    }

    /// The IDs of all threads, but for up to `skipped` of the oldest.
    pub fn threads(&mut self, skipped: usize) -> io::Result<Vec<u32>> {
        // `outer_ids` is rebuilt from each list, which must then be whole.
        let skips = skipped > 0 && self.outer_ids.is_none();
        let listing = self.in_directory(|within| {
            let directory = openat(within, ".", READ, Mode::empty())?;
            if skips {
                // The first two entries are `.` and `..`.
                lseek(&directory, (2 + skipped) as _, Whence::SeekSet)?;
            }
            Dir::from_fd(directory)
        })?;
        let entries = listing.into_iter().map_while(Result::ok);
        let listed = entries.filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
        let Some(known) = &self.outer_ids else { return Ok(listed.collect()) };

        let known: HashMap<u32, u32> = known.iter().map(|(&id, &outer)| (outer, id)).collect();
        let with_id =
            |outer| Some((known.get(&outer).copied().or_else(|| self.innermost_id(outer))?, outer));
        let outer_ids = listed.filter_map(with_id).collect();
        Ok(self.outer_ids.insert(outer_ids).keys().copied().collect())
    }

    /// The ID by which a thread knows itself.
    fn innermost_id(&mut self, outer: u32) -> Option<u32> {
        let buffer = &mut [0; 8192];
        innermost_thread_id(self.read_entry((outer, "status"), buffer).ok()?)
    }

    fn read<'a>(
        &mut self,
        thread: u32,
        file: &'static str,
        buffer: &'a mut [u8],
    ) -> io::Result<&'a [u8]> {
        let entry = match &self.outer_ids {
            Some(outer_ids) => *outer_ids.get(&thread).ok_or(io::ErrorKind::NotFound)?,
            None => thread,
        };
        self.read_entry((entry, file), buffer)
    }

    /// Reads a thread's file. One `read` is enough, since the kernel generates the whole file at
    /// once.
    fn read_entry<'a>(&mut self, key: Key, to: &'a mut [u8]) -> io::Result<&'a [u8]> {
        if let Some(len) = self.kept.read(key, to) {
            return Ok(&to[..len]);
        }
        let path = format!("{}/{}", key.0, key.1);
        let file = self.in_directory(|within| openat(within, &*path, READ, Mode::empty()))?;
        let mut file = File::from(file);
        let len = file.read(to)?;
        if self.directory.is_some() {
            self.kept.offer(key, file);
        }
        Ok(&to[..len])
    }

    /// The thread with its current name.
    pub fn thread_with_name(&mut self, thread: u32) -> Option<Thread> {
        let buffer = &mut [0; 64];
        let name = self.read(thread, "comm", buffer).ok()?;
        Some(Thread::new(thread, name.strip_suffix(b"\n").unwrap_or(name)))
    }

    pub fn activity(&mut self, thread: u32) -> io::Result<Activity> {
        let buffer = &mut [0; 256];
        let line = str::from_utf8(self.read(thread, "syscall", buffer)?).ok();
        line.and_then(Activity::parse).ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    pub fn status(&mut self, thread: u32) -> Option<Status> {
        let buffer = &mut [0; 8192];
        let text = self.read(thread, "status", buffer).ok()?;
        let (mut blocked, mut seccomp, mut switches) = (None, 0, Switches::default());
        // The fields that are wanted are near the end of the file, `SigBlk` first.
        for line in text.rsplit(|&byte| byte == b'\n') {
            let number = |name: &str, radix| {
                let value = str::from_utf8(line.strip_prefix(name.as_bytes())?).ok()?;
                u64::from_str_radix(value.trim_ascii(), radix).ok()
            };
            switches.sleeps = number("voluntary_ctxt_switches:", 10).unwrap_or(switches.sleeps);
            switches.preemptions =
                number("nonvoluntary_ctxt_switches:", 10).unwrap_or(switches.preemptions);
            seccomp = number("Seccomp:", 10).unwrap_or(seccomp);
            blocked = number("SigBlk:", 16).map(SignalSet);
            if blocked.is_some() {
                break;
            }
        }
        Some(Status { blocked_signals: blocked?, switches, has_seccomp_filter: seccomp != 0 })
    }

    /// Closes the files that were kept open, if they have not been read since the last call.
    pub fn close_unused(&mut self) {
        self.kept.close_unused();
    }
}

impl Status {
    /// Whether the program, and not the profiler, has blocked `signal` on this thread.
    pub fn blocks(&self, signal: i32) -> bool {
        self.blocked_signals.has(signal) && !self.is_masked_by_us()
    }

    /// Whether the thread is in our handler or on the unwinder's stack, where our mask hides the
    /// program's. Our masks have `RESERVED_SIGNAL`, which no program can block, and lack `SIGSYS`,
    /// which the C library blocks whenever it blocks the former.
    pub fn is_masked_by_us(&self) -> bool {
        self.blocked_signals.has(RESERVED_SIGNAL) && !self.blocked_signals.has(libc::SIGSYS)
    }
}
