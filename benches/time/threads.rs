//! What sampling threads costs: beside busy ones, and beside many idle ones.
//!
//! Each measurement has a process of its own, because the peers leave their signal handlers behind.

use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::measure::{at_most, heading, is_wanted, median, process_cpu, thread_cpu};
use crate::peers::{PROFILERS, Profiler};

const CASE: &str = "STACK_RECORDER_BENCH_CASE";

/// Whether this process was started to make one measurement, which it then has printed.
pub fn run_case() -> bool {
    let Ok(case) = std::env::var(CASE) else { return false };
    let (idle_threads, name) = case.split_once(' ').expect("a number and a name");
    let profiler = PROFILERS.iter().find(|profiler| profiler.name == name);
    let figures = match idle_threads.parse().expect("a number") {
        0 => busy(profiler).map(Vec::from),
        threads => idle(profiler.expect("a profiler's name"), threads).map(Vec::from),
    };
    figures.iter().flatten().for_each(|figure| println!("{figure}"));
    true
}

fn measure<const N: usize>(name: &str, idle_threads: usize) -> Option<[f64; N]> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    let command = command.env(CASE, format!("{idle_threads} {name}")).stderr(Stdio::null());
    let output = String::from_utf8(command.output().ok()?.stdout).ok()?;
    output.lines().flat_map(str::parse).collect::<Vec<f64>>().try_into().ok()
}

/// The percent of a busy thread's CPU time that is not its own work, and the percent of a core
/// that other threads use. Those work by the wall clock, however little of a core the busy one gets.
///
/// A machine's speed drifts by more than a profiler costs, so comparing two runs shows nothing. In
/// place of that, the work is cut into equal steps of a microsecond, and the time by which steps
/// overran is added up. That finds every handler, but not the caches that one leaves colder.
fn busy(profiler: Option<&Profiler>) -> Option<[f64; 2]> {
    let _running = match profiler {
        Some(profiler) => Some((profiler.start)()?),
        None => None,
    };
    // The first samples load unwind tables.
    at_depth(30, &mut || time_stolen(Duration::from_millis(50)));
    let (thread, process, began) = (thread_cpu(), process_cpu(), Instant::now());
    let stolen = at_depth(30, &mut || time_stolen(Duration::from_millis(400)));
    let (thread, process) = (thread_cpu() - thread, process_cpu() - process);
    let beside = (process - thread).max(0.0) / began.elapsed().as_secs_f64();
    Some([100.0 * stolen / thread, 100.0 * beside])
}

#[inline(never)]
fn at_depth(frames: usize, work: &mut dyn FnMut() -> f64) -> f64 {
    if frames == 0 { work() } else { black_box(at_depth(frames - 1, work)) }
}

/// The CPU seconds that went to anything but the steps, which take this long in all.
fn time_stolen(time: Duration) -> f64 {
    const OVERRUN: Duration = Duration::from_micros(3);

    let (began, mut last, mut worked) = (thread_cpu(), Instant::now(), Duration::ZERO);
    while worked < time {
        (0..500).for_each(|step| _ = black_box(step));
        let now = Instant::now();
        let step = now - std::mem::replace(&mut last, now);
        if step < OVERRUN {
            worked += step;
        }
    }
    thread_cpu() - began - worked.as_secs_f64()
}

/// The CPU milliseconds that starting took, and the percent of a core that the process uses soon
/// afterwards and in the long run.
fn idle(profiler: &Profiler, threads: usize) -> Option<[f64; 3]> {
    let (tell, told) = std::sync::mpsc::channel();
    for tell in std::iter::repeat_n(tell, threads) {
        let rest = move || {
            drop(tell);
            loop {
                std::thread::park();
            }
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn(rest).ok()?;
    }
    told.iter().for_each(|(): ()| {});
    let before = process_cpu();
    let running = (profiler.start)()?;
    let starting = process_cpu() - before;
    // The longer a thread has slept, the less often the sampler looks at it, for up to 6.4 s.
    let [early, late] = [500, 4500].map(|pause| {
        std::thread::sleep(Duration::from_millis(pause));
        let (before, began) = (process_cpu(), Instant::now());
        std::thread::sleep(Duration::from_millis(1500));
        100.0 * (process_cpu() - before) / began.elapsed().as_secs_f64()
    });
    std::mem::forget(running);
    Some([1e3 * starting, early, late])
}

pub fn report() {
    if is_wanted("busy") {
        report_busy();
    }
    if is_wanted("idle") {
        report_idle();
    }
}

fn report_busy() {
    const ROUNDS: usize = 5;

    let round =
        |_| (measure::<2>("none", 0), PROFILERS.each_ref().map(|it| measure::<2>(it.name, 0)));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let base =
        median(rounds.iter().map(|round| round.0.expect("the bare program runs")[0]).collect());
    heading(&[
        "A busy thread at 100 Hz",
        "In it, %",
        "In other threads, %",
        "Together, %",
        "Target",
    ]);
    for (at, Profiler { name, is_ours, .. }) in PROFILERS.iter().enumerate() {
        let Some(figures) = rounds.iter().map(|round| round.1[at]).collect::<Option<Vec<_>>>()
        else {
            println!("| {name} | not installed | | | |");
            continue;
        };
        let [inside, beside] = [0, 1].map(|at| median(figures.iter().map(|it| it[at]).collect()));
        let (inside, together) = (inside - base, inside - base + beside);
        let verdict = if *is_ours { at_most(together, 1.0) } else { format!("{together:.2} |") };
        println!("| {name} | {inside:.2} | {beside:.2} | {verdict} |");
    }
}

/// The peers do not see idle threads, so there is nothing of theirs to compare.
fn report_idle() {
    heading(&[
        "Idle threads",
        "Source",
        "Start, CPU ms",
        "% of a core, 0.5 to 2 s",
        "6.5 to 8 s",
        "Target",
    ]);
    for (threads, target) in [(1_000, 3.0), (10_000, 30.0)] {
        for Profiler { name, .. } in PROFILERS.iter().filter(|profiler| profiler.is_ours) {
            match measure(name, threads) {
                Some([start, early, late]) => {
                    let late = at_most(late, target);
                    println!("| {threads} | {name} | {start:.0} | {early:.2} | {late} |");
                }
                None => println!("| {threads} | {name} | | | too many threads for this system | |"),
            }
        }
    }
}
