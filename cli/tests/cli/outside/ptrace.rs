//! With the permission to trace alone.

use super::*;

const HOW: &str = "with ptrace";

#[test]
fn five_waiters_a_socket_and_a_loop_give_25_5_and_5_seconds() {
    check_waiters_socket_and_loop(&Site::new(), "ptrace", HOW);
}

#[test]
fn brief_threads_and_a_new_child_add_up_to_the_kernels_clocks() {
    check_family(&Site::new(), by_pid("ptrace"), HOW);
}

#[test]
#[ignore = "needs root, to become another user"]
fn an_ordinary_user_gets_ptrace_and_the_names_of_replaced_files() {
    check_replaced_files(&Site::unprivileged(), "auto", HOW);
}

#[test]
#[ignore = "needs root, to become another user"]
fn without_any_permission_one_message_names_each_cure() {
    let (ours, theirs) = (Site::new(), Site::unprivileged());
    let target = ours.compile("target", &[]).start(&["./target", "family"]);
    let (code, message) = theirs.run(&["stackrec", "record", "--pid", &target.id]);
    assert_eq!((code, message.lines().count()), (Some(1), 1), "{message}");
    for cure in
        ["as root", "perf_event_paranoid", "CAP_SYS_PTRACE", "ptrace_scope", "control::listen"]
    {
        assert!(message.contains(cure), "{message}");
    }
    let (code, message) = theirs.run(&["stackrec", "threads", &target.id]);
    assert!(code == Some(1) && message.contains("ptrace_scope"), "{message}");
}

#[test]
fn no_call_fails_and_no_signal_is_lost() {
    let site = Site::new();
    let (profile, printed) = site
        .compile("target", &[])
        .record(&["--sampler=ptrace", "-i", "100us"], &["./target", "sensitive"]);
    assert!(printed.contains("\n0 calls failed, 0 signals lost\n"), "{printed}");
    assert!(seconds(&profile, "cpu", &["hot_loop"]) > 0.0, "{profile}");
}

#[test]
fn killing_stackrec_leaves_no_process_stopped() {
    let site = Site::new();
    let target = site.compile("target", &[]).start(&["./target", "waiters"]);
    let mut caught = 0;
    while caught < 3 {
        let stackrec = site.attach(&["--pid", &target.id, "--sampler=ptrace", "-i", "100us"], HOW);
        // It is frozen at random moments, until that is in the middle of a sample.
        caught += (0..1000)
            .any(|_| {
                stackrec.signal(libc::SIGCONT);
                std::thread::sleep(Duration::from_micros(700));
                stackrec.signal(libc::SIGSTOP);
                std::thread::sleep(Duration::from_millis(2));
                target.state().0 == "t"
            })
            .then_some(1)
            .expect("the target was never seen stopped");
        drop(stackrec);
        assert_eq!(target.state(), ("R".into(), "0".into()));
    }
}

#[test]
fn threads_shows_a_hung_process_and_leaves_a_stopped_one_stopped() {
    let site = Site::new();
    let target = site.compile("target", &["-static"]).start(&["./target", "waiters"]);
    for is_stopped in [false, true] {
        let (code, text) = site.run(&["stackrec", "threads", &target.id]);
        assert!(code == Some(0) && text.contains("7 threads\n"), "{text}");
        let group = |heading| text.split("\n\n").find(|it| it.starts_with(heading)).expect(&text);
        for (heading, function) in [
            ("5 threads: waiter", "wait_for_lock"),
            ("1 thread: reader", "read_silent_socket"),
            ("1 thread: target", "hot_loop"),
        ] {
            assert!(group(heading).contains(&format!("    {function}\n")), "{text}");
        }
        assert!(
            group("5 threads").contains("  blocked in futex\n") && !text.contains("[truncated]"),
            "{text}"
        );
        assert_eq!(target.state().0, if is_stopped { "T" } else { "R" });
        target.signal(libc::SIGSTOP);
        crate::launch::shell::wait_until(|| target.state().0 == "T");
    }
}

#[test]
fn a_table_that_is_only_among_the_debug_information_is_used() {
    let site = Site::new();
    site.compile(
        "target",
        &[
            "-fno-asynchronous-unwind-tables",
            "-fomit-frame-pointer",
            "-gz",
            "-ffunction-sections",
            "-Wl,--gc-sections",
        ],
    );
    let (profile, _) = site.record(&["--sampler=ptrace"], &["./target", "kernel"]);
    let through_signal = ["hot_loop", "in_handler", "raise_signal", "main", "_start"];
    assert_near(seconds(&profile, "cpu", &through_signal), 0.2, 0.25, &profile);
}

#[test]
fn ctrl_z_suspends_stackrec_only_between_samples() {
    let site = Site::new();
    let target = site.compile("target", &[]).start(&["./target", "waiters"]);
    let stackrec = site.attach(&["--pid", &target.id, "--sampler=ptrace", "-i", "100us"], HOW);
    for _ in 0..100 {
        stackrec.signal(libc::SIGTSTP);
        crate::launch::shell::wait_until(|| stackrec.state().0 == "T");
        assert_eq!(target.state(), ("R".into(), "0".into()));
        stackrec.signal(libc::SIGCONT);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_daemon_of_the_command_is_followed_and_no_earlier_child_is_counted() {
    let site = Site::new();
    let command = "sh -c '(setsid -f ./target burn) | cat'";
    let script = format!("./target burn; exec {STACKREC} record --sampler ptrace -- {command}");
    let (code, printed) = site.compile("target", &[]).run(&["sh", "-c", &script]);
    assert_eq!(code, Some(0), "{printed}");
    let profile = site.profile();
    assert_near(seconds(&profile, "cpu", &["hot_loop"]), 0.4, 0.25, &profile);
    assert!(seconds(&profile, "cpu", &["[ended threads]"]) < 0.1, "{profile}");
}

#[test]
fn short_bursts_keep_their_time_when_we_share_their_processor() {
    let site = Site::new();
    let mut command = site.compile("target", &[]).command(&[
        "stackrec",
        "record",
        "--sampler=ptrace",
        "./target",
        "bursts",
    ]);
    let pin = || {
        // SAFETY: all zeros are an empty set, which the calls are given with its size.
        unsafe {
            let mut here: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut here);
            libc::sched_setaffinity(0, size_of_val(&here), &here);
        }
        Ok(())
    };
    // SAFETY: `pin` makes only system calls.
    let printed = support::run(unsafe { command.pre_exec(pin) });
    let (cpu, profile) = (measured(&printed)[0], site.profile());
    let running = profile.filter_by_label(Label::text("state", "running"));
    assert!(seconds(&running, "wall", &[]) > 0.9 * cpu, "{cpu:.3} s\n{profile}");
}
