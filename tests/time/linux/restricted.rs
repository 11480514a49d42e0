//! Processes that have given up privileges, `/proc`, or their limits.

use std::process::Command;

use stack_recorder::ErrorKind::Unsupported;
use stack_recorder::{Cpu, Threads, Wall};

use super::*;
use crate::support::{isolated, run};
use crate::{inside, seconds};

/// Becomes an ordinary user, and says whether the process may look at itself.
fn drop_privileges(is_dumpable: bool) {
    const NOBODY: u32 = 65534;
    // SAFETY: these calls touch no memory.
    unsafe {
        if libc::geteuid() == 0 {
            assert_eq!((libc::setgid(NOBODY), libc::setuid(NOBODY)), (0, 0));
        }
        assert_eq!(libc::prctl(libc::PR_SET_DUMPABLE, libc::c_ulong::from(is_dumpable)), 0);
    }
}

/// Sets a soft limit, and gives the one before.
fn limit(resource: u32, soft: u64) -> u64 {
    let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limits are readable and writable.
    unsafe {
        libc::getrlimit(resource as _, &mut limits);
        assert_eq!(libc::setrlimit(resource as _, &libc::rlimit { rlim_cur: soft, ..limits }), 0);
    }
    limits.rlim_cur
}

fn has_warning(profile: &Profile, words: &str) -> bool {
    profile.warnings().iter().any(|warning| warning.contains(words))
}

#[test]
fn an_unprivileged_user_gets_the_same_results() {
    isolated(|| {
        drop_privileges(true);
        cpu::checked_against_rusage(Cpu::default(), || burn(ms(250)));
        let recorder = recorder_of(Wall::default()).register(Cpu::default()).symbolize(false);
        assert_eq!(side_effects::interrupted_calls(&recorder.start().unwrap(), ms(300)), 0);
        wall::check_waiters_socket_and_loop(Wall::default(), ms(2500));
    });
}

#[test]
fn after_setuid_start_names_the_cure_and_the_cure_works() {
    isolated(|| {
        drop_privileges(false);
        let message = start_error(Unsupported, Wall::default());
        assert!(
            ["Permission denied", "changed its user", "Wall::itimer()"]
                .iter()
                .all(|words| message.contains(words)),
            "{message}"
        );
        let dump = Threads::dump().unwrap();
        assert!(dump.contains("[/proc unreadable]") && dump.contains("PR_SET_DUMPABLE"), "{dump}");
        wall::check_waiters_socket_and_loop(Wall::itimer(), ms(2500));
    });
}

#[test]
fn setuid_in_mid_run_sends_the_time_to_a_frame_that_says_so() {
    isolated(|| {
        let recorder = recorder_of(Wall::default()).start().unwrap();
        drop_privileges(false);
        let began = Instant::now();
        thread::sleep(ms(500));
        let truth = began.elapsed().as_secs_f64();
        let profile =
            recorder.stop().unwrap().filter_by_thread(&Thread::current().id().to_string());
        assert_near(
            "unreadable",
            seconds(&inside(&profile, "[/proc unreadable]"), "wall"),
            truth,
            0.1,
        );
        assert!(has_warning(&profile, "PR_SET_DUMPABLE"), "{profile}");
    });
}

#[test]
fn low_limits_give_an_error_at_start_and_a_warning_later() {
    isolated(|| {
        let files = limit(libc::RLIMIT_NOFILE as _, 0);
        assert!(start_error(Unsupported, Wall::default()).contains("ulimit -n"));
        limit(libc::RLIMIT_NOFILE as _, files);

        let profile = cpu::checked_against_rusage(Cpu::default(), || {
            limit(libc::RLIMIT_SIGPENDING as _, 0);
            thread::spawn(|| burn(ms(300))).join().unwrap();
        });
        assert!(has_warning(&profile, "ulimit -i"), "{profile}");
        assert!(seconds(&inside(&profile, "[not sampled]"), "cpu") > 0.2, "{profile}");
        assert!(start_error(Unsupported, Cpu::default()).contains("ulimit -i"));
    });
}

