//! With `--itimer`, resumes the sleeps and polls that a sample has cut short. Any context.
//!
//! The kernel restarts most calls after a handler, but these fail with `EINTR`. Without `--itimer`
//! no sample reaches a blocked thread, and each hook is one jump. A thread can be cancelled in any of
//! them, and then has nothing of ours to drop.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;
use std::time::Duration;

use libc::{EINTR, clockid_t, nfds_t, timespec};
use stack_recorder::expert::{now, sampling_signals};

use crate::itimer::is_in_use;

/// A pointer that the hooks only pass on.
type Pointer = *mut c_void;

crate::next::real! {
    fn sleep(seconds: c_uint) -> c_uint;
    fn usleep(microseconds: c_uint) -> c_int;
    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int;
    fn clock_nanosleep(
        clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec
    ) -> c_int;
    fn pause() -> c_int;
    fn poll(files: Pointer, count: nfds_t, limit: c_int) -> c_int;
    fn ppoll(files: Pointer, count: nfds_t, limit: *const timespec, mask: Pointer) -> c_int;
    fn select(count: c_int, read: Pointer, write: Pointer, except: Pointer, limit: Pointer) -> c_int;
    fn pselect(
        count: c_int, read: Pointer, write: Pointer, except: Pointer, limit: *const timespec,
        mask: Pointer
    ) -> c_int;
    fn epoll_wait(epoll: c_int, events: Pointer, room: c_int, limit: c_int) -> c_int;
    fn epoll_pwait(epoll: c_int, events: Pointer, room: c_int, limit: c_int, mask: Pointer) -> c_int;
}

/// Repeats a call for as long as a sample interrupts it. `call` is told how much time has passed,
/// which is `None` the first time.
fn resume(mut call: impl FnMut(Option<Duration>) -> c_int) -> c_int {
    // SAFETY: `errno` is this thread's own.
    let errno = unsafe { libc::__errno_location() };
    // SAFETY: `errno` points to this thread's own.
    let (errno_before, began, mut passed) = (unsafe { *errno }, now(), None);
    loop {
        let samples = sampling_signals();
        let result = call(passed);
        // SAFETY: `errno` points to this thread's own.
        unsafe {
            if result != -1 || *errno != EINTR || sampling_signals() == samples {
                return result;
            }
            *errno = errno_before;
        }
        passed = Some(Duration::from_nanos(now() - began));
    }
}

/// What is left of a limit in milliseconds, which is negative if there is none.
fn milliseconds_left(limit: c_int, passed: Option<Duration>) -> c_int {
    let passed = passed.unwrap_or_default().as_millis().try_into().unwrap_or(c_int::MAX);
    if limit < 0 { limit } else { (limit - passed).max(0) }
}

/// Like [`resume`], for a call whose limit is a `timespec` or null.
///
/// # Safety
/// `limit` is null or readable.
unsafe fn resume_within(limit: *const timespec, call: impl Fn(*const timespec) -> c_int) -> c_int {
    // `nanosleep` may be told to write what is left over its limit, so that is read beforehand.
    // SAFETY: the caller passes null or a readable limit.
    let whole = unsafe { limit.as_ref() }.copied();
    resume(|passed| {
        let Some((whole, passed)) = whole.zip(passed) else { return call(limit) };
        let left = Duration::new(whole.tv_sec as u64, whole.tv_nsec as u32).saturating_sub(passed);
        call(&timespec_of(left))
    })
}

fn timespec_of(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

macro_rules! resuming {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty $resumed:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            #[inline(never)]
            unsafe fn resumed($($argument: $type),*) -> $result {
                // SAFETY: the program's arguments are passed on, but for a shorter time limit.
                unsafe { $resumed }
            }
            // SAFETY: the program's arguments are passed on unchanged.
            unsafe {
                if is_in_use() { resumed($($argument),*) } else { real::$name($($argument),*) }
            }
        }
    )*};
}

resuming! {
    fn sleep(seconds: c_uint) -> c_uint {
        let mut time = timespec_of(Duration::from_secs(seconds.into()));
        let left = &raw mut time;
        if nanosleep(left, left) == 0 { 0 } else { time.tv_sec as c_uint }
    }

    fn usleep(microseconds: c_uint) -> c_int {
        nanosleep(&timespec_of(Duration::from_micros(microseconds.into())), ptr::null_mut())
    }

    fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
        resume_within(time, |time| real::nanosleep(time, left))
    }

    // `clock_nanosleep` returns its error, and leaves `errno` alone.
    fn clock_nanosleep(
        clock: clockid_t, flags: c_int, time: *const timespec, left: *mut timespec
    ) -> c_int {
        let errno = *libc::__errno_location();
        let call = |time| match real::clock_nanosleep(clock, flags, time, left) {
            EINTR => {
                *libc::__errno_location() = EINTR;
                -1
            }
            status => status,
        };
        let is_processor_time = clock < 0 || clock == libc::CLOCK_PROCESS_CPUTIME_ID;
        let result = match flags & libc::TIMER_ABSTIME {
            0 if is_processor_time => call(time),
            0 => resume_within(time, call),
            _ => resume(|_| call(time)),
        };
        *libc::__errno_location() = errno;
        if result == -1 { EINTR } else { result }
    }

    fn pause() -> c_int {
        resume(|_| real::pause())
    }

    fn poll(files: Pointer, count: nfds_t, limit: c_int) -> c_int {
        resume(|passed| real::poll(files, count, milliseconds_left(limit, passed)))
    }

    fn ppoll(files: Pointer, count: nfds_t, limit: *const timespec, mask: Pointer) -> c_int {
        resume_within(limit, |limit| real::ppoll(files, count, limit, mask))
    }

    // Linux takes the time that has passed off the limit.
    fn select(count: c_int, read: Pointer, write: Pointer, except: Pointer, limit: Pointer) -> c_int {
        resume(|_| real::select(count, read, write, except, limit))
    }

    fn pselect(
        count: c_int, read: Pointer, write: Pointer, except: Pointer, limit: *const timespec,
        mask: Pointer
    ) -> c_int {
        resume_within(limit, |limit| real::pselect(count, read, write, except, limit, mask))
    }

    fn epoll_wait(epoll: c_int, events: Pointer, room: c_int, limit: c_int) -> c_int {
        resume(|passed| real::epoll_wait(epoll, events, room, milliseconds_left(limit, passed)))
    }

    fn epoll_pwait(epoll: c_int, events: Pointer, room: c_int, limit: c_int, mask: Pointer) -> c_int {
        resume(|passed| {
            real::epoll_pwait(epoll, events, room, milliseconds_left(limit, passed), mask)
        })
    }
}
