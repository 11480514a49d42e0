//! What a record costs, beside other unwinders.
//!
//! The parts are `real` (or one of its `parser`, `server` and `interpreter`), `unwind`, `threads`, `data`,
//! `capacity` and `write`.

mod chain;
#[path = "../measure/mod.rs"]
mod measure;
mod peers;
mod real;

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use chain::{Path, descend, paths};
use measure::{heading, interleaved, is_wanted, median, nanoseconds_each};
use stack_recorder::{Kind, Labels, Sampling, StackRecorder, Subscription, Unit};

static PLAIN: Kind<2> = Kind::new("plain", [("events", Unit::Count), ("size", Unit::Bytes)]);
static OFF: Kind<1> = Kind::new("off", [("off", Unit::Count)]);
static RARE: Kind<1> = Kind::new("rare", [("rare", Unit::Bytes)]);
static WITH_PAYLOAD: Kind<2> =
    Kind::new("payload", [("queries", Unit::Count), ("rows", Unit::Count)]);

const ROUNDS: usize = 21;

fn main() {
    if let Ok(stacks) = std::env::var("STACKS_TO_WRITE") {
        return write_in_this_process(stacks.parse().unwrap());
    }
    real::run();
    let parts: [(&str, fn()); 5] = [
        ("unwind", unwind),
        ("threads", threads),
        ("data", data),
        ("capacity", capacity),
        ("write", write),
    ];
    parts.iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, part)| part());
}

/// Nanoseconds for `leaf` at the end of each path in turn, net of the calls that lead there.
///
/// A first pass is left out. It is where each unwinder fills its caches, and where a thread's first
/// records on a stack unwind it.
#[inline(never)]
fn net<const FRAME_POINTER: bool>(paths: &[Path], count: usize, leaf: &mut dyn FnMut()) -> f64 {
    let (mut figures, mut bare) = (Vec::new(), || ());
    for (count, is_bare) in
        black_box(&[(3 * paths.len(), false), (count, false), (count, true)][..])
    {
        figures.push(gross::<FRAME_POINTER>(
            paths,
            *count,
            if *is_bare { &mut bare } else { leaf },
        ));
    }
    figures[1] - figures[2]
}

#[inline(never)]
fn gross<const FRAME_POINTER: bool>(paths: &[Path], count: usize, leaf: &mut dyn FnMut()) -> f64 {
    let mut next = paths.iter().cycle();
    nanoseconds_each(count, |_| descend::<FRAME_POINTER>(next.next().unwrap(), leaf))
}

fn record() {
    PLAIN.record([1, black_box(64)]);
}

fn record_with_payload() {
    if let Some(event) = WITH_PAYLOAD.sample([1, black_box(64)]) {
        event.record_with(&&black_box(&[7_u8; 64])[..]);
    }
}

fn start() -> StackRecorder {
    StackRecorder::builder().register(&PLAIN).symbolize(false).start().unwrap()
}

/// Empties the buffers, and checks that no speed was bought with lost data.
fn take_whole(recorder: &StackRecorder) {
    assert_eq!(recorder.take().unwrap().warnings(), [""; 0]);
}

