//! A wall-clock profiler in a few lines: the program's own `ITIMER_REAL` handler records the stack
//! that it interrupted. The kernel sends this signal to the main thread alone; the built-in `Wall`
//! source covers every thread.
//!
//! The planted problem: `fetch_price` uses no CPU, but spends 300 ms blocked on a socket.

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use stack_recorder::{Kind, StackRecorder, Unit};

static CLOCK: Kind<2> =
    Kind::new("clock", [("ticks", Unit::Count), ("elapsed", Unit::Nanoseconds)]);
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Runs as a signal handler. A busy machine drops ticks, so each is weighed by the time since the
/// one before.
extern "C" fn on_tick(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let now = START.elapsed().as_nanos() as i64;
    // SAFETY: `context` is this handler's third argument.
    unsafe { CLOCK.record_interrupted(context, [1, now - LAST.swap(now, Relaxed)]) };
}

/// Zero stops the timer.
fn tick_every(microseconds: i32) {
    LazyLock::force(&START);
    let period = libc::timeval { tv_sec: 0, tv_usec: microseconds.into() };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: both structures are complete, and the handler has the signature of `SA_SIGINFO`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_tick as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(libc::SIGALRM, &action, ptr::null_mut());
        libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
    }
}

fn fetch_price(mut supplier: UnixStream) -> std::io::Result<u8> {
    let mut price = [0];
    supplier.read_exact(&mut price)?;
    Ok(price[0])
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let recorder = StackRecorder::builder().register(&CLOCK).start()?;

    let (ours, mut theirs) = UnixStream::pair()?;
    tick_every(5_000);
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(300));
        theirs.write_all(&[42])
    });
    let price = fetch_price(ours)?;
    tick_every(0);

    let profile = recorder.stop()?;
    profile.write_pprof("own_wall_clock.pb.gz")?;
    println!("The price is {price}.\n{profile}");
    println!("To see the line: go tool pprof -list fetch_price own_wall_clock.pb.gz");
    Ok(())
}
