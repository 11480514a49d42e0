//! Signals that the program handles, and signals that it does not.

use super::*;

/// Runs `check` with the program's imports rebound, and without.
fn with_and_without_rebinding(scenario: &str, check: impl Fn(&Folder, &mut Command)) {
    for rebind in ["1", "0"] {
        let folder = Folder::new();
        check(&folder, folder.command(scenario).env("STACK_RECORDER_REBIND", rebind));
    }
}

#[test]
fn an_unhandled_signal_writes_the_file_and_then_kills() {
    for (number, name) in [(SIGTERM, "app.pb.gz"), (SIGINT, "app.pb.gz"), (SIGINT, "app.pftrace")] {
        let folder = Folder::new();
        let program = Waiting::start(folder.command("wait").env("STACK_RECORDER_OUTPUT", name));
        // `timeout` sends its signal twice.
        assert_eq!(program.signal(number).signal(number).status().signal(), Some(number));
        assert_eq!(folder.steps(name), 7);
    }
}

#[test]
fn the_signalled_thread_goes_no_further() {
    let folder = Folder::new();
    let (status, output) = run(&mut folder.command("raise"));
    assert_eq!((status.signal(), &*output), (Some(SIGTERM), ""));
    assert_eq!(folder.steps("app.pb.gz"), 7);
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let folder = Folder::new();
    let mut command = folder.command("raise");
    let ignore = || {
        // SAFETY: the call is safe after a fork.
        unsafe { libc::signal(SIGTERM, libc::SIG_IGN) };
        Ok(())
    };
    // SAFETY: `ignore` takes no lock and allocates nothing.
    assert_eq!(support::run(unsafe { command.pre_exec(ignore) }), "went on\n");
}

#[test]
fn a_program_that_takes_the_signal_itself_shuts_down_in_its_own_way() {
    for (scenario, steps) in [
        ("handler-before", 17),
        ("handler-after", 17),
        ("sigwait", 17),
        ("handler-outlives-guard", 7),
    ] {
        with_and_without_rebinding(scenario, |folder, command| {
            let status = Waiting::start(command).signal(SIGTERM).status();
            assert!(status.success(), "{scenario}: {status}");
            assert_eq!(folder.steps("app.pb.gz"), steps, "{scenario}");
        });
    }
}

/// `ctrlc::try_set_handler` and Python set their handlers only if they find the default action.
#[test]
fn the_program_finds_the_default_action_where_our_handler_is() {
    let folder = Folder::new();
    let status = Waiting::start(&mut folder.command("insist-on-default")).signal(SIGINT).status();
    assert!(status.success(), "{status}");
    assert_eq!(folder.steps("app.pb.gz"), 17);
}

#[test]
fn a_program_that_restores_the_default_action_and_raises_gets_its_file() {
    let folder = Folder::new();
    let status = Waiting::start(&mut folder.command("clean-up-and-raise")).signal(SIGTERM).status();
    assert_eq!(status.signal(), Some(SIGTERM));
    assert_eq!(folder.steps("app.pb.gz"), 17);
}

#[test]
fn a_signal_inside_the_allocator_costs_neither_the_file_nor_the_status() {
    let folder = Folder::new();
    assert_eq!(run(&mut folder.command("signal-in-allocator")).0.signal(), Some(SIGTERM));
    assert_eq!(folder.steps("app.pb.gz"), 7);
}

#[test]
fn an_allocator_that_stays_locked_does_not_keep_the_process_alive() {
    let folder = Folder::new();
    let status = Waiting::start(&mut folder.command("wait-in-allocator")).signal(SIGTERM).status();
    assert_eq!(status.signal(), Some(SIGTERM));
}

#[test]
fn a_second_ctrl_c_ends_the_wait_for_names() {
    let folder = Folder::new();
    // The time limit for this format is longer than the test's patience below.
    let mut command = folder.command("wait-with-slow-names");
    std::os::unix::fs::symlink("app.folded", folder.path("app.pb.gz")).unwrap();
    let program = Waiting::start(command.env("STACK_RECORDER_OUTPUT", "app.folded")).signal(SIGINT);
    wait_until(|| folder.path("app.folded").metadata().unwrap().len() > 0);
    std::thread::sleep(Duration::from_millis(300));
    let began = Instant::now();
    assert_eq!(program.signal(SIGINT).status().signal(), Some(SIGINT));
    assert!(began.elapsed() < Duration::from_secs(20), "{:?}", began.elapsed());
    assert!(std::fs::read_to_string(folder.path("app.folded")).unwrap().ends_with(" 7\n"));
}

#[test]
#[ignore = "needs the privilege to make a PID namespace"]
fn process_1_writes_its_file_and_lives_on_as_it_would_have() {
    let folder = Folder::new();
    let mut command = folder.command_for(Path::new("unshare"), "--pid");
    command.args(["--fork", "--mount-proc", "--kill-child"]).arg(&*UNWINDING).arg("wait");
    let mut unshare = Waiting::start(&mut command);
    let children = format!("/proc/{0}/task/{0}/children", unshare.0.id());
    let program = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    // SAFETY: the process is our child's child, which that has not waited for.
    unsafe { libc::kill(program, SIGTERM) };
    let read = || Profile::read(folder.path("app.pb.gz"));
    wait_until(|| read().is_ok_and(|it| it.warnings().is_empty() && it.total("steps") == Some(7)));
    assert_eq!(unshare.0.try_wait().unwrap(), None);
}

#[test]
fn with_a_second_engine_both_files_are_written_and_the_signal_ends_the_process() {
    let folder = Folder::new();
    let mut command = folder.command("wait-with-plugin");
    let waiting = Waiting::start(command.arg(support::example("libplugin.so")));
    assert_eq!(waiting.signal(SIGTERM).status().signal(), Some(SIGTERM));
    let steps = Vec::from_iter(folder.names().iter().map(|it| folder.profile(it).total("steps")));
    assert_eq!(steps, [Some(7), Some(1)]);
}
