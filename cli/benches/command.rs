//! What the preload library of `stackrec record` costs: at the start, and on a program that does little but
//! allocate, beside heaptrack and gperftools. Needs Debian's python3, heaptrack and
//! libgoogle-perftools4.

#[cfg(target_os = "linux")]
#[path = "../../benches/measure/mod.rs"]
mod measure;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    if measure::is_wanted("start") {
        linux::start();
    }
    if measure::is_wanted("heap") {
        linux::heap();
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Command;
    use std::time::Instant;

    use crate::measure::{heading, interleaved, median};

    const STACKREC: &str = env!("CARGO_BIN_EXE_stackrec");

    /// Parses every Nth file of the standard library, with each of Python's objects from `malloc`. It prints the CPU
    /// seconds of all its threads, so those of a profiler too.
    const PARSE: &str = "
import ast, glob, os, sys, time
for path in sorted(glob.glob(os.path.dirname(ast.__file__) + '/*.py'))[::int(sys.argv[1])]:
    ast.parse(open(path, 'rb').read())
print('seconds', time.process_time())";
    const PYTHON: [&str; 3] = ["/usr/bin/python3", "-c", PARSE];

    /// Gives the seconds that the command took, and what it printed.
    fn run(words: &[&str]) -> (f64, String) {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("PYTHONMALLOC", "malloc");
        let began = Instant::now();
        let output = command.output().unwrap_or_else(|error| panic!("{}: {error}", words[0]));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !errors.contains("ld.so"), "{words:?}: {errors}");
        (began.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn start() {
        let milliseconds = |words: &[&str]| run(words).0 * 1e3;
        let script = "for i in $(seq 100); do /bin/true; done";
        heading(&["Command", "Alone, ms", "Recorded, ms", "Added, ms"]);
        for (name, command, rounds) in [
            ("`true`", &["true"][..], 101),
            ("A script that runs it 100 times", &["sh", "-c", script], 5),
        ] {
            let recorded = [&[STACKREC, "record", "--sampler=inside", "--"], command].concat();
            let [alone, ours] = interleaved(
                rounds,
                [&mut || milliseconds(command), &mut || milliseconds(&recorded)],
            );
            println!("| {name} | {alone:.2} | {ours:.2} | {:.2} |", ours - alone);
        }
    }

    /// The program's own CPU seconds, and the whole command's elapsed ones.
    fn parse_under(profiler: &[&str], every: &str) -> [f64; 2] {
        let (whole, printed) = run(&[profiler, &PYTHON, &[every]].concat());
        let own = printed.lines().find_map(|line| line.strip_prefix("seconds ")?.parse().ok());
        [own.expect("the program prints its time"), whole]
    }

    pub fn heap() {
        let tcmalloc = "LD_PRELOAD=libtcmalloc.so.4";
        heading(&["Profiler", "Alone, s", "Program, s", "Whole command, s", "Ratio"]);
        for (name, base, profiler, every, rounds) in [
            (
                "`stackrec record --kinds heap`",
                &[][..],
                &[STACKREC, "record", "-k", "heap", "--"][..],
                "1",
                21,
            ),
            ("heaptrack", &[], &["heaptrack"], "1", 1),
            (
                "gperftools' `HEAPPROFILE`, on a twentieth of the files",
                &["env", tcmalloc],
                &["env", tcmalloc, "HEAPPROFILE=heap"],
                "20",
                1,
            ),
        ] {
            // Each ratio is of two runs side by side, since the machine's speed drifts.
            let pairs: Vec<_> = (0..rounds)
                .map(|_| (parse_under(base, every)[0], parse_under(profiler, every)))
                .collect();
            let middle = |of: fn(&(f64, [f64; 2])) -> f64| median(pairs.iter().map(of).collect());
            let [alone, own, whole] =
                [middle(|run| run.0), middle(|run| run.1[0]), middle(|run| run.1[1])];
            let ratio = middle(|run| run.1[0] / run.0);
            println!("| {name} | {alone:.2} | {own:.2} | {whole:.2} | {ratio:.2} |");
        }
    }
}
