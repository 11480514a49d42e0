//! Sampling from outside: `record --pid`, `--cgroup` and `threads` on processes that never loaded us, and
//! commands that cannot be preloaded. Only processes that the tests start are sampled.

mod commands;
mod other_tools;
mod perf;
mod ptrace;
mod runtimes;

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStderr, ChildStdout, Command, Stdio};
use std::time::Duration;

use stack_recorder::Profile;
use stack_recorder::profile::{Label, Sample};

use crate::{Folder, STACKREC, support};

const NOBODY: u32 = 65534;

/// A folder in which programs run as one user.
struct Site {
    folder: Folder,
    user: Option<u32>,
}

impl Site {
    fn new() -> Self {
        Self { folder: Folder::new(), user: None }
    }

    /// For a user who may not use perf events, unless `perf_event_paranoid` is below 2.
    fn unprivileged() -> Self {
        let folder = Folder::new();
        std::os::unix::fs::chown(&folder.0, Some(NOBODY), Some(NOBODY)).unwrap();
        fs::set_permissions(&folder.0, Permissions::from_mode(0o755)).unwrap();
        // `cp` writes it, since a child that another test forks would inherit a descriptor of ours.
        support::run(Command::new("cp").arg(STACKREC).arg(folder.path("stackrec")));
        Self { folder, user: Some(NOBODY) }
    }

    /// Compiles `target.c`.
    fn compile(&self, output: &str, flags: &[&str]) -> &Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/outside/target.c");
        let mut compiler = Command::new("cc");
        compiler.args([source, "-g", "-O1", "-w", "-pthread", "-o", output]).args(flags);
        support::run(compiler.arg("-ldl").current_dir(&self.folder.0));
        self
    }

    fn command(&self, words: &[&str]) -> Command {
        let program = match (words[0], self.user) {
            ("stackrec", Some(_)) => "./stackrec",
            ("stackrec", None) => STACKREC,
            (other, _) => other,
        };
        let mut command = Command::new(program);
        self.folder.prepare(command.args(&words[1..])).env("HOME", self.folder.0.path());
        self.user.map(|user| command.uid(user).gid(user));
        command
    }

    /// Its exit code, and all that it has printed.
    fn run(&self, words: &[&str]) -> (Option<i32>, String) {
        let (status, printed) =
            support::run_within(&mut self.command(words), Duration::from_secs(120));
        (status.code(), printed)
    }

    /// Records a command that succeeds, and gives what was printed too.
    fn record(&self, options: &[&str], command: &[&str]) -> (Profile, String) {
        let (code, printed) =
            self.run(&[&["stackrec", "record"], options, &["--"], command].concat());
        assert_eq!(code, Some(0), "{printed}");
        (self.profile(), printed)
    }

    fn profile(&self) -> Profile {
        Profile::read(self.folder.path("stackrec.pb.gz")).unwrap()
    }

    /// Starts a command, and waits for it to print `ready`.
    fn start(&self, words: &[&str]) -> Running {
        let mut running = Running::new(self.command(words));
        assert_eq!(running.line(), "ready");
        running
    }

    /// Starts `stackrec record`, and waits until it says how it samples.
    fn attach(&self, options: &[&str], how: &str) -> Running {
        let mut stackrec = Running::new(self.command(&[&["stackrec", "record"], options].concat()));
        let mut note = String::new();
        stackrec.errors.read_line(&mut note).unwrap();
        assert!(note.contains(how), "{note}");
        stackrec
    }
}

/// A child that is killed when this drops.
struct Running {
    child: Child,
    id: String,
    output: BufReader<ChildStdout>,
    errors: BufReader<ChildStderr>,
}

