//! Commands that the preload library cannot record, alone and as a shell's children.

use super::*;

/// `./target burn` must behave as it does without us, and be recorded once.
fn check_burn(site: &Site, options: &[&str], in_shell: bool, status: i32) -> (Profile, String) {
    let command: &[&str] =
        if in_shell { &["sh", "-c", "./target burn; exit $?"] } else { &["./target", "burn"] };
    let (code, printed) = site.run(&[&["stackrec", "record"], options, &["--"], command].concat());
    assert!(code == Some(status) && printed.starts_with("burnt\n"), "{code:?}: {printed}");
    let profile = site.profile();
    assert_near(seconds(&profile, "cpu", &["hot_loop", "main"]), 0.4, 0.2, &profile);
    (profile, printed)
}

#[test]
fn a_static_program_is_recorded_in_whichever_way_is_allowed() {
    let site = Site::new();
    site.compile("target", &["-static"]);
    for in_shell in [false, true] {
        let (_, printed) = check_burn(&site, &[], in_shell, 3);
        assert!(printed.contains(" from outside, with "), "{printed}");
    }
    let (profile, printed) = check_burn(&site, &["--kinds=all"], false, 3);
    assert!(
        printed.contains("heap and contention not recorded: ./target is statically"),
        "{printed}"
    );
    assert_eq!(profile.total("alloc_space"), None);
}

#[test]
fn the_command_keeps_its_limit_on_open_files() {
    let script = format!(
        "ulimit -Sn 77; exec {STACKREC} record --sampler ptrace -- sh -c 'ulimit -Sn; sleep 0.1'"
    );
    let (_, printed) = Site::new().run(&["sh", "-c", &script]);
    assert!(printed.starts_with("77\n"), "{printed}");
}

#[test]
#[ignore = "needs perf events"]
fn the_heap_comes_from_inside_and_time_from_outside_in_one_file() {
    let site = Site::new();
    let (profile, printed) = check_burn(site.compile("target", &[]), &["--kinds=all"], true, 3);
    assert!(printed.contains("with perf events"), "{printed}");
    assert_near(seconds(&profile, "inuse_space", &["main"]) * 1e9, (8 << 20) as f64, 0.1, &profile);
    let threads = site.folder.rows("stackrec.pb.gz -t wall --by label=thread_name").join("\n");
    assert!(!threads.contains("stackrec"), "{threads}");
}

#[test]
#[ignore = "needs root, to become another user, and GCC's sanitizers"]
fn static_and_sanitized_programs_are_recorded_with_and_without_perf_events() {
    let check = |site: Site| {
        for flag in ["-static", "-fsanitize=address", "-fsanitize=thread", "-fsanitize=leak"] {
            // The program leaks, for which a sanitizer has an exit code of its own.
            let status = site.compile("target", &[flag]).run(&["./target", "burn"]).0.unwrap();
            check_burn(&site, &[], false, status);
            if site.user.is_some() {
                let (_, printed) = check_burn(&site, &[], true, status);
                assert!(printed.contains("by a preloaded library"), "{printed}");
            }
        }
    };
    check(Site::new());
    check(Site::unprivileged());
}
