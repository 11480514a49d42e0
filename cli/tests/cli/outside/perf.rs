//! With perf events.

use std::path::PathBuf;

use super::*;

const HOW: &str = "with perf events";
const PERF: &str = "--sampler=perf";

#[test]
#[ignore = "needs perf events"]
fn five_waiters_a_socket_and_a_loop_give_25_5_and_5_seconds() {
    check_waiters_socket_and_loop(&Site::new(), "auto", HOW);
}

#[test]
#[ignore = "needs perf events"]
fn brief_threads_and_a_new_child_add_up_to_the_kernels_clocks() {
    check_family(&Site::new(), by_pid("perf"), HOW);
}

#[test]
#[ignore = "needs perf events"]
fn replaced_files_keep_their_names() {
    check_replaced_files(&Site::new(), "perf", HOW);
}

/// A cgroup that holds only what a test puts there.
struct Cgroup(PathBuf);

impl Drop for Cgroup {
    fn drop(&mut self) {
        crate::launch::shell::wait_until(|| fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
#[ignore = "needs root, and cgroups of version 2"]
fn a_cgroup_is_recorded_and_nothing_beside_it() {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(PathBuf::from);
    let mount = mounts.iter().find(|mount| mount.join("cgroup.controllers").exists()).unwrap();
    let name = format!("stackrec-test-{}", std::process::id());
    fs::create_dir(mount.join(&name)).unwrap();
    let (cgroup, site) = (Cgroup(mount.join(&name)), Site::new());
    let _beside = site.compile("beside", &[]).start(&["./beside", "waiters"]);
    let enter = |target: &Running| {
        fs::write(cgroup.0.join("cgroup.procs"), &target.id).unwrap();
        vec!["--system".into(), format!("--cgroup={name}")]
    };
    check_family(&site, enter, HOW);
}

#[test]
#[ignore = "needs root, and unshare"]
fn a_process_in_a_container_gets_its_names() {
    let site = Site::new();
    site.compile("target", &["-static", "-Wl,--build-id=none"]);
    // The same path leads to another program outside.
    fs::create_dir(site.folder.path("app")).unwrap();
    site.compile("app/server", &["-static", "-Wl,--build-id=none", "-Dhot_loop=impostor"]);
    let script = "mount -t tmpfs none app && cp target app/server && exec app/server waiters";
    let container =
        site.start(&["unshare", "--mount", "--pid", "--kill-child", "sh", "-c", script]);
    site.attach(&["--pid", &container.id, "--time-limit", "500ms"], HOW).finish();
    let profile = site.profile().filter_by_label(Label::text("process_name", "server"));
    let named = seconds(&profile, "cpu", &["hot_loop", "main"]);
    assert_near(named, seconds(&profile, "cpu", &[]), 0.05, &profile);
}

#[test]
#[ignore = "needs perf events"]
fn the_kernels_frames_are_on_top_of_the_users() {
    let site = Site::new();
    let (profile, _) = site.compile("target", &[]).record(&[PERF], &["./target", "kernel"]);
    let is_in_kernel = |sample: &Sample<'_>| {
        let leaf = sample.locations().next().and_then(|leaf| leaf.mapping());
        leaf.is_some_and(|it| it.path == "[kernel.kallsyms]")
            && ["vfs_read", "in_kernel", "main"].iter().all(|name| has(sample, name))
    };
    assert_near(seconds_where(&profile, "cpu", is_in_kernel), 0.3, 0.2, &profile);
    assert_near(
        seconds(&profile, "cpu", &["in_handler", "raise_signal", "_start"]),
        0.2,
        0.2,
        &profile,
    );
}

#[test]
#[ignore = "needs perf events"]
fn frequent_short_waits_and_rare_long_ones_each_get_their_time() {
    let site = Site::new();
    let (profile, printed) =
        site.compile("target", &[]).record(&[PERF], &["./target", "two-waits"]);
    let [short, long, cpu] = measured(&printed)[..] else { panic!("{printed}") };
    // On a busy machine the short ones last as long as the others now and then.
    assert_near(seconds(&profile, "wall", &["short_wait"]), short, 0.3, &profile);
    assert_near(seconds(&profile, "wall", &["long_wait"]), long, 0.3, &profile);
    assert_near(seconds(&profile, "wall", &[]), short + long, 0.05, &profile);
    assert_near(seconds(&profile, "cpu", &[]), cpu, 0.1, &profile);
}

#[test]
#[ignore = "needs perf events"]
fn a_deep_stack_is_whole_if_its_outer_frames_are_known_and_otherwise_truncated() {
    let site = Site::new();
    let (profile, _) = site.compile("target", &[]).record(&[PERF], &["./target", "deep"]);
    let cpu = |functions: &[&str]| seconds(&profile, "cpu", functions);
    assert!(cpu(&["steady_caller", "recurse", "_start"]) > 0.35, "{profile}");
    let wrong = cpu(&["loop_caller", "in_kernel"]) + cpu(&["kernel_caller", "hot_loop"]);
    assert!(wrong < 0.06 && cpu(&["recurse_into", "[truncated]"]) > 0.4, "{wrong}\n{profile}");
}

#[test]
#[ignore = "needs perf events"]
fn lost_events_are_counted_and_the_totals_still_match_the_kernels_clocks() {
    let site = Site::new();
    let mut target = site.compile("target", &[]).start(&["./target", "ping-pong"]);
    let stackrec = site.attach(&["--pid", &target.id], HOW);
    stackrec.signal(libc::SIGSTOP);
    target.go_on();
    let truth = measured(&target.line())[0];
    stackrec.signal(libc::SIGCONT);
    std::thread::sleep(Duration::from_millis(500));
    stackrec.signal(libc::SIGINT);
    let messages = stackrec.finish();
    let profile = site.profile().filter_by_thread(&target.id);
    assert!(messages.contains("the kernel dropped"), "{messages}");
    assert_near(seconds(&profile, "cpu", &[]), truth, 0.05, &profile);
    assert!(seconds(&profile, "cpu", &["[lost]"]) > 0.3, "{profile}");
}

#[test]
#[ignore = "needs perf events"]
fn markers_come_from_files_generated_code_and_switches() {
    let site = Site::new();
    let options = ["--jit-markers", "--cswitch-markers", "--unlink-aux-files", "-o", "a.pftrace"];
    let words = [&["stackrec", "record"], &options[..], &["./target", "markers"]].concat();
    let (code, printed) = site.compile("target", &[]).run(&words);
    assert_eq!(code, Some(0), "{printed}");
    let profile = stack_recorder::format::Reader::new()
        .raw_samples(true)
        .read(site.folder.path("a.pftrace"))
        .unwrap();
    let longest = |name: &str| {
        let is_named = |it: &stack_recorder::profile::RawSample<'_>| {
            it.label("marker").is_some_and(|it| it.to_string() == name)
        };
        profile
            .raw_samples()
            .filter(is_named)
            .map(|it| it.duration().as_secs_f64())
            .reduce(f64::max)
    };
    let [nap, id] = measured(&printed)[..] else { panic!("{printed}") };
    assert_near(longest("the nap").unwrap(), nap, 1e-6, &profile);
    assert_near(longest("blocked").unwrap(), nap, 0.2, &profile);
    assert_near(seconds(&profile, "wall", &["usleep"]), nap, 0.2, &profile);
    assert_eq!(longest("JIT: generated"), Some(0.0));
    let id = (id * 1e9).round();
    assert!(!fs::exists(format!("/tmp/perf-{id}.map")).unwrap());
    assert!(!site.folder.path(&format!("marker-{id}.txt")).exists());
}
