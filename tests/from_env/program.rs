//! The program that the tests run. Its argument says how it behaves. It records 7 steps in `work`,
//! and prints `ready` when it wants a signal.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{env, fs, panic, process, thread};

use stack_recorder::{Heap, Kind, Profiler, StackRecorder, Unit};

static STEPS: Kind<1> = Kind::new("steps", [("steps", Unit::Count)]);

const SIGINT: i32 = 2;
const SIGABRT: i32 = 6;
const SIGTERM: i32 = 15;
const SIG_BLOCK: i32 = 0;
const SIG_DFL: usize = 0;

/// The handler comes first in a `struct sigaction`.
type Action = [usize; 19];
type SignalSet = [u64; 16];

unsafe extern "C" {
    safe fn signal(number: i32, handler: usize) -> usize;
    safe fn sigaction(number: i32, new: Option<&Action>, old: &mut Action) -> i32;
    safe fn sigprocmask(how: i32, new: &SignalSet, old: Option<&mut SignalSet>) -> i32;
    safe fn sigwait(set: &SignalSet, number: &mut i32) -> i32;
    safe fn raise(number: i32) -> i32;
    fn dlopen(path: *const u8, flags: i32) -> usize;
    fn dlsym(library: usize, name: *const u8) -> extern "C" fn();
    safe fn fork() -> i32;
    safe fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
}

/// While this is set, nobody can allocate, as if the thread that set it were inside `malloc`.
static IS_LOCKED: AtomicBool = AtomicBool::new(false);
/// Sets `IS_LOCKED` as soon as the profile has been written once.
static LOCKS_WHEN_SAVED: AtomicBool = AtomicBool::new(false);

struct Lockable;

#[global_allocator]
static ALLOCATOR: Lockable = Lockable;

unsafe impl GlobalAlloc for Lockable {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if LOCKS_WHEN_SAVED.load(SeqCst) && is_saved() {
            IS_LOCKED.store(true, SeqCst);
        }
        while IS_LOCKED.load(SeqCst) {
            pause();
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

fn is_saved() -> bool {
    fs::metadata("app.pb.gz").is_ok_and(|file| file.len() > 0)
}

fn pause() {
    thread::sleep(Duration::from_millis(1));
}

#[inline(never)]
fn work(steps: i64) {
    STEPS.record([steps]);
}

#[inline(never)]
fn allocate() {
    Heap::allocated(0x1000, 48, None);
}

fn start() -> Profiler {
    let builder = StackRecorder::builder().register(&STEPS).register(Heap::exact());
    // Deeper stacks would reach the C library, whose debug information is slow to read.
    builder.max_depth(4).start_from_env().unwrap_or_else(|error| {
        eprintln!("{error}");
        process::exit(2)
    })
}

static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);
static PREVIOUS: AtomicUsize = AtomicUsize::new(SIG_DFL);

/// Calls the handler that it replaced, as signal-hook's and tokio's do.
extern "C" fn note_signal(number: i32) {
    if let previous @ 2.. = PREVIOUS.load(SeqCst) {
        unsafe { std::mem::transmute::<usize, extern "C" fn(i32)>(previous)(number) };
    }
    IS_SIGNALLED.store(true, SeqCst);
}

fn handle(number: i32) -> usize {
    PREVIOUS.store(signal(number, note_signal as *const () as usize), SeqCst);
    PREVIOUS.load(SeqCst)
}

fn wait_for_handler() {
    println!("ready");
    while !IS_SIGNALLED.load(SeqCst) {
        pause();
    }
    work(10);
}

fn wait_for_ever() -> ! {
    println!("ready");
    loop {
        pause();
    }
}

/// The number of threads and the signals that have handlers, as the kernel tells them.
fn threads_and_handlers() -> (usize, String) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    // The C library takes some signals from 32 up when the first thread starts.
    (fs::read_dir("/proc/self/task").unwrap().count(), caught[caught.len() - 7..].to_owned())
}

fn in_child(body: impl FnOnce()) -> i32 {
    let (child, mut status) = (fork(), 0);
    if child == 0 {
        body();
        process::exit(0);
    }
    waitpid(child, &mut status, 0);
    status
}

#[allow(unconditional_recursion)]
fn overflow(depth: u64) -> u64 {
    overflow(std::hint::black_box(depth + 1)) + 1
}

