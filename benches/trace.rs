//! What streaming a trace costs: the recording thread, the process, the disk, and memory.
//!
//! `cargo bench --bench trace [-- cost | rate | memory]`

mod measure;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use measure::{heading, interleaved, is_wanted, nanoseconds_each, process_cpu};
use stack_recorder::{Builder, Kind, Profile, StackRecorder, Unit};

static WRITES: Kind<2> = Kind::new("writes", [("writes", Unit::Count), ("written", Unit::Bytes)]);

/// Tells a copy of this program to do one job, and to print its peak memory.
const JOB: &str = "STACK_RECORDER_BENCH_JOB";

/// Runs `work` 32 frames down.
#[inline(never)]
fn deep<R>(depth: u32, work: &mut dyn FnMut() -> R) -> R {
    let result = if depth == 0 { work() } else { deep(depth - 1, work) };
    black_box(result)
}

#[inline(never)]
fn write() {
    WRITES.record([1, 4096]);
}

/// Records on one of 64 stacks, six calls further down.
#[inline(never)]
fn write_on(path: usize) {
    match path {
        1 => write(),
        _ if path & 1 == 0 => (write_on(path >> 1), black_box(0)).0,
        _ => (write_on(path >> 1), black_box(1u8), black_box(2)).0,
    }
}

fn builder() -> Builder {
    StackRecorder::builder().register(&WRITES).symbolize(false)
}

/// Nanoseconds of the recording thread for each record, in bursts that the logs can hold.
fn cost(builder: Builder, record: impl Fn(usize)) -> f64 {
    let recorder = builder.start().unwrap();
    let burst = || {
        let each = deep(32, &mut || nanoseconds_each(20_000, &record));
        std::thread::sleep(Duration::from_millis(20));
        each
    };
    let each = measure::median(std::iter::repeat_with(burst).take(9).collect());
    assert_eq!(recorder.stop().unwrap().warnings(), [""; 0]);
    each
}

/// Records a million a second, and gives the profile and the seconds that it took.
fn stream(path: &Path, count: u64) -> (Profile, f64) {
    let (recorder, began) = (builder().trace_file(path).start().unwrap(), Instant::now());
    deep(26, &mut || {
        for done in (0..count).step_by(1000) {
            std::thread::sleep(Duration::from_micros(done).saturating_sub(began.elapsed()));
            (0..1000).for_each(|number| write_on(64 | number & 63));
        }
    });
    (recorder.stop().unwrap(), began.elapsed().as_secs_f64())
}

fn peak_megabytes() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// The peak memory of a process that streams this many samples, or for none, converts the trace.
fn peak_of(count: u64, path: &Path) -> f64 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.env(JOB, count.to_string()).arg(path).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
}

fn main() {
    if let Ok(count) = std::env::var(JOB) {
        let path = std::path::PathBuf::from(std::env::args_os().nth(1).unwrap());
        match count.parse().unwrap() {
            0 => Profile::read(path).unwrap().write_pprof_to(std::io::sink()).unwrap(),
            count => drop(stream(&path, count)),
        }
        return println!("{}", peak_megabytes());
    }
    let folder = tempfile::tempdir().unwrap();
    let path = &folder.path().join("bench.pftrace");

    if is_wanted("cost") {
        heading(&["A record, 32 frames", "Streamed, ns", "Plain, ns", "Ratio"]);
        let cases: [fn(usize); 2] = [|_| write(), |number| write_on(64 | number & 63)];
        for (name, record) in ["one stack", "64 stacks"].into_iter().zip(cases) {
            let [streamed, plain] = interleaved(
                5,
                [&mut || cost(builder().trace_file(path), record), &mut || cost(builder(), record)],
            );
            println!("| {name} | {streamed:.1} | {plain:.1} | {:.2} |", streamed / plain);
        }
    }
    if is_wanted("rate") {
        const COUNT: u64 = 4_000_000;
        let before = process_cpu();
        let (own, seconds) = stream(path, COUNT);
        let (cpu, before) = (process_cpu() - before, process_cpu());
        let read = Profile::read(path).unwrap();
        let reading = process_cpu() - before;
        assert_eq!(read.totals(), own.totals());
        let counts = read.warnings().iter().filter_map(|text| text.split(' ').nth(1)?.parse().ok());
        let lost = counts.fold(0.0, |sum, count: f64| sum + count);
        let bytes = std::fs::metadata(path).unwrap().len() as f64;

        heading(&["A million samples a second, for 4 s", "Ours"]);
        println!("| Millions a second, `stop` included | {:.2} |", COUNT as f64 / 1e6 / seconds);
        println!("| Samples that lost their detail | {lost} |");
        println!("| Bytes on disk for each | {:.2} |", bytes / (COUNT as f64 - lost));
        println!("| Cores used by the whole process | {:.2} |", cpu / seconds);
        println!("| Millions read in a second of CPU | {:.1} |", COUNT as f64 / 1e6 / reading);
    }
    if is_wanted("memory") {
        let [short, long] =
            [1, 10].map(|seconds| [seconds * 1_000_000, 0].map(|n| peak_of(n, path)));
        heading(&["Peak memory at that rate", "1 s, MiB", "10 s, MiB", "Ratio"]);
        for (at, name) in ["Recording", "Converting to pprof"].into_iter().enumerate() {
            let ratio = long[at] / short[at];
            println!("| {name} | {:.1} | {:.1} | {ratio:.2} |", short[at], long[at]);
        }
    }
}