fn unwind() {
    let mut libunwind = peers::libunwind();
    let (mut framehop, recorder) = (peers::framehop(), start());
    let mut depths = [0; 3];
    net::<false>(&paths(1), 1, &mut || {
        depths = [libunwind(), framehop(), peers::backtrace_crate()]
    });
    assert!(depths[0].abs_diff(depths[1]) <= 1, "the peers disagree on the stack: {depths:?}");
    println!("\nNanoseconds a stack of {} frames, net of the calls:", depths[0]);

    heading(&[
        "Stacks",
        "`record`",
        "libunwind",
        "framehop",
        "`backtrace`",
        "Frame pointers",
        "`record` / libunwind",
        "`record` / frame pointers",
    ]);
    for stacks in [1024, 1] {
        take_whole(&recorder);
        let (paths, mut frames) = (paths(stacks), [0; 128]);
        let [ours, libunwind, framehop, backtrace, pointers] = interleaved(
            ROUNDS,
            [
                &mut || net::<false>(&paths, 50_000, &mut record),
                &mut || net::<false>(&paths, 50_000, &mut || _ = black_box(libunwind())),
                &mut || net::<false>(&paths, 10_000, &mut || _ = black_box(framehop())),
                &mut || {
                    net::<false>(&paths, 2_000, &mut || _ = black_box(peers::backtrace_crate()))
                },
                // The frames above the chain have no frame pointers, so its time is scaled up below.
                &mut || {
                    // SAFETY: each link has one, and the closure leaves it alone or adds its own.
                    net::<true>(&paths, 50_000, &mut || unsafe {
                        peers::frame_pointers(chain::LINKS, &mut frames)
                    })
                },
            ],
        );
        let pointers = pointers * depths[0] as f64 / chain::LINKS as f64;
        let ratio = ours / libunwind;
        println!(
            "| {stacks} | {ours:.1} | {libunwind:.0} | {framehop:.0} | {backtrace:.0} | {pointers:.1} | {ratio:.2} | {:.1} |",
            ours / pointers
        );
    }
    let paths = paths(4096);
    let once = |leaf: &mut dyn FnMut()| {
        (take_whole(&recorder), gross::<false>(&paths, paths.len(), leaf)).1
    };
    let first = median((0..ROUNDS).map(|_| once(&mut record) - once(&mut || ())).collect());

    let off = median(
        (0..ROUNDS)
            .map(|_| nanoseconds_each(2_000_000, |size| OFF.record([size as i64])))
            .collect(),
    );
    heading(&["Case", "Nanoseconds"]);
    println!("| A thread's first record on a stack, which unwinds and stores it | {first:.0} |");
    println!("| A kind that nobody registered, loop included | {off:.2} |");
}

fn threads() {
    let (paths, recorder) = (paths(1024), start());
    let each = |threads: usize| {
        let barrier = Barrier::new(threads);
        let work = || {
            barrier.wait();
            net::<false>(&paths, 100_000, &mut record)
        };
        let total: f64 = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().map(|worker| worker.join().unwrap()).sum()
        });
        take_whole(&recorder);
        total / threads as f64
    };
    let figures = interleaved(5, [&mut || each(1), &mut || each(2), &mut || each(64)]);
    heading(&["Threads, each on 1,024 stacks", "CPU nanoseconds a record", "To one thread's"]);
    for (threads, figure) in [1, 2, 64].into_iter().zip(figures) {
        println!("| {threads} | {figure:.1} | {:.2} |", figure / figures[0]);
    }
}

fn data() {
    let rare = Subscription::new(&RARE).sampling(Sampling::by_weight(0, 1 << 40));
    let interpreted = Subscription::new(&WITH_PAYLOAD)
        .interpreter(|record| _ = black_box(record.payload::<&[u8]>()));
    let recorder = StackRecorder::builder().register(&PLAIN).register(rare).register(interpreted);
    let recorder = recorder.symbolize(false).start().unwrap();
    let labels = Labels::new().with("tenant", "acme").with("endpoint", "/v1/orders");

    let [scope, skipped] = interleaved(
        ROUNDS,
        [&mut || nanoseconds_each(500_000, |_| drop(black_box(&labels).enter())), &mut || {
            nanoseconds_each(2_000_000, |_| RARE.record([black_box(64)]))
        }],
    );
    heading(&["Case", "Nanoseconds"]);
    println!("| Entering and leaving two labels | {scope:.2} |");
    println!("| An event that sampling skips | {skipped:.2} |");

    let go = peers::go_add_and_remove().expect("this needs Go 1.22 or later on the path");
    heading(&["Case", "Stacks", "Nanoseconds", "Compared with", "Nanoseconds", "Ratio"]);
    for stacks in [1024, 1] {
        let paths = paths(stacks);
        let fresh =
            |leaf: &mut dyn FnMut()| (take_whole(&recorder), net::<false>(&paths, 20_000, leaf)).1;
        let [plain, labeled, first_payload, payload, hold] = interleaved(
            ROUNDS,
            [
                &mut || fresh(&mut record),
                &mut || (labels.enter(), fresh(&mut record)).1,
                &mut || fresh(&mut record_with_payload),
                // `take` gives the log's pages back to the kernel. A snapshot leaves them for reuse.
                &mut || {
                    (recorder.snapshot(), net::<false>(&paths, 20_000, &mut record_with_payload)).1
                },
                &mut || fresh(&mut || drop(PLAIN.hold([1, 64]))),
            ],
        );
        for (case, figure, peer, theirs) in [
            ("A record under labels", labeled, "a plain record", plain),
            ("A 64-byte payload, just after `take`", first_payload, "a plain record", plain),
            ("The same, into reused pages", payload, "a plain record", plain),
            ("`hold` and release", hold, "Go's `Add` and `Remove`", go),
        ] {
            println!(
                "| {case} | {stacks} | {figure:.1} | {peer} | {theirs:.1} | {:.2} |",
                figure / theirs
            );
        }
    }
    take_whole(&recorder);
}