#[test]
#[ignore = "needs root, for chroot"]
fn without_proc_or_any_other_file_itimer_and_cpu_still_find_every_thread() {
    isolated(|| {
        let empty = tempfile::tempdir().unwrap();
        let status = in_forked_child(|| {
            spawn_blocked("old", rest_for_ever);
            std::os::unix::fs::chroot(empty.path()).unwrap();
            assert!(start_error(Unsupported, Wall::default()).contains("start before chroot"));

            let recorder = recorder_of(Wall::itimer()).register(Cpu::default()).start().unwrap();
            spawn("new", || burn(ms(300))).0.join().unwrap();
            let profile = recorder.stop().unwrap();
            let old = seconds(&profile.filter_by_thread("old"), "wall");
            assert_elapsed("old", old, ms(300), &profile);
            assert_near("new", seconds(&profile.filter_by_thread("new"), "cpu"), 0.3, 0.03);
        });
        assert_eq!(status, 0);
    });
}

/// A thread that starts now, and one that has been waiting, must both have stacks.
fn check_waits_have_stacks(recorder: StackRecorder) -> Profile {
    #[inline(never)]
    fn nap() -> Duration {
        let began = Instant::now();
        thread::sleep(ms(400));
        began.elapsed()
    }
    let napped = spawn("new", nap).0.join().unwrap();
    let profile = recorder.stop().unwrap();
    for name in ["new", "old"] {
        let found = seconds(&with_stacks(&profile.filter_by_thread(name)), "wall");
        assert_elapsed(name, found, napped / 2, &profile);
    }
    profile
}

#[test]
#[ignore = "needs root, for chroot"]
fn waits_keep_their_stacks_after_chroot() {
    isolated(|| {
        let empty = tempfile::tempdir().unwrap();
        let status = in_forked_child(|| {
            spawn_blocked("old", rest_for_ever);
            let recorder = recorder_of(Wall::default()).symbolize(false).start().unwrap();
            std::os::unix::fs::chroot(empty.path()).unwrap();
            assert_eq!(check_waits_have_stacks(recorder).warnings(), [""; 0]);
        });
        assert_eq!(status, 0);
    });
}

#[test]
#[ignore = "needs root, for a PID namespace"]
fn waits_have_stacks_under_the_proc_of_an_outer_pid_namespace() {
    let in_namespace = || {
        assert_eq!(std::process::id(), 1);
        spawn("old", rest_for_ever);
        let profile = check_waits_have_stacks(recorder_of(Wall::default()).start().unwrap());
        assert!(seconds(&inside(&profile, "::nap"), "wall") > 0.25, "{profile}");
    };
    isolated(|| {
        let status = in_forked_child(|| {
            // SAFETY: this only decides where the next child goes.
            assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0);
            assert_eq!(in_forked_child(in_namespace), 0);
        });
        assert_eq!(status, 0);
    });
}

const CONFINED: &str = "STACK_RECORDER_TEST_CONFINED";

/// The arguments that make a copy of this program run the calling test.
fn this_test() -> [String; 4] {
    ["--exact", thread::current().name().unwrap(), "--nocapture", "--ignored"].map(String::from)
}

fn check_itimer_is_a_cure() {
    spawn("old", rest_for_ever);
    let recorder = recorder_of(Wall::itimer()).register(Cpu::default()).symbolize(false);
    check_waits_have_stacks(recorder.start().unwrap());
}

#[test]
#[ignore = "needs root and setcap"]
fn with_file_capabilities_start_names_them_and_both_cures_work() {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::CommandExt;

    if std::env::var_os(CONFINED).is_some() {
        let message = start_error(Unsupported, Wall::default());
        assert!(message.contains("has file capabilities: call prctl"), "{message}");
        check_itimer_is_a_cure();
        drop_privileges(true);
        check_waits_have_stacks(recorder_of(Wall::default()).symbolize(false).start().unwrap());
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let copy = folder.path().join("capable");
    run(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy));
    run(Command::new("setcap").arg("cap_net_bind_service=ep").arg(&copy));
    let output = run(Command::new(copy).args(this_test()).env(CONFINED, "1").uid(65534).gid(65534));
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
#[ignore = "needs root and gVisor's runsc"]
fn under_gvisor_start_names_it_and_the_cure_works() {
    if std::env::var_os(CONFINED).is_some() {
        let message = start_error(Unsupported, Wall::default());
        assert!(message.ends_with("as under gVisor: use Wall::itimer()"), "{message}");
        return check_itimer_is_a_cure();
    }
    let mut sandbox = Command::new("runsc");
    sandbox
        .args(["--network=none", "--ignore-cgroups", "do"])
        .arg(std::env::current_exe().unwrap());
    let output = run(sandbox.args(this_test()).env(CONFINED, "1"));
    assert!(output.contains("1 passed"), "{output}");
}
