//! What sampling from outside costs, beside `perf record --call-graph dwarf` and `perf report` at the same
//! rate, and what reading perf.data costs. Needs perf events, perf, make, a C compiler and Debian's python3.

#[cfg(target_os = "linux")]
#[path = "../../benches/measure/mod.rs"]
mod measure;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    if measure::is_wanted("cost") {
        linux::cost();
    }
    if measure::is_wanted("perf-data") {
        linux::perf_data();
    }
    if measure::is_wanted("memory") {
        linux::memory();
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::process::{Command, Stdio};
    use std::time::Duration;

    use crate::measure::{heading, median};

    const STACKREC: &str = env!("CARGO_BIN_EXE_stackrec");
    const ROUNDS: usize = 5;

    /// Parses the standard library this many times.
    const PARSE: &str = "
import ast, glob, os, sys
for path in int(sys.argv[1]) * sorted(glob.glob(os.path.dirname(ast.__file__) + '/*.py')):
    ast.parse(open(path, 'rb').read())";

    /// Runs its arguments, and appends their elapsed, user and system seconds to the file `$0`.
    const TIMED: &str = r#"TIMEFORMAT='%R %U %S'; { time "$@" >/dev/null 2>&1; } 2>>"$0""#;

    /// Runs `words`, and gives the elapsed and the CPU seconds that they took.
    fn run(words: &[&str]) -> [f64; 2] {
        let status = Command::new("bash").args(["-c", TIMED, "whole"]).args(words).status();
        assert!(status.unwrap().success(), "{words:?}");
        take_times("whole")
    }

    fn take_times(file: &str) -> [f64; 2] {
        let text = fs::read_to_string(file).unwrap().replace(',', ".");
        fs::remove_file(file).unwrap();
        let times = Vec::from_iter(text.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        [times[0], times[1] + times[2]]
    }

    /// The command's elapsed and CPU seconds, the profiler's CPU seconds, and the size of `file`.
    fn profile(profiler: &[&str], command: &[&str], file: &str) -> [f64; 4] {
        let [_, whole] = run(&[profiler, &["bash", "-c", TIMED, "own"], command].concat());
        let [elapsed, own] = take_times("own");
        [elapsed, own, whole - own, fs::metadata(file).map_or(0, |file| file.len()) as f64]
    }

    fn write_project() {
        let mut makefile = String::from("all:");
        for number in 0..30 {
            let function =
                |at| format!("int f{at}(int n) {{ return printf(\"%d\", n * {at} % 7); }}\n");
            let functions = String::from_iter((0..60).map(function));
            fs::write(format!("{number}.c"), format!("#include <stdio.h>\n{functions}")).unwrap();
            makefile += &format!(" {number}.o");
        }
        fs::write("Makefile", makefile + "\nCFLAGS = -O2\n").unwrap();
    }

    pub fn cost() {
        write_project();
        heading(&["Command", "Profiler", "Its time", "All CPU", "Profiler's CPU, s", "File, KiB"]);
        for (name, command) in [
            ("Python parses its library", &["/usr/bin/python3", "-c", PARSE, "3"][..]),
            ("`make -j2`, 30 C files", &["make", "-sBj2"]),
            ("300 short processes", &["sh", "-c", "for i in $(seq 300); do /bin/true; done"]),
            (
                "200,000 context switches",
                &["taskset", "1", "perf", "bench", "sched", "pipe", "-l", "100000"],
            ),
        ] {
            let ours =
                |sampler| profile(&[STACKREC, "record", sampler, "--"], command, "stackrec.pb.gz");
            let perf = || {
                let record = [
                    "perf",
                    "record",
                    "-N",
                    "-e",
                    "cpu-clock",
                    "-F",
                    "100",
                    "--call-graph",
                    "dwarf",
                    "--",
                ];
                let mut figures = profile(&record, command, "perf.data");
                figures[2] += run(&["perf", "report", "--stdio"])[1];
                figures
            };
            // Each ratio is of runs side by side, since the machine's speed drifts.
            let round = |_| {
                (
                    profile(&[], command, ""),
                    [ours("--sampler=perf"), perf(), ours("--sampler=ptrace")],
                )
            };
            let rounds = Vec::from_iter((0..ROUNDS).map(round));
            for (at, profiler) in ["stackrec", "perf", "stackrec with ptrace"].iter().enumerate() {
                let middle = |of: fn([f64; 4], [f64; 4]) -> f64| {
                    median(rounds.iter().map(|(alone, others)| of(*alone, others[at])).collect())
                };
                let time = middle(|alone, with| with[0] / alone[0]);
                let all_cpu = middle(|alone, with| (with[1] + with[2]) / alone[1]);
                let (cpu, size) = (middle(|_, with| with[2]), middle(|_, with| with[3] / 1024.0));
                println!(
                    "| {name} | {profiler} | {time:.2} | {all_cpu:.2} | {cpu:.2} | {size:.0} |"
                );
            }
        }
    }

    /// `perf report` runs with `--no-inline`, which is far faster than its default. `stackrec` still finds
    /// inlined calls, files and lines.
    pub fn perf_data() {
        write_project();
        heading(&[
            "Command",
            "Call graph",
            "File, MiB",
            "`perf report`, s",
            "`stackrec convert`, s",
            "Ratio",
            "Ratio of CPU time",
        ]);
        for (name, command) in [
            ("Python parses its library", &["/usr/bin/python3", "-c", PARSE, "5"][..]),
            ("`make -j2`, 30 C files", &["make", "-sBj2"]),
        ] {
            for call_graph in ["fp", "dwarf"] {
                // perf's cache of binaries goes into the temporary folder.
                let home = format!("HOME={}", std::env::current_dir().unwrap().display());
                let run = |words: &[&str]| run(&[&["env", &home], words].concat());
                let record =
                    ["perf", "record", "-e", "cpu-clock", "--call-graph", call_graph, "--"];
                run(&[&record, command].concat());
                let round = |_| {
                    let theirs = run(&["perf", "report", "--stdio", "--no-inline"]);
                    (theirs, run(&[STACKREC, "convert", "perf.data", "-o", "perf.pb.gz"]))
                };
                let rounds = Vec::from_iter((0..ROUNDS).map(round));
                let middle = |of: fn([f64; 2], [f64; 2]) -> f64| {
                    median(rounds.iter().map(|&(theirs, ours)| of(theirs, ours)).collect())
                };
                let (theirs, ours) = (middle(|theirs, _| theirs[0]), middle(|_, ours| ours[0]));
                let ratio = middle(|theirs, ours| ours[0] / theirs[0]);
                let of_cpu = middle(|theirs, ours| ours[1] / theirs[1]);
                let size = fs::metadata("perf.data").unwrap().len() as f64 / f64::from(1 << 20);
                println!(
                    "| {name} | {call_graph} | {size:.1} | {theirs:.3} | {ours:.3} | {ratio:.2} | {of_cpu:.2} |"
                );
            }
        }
    }

    pub fn memory() {
        let mut stackrec = Command::new(STACKREC);
        stackrec.args(["record", "--sampler=perf", "--", "/usr/bin/python3", "-c", PARSE, "1000"]);
        let mut stackrec = stackrec.stderr(Stdio::null()).spawn().unwrap();
        heading(&["Recorded for", "Peak resident memory"]);
        for (seconds, pause) in [(5, 5), (50, 45)] {
            std::thread::sleep(Duration::from_secs(pause));
            let status = fs::read(format!("/proc/{}/status", stackrec.id())).unwrap();
            let peak = stack_recorder::expert::os::status_field(&status, "VmHWM:").unwrap();
            println!("| {seconds} s | {peak} |");
        }
        Command::new("kill").arg(stackrec.id().to_string()).status().unwrap();
        stackrec.wait().unwrap();
    }
}
