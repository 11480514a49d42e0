//! `from_env`, in a program that each test runs as a child process.
#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

mod builds;
mod endings;
mod files;
mod signals;
mod variables;

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use libc::{SIGABRT, SIGINT, SIGTERM};
use stack_recorder::Profile;

use builds::{ABORTING, UNWINDING};

const LIMIT: Duration = Duration::from_secs(60);

/// The folder in which the program runs.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The program, set to record its own kind to `app.pb.gz`.
    fn command(&self, scenario: &str) -> Command {
        self.command_for(&UNWINDING, scenario)
    }

    fn command_for(&self, program: &Path, scenario: &str) -> Command {
        let mut command = Command::new(program);
        command.arg(scenario).current_dir(&self.0).env("RUST_BACKTRACE", "0");
        command.env("STACK_RECORDER", "steps").env("STACK_RECORDER_OUTPUT", "app.pb.gz");
        let prepare = || {
            // SAFETY: these calls are safe after a fork.
            unsafe {
                // The tests may run as a background job, which ignores it.
                libc::signal(SIGINT, libc::SIG_DFL);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            }
            Ok(())
        };
        // SAFETY: `prepare` takes no lock and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(&self.0).unwrap();
        let name = |entry: std::fs::DirEntry| entry.file_name().into_string().unwrap();
        let mut names = Vec::from_iter(entries.map(|entry| name(entry.unwrap())));
        names.sort();
        names
    }

    fn profile(&self, name: &str) -> Profile {
        Profile::read(self.path(name)).unwrap()
    }

    /// The steps that the file has under `work`, which it must know by name.
    fn steps(&self, name: &str) -> i64 {
        let profile = self.profile(name);
        assert_eq!(profile.warnings(), [""; 0]);
        profile.filter_by_frame(|frame| frame.name() == "program::work").total("steps").unwrap()
    }
}

fn run(command: &mut Command) -> (ExitStatus, String) {
    support::run_within(command, LIMIT)
}

/// A program that is waiting for a signal. It is killed if a test fails.
struct Waiting(Child);

impl Waiting {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "ready"), "{:?}", child.wait());
        Self(child)
    }

    fn signal(self, number: i32) -> Self {
        // SAFETY: the process is our child, and has not been waited for.
        unsafe { libc::kill(self.0.id() as i32, number) };
        self
    }

    fn status(mut self) -> ExitStatus {
        wait_until(|| self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn wait_until(mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < LIMIT, "still waiting after {LIMIT:?}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
