//! Lets threads fight over one lock, and tells what a profile of that must show.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

/// Declares a module with a lock and a function for each actor. A function takes the lock, calls
/// `work`, and unlocks as its last act, which an optimized build makes a tail call.
///
/// The first actor takes the lock. The others arrive in order, each with a number of threads that
/// hold it for some milliseconds. A lock that is `labelled` must be known by the static's name.
#[macro_export]
macro_rules! scene {
    (
        $name:ident: $type:ty = $new:expr, labelled: $is_labelled:literal, |$lock:ident, $work:ident|
        $($actor:ident($threads:literal, $millis:literal) $body:block)+
    ) => {
        pub mod $name {
            use super::*;

            static LOCK: $type = $new;

            $(
                #[inline(never)]
                pub fn $actor($work: &dyn Fn()) {
                    // Otherwise the compiler would merge the functions that are alike.
                    std::hint::black_box(concat!(module_path!(), stringify!($actor)));
                    let $lock = &LOCK;
                    $body
                }
            )+

            /// It is compiled in the caller's crate, where a loop calls an actor through a register.
            #[inline(always)]
            pub fn play() -> String {
                $crate::play::play(module_path!(), $is_labelled, &[$($crate::play::Actor {
                    name: stringify!($actor),
                    threads: $threads,
                    holds: std::time::Duration::from_millis($millis),
                    call: &|work| (0..std::hint::black_box(1)).for_each(|_| $actor(work)),
                }),+])
            }
        }
    };
}

pub struct Actor<'a> {
    pub name: &'a str,
    pub threads: usize,
    pub holds: Duration,
    pub call: &'a (dyn Fn(&dyn Fn()) + Sync),
}

/// One thread's times.
#[derive(Default)]
struct Turn {
    status_file: OnceLock<PathBuf>,
    asked: OnceLock<Instant>,
    acquired: OnceLock<Instant>,
    /// When a slow holder saw all the waiters asleep. Before that they may have been spinning, which
    /// is not recorded.
    settled: OnceLock<Instant>,
    released: OnceLock<Instant>,
}

/// The file that tells whether the calling thread is asleep.
pub fn status_file() -> PathBuf {
    Path::new("/proc").join(std::fs::read_link("/proc/thread-self").unwrap()).join("stat")
}

/// Returns once a thread has been asleep at several looks in a row.
pub fn await_sleep(status_file: &Path) {
    let mut looks = 0;
    while looks < 3 {
        sleep(Duration::from_millis(1));
        let is_asleep = std::fs::read_to_string(status_file).unwrap().contains(") S ");
        looks = if is_asleep { looks + 1 } else { 0 };
    }
}

/// Gives lines of a sample type, a function, the least and the most nanoseconds, and the lock's label.
pub fn play(module: &str, is_labelled: bool, actors: &[Actor<'_>]) -> String {
    let each_thread = actors.iter().flat_map(|actor| vec![actor; actor.threads]);
    let turns = Vec::from_iter(each_thread.map(|actor| (actor, Turn::default())));
    let all_arrived = OnceLock::new();
    let mark = |time: &OnceLock<Instant>| time.set(Instant::now()).unwrap();
    scope(|threads| {
        for (index, (actor, turn)) in turns.iter().enumerate() {
            threads.spawn(|| {
                turn.status_file.set(status_file()).unwrap();
                mark(&turn.asked);
                (actor.call)(&|| {
                    mark(&turn.acquired);
                    if !actor.holds.is_zero() {
                        all_arrived.wait();
                        let waiters = turns.iter().filter(|(_, it)| it.acquired.get().is_none());
                        waiters.for_each(|(_, it)| await_sleep(it.status_file.wait()));
                        mark(&turn.settled);
                        sleep(actor.holds);
                        mark(&turn.released);
                    }
                });
            });
            _ = if index == 0 { &turn.acquired } else { &turn.asked }.wait();
            await_sleep(turn.status_file.wait());
        }
        mark(&all_arrived);
    });

    let at = |time: &OnceLock<Instant>| *time.get().unwrap();
    let (start, end) = (at(&turns[0].1.asked), Instant::now());
    // The nanoseconds that one actor, or all, waited between two times.
    let waited = |who: Option<&str>, from: Instant, to: Instant| {
        let waits = turns[1..].iter().filter(|(actor, _)| who.is_none_or(|who| who == actor.name));
        let waits = waits.map(|(_, turn)| at(&turn.acquired).min(to) - at(&turn.asked).max(from));
        waits.sum::<Duration>().as_nanos()
    };
    let slept =
        |who: Option<&str>, holder: &Turn| waited(who, at(&holder.settled), at(&holder.released));
    let slow = || turns.iter().filter(|(actor, _)| !actor.holds.is_zero());

    let label = if is_labelled { format!("{module}::LOCK") } else { "none".into() };
    let mut lines = String::new();
    let mut line = |sample_type: &str, name: &str, least: u128, most: u128| {
        writeln!(lines, "{sample_type} {module}::{name} {least} {most} {label}").unwrap();
    };
    for &Actor { name, .. } in &actors[1..] {
        let least = slow().map(|(_, holder)| slept(Some(name), holder)).sum();
        line("wait", name, least, waited(Some(name), start, end));
    }
    for (actor, turn) in slow() {
        let from = at(&turn.acquired);
        let next = slow().map(|(_, it)| at(&it.acquired)).filter(|&it| it > from).min();
        line("delay", actor.name, slept(None, turn), waited(None, from, next.unwrap_or(end)));
    }
    lines
}

/// Plays the scenes at once, and joins their lines.
#[macro_export]
macro_rules! play_all {
    ($($scene:path),* $(,)?) => {
        std::thread::scope(|threads| {
            [$(threads.spawn(|| { use $scene as scene; scene::play() })),*]
                .map(|thread| thread.join().unwrap())
                .concat()
        })
    };
}
