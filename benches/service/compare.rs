//! Schedules the measurements, and prints them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crate::estimate::Estimate;
use crate::load::{PUSHED_BYTES, PUSHES, Period, Service};
use crate::measure::{heading, median};
use crate::profilers::{PUSH_INTERVAL, is_set};

const DEFAULT_SETS: [&str; 7] = [
    "latency",
    "latency+flight",
    "wall+cpu+contention+heap",
    "wall+cpu+contention+heap+latency",
    "wall+cpu+contention+heap+latency+flight",
    "await",
    "await+latency",
];
/// Ten samples of `Wall` and `Cpu`. In a shorter turn, new stacks would be too large a share.
const TURN: Duration = Duration::from_millis(100);
/// The load that goes uncounted after a switch. It varies, so that no timer keeps step with the turns.
const SETTLING_MICROS: std::ops::Range<u64> = 15_000..25_000;
/// A push is over this long after it was due.
const PUSH_TIME: Duration = Duration::from_secs(2);
/// The share of the time that the part `threads` gets. Its figure has far less noise.
const THREADS_SHARE: f64 = 0.3;

pub fn run(arguments: &[String]) {
    let mut numbers = arguments.iter().filter_map(|word| word.parse::<f64>().ok());
    let (seconds, rate) = (numbers.next().unwrap_or(520.0), numbers.next().unwrap_or(20_000.0));
    let has = |word: &str| arguments.iter().any(|given| given == word);
    let mut sets = Vec::from_iter(arguments.iter().map(String::as_str).filter(|word| is_set(word)));
    if sets.is_empty() {
        sets = DEFAULT_SETS.to_vec();
    }
    let mut service = Service::start(rate);
    service.load(3 * TURN);
    let mut threads_of_each = |seconds: f64| {
        Vec::from_iter(
            sets.iter().map(|set| threads(&mut service, set, seconds / sets.len() as f64)),
        )
    };
    if has("workers") {
        workers(&mut service, &sets, seconds, has("pprof-rs"));
    } else if has("threads") {
        threads_of_each(seconds);
    } else {
        let began = Instant::now();
        let threads = threads_of_each(seconds * THREADS_SHARE);
        let left = seconds - began.elapsed().as_secs_f64();
        let workers = workers(&mut service, &sets, left.max(seconds / 2.0), has("pprof-rs"));
        heading(&[
            "Sources",
            "CPU added to a request by the workers",
            "By the profiler's threads",
            "In all",
        ]);
        for ((set, workers), threads) in sets.iter().zip(workers).zip(threads) {
            println!("| {set} | {workers} | {threads} | {} |", workers.compound(threads));
        }
    }
}

/// The 99th percentile of the bursts' latencies, in milliseconds.
fn p99<'a>(periods: impl Iterator<Item = &'a Period>) -> f64 {
    let mut latencies = Vec::from_iter(periods.flat_map(|period| &period.latencies));
    latencies.sort_by(|a, b| a.total_cmp(b));
    latencies[latencies.len() * 99 / 100] * 1e3
}

/// Returns what each set of sources adds to the workers' CPU.
fn workers(service: &mut Service, sets: &[&str], seconds: f64, has_peer: bool) -> Vec<Estimate> {
    // A name and a command. The second case differs from the first only in its name.
    let mut cases = vec![("Off", "read".to_owned()), ("Off again", "read".to_owned())];
    cases.extend(sets.iter().map(|set| (*set, format!("ours {set}"))));
    cases.extend(has_peer.then(|| ("pprof-rs, CPU only", "pprof-rs".to_owned())));
    let mut turns = Vec::from_iter(cases.iter().map(|_| Vec::<Period>::new()));
    let (mut order, mut switches) = (Vec::from_iter(0..cases.len()), Vec::new());
    service.tell("keep-tables");
    let began = Instant::now();
    while turns[0].len() < 3 || began.elapsed().as_secs_f64() < seconds {
        // In a random order, so that what a turn leaves behind falls on all cases alike.
        fastrand::shuffle(&mut order);
        for &case in &order {
            let before = service.tell("read");
            let starting = service.tell(&cases[case].1) - before;
            service.load(Duration::from_micros(fastrand::u64(SETTLING_MICROS)));
            turns[case].push(service.load(TURN));
            let before = service.tell("read");
            let stopping = service.tell("stop") - before;
            if Some(&cases[case].0) == sets.last() {
                switches.push([starting, stopping].map(|usage| usage.main + usage.others));
            }
        }
    }

    let sum = |turns: &[Period], of: fn(&Period) -> f64| turns.iter().map(of).sum::<f64>();
    let (off, seconds) = (&turns[0], sum(&turns[0], |turn| turn.seconds));
    println!(
        "\n{} turns of each case, at {:.0} requests a second. The workers use {:.2} of a core when off.",
        off.len(),
        sum(off, |turn| turn.requests as f64) / seconds,
        sum(off, |turn| turn.usage.workers) / seconds
    );
    heading(&[
        "Case",
        "Workers' µs a request",
        "Added",
        "Added, at one speed of the machine",
        "p99 ms",
    ]);
    let mut ours = Vec::new();
    for (case, (name, command)) in cases.iter().enumerate() {
        let baselines = &turns[..case.min(2)];
        let added = (case > 0).then(|| added(&turns[case], baselines));
        let [plain, adjusted] = added.map(|both| both.map(|it| it.to_string())).unwrap_or_default();
        let of_case = &turns[case];
        let each =
            sum(of_case, |turn| turn.usage.workers) / sum(of_case, |turn| turn.requests as f64);
        println!(
            "| {name} | {:.2} | {plain} | {adjusted} | {:.2} |",
            each * 1e6,
            p99(of_case.iter())
        );
        ours.extend(added.filter(|_| command.starts_with("ours")).map(|[_, adjusted]| adjusted));
    }
    let [start, stop] =
        [0, 1].map(|at| median(switches.iter().map(|both| both[at] * 1e3).collect()));
    println!(
        "\nLeft out: for the last set, `start` takes {start:.2} ms of CPU, and `stop` without names {stop:.2} ms."
    );
    ours
}

