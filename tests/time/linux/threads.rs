//! What `Threads` reports, and that a blocked thread's stack is the one a signal would find.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::{Condvar, Mutex, mpsc};

use stack_recorder::{Kind, Labels, Threads, Unit};

use super::*;
use crate::support::isolated;
use crate::{in_state, inside};

static SIGNALLED: Kind<1> = Kind::new("signalled", [("signalled", Unit::Count)]);
static HANDLED: AtomicUsize = AtomicUsize::new(0);

extern "C" fn record_stack(_: i32, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
    // SAFETY: the context is this handler's.
    unsafe { SIGNALLED.record_interrupted(context, [1]) };
    HANDLED.fetch_add(1, Relaxed);
}

const LONG: Duration = Duration::from_secs(1000);

fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

const CALLS: [(&str, fn()); 11] = [
    ("sleep", || thread::sleep(LONG)),
    ("std-lock", || {
        let lock = Mutex::new(());
        drop((lock.lock(), lock.lock()));
    }),
    ("parking-lock", || {
        let lock = parking_lot::Mutex::new(());
        drop((lock.lock(), lock.lock()));
    }),
    ("channel", || {
        let (_sender, receiver) = mpsc::channel::<()>();
        let _ = receiver.recv();
    }),
    ("park", rest_for_ever),
    ("condvar", || drop(Condvar::new().wait_while(Mutex::new(()).lock().unwrap(), |()| true))),
    ("accept", || drop(listener().accept())),
    ("timed-read", || {
        let listener = listener();
        let mut socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        socket.set_read_timeout(Some(LONG)).unwrap();
        let _ = socket.read_exact(&mut [0]);
    }),
    ("join", || drop(thread::spawn(rest_for_ever).join())),
    ("child-wait", || {
        // It ends with this process, which holds its input open.
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let _input = child.stdin.take();
        child.wait().unwrap();
    }),
    ("tokio", || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::sleep(LONG).await });
    }),
];

#[test]
fn blocked_stacks_are_those_that_a_signal_handler_sees() {
    isolated(|| {
        let ids = CALLS.map(|(name, call)| spawn_blocked(name, call));
        let recorder = recorder_of(Threads::default()).register(&SIGNALLED).start().unwrap();
        thread::sleep(ms(100));
        let unwound = recorder.take().unwrap().keep_kind("threads").unwrap();
        handle(libc::SIGUSR1, record_stack);
        for id in ids {
            // SAFETY: the thread is ours, and the signal has a handler.
            unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGUSR1) };
        }
        while HANDLED.load(Relaxed) < ids.len() {
            thread::sleep(ms(1));
        }
        let signalled = recorder.stop().unwrap().keep_kind("signalled").unwrap();

        for ((name, _), id) in CALLS.into_iter().zip(ids) {
            let [unwound, signalled] = [&unwound, &signalled].map(|profile| {
                let profile = profile.filter_by_thread(&id.to_string());
                let sample = profile.samples().next().unwrap();
                // The leaf's address differs where the kernel steps back to restart the call.
                let callers: Vec<_> = sample.locations().skip(1).map(|at| at.address()).collect();
                (
                    sample.frames().map(|frame| frame.name().into_owned()).collect::<Vec<_>>(),
                    callers,
                )
            });
            assert!(unwound.0.iter().any(|frame| frame.contains("thread_start")), "{unwound:?}");
            assert_eq!(unwound, signalled, "{name}");
        }
    });
}

#[test]
fn each_profile_has_each_thread_once_where_it_is_then() {
    isolated(|| {
        let recorder = recorder_of(Threads::default()).start().unwrap();
        let others = recorder.take().unwrap().total("threads").unwrap();
        (0..3).for_each(|_| _ = spawn_blocked("idle", rest_for_ever));
        let _hot = (Hot::start("hot"), Hot::after("deaf", block_all_signals));
        for profile in [recorder.snapshot(), recorder.take(), recorder.stop()] {
            let profile = profile.unwrap();
            let count =
                |function, state| in_state(&inside(&profile, function), state).total("threads");
            assert_eq!(profile.total("threads"), Some(others + 5));
            assert_eq!(count("rest_for_ever", "blocked in futex"), Some(3));
            assert_eq!(count("hot_loop", "running"), Some(1));
            assert_eq!(count("[signals blocked]", "running"), Some(1));
            assert_eq!(count("each_profile_has_each_thread_once", "running"), Some(1));
        }
    });
}

#[test]
fn the_dump_names_a_deadlock_and_keeps_names_as_text() {
    #[inline(never)]
    fn lock_twice() {
        let _scope = Labels::new().with("job", "a\nb").enter();
        let lock = Mutex::new(());
        drop((lock.lock(), lock.lock()));
    }
    isolated(|| {
        let ids = ["one", "two\x1b"].map(|name| spawn_blocked(name, lock_twice as fn()));
        let dump = Threads::dump().unwrap();
        let group = dump.split("\n\n").nth(1).unwrap();
        let heading = format!(
            "2 threads: one ({}), two\\u{{1b}} ({})\n  blocked in futex, job=a\\nb\n",
            ids[0], ids[1]
        );
        assert!(group.starts_with(&heading), "{dump}");
        assert!(
            group.contains("lock_twice\n        at ") && group.contains("threads.rs:"),
            "{dump}"
        );
    });
}
