//! Real programs' stacks: a record at every allocation of a parser, a server and an interpreter,
//! beside libunwind's bare unwind at the same places.

mod allocator;
mod interpreter;
mod parser;
mod server;

use std::hint::black_box;

use crate::measure::{heading, is_wanted, median, thread_cpu};
use crate::{peers, record, start, take_whole};

/// One run of a program's work, on the calling thread. Each pass does the same.
type Pass = Box<dyn FnMut()>;

/// A program gets at least this many rounds, and more until this thread has used so many seconds.
const MIN_ROUNDS: usize = 5;
const SECONDS: f64 = 3.0;

/// What a pass does at each allocation, and what happens before it.
#[derive(Clone, Copy)]
enum Step {
    Bare,
    Libunwind,
    /// A record, with a recorder that has just started.
    Started,
    /// A record, just after a `take`.
    Taken,
    /// A record, with nothing since the pass before.
    Again,
    /// Counts the allocations and their frames.
    Count,
}

#[derive(Default)]
struct Counts {
    allocations: usize,
    frames: usize,
    /// Of the last recorder, since its last `take`.
    stacks: usize,
}

/// The CPU seconds of each step's pass. All are made from one place, so that they have the same stacks.
#[inline(never)]
fn measure<const N: usize>(pass: &mut Pass, steps: [Step; N]) -> ([f64; N], Counts) {
    let (mut libunwind, mut recorder) = (peers::libunwind(), None);
    let (mut seconds, mut counts) = ([0.0; N], Counts::default());
    for (step, seconds) in black_box(&steps[..]).iter().zip(&mut seconds) {
        let hook: &mut dyn FnMut() = match step {
            Step::Bare => &mut || (),
            Step::Libunwind => &mut || _ = black_box(libunwind()),
            Step::Count => &mut || {
                counts.allocations += 1;
                counts.frames += libunwind();
            },
            Step::Started | Step::Taken | Step::Again => &mut record,
        };
        match step {
            Step::Started => recorder = Some(start()),
            Step::Taken => take_whole(recorder.as_ref().unwrap()),
            _ => (),
        }
        let began = thread_cpu();
        allocator::with_hook(black_box(hook), pass);
        *seconds = thread_cpu() - began;
    }
    let profile = recorder.unwrap().stop().unwrap();
    assert_eq!(profile.warnings(), [""; 0]);
    counts.stacks = profile.samples().len();
    (seconds, counts)
}

fn compare(name: &str, mut pass: Pass) {
    use Step::{Again, Bare, Count, Libunwind, Started, Taken};
    // This also fills libunwind's cache, which lasts for the rest of the run.
    let (_, Counts { allocations, frames, stacks }) = measure(&mut pass, [Bare, Count, Started]);
    let mut round = || {
        let steps = [Bare, Started, Taken, Again, Again, Again, Libunwind, Bare];
        let ([before, started, taken, _, _, fourth, theirs, after], _) = measure(&mut pass, steps);
        let added = |seconds: f64| (seconds - (before + after) / 2.0) * 1e9 / allocations as f64;
        [taken, fourth, started, theirs].map(added)
    };
    let (mut rounds, began) = (Vec::new(), thread_cpu());
    while rounds.len() < MIN_ROUNDS || thread_cpu() - began < SECONDS {
        rounds.push(round());
    }
    let middle = |of: &dyn Fn(&[f64; 4]) -> f64| median(rounds.iter().map(of).collect());
    // Each ratio is of two passes in one round, since the machine's speed drifts.
    let ours = [0, 1, 2].map(|at| {
        format!("{:.2} ({:.0})", middle(&|round| round[at] / round[3]), middle(&|round| round[at]))
    });
    println!(
        "| {name} | {allocations} | {stacks} | {} | {:.0} | {} |",
        frames / allocations,
        middle(&|round| round[3]),
        ours.join(" | ")
    );
}

pub fn run() {
    let programs = [
        ("parser", "syn", parser::prepare as fn() -> Pass),
        ("server", "axum on tokio", server::prepare),
        ("interpreter", "Lua 5.4", interpreter::prepare),
    ];
    let wanted = programs.iter().filter(|(part, ..)| is_wanted("real") || is_wanted(part));
    for (at, (_, name, prepare)) in wanted.enumerate() {
        if at == 0 {
            println!("\nA record's time over libunwind's, and in brackets its nanoseconds:");
            heading(&[
                "Program",
                "Allocations a pass",
                "Distinct stacks",
                "Mean depth",
                "libunwind, ns",
                "First pass after `take`",
                "Fourth pass",
                "First pass after `start`",
            ]);
        }
        compare(name, prepare());
    }
}
