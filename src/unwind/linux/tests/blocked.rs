//! Blocked threads, walked from outside by their program counter and stack pointer alone.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::os::unix::thread::JoinHandleExt;
use std::sync::mpsc;
use std::time::Duration;

use super::*;

const LONG: Duration = Duration::from_secs(3600);

const WAITS: [(&str, fn()); 9] = [
    ("sleep", || std::thread::sleep(LONG)),
    ("park", || std::thread::park_timeout(LONG)),
    ("std lock", || {
        let lock = Mutex::new(());
        drop((lock.lock(), lock.lock()));
    }),
    ("parking_lot lock", || {
        let lock = parking_lot::Mutex::new(());
        drop((lock.lock(), lock.lock()));
    }),
    ("channel", || {
        let (_sender, receiver) = mpsc::channel::<()>();
        let _ = receiver.recv();
    }),
    ("read", || {
        let (mut socket, _peer) = UnixStream::pair().unwrap();
        let _ = socket.read_exact(&mut [0]);
    }),
    ("join", || _ = std::thread::spawn(|| std::thread::sleep(LONG)).join()),
    ("condvar", || drop(std::sync::Condvar::new().wait(Mutex::new(()).lock().unwrap()))),
    ("large frame", || {
        black_box(&mut [0u8; 40_000]);
        std::thread::sleep(LONG);
    }),
];

/// The registers at which the last signal found its thread, and the stack that all of them give.
static SEEN: Mutex<Option<(Registers, [Frame; DEPTH + 1], usize)>> = Mutex::new(None);

/// Never returns, so that the interrupted stack stays as it is.
extern "C" fn look_and_stay(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    let (mut frames, mut bounds) = ([Frame::TRUNCATED; DEPTH + 1], StackBounds::UNKNOWN);
    // SAFETY: the context is the kernel's, and the bounds are new.
    unsafe {
        let regs = crate::unwind::interrupted_registers(context).unwrap();
        let count = walk(&regs, Origin::Interrupted, &mut bounds, &mut frames);
        *SEEN.lock().unwrap() = Some((regs, frames, count));
        loop {
            libc::pause();
        }
    }
}

fn wait_until_asleep(thread: i32) {
    let path = format!("/proc/self/task/{thread}/status");
    let mut rounds_asleep = 0;
    while rounds_asleep < 5 {
        std::thread::sleep(Duration::from_millis(2));
        let is_asleep = std::fs::read_to_string(&path).unwrap().contains("State:\tS");
        rounds_asleep = if is_asleep { rounds_asleep + 1 } else { 0 };
    }
}

/// The two registers come from a signal, because under an emulator `/proc` tells the emulator's.
#[test]
fn two_registers_give_the_stack_that_all_of_them_do() {
    let signal = libc::SIGRTMIN() + 13;
    modules::refresh();
    // SAFETY: no other test uses this signal.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = look_and_stay as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
    for (name, wait) in WAITS {
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            sender.send(crate::os::thread_id() as i32).unwrap();
            wait();
        });
        wait_until_asleep(receiver.recv().unwrap());
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(thread.as_pthread_t() as _, signal) };
        let (regs, whole, count) = loop {
            std::thread::sleep(Duration::from_millis(1));
            if let Some(seen) = SEEN.lock().unwrap().take() {
                break seen;
            }
        };
        let mut whole = addresses(&whole[..count]);
        assert!(whole.len() > 5 && !whole.contains(&Frame::TRUNCATED.address()), "{name}");

        let mut frames = [Frame::TRUNCATED; DEPTH + 1];
        let count = walk_blocked(regs.pc, regs.sp, &mut frames);
        let found = addresses(&frames[..count]);
        // Without the link register, one call of the leaf may not be told from another beside it.
        let function = inspect::unwind_info(whole[1] as usize).unwrap().function.start as u64;
        if cfg!(target_arch = "aarch64") && found[1] == function {
            println!("{name}: the caller's line is not known");
            whole[1] = function;
        }
        assert!(found == whole, "{name}: {found:x?} against {whole:x?}");
    }
}