fn main() {
    let scenario = env::args().nth(1).unwrap_or_default();
    let before = threads_and_handlers();
    match &*scenario {
        "hook-before" => panic::set_hook(Box::new(|_| println!("own hook"))),
        "handler-before" => drop(handle(SIGTERM)),
        _ => {}
    }
    let profiler = start();
    work(7);

    match &*scenario {
        "return" => {}
        "off" => assert_eq!(threads_and_handlers(), before),
        "stop" => {
            assert_ne!(threads_and_handlers(), before);
            profiler.stop().unwrap();
            assert_eq!(threads_and_handlers(), before);
        }
        "exit" => process::exit(3),
        "exit-on-thread" => drop(thread::spawn(|| process::exit(3)).join()),
        "exit-with-slow-names" => {
            LOCKS_WHEN_SAVED.store(true, SeqCst);
            process::exit(3)
        }
        "panic" | "hook-before" => panic!("planted"),
        "panic-on-thread" => drop(thread::spawn(|| panic!("planted")).join()),
        "panic-on-thread-and-return" | "panic-on-thread-and-exit" => {
            thread::spawn(|| panic!("planted"));
            while !is_saved() {
                thread::yield_now();
            }
            if scenario.ends_with("exit") {
                process::exit(0);
            }
        }
        "print" => println!("the program's own output"),
        "hook-after" => {
            panic::set_hook(Box::new(|_| println!("own hook")));
            panic!("planted");
        }
        "panic-with-abort-handler" => {
            handle(SIGABRT);
            panic!("planted");
        }
        "panic-in-c-function" => {
            extern "C" fn callback() {
                panic!("planted");
            }
            callback();
        }
        "survive-panics" => {
            assert!(panic::catch_unwind(|| panic!("planted")).is_err());
            assert!(thread::spawn(|| panic!("planted")).join().is_err());
            assert!(!is_saved());
            work(10);
        }
        "overflow" => drop(overflow(0)),

        "wait" => wait_for_ever(),
        "raise" => {
            raise(SIGTERM);
            println!("went on");
        }
        "wait-with-plugin" => {
            let path = env::args().nth(2).unwrap() + "\0";
            unsafe { dlsym(dlopen(path.as_ptr(), 2), b"plugin_from_env\0".as_ptr())() };
            wait_for_ever();
        }
        "handler-before" => wait_for_handler(),
        "handler-after" => {
            handle(SIGTERM);
            wait_for_handler();
        }
        "insist-on-default" => {
            let mut old = [1; 19];
            sigaction(SIGINT, None, &mut old);
            assert_eq!([old[0], handle(SIGINT), signal(SIGABRT, SIG_DFL)], [SIG_DFL; 3]);
            wait_for_handler();
        }
        "clean-up-and-raise" => {
            handle(SIGTERM);
            wait_for_handler();
            signal(SIGTERM, SIG_DFL);
            raise(SIGTERM);
            unreachable!();
        }
        "handler-outlives-guard" => {
            handle(SIGTERM);
            drop(profiler);
            wait_for_handler();
        }
        "sigwait" => {
            let mut only_term = [0; 16];
            only_term[0] = 1 << (SIGTERM - 1);
            sigprocmask(SIG_BLOCK, &only_term, None);
            println!("ready");
            sigwait(&only_term, &mut 0);
            work(10);
        }
        "signal-in-allocator" => {
            IS_LOCKED.store(true, SeqCst);
            raise(SIGTERM);
            IS_LOCKED.store(false, SeqCst);
            process::exit(0);
        }
        "wait-in-allocator" => {
            println!("locking");
            IS_LOCKED.store(true, SeqCst);
            wait_for_ever();
        }
        "wait-with-slow-names" => {
            LOCKS_WHEN_SAVED.store(true, SeqCst);
            wait_for_ever();
        }

        "fork" => {
            let mut profiler = Some(profiler);
            assert_eq!(in_child(|| ()), 0);
            assert_eq!(in_child(|| drop(profiler.take())), 0);
            assert_eq!(in_child(|| _ = raise(SIGTERM)), SIGTERM);
            assert!(!is_saved());
            let status = in_child(|| {
                let _own = start();
                work(1);
                raise(SIGTERM);
            });
            assert_eq!(status, SIGTERM);
        }
        "spawn" => {
            for _ in 0..2 {
                let mut child = process::Command::new(env::current_exe().unwrap());
                assert!(child.arg("return").status().unwrap().success());
            }
            work(10);
        }
        "thrice" => {
            let _others = [start(), start()];
            work(10);
        }
        "allocate" => allocate(),
        "chdir" => env::set_current_dir("/").unwrap(),
        "remove" => fs::remove_file("app.pb.gz").unwrap(),
        "steps" => work(env::args().nth(2).unwrap().parse().unwrap()),
        _ => unreachable!("{scenario}"),
    }
}