/// How much more CPU the workers used for a request in `turns` than in the baselines' turns of the same rounds.
///
/// The second figure is corrected for the machine's speed in each turn. That is told by the client's
/// CPU, since the client does the same work in every turn and is never profiled.
fn added(turns: &[Period], baselines: &[Vec<Period>]) -> [Estimate; 2] {
    let log_ratios = |seconds: fn(&Period) -> f64| {
        let of = |turn: &Period| seconds(turn) / turn.requests as f64;
        Vec::from_iter(turns.iter().enumerate().map(|(round, turn)| {
            let logs = baselines.iter().map(|baseline| of(&baseline[round]).ln());
            of(turn).ln() - logs.sum::<f64>() / baselines.len() as f64
        }))
    };
    let (workers, client) = (log_ratios(|it| it.usage.workers), log_ratios(|it| it.usage.client));
    [Estimate::mean(&workers), Estimate::intercept(&workers, &client)].map(Estimate::exp_m1)
}

/// Returns the CPU of the profiler's threads over that of the workers.
fn threads(service: &mut Service, set: &str, seconds: f64) -> Estimate {
    service.tell(&format!("push {set}"));
    let began = Instant::now();
    let mut load_until = |end: Duration| service.load(end.saturating_sub(began.elapsed()));
    let first = load_until(PUSH_INTERVAL + PUSH_TIME);
    let pushed = || [&PUSHES, &PUSHED_BYTES].map(|count| count.load(Relaxed) as f64);
    let pushed_first = pushed();
    // Each later interval is a quiet period, and then one with a push in it.
    let last = (((seconds - PUSH_TIME.as_secs_f64()) / PUSH_INTERVAL.as_secs_f64()) as u32).max(3);
    let intervals = Vec::from_iter((2..=last).map(|number| {
        let due = PUSH_INTERVAL * number;
        [load_until(due - PUSH_TIME / 8), load_until(due + PUSH_TIME)]
    }));
    let [requests, bytes] =
        [0, 1].map(|at| (pushed()[at] - pushed_first[at]) / intervals.len() as f64);
    assert!(requests >= 1.0, "some intervals had no push");
    service.tell("stop");

    let mean = |of: fn(&Period, &Period) -> f64| {
        Estimate::mean(&Vec::from_iter(intervals.iter().map(|[quiet, push]| of(quiet, push))))
    };
    let share = mean(|quiet, push| {
        (quiet.usage.others + push.usage.others) / (quiet.usage.workers + push.usage.workers)
    });
    let sampling = mean(|quiet, _| quiet.usage.others / quiet.seconds);
    let push =
        mean(|quiet, push| push.usage.others - quiet.usage.others / quiet.seconds * push.seconds);
    heading(&[&format!("The profiler's threads, in {} intervals", intervals.len()), set]);
    println!("| Between pushes, of a core | {sampling} |");
    println!("| A push, ms of CPU | {:.1} ± {:.1} |", push.value * 1e3, push.error * 1e3);
    println!("| A push, requests and KiB | {requests:.1} and {:.0} |", bytes / 1024.0);
    println!("| Both, of the workers' CPU | {share} |");
    for (name, at) in [("between pushes", 0), ("around a push", 1)] {
        println!("| p99 ms, {name} | {:.2} |", p99(intervals.iter().map(|periods| &periods[at])));
    }
    let extra = first.usage.others - sampling.value * first.seconds;
    println!("\nLeft out: the first push, which takes {:.0} ms of CPU.", extra * 1e3);
    share
}
