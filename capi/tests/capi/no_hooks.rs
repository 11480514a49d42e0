//! A program that calls no hook, recorded by a builder, by the environment and through the socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::*;

const SOURCE: &str = "tests/capi/programs/no_hooks.c";

static SHARED: LazyLock<Program> = LazyLock::new(|| Program::new(SOURCE, &[]));

/// Runs the program in a folder of its own, and gives its status, its output and its profile.
fn record(
    program: &Program,
    mode: &str,
    variables: &[(&str, &str)],
) -> (ExitStatus, String, Option<Profile>) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = program.command(program.0.path().join("program").to_str().unwrap());
    command.arg(mode).current_dir(&folder).envs(variables.iter().copied());
    let (status, output) = support::run_within(&mut command, Duration::from_secs(60));
    (status, output, Profile::read(folder.path().join("program.pb.gz")).ok())
}

/// The sum of a sample type over the stacks that have this function.
fn under(profile: &Profile, sample_type: &str, function: &str) -> i64 {
    profile.filter_by_frame(|frame| frame.name() == function).total(sample_type).unwrap_or(0)
}

#[track_caller]
fn assert_sees_all(profile: &Profile, output: &str) {
    let waited: i64 = output.trim().parse().expect(output);
    for (sample_type, function) in [("delay", "holder"), ("wait", "waiter")] {
        let found = under(profile, sample_type, function);
        assert!((found - waited).abs() < waited / 4, "{sample_type}: {found} of {waited}");
    }
    assert_eq!(under(profile, "alloc_space", "spike"), 32 << 20);
    assert_eq!(under(profile, "inuse_space", "spike"), 0);
    assert_eq!(under(profile, "inuse_space", "leak"), 8 << 20);
    assert_eq!(under(profile, "peak_space", "spike"), 32 << 20);
}

#[test]
fn both_libraries_see_a_pthread_mutex_and_malloc() {
    let include = format!("-I{}/include", PREFIX.display());
    let archive = format!("{}/lib/libstack_recorder.a", PREFIX.display());
    let linked = Program::with_only(SOURCE, &[&include, &archive, "-lpthread", "-ldl", "-lm"]);
    for program in [&SHARED, &linked] {
        let (_, output, profile) = record(program, "builder", &[]);
        assert_sees_all(&profile.expect(&output), &output);
        let (status, output, profile) =
            record(program, "exit", &[("STACK_RECORDER", "contention,heap")]);
        assert_eq!(status.code(), Some(7), "{output}");
        assert_sees_all(&profile.unwrap(), &output);
    }
}

#[test]
fn the_environment_records_own_kinds_until_a_stop_or_a_signal() {
    for (mode, signal) in [("stop", libc::SIGKILL), ("signal", libc::SIGTERM)] {
        let (status, output, profile) = record(&SHARED, mode, &[("STACK_RECORDER", "steps")]);
        assert_eq!(status.signal(), Some(signal), "{output}");
        assert_eq!(under(&profile.unwrap(), "steps", "work"), 7);
    }
}

#[test]
fn the_environment_does_nothing_unset_and_lists_the_names_after_a_mistake() {
    let (status, output, profile) = record(&SHARED, "exit", &[]);
    assert!(status.code() == Some(7) && profile.is_none(), "{output}");
    let (_, output, _) = record(&SHARED, "stop", &[("STACK_RECORDER", "haep")]);
    assert!(output.contains("heap, latency, tasks, steps"), "{output}");
}

#[test]
fn without_rebinding_neither_is_seen() {
    let variables = [("STACK_RECORDER", "contention,heap"), ("STACK_RECORDER_REBIND", "0")];
    for mode in ["no-rebind", "stop"] {
        let (_, output, profile) = record(&SHARED, mode, &variables);
        let profile = profile.expect(&output);
        assert_eq!(under(&profile, "steps", "work"), 7);
        assert_eq!(
            [under(&profile, "wait", "waiter"), under(&profile, "alloc_space", "leak")],
            [0; 2]
        );
    }
}

#[test]
fn a_client_of_the_control_socket_records_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let sockets = folder.path().join("sockets");
    std::fs::DirBuilder::new().mode(0o700).create(&sockets).unwrap();
    let mut command = SHARED.command("./program");
    command.arg("listen").env("STACK_RECORDER_SOCKET_DIR", &sockets);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(printed.next().as_deref(), Some("listening"));

    let path = std::fs::read_dir(&sockets).unwrap().next().unwrap().unwrap().path();
    let socket = UnixStream::connect(&path).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut messages = BufReader::new(&socket).lines();
    let mut next = || serde_json::from_str::<Value>(&messages.next().unwrap().unwrap()).unwrap();
    let params = json!({"kinds": ["steps", "contention", "heap"]});
    writeln!(
        &socket,
        "{}",
        json!({"jsonrpc": "2.0", "id": 1, "method": "start", "params": params})
    )
    .unwrap();
    assert_eq!(next()["result"], json!({}));

    // The program works once, and then frees its listener, which sends the profile.
    child.stdin.take().unwrap().write_all(b"x").unwrap();
    let pprof = BASE64_STANDARD.decode(next()["params"]["pprof"].as_str().unwrap()).unwrap();
    assert!(child.wait().unwrap().success() && !path.exists());
    std::fs::write(folder.path().join("sent.pb.gz"), pprof).unwrap();
    let mut profile = Profile::read(folder.path().join("sent.pb.gz")).unwrap();
    profile.symbolize();
    assert_eq!(under(&profile, "steps", "work"), 7);
    assert_sees_all(&profile, &printed.next().unwrap());
}

#[test]
fn a_program_whose_main_calls_pthread_exit_ends_with_its_last_thread() {
    let (status, output, profile) = record(&SHARED, "pthread_exit", &[("STACK_RECORDER", "all")]);
    assert_eq!(status.code(), Some(0), "{output}");
    assert_eq!(under(&profile.unwrap(), "inuse_space", "leak"), 8 << 20);
}

#[test]
fn the_file_is_written_before_the_programs_exit_handlers_run() {
    for mode in ["teardown", "teardown-on-thread"] {
        let (status, output, _) = record(&SHARED, mode, &[("STACK_RECORDER", "heap")]);
        assert_eq!((status.code(), &*output), (Some(7), "written\n"), "{mode}");
    }
}
