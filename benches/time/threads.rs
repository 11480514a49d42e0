//! What sampling threads costs: beside busy ones, and beside many idle ones.
//!
//! Each measurement has a process of its own, because the peers leave their signal handlers behind.

use std::collections::HashSet;
use std::hint::black_box;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::measure::{heading, is_wanted, median, process_cpu, thread_cpu};
use crate::peers::{PROFILERS, Profiler};

const CASE: &str = "STACK_RECORDER_BENCH_CASE";

/// What the program does beside its idle threads.
const NEIGHBOURS: [&str; 3] = ["nothing", "a busy thread", "4 threads that wake each ms"];

/// Whether this process was started to make one measurement, which it then has printed.
pub fn run_case() -> bool {
    let Ok(case) = std::env::var(CASE) else { return false };
    let words: Vec<_> = case.splitn(3, ' ').collect();
    let [idle_threads, neighbours, name] = words[..] else { panic!("two numbers and a name") };
    let profiler = PROFILERS.iter().find(|profiler| profiler.name == name);
    let figures = match [idle_threads, neighbours].map(|it| it.parse().expect("a number")) {
        [0, _] => busy(profiler).map(Vec::from),
        [threads, neighbours] => {
            idle(profiler.expect("a profiler's name"), threads, neighbours).map(Vec::from)
        }
    };
    figures.iter().flatten().for_each(|figure| println!("{figure}"));
    true
}

/// `neighbours` is an index into [`NEIGHBOURS`].
fn measure<const N: usize>(name: &str, idle_threads: usize, neighbours: usize) -> Option<[f64; N]> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    let command = command.env(CASE, format!("{idle_threads} {neighbours} {name}"));
    let output = String::from_utf8(command.stderr(Stdio::null()).output().ok()?.stdout).ok()?;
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
    // Each window has five samples. The median leaves out those that the machine disturbed.
    let window = Duration::from_millis(50);
    let stolen = median((0..9).map(|_| at_depth(30, &mut || time_stolen(window))).collect());
    let (thread, process) = (thread_cpu() - thread, process_cpu() - process);
    let beside = (process - thread).max(0.0) / began.elapsed().as_secs_f64();
    Some([100.0 * stolen / (stolen + window.as_secs_f64()), 100.0 * beside])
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

/// The CPU milliseconds that starting took. Then the percent of a core that the profiler's threads
/// use in the first second after `start` returns, in the next, and in the ten after that.
fn idle(profiler: &Profiler, threads: usize, neighbours: usize) -> Option<[f64; 4]> {
    let rest = std::iter::repeat_n(std::thread::park as fn(), threads);
    let others: &[fn()] = match neighbours {
        0 => &[],
        1 => &[std::hint::spin_loop],
        _ => &[(|| std::thread::sleep(Duration::from_millis(1))) as fn(); 4],
    };
    let (tell, told) = std::sync::mpsc::channel();
    for step in rest.chain(others.iter().copied()) {
        let tell = tell.clone();
        let repeat = move || {
            drop(tell);
            loop {
                step();
            }
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn(repeat).ok()?;
    }
    drop(tell);
    told.iter().for_each(|(): ()| {});
    let programs = thread_ids();
    let before = thread_cpu();
    let running = (profiler.start)()?;
    let (in_caller, mut began) = (thread_cpu() - before, Instant::now());
    let ours = &thread_ids() - &programs;
    let mut used = cpu_of(&ours);
    let starting = in_caller + used;
    let [first, second, later] = [1, 1, 10].map(|seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        let before = std::mem::replace(&mut used, cpu_of(&ours));
        let time = std::mem::replace(&mut began, Instant::now()).elapsed();
        100.0 * (used - before) / time.as_secs_f64()
    });
    std::mem::forget(running);
    Some([1e3 * starting, first, second, later])
}

fn thread_ids() -> HashSet<i32> {
    let entries = std::fs::read_dir("/proc/self/task").expect("/proc is mounted").flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The CPU seconds that these threads have used.
fn cpu_of(threads: &HashSet<i32>) -> f64 {
    let seconds = |thread: &i32| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is writable. The clock's ID is the one that `pthread_getcpuclockid` gives.
        unsafe { libc::clock_gettime(!thread << 3 | 6, &mut time) };
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    };
    threads.iter().map(seconds).sum()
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
    const ROUNDS: usize = 9;

    let run = |name| measure::<2>(name, 0, 0);
    let round = |_| (run("none"), PROFILERS.each_ref().map(|it| run(it.name)));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let base =
        median(rounds.iter().map(|round| round.0.expect("the bare program runs")[0]).collect());
    heading(&["A busy thread at 100 Hz", "In it, %", "In other threads, %", "Together, %"]);
    for (at, Profiler { name, .. }) in PROFILERS.iter().enumerate() {
        let Some(figures) = rounds.iter().map(|round| round.1[at]).collect::<Option<Vec<_>>>()
        else {
            println!("| {name} | not installed | | |");
            continue;
        };
        let [inside, beside] = [0, 1].map(|at| median(figures.iter().map(|it| it[at]).collect()));
        let (inside, together) = (inside - base, inside - base + beside);
        println!("| {name} | {inside:.2} | {beside:.2} | {together:.2} |");
    }
}

/// The peers do not see idle threads, so there is nothing of theirs to compare.
fn report_idle() {
    heading(&[
        "Idle threads",
        "Beside them",
        "Sources",
        "`start`, CPU ms",
        "% of a core, 0 to 1 s",
        "1 to 2 s",
        "2 to 12 s",
    ]);
    let each_source = PROFILERS.iter().filter(|it| it.is_ours).map(|it| (1_000, 0, it.name));
    let others = [(1_000, 1), (1_000, 2), (100, 0), (10_000, 0)];
    let others = others.map(|(threads, neighbours)| (threads, neighbours, "Wall and Cpu"));
    for (threads, neighbours, name) in each_source.chain(others) {
        print!("| {threads} | {} | {name} ", NEIGHBOURS[neighbours]);
        match measure(name, threads, neighbours) {
            Some([start, first, second, later]) => {
                println!("| {start:.0} | {first:.2} | {second:.2} | {later:.2} |");
            }
            None => println!("| too many threads for this system | | | |"),
        }
    }
}
