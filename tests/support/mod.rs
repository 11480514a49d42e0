//! What the integration tests share: running a test in a process of its own, and `go tool pprof`.
#![allow(dead_code, reason = "each test program uses a different part")]

use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const CHILD: &str = "STACK_RECORDER_TEST_CHILD";

/// Runs the calling test's `body` in a child process, which has the engine to itself and is killed
/// after two minutes.
pub fn isolated(body: impl FnOnce()) {
    if std::env::var_os(CHILD).is_some() {
        return body();
    }
    let name = std::thread::current().name().expect("libtest names a test's thread").to_owned();
    let mut command = program(&std::env::current_exe().unwrap());
    command.args(["--exact", &name, "--nocapture", "--include-ignored"]).env(CHILD, "1");
    let (status, output) = run_within(&mut command, Duration::from_secs(120));
    print!("{output}");
    assert!(status.success(), "{name} ended with {status}");
    assert!(output.contains("1 passed"), "the child did not run {name}");
}

/// A program that was built with the tests, under the emulator that `TEST_EMULATOR` names, if any.
pub fn program(path: &Path) -> Command {
    let Some(emulator) = std::env::var_os("TEST_EMULATOR") else { return Command::new(path) };
    let mut command = Command::new(emulator);
    command.arg(path);
    command
}

/// Runs a command and gives its status with all that it printed. Panics at the time limit.
pub fn run_within(command: &mut Command, limit: Duration) -> (ExitStatus, String) {
    let mut log = tempfile::tempfile().unwrap();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
    let mut child = command.spawn().unwrap_or_else(|e| panic!("cannot run {command:?}: {e}"));
    let deadline = Instant::now() + limit;
    let status = loop {
        match child.try_wait().unwrap() {
            Some(status) => break Some(status),
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            None => {
                child.kill().unwrap();
                child.wait().unwrap();
                break None;
            }
        }
    };
    let mut output = Vec::new();
    log.rewind().unwrap();
    log.read_to_end(&mut output).unwrap();
    let output = String::from_utf8_lossy(&output).into_owned();
    (status.unwrap_or_else(|| panic!("{command:?} still ran after {limit:?}:\n{output}")), output)
}

/// Runs a command that must succeed, and gives what it printed.
pub fn run(command: &mut Command) -> String {
    // The limit leaves room for Go, which compiles pprof on first use.
    let (status, output) = run_within(command, Duration::from_secs(600));
    assert!(status.success(), "{command:?} ended with {status}:\n{output}");
    output
}

/// What `go tool pprof ARGS FILE` prints.
pub fn go_pprof(args: &[&str], file: &Path) -> String {
    run(Command::new("go").env("CGO_ENABLED", "0").args(["tool", "pprof"]).args(args).arg(file))
}

/// The path of an example, which `cargo test` builds beside the tests.
pub fn example(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().parent().unwrap().join("../examples").join(name);
    assert!(path.exists(), "{path:?} is missing: run `cargo build --examples` first");
    path
}

/// This process's resident memory in bytes.
pub fn resident_bytes() -> usize {
    let rollup = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = rollup.lines().find(|line| line.starts_with("Rss:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() * 1024
}

/// The library that this test was built with, which is the newest one that is older than the test.
pub fn library() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let modified = |path: &Path| path.metadata().unwrap().modified().unwrap();
    let files = std::fs::read_dir(test.parent().unwrap()).unwrap();
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.starts_with("libstack_recorder-")
            && name.ends_with(".rlib")
            && modified(path) <= modified(&test)
    };
    let ours = files.map(|entry| entry.unwrap().path()).filter(is_ours);
    ours.max_by_key(|path| modified(path)).unwrap()
}

/// The compiler, set to find the crates that this test was built with.
pub fn rustc() -> Command {
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "-L"]).arg(std::env::current_exe().unwrap().with_file_name(""));
    rustc
}
