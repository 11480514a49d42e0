//! The two kinds of timer: one on each thread's CPU clock, and the process's interval timer. Only
//! the sampler's thread runs this.

use std::{io, mem, ptr};

use super::account::Accounts;
use super::signal::Signal;
use super::{entry, kernel};
use crate::os;
use crate::{Error, ErrorKind};

const SECOND: u64 = 1_000_000_000;

/// A timer that signals one thread as it uses CPU time, and so only while it runs. It is not
/// inherited across `fork` or `exec`.
pub(super) struct CpuTimer(libc::c_int);

impl CpuTimer {
    /// Fires at the kernel's first tick after the thread has used `first` more CPU time, and then at
    /// every `interval`, unless that is zero.
    pub fn start(thread: u32, signal: i32, (first, interval): (u64, u64)) -> io::Result<Self> {
        let time = |nanos| libc::timespec {
            tv_sec: (nanos / SECOND) as _,
            tv_nsec: (nanos % SECOND) as _,
        };
        let times = libc::itimerspec { it_value: time(first.max(1)), it_interval: time(interval) };
        let timer = Self::create(thread, libc::SIGEV_THREAD_ID, signal)?;
        // SAFETY: the timer is ours, the new times are readable, and the old are not asked for.
        check(unsafe {
            libc::syscall(libc::SYS_timer_settime, timer.0, 0, &times, ptr::null::<()>())
        })?;
        Ok(timer)
    }

    /// Checks that the process is allowed to create a CPU timer.
    pub fn check() -> io::Result<()> {
        Self::create(os::thread_id(), libc::SIGEV_NONE, 0).map(drop)
    }

    fn create(thread: u32, notify: i32, signal: i32) -> io::Result<Self> {
        // SAFETY: zeros are a valid event.
        let mut event: libc::sigevent = unsafe { mem::zeroed() };
        (event.sigev_notify, event.sigev_signo) = (notify, signal);
        event.sigev_notify_thread_id = thread as _;
        let (clock, mut id) = (kernel::clock_of(thread), 0);
        // SAFETY: the event is readable, and the ID writable.
        check(unsafe { libc::syscall(libc::SYS_timer_create, clock, &event, &mut id) })?;
        Ok(Self(id))
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}

/// `ITIMER_REAL`, and the handler of its `SIGALRM`.
pub(super) struct Itimer {
    signal: Signal,
    /// In microseconds, as the kernel reports it.
    interval: u64,
}

impl Itimer {
    /// Claims the timer and its signal, unless the program uses either. The timer does not fire
    /// until [`set_interval`](Self::set_interval) is called.
    pub fn claim() -> Result<Self, Error> {
        let refusal = |what| {
            Error::new(format!("Wall::itimer() cannot start, because {what}: use Wall::default()"))
                .with_kind(ErrorKind::InUse)
        };
        if microseconds(read_itimer().it_value) != 0 {
            return Err(refusal("the program has set ITIMER_REAL or an alarm"));
        }
        let signal = Signal::claim(libc::SIGALRM, entry::on_alarm)
            .ok_or_else(|| refusal("the program handles or ignores SIGALRM"))?;
        Accounts::get().allow_forwarding();
        Ok(Self { signal, interval: 0 })
    }

    /// Starts the timer with this interval, or stops it if that is zero.
    pub fn set_interval(&mut self, nanoseconds: u64) {
        Accounts::get().note_itimer_start(nanoseconds);
        self.interval = nanoseconds / 1000;
        let (seconds, rest) = (self.interval / 1_000_000, self.interval % 1_000_000);
        let time = libc::timeval { tv_sec: seconds as _, tv_usec: rest as _ };
        let times = libc::itimerval { it_interval: time, it_value: time };
        // SAFETY: the new times are readable, and the old are not asked for.
        unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &times, ptr::null::<()>()) };
    }

    fn has_our_interval(&self) -> bool {
        microseconds(read_itimer().it_interval) == self.interval
    }

    /// Whether the program has left both the timer and the handler alone.
    pub fn is_intact(&self) -> bool {
        self.has_our_interval() && self.signal.is_intact()
    }
}

impl Drop for Itimer {
    fn drop(&mut self) {
        if self.has_our_interval() {
            self.set_interval(0);
        }
        // This must come before `signal` drops. A `SIGALRM` that was forwarded to the other threads
        // (see `account`) after the default action is back would kill the process.
        Accounts::get().forbid_forwarding();
    }
}

fn read_itimer() -> libc::itimerval {
    // SAFETY: zeros are valid times, and they are writable.
    unsafe {
        let mut times: libc::itimerval = mem::zeroed();
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &mut times);
        times
    }
}

fn microseconds(time: libc::timeval) -> u64 {
    time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64
}
