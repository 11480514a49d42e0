//! What the kernel tells about a thread of this process, without disturbing it.
//!
//! No file stays open: a descriptor for each thread would use up the program's, and a program that
//! closes all descriptors would leave us reading one of its own. That can still happen in the
//! microseconds of one read.

use std::fs::File;
use std::io::{self, Read};

use libc::{c_long, clockid_t};

use crate::Thread;

/// Any context.
pub(super) fn thread_id() -> u32 {
    // SAFETY: `gettid` has no arguments and no effects.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// A thread's CPU clock, as `pthread_getcpuclockid` would name it: the ID inverted, above bits that
/// say "one thread" and "the scheduler's count". Any context.
pub(super) fn clock_of(thread: u32) -> clockid_t {
    (!(thread as clockid_t) << 3) | 0b110
}

/// The nanoseconds on a clock, or `None` if its thread is gone. Any context, but sets `errno`.
pub(super) fn read_clock(clock: clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then_some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The CPU time of a thread, or `None` if this process has no such thread.
pub(super) fn cpu_time(thread: u32) -> Option<u64> {
    read_clock(clock_of(thread))
}

/// These files are made whole at the first read.
fn read_task_file<'a>(thread: u32, name: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let len = File::open(format!("/proc/self/task/{thread}/{name}"))?.read(buffer)?;
    Ok(&buffer[..len])
}

/// The thread under its present name, if `/proc` tells it.
pub(super) fn named(thread: u32) -> Option<Thread> {
    let buffer = &mut [0; 64];
    let name = read_task_file(thread, "comm", buffer).ok()?;
    Some(Thread::new(thread, name.strip_suffix(b"\n").unwrap_or(name)))
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Activity {
    /// On a processor, or waiting for one.
    Running,
    /// Outside a system call, `call` is negative.
    Blocked { call: c_long, sp: usize, pc: usize },
    /// It has no user code: a main thread that has exited, or a worker of io_uring.
    Absent,
}

pub(super) fn activity(thread: u32) -> io::Result<Activity> {
    let buffer = &mut [0; 256];
    let line = str::from_utf8(read_task_file(thread, "syscall", buffer)?).ok();
    line.and_then(parse_activity).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// The line is `running`, or the call's number, its arguments if any, and the two pointers.
fn parse_activity(line: &str) -> Option<Activity> {
    let mut words = line.split_ascii_whitespace();
    let call = match words.next()? {
        "running" => return Some(Activity::Running),
        number => number.parse().ok()?,
    };
    let mut last = || usize::from_str_radix(words.next_back()?.strip_prefix("0x")?, 16).ok();
    let (pc, sp) = (last()?, last()?);
    Some(if pc == 0 { Activity::Absent } else { Activity::Blocked { call, sp, pc } })
}

/// The C library keeps this signal for itself, and lets no program block it. It blocks all signals
/// only for a moment, as while a thread starts.
pub(super) const RESERVED_SIGNAL: i32 = 32;

/// Two lines of a thread's `status` file.
pub(super) struct Status {
    blocked_signals: u64,
    /// How many times it has gone to sleep.
    pub sleeps: u64,
}

impl Status {
    pub fn of(thread: u32) -> Option<Self> {
        let buffer = &mut [0; 8192];
        let text = read_task_file(thread, "status", buffer).ok()?;
        let field = |name: &[u8], radix| {
            let digits = text.split(|&byte| byte == b'\n').find_map(|it| it.strip_prefix(name))?;
            u64::from_str_radix(str::from_utf8(digits.trim_ascii()).ok()?, radix).ok()
        };
        let sleeps = field(b"voluntary_ctxt_switches:", 10).unwrap_or(0);
        Some(Self { blocked_signals: field(b"SigBlk:", 16)?, sleeps })
    }

    /// Whether the mask has the signal, other than by our doing.
    pub fn blocks(&self, signal: i32) -> bool {
        self.has(signal) && !self.is_masked_by_us()
    }

    /// Whether the thread is in our handler or on the unwinder's stack, whose masks hide its own.
    /// Unlike a program they block the reserved signal, and unlike the C library not `SIGSYS`.
    pub fn is_masked_by_us(&self) -> bool {
        self.has(RESERVED_SIGNAL) && !self.has(libc::SIGSYS)
    }

    fn has(&self, signal: i32) -> bool {
        self.blocked_signals >> (signal - 1) & 1 == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_the_syscall_file_is_understood() {
        let blocked = |call| Some(Activity::Blocked { call, sp: 0x7ffc, pc: 0x55aa });
        for (line, expected) in [
            ("running\n", Some(Activity::Running)),
            ("202 0x1 0x89 0x0 0x0 0x0 0xffffffff 0x7ffc 0x55aa\n", blocked(202)),
            ("-1 0x7ffc 0x55aa\n", blocked(-1)),
            ("-1 0x0 0x0\n", Some(Activity::Absent)),
            ("202 0x1\n", None),
            ("", None),
        ] {
            assert_eq!(parse_activity(line), expected, "{line:?}");
        }
    }
}