impl Running {
    fn new(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let (output, errors) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        Self {
            id: child.id().to_string(),
            child,
            output: BufReader::new(output),
            errors: BufReader::new(errors),
        }
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    fn go_on(&mut self) {
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    fn signal(&self, signal: i32) {
        // SAFETY: no memory is involved, and the child has not been waited for.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Waits for it to succeed, and gives its messages.
    fn finish(mut self) -> String {
        crate::launch::shell::wait_until(|| self.child.try_wait().unwrap().is_some());
        let mut messages = String::new();
        self.errors.read_to_string(&mut messages).unwrap();
        assert!(self.child.wait().unwrap().success(), "{messages}");
        messages
    }

    /// The letter for the state of its main thread, and the ID of what traces that.
    fn state(&self) -> (String, String) {
        let status = fs::read(format!("/proc/{}/status", self.id)).unwrap();
        let field = |name| stack_recorder::expert::os::status_field(&status, name).unwrap();
        (field("State:")[..1].into(), field("TracerPid:").into())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The seconds of the samples for which `counts` holds.
fn seconds_where(
    profile: &Profile,
    sample_type: &str,
    counts: impl Fn(&Sample<'_>) -> bool,
) -> f64 {
    let column = profile.sample_type_index(sample_type).unwrap();
    profile.samples().filter(counts).map(|sample| sample.values()[column]).sum::<i64>() as f64 / 1e9
}

fn has(sample: &Sample<'_>, function: &str) -> bool {
    sample.frames().any(|frame| frame.name() == function)
}

/// The seconds of the stacks that have all of these functions.
fn seconds(profile: &Profile, sample_type: &str, functions: &[&str]) -> f64 {
    seconds_where(profile, sample_type, |sample| functions.iter().all(|name| has(sample, name)))
}

/// The nanoseconds in the first line that is only numbers, as seconds.
fn measured(printed: &str) -> Vec<f64> {
    let numbers =
        |line: &str| line.split(' ').map(|it| Some(it.parse::<f64>().ok()? / 1e9)).collect();
    printed.lines().find_map(numbers).expect(printed)
}

#[track_caller]
fn assert_near(found: f64, truth: f64, tolerance: f64, profile: &Profile) {
    assert!(
        (found / truth - 1.0).abs() <= tolerance,
        "{found:.3} s should be {truth:.3} s\n{profile}"
    );
}

/// Five threads wait for a lock and one for a socket, since before we came, and one runs.
fn check_waiters_socket_and_loop(site: &Site, sampler: &str, how: &str) {
    let target = site.compile("target", &[]).start(&["./target", "waiters"]);
    site.attach(&["--pid", &target.id, "--sampler", sampler, "--time-limit", "5s"], how).finish();
    let profile = site.profile();
    assert_eq!(Vec::from_iter(profile.sample_types().iter().map(|of| of.name())), ["wall", "cpu"]);
    // The limit counts from a moment after the first sample to a moment before the last.
    let lasted = seconds(&profile.filter_by_thread("reader"), "wall", &[]);
    assert!((5.0..5.7).contains(&lasted), "{lasted} s");
    for (function, thread, state, threads) in [
        ("wait_for_lock", "waiter", "blocked in futex", 5.0),
        ("read_silent_socket", "reader", "blocked in read", 1.0),
        ("hot_loop", "target", "running", 1.0),
    ] {
        let part = profile.filter_by_thread(thread).filter_by_label(Label::text("state", state));
        let is_whole = |sample: &Sample<'_>| has(sample, function) && !has(sample, "[truncated]");
        assert_near(seconds_where(&part, "wall", is_whole), threads * lasted, 0.03, &profile);
    }
    assert_near(
        seconds(&profile, "cpu", &["hot_loop", "main"]),
        seconds(&profile, "cpu", &[]),
        0.02,
        &profile,
    );
}

/// Brief threads and a child, which start after we came.
fn check_family(site: &Site, options: impl FnOnce(&Running) -> Vec<String>, how: &str) {
    let mut target = site.compile("target", &[]).start(&["./target", "family"]);
    let options = options(&target);
    let stackrec = site.attach(&Vec::from_iter(options.iter().map(String::as_str)), how);
    target.go_on();
    let truth = measured(&target.line())[0];
    stackrec.signal(libc::SIGINT);
    stackrec.finish();
    let profile = site.profile();
    assert_near(seconds(&profile, "cpu", &[]), truth, 0.1, &profile);
    assert_near(seconds(&profile, "cpu", &["child_work", "main"]), 0.3, 0.2, &profile);
    assert_eq!(site.folder.rows("stackrec.pb.gz --by label=process_id").len(), 2);
}

fn by_pid(sampler: &str) -> impl FnOnce(&Running) -> Vec<String> {
    move |target| vec![format!("--pid={}", target.id), format!("--sampler={sampler}")]
}

/// The program and its library are replaced by others before we come.
fn check_replaced_files(site: &Site, sampler: &str, how: &str) {
    let library = ["-DLIBRARY", "-shared", "-fPIC", "-Wl,--build-id=none"];
    site.compile("target", &[]).compile("plugin.so", &library);
    let target = site.start(&["./target", "library", "./plugin.so"]);
    for name in ["target", "plugin.so"] {
        fs::remove_file(site.folder.path(name)).unwrap();
        site.compile(name, &[&library[..], &["-Din_library=impostor"]].concat());
    }
    site.attach(&["--pid", &target.id, "--sampler", sampler, "--time-limit", "500ms"], how)
        .finish();
    let profile = site.profile();
    let named = seconds(&profile, "wall", &["in_library", "main", "_start"]);
    assert_near(named, seconds(&profile, "wall", &[]), 0.05, &profile);
}
