//! `stackrec top` beside `go tool pprof -top`, and the memory that merging takes.
//!
//! Each figure is a whole process's CPU time and peak resident memory, as the kernel reports them.

mod generated;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use generated::generate;

const STACKREC: &str = env!("CARGO_BIN_EXE_stackrec");
const SAMPLES_IN_A_MERGED_FILE: usize = 2000;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mebibytes: f64,
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, samples, path] = &arguments[..]
        && flag == "--generate"
    {
        return generate(samples.parse().unwrap()).write_pprof(path).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let [small, large, part] = [100_000, 1_000_000, SAMPLES_IN_A_MERGED_FILE].map(|samples| {
        // A child inherits its parent's peak memory, so this process must stay small.
        let path = folder.path().join(format!("{samples}.pb.gz"));
        let this = std::env::current_exe().unwrap();
        measure(Command::new(this).arg("--generate").arg(samples.to_string()).arg(&path));
        path
    });
    let top =
        |file: &Path| best_of_three(Command::new(STACKREC).args(["top", "-t", "cpu"]).arg(file));
    let merge = |count: usize| {
        let mut command = Command::new(STACKREC);
        command.arg("convert").args(vec![&part; count]);
        best_of_three(command.arg("-o").arg(folder.path().join("merged.pb.gz")))
    };

    println!(
        "{:<36} {:>8} {:>8} {:>9} {:>9}  target",
        "", "CPU s", "MiB", "CPU ratio", "MiB ratio"
    );
    let (ours_small, ours) = (top(&small), top(&large));
    row("top, 100,000 samples", ours_small, None, "");
    row("top, 1,000,000 samples", ours, Some(ours_small), "about 10 or less");
    match go_pprof() {
        Some(pprof) => {
            let theirs = measure(Command::new(pprof).args(["-top", "-symbolize=none"]).arg(&large));
            row("go tool pprof -top, 1,000,000", theirs, None, "");
            row("top, 1,000,000, against Go", ours, Some(theirs), "0.33 and 0.5 or less");
        }
        None => println!("go is not installed, so there is nothing to compare with"),
    }
    let hundred = merge(100);
    row("merge 100 files of 2,000 samples", hundred, None, "");
    row("merge 1,000 such files", merge(1000), Some(hundred), "about 10, and 1");
}

/// The tool itself, so that neither compiling it nor the `go` command is measured.
fn go_pprof() -> Option<PathBuf> {
    let output = Command::new("go").env("CGO_ENABLED", "0").args(["tool", "-n", "pprof"]).output();
    let output = output.ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn best_of_three(command: &mut Command) -> Cost {
    (0..3).map(|_| measure(command)).min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap()
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it")]
fn measure(command: &mut Command) -> Cost {
    let child = command.stdout(Stdio::null()).spawn().unwrap();
    let (pid, mut status) = (child.id() as libc::pid_t, 0);
    // SAFETY: `rusage` is integers, for which zero is valid.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live locals, and nothing else waits for this child.
    let reaped = unsafe { libc::wait4(pid, &mut status, 0, &mut usage) };
    assert_eq!((reaped, status), (pid, 0), "{:?} failed", command.get_program());
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    let seconds = seconds(usage.ru_utime) + seconds(usage.ru_stime);
    // Linux counts in KiB, and macOS in bytes.
    let per_mebibyte = if cfg!(target_os = "macos") { 1 << 20 } else { 1 << 10 };
    Cost { seconds, mebibytes: usage.ru_maxrss as f64 / f64::from(per_mebibyte) }
}

fn row(name: &str, cost: Cost, against: Option<Cost>, target: &str) {
    print!("{name:<36} {:>8.2} {:>8.1}", cost.seconds, cost.mebibytes);
    if let Some(other) = against {
        let (time, memory) = (cost.seconds / other.seconds, cost.mebibytes / other.mebibytes);
        print!(" {time:>9.2} {memory:>9.2}  {target}");
    }
    println!();
}