/// Records once on each of many stacks, and counts those that the profile has. A pause after every
/// thousand lets the collector keep up, and so tells how many fit from how fast they may come.
fn capacity() {
    heading(&["Distinct stacks", "Threads", "Trace", "New stacks a second", "In the profile"]);
    let paths = paths(2_000_000);
    let cases = [(1_000_000, 1, 0), (1_000_000, 2, 0), (2_000_000, 1, 2)];
    for (has_trace, (stacks, threads, pause)) in
        [false, true].into_iter().flat_map(|it| cases.map(|case| (it, case)))
    {
        let mut builder = StackRecorder::builder().register(&PLAIN).symbolize(false);
        if has_trace {
            builder = builder.trace_writer(std::io::sink());
        }
        let (recorder, began) = (builder.start().unwrap(), Instant::now());
        let record_all = |part: &[Path]| {
            for thousand in part.chunks(1000) {
                gross::<false>(thousand, thousand.len(), &mut record);
                std::thread::sleep(Duration::from_millis(pause));
            }
        };
        std::thread::scope(|scope| {
            paths[..stacks]
                .chunks(stacks / threads)
                .for_each(|part| _ = scope.spawn(|| record_all(part)));
        });
        let (rate, profile) =
            (stacks as f64 / began.elapsed().as_secs_f64(), recorder.stop().unwrap());
        assert_eq!(profile.totals()[0], stacks as i64);
        let kept = profile.samples().filter(|sample| sample.values()[0] == 1).count();
        let trace = if has_trace { "Yes" } else { "No" };
        println!("| {stacks} | {threads} | {trace} | {rate:.0} | {kept} |");
    }
}

fn write() {
    let run = |stacks: usize| -> [f64; 2] {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        let output = command.env("STACKS_TO_WRITE", stacks.to_string()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        std::array::from_fn(|at| text.split_whitespace().nth(at).unwrap().parse().unwrap())
    };
    let [fixed_seconds, fixed_bytes] = run(1);
    println!(
        "\n`stop` and `write_pprof`, with symbols. One stack takes {:.0} ms and {:.1} MiB, which is left out of the figures a stack:",
        fixed_seconds * 1e3,
        fixed_bytes / 1048576.0
    );
    heading(&[
        "Distinct stacks",
        "CPU ms",
        "Peak MiB since before `start`",
        "Microseconds a stack",
        "KiB a stack",
    ]);
    for stacks in [10_000, 100_000] {
        let [seconds, bytes] = run(stacks);
        let (time, memory) =
            ((seconds - fixed_seconds) / stacks as f64, (bytes - fixed_bytes) / stacks as f64);
        println!(
            "| {stacks} | {:.0} | {:.1} | {:.1} | {:.2} |",
            seconds * 1e3,
            bytes / 1048576.0,
            time * 1e6,
            memory / 1024.0
        );
    }
}

/// Prints the CPU seconds of `stop` and `write_pprof`, and the growth of the peak resident memory.
fn write_in_this_process(stacks: usize) {
    let peak = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
    };
    let (paths, file) = (paths(stacks), tempfile::NamedTempFile::new().unwrap());
    let before = peak();
    let recorder = StackRecorder::builder().register(&PLAIN).start().unwrap();
    gross::<false>(&paths, stacks, &mut record);
    let began = measure::process_cpu();
    let profile = recorder.stop().unwrap();
    profile.write_pprof(file.path()).unwrap();
    println!("{} {}", measure::process_cpu() - began, peak() - before);
    assert_eq!((profile.samples().len(), profile.warnings()), (stacks, &[][..]));
}
