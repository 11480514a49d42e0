//! Options, input, signals, and commands that cannot be recorded.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};

use super::*;

/// Records a script that first prints its process's ID, and gives that.
fn start(folder: &Folder, options: &[&str], script: &str) -> (Child, String) {
    let script = format!("echo $$; {script}");
    let words = [&[STACKREC, "record", INSIDE], options, &["--", "sh", "-c", &script]].concat();
    let mut command = folder.command(&words);
    let mut stackrec = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let id = BufReader::new(stackrec.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    (stackrec, id)
}

pub fn wait_until(mut is_done: impl FnMut() -> bool) {
    let pause = || std::thread::sleep(Duration::from_millis(10));
    assert!((0..6000).any(|_| is_done() || (pause(), false).1), "a minute has passed");
}

pub(super) fn status_of(stackrec: &mut Child) -> ExitStatus {
    wait_until(|| stackrec.try_wait().unwrap().is_some());
    stackrec.wait().unwrap()
}

#[test]
fn input_output_errors_and_status_pass_through() {
    let folder = folder();
    let script = r#"echo "$0 $A" >&2; tr a-z A-Z; exit 42"#;
    let pipeline = r#"echo hello | "$0" record --env A=b=c sh -c "$1" --kinds"#;
    let outcome = folder.outcome(&["sh", "-c", pipeline, STACKREC, script]);
    assert_eq!((outcome.status.code(), &*outcome.out), (Some(42), "HELLO\n"));
    assert!(folder.read("errors").starts_with("--kinds b=c\n\nTop functions"));
    let profile = folder.profile();
    assert_eq!(Vec::from_iter(profile.sample_types().iter().map(|of| of.name())), ["wall", "cpu"]);
    assert!(label_values(&profile, "process_name").contains("tr"));
}

#[test]
fn ignored_signals_stay_ignored_and_no_others_are() {
    let folder = folder();
    for prelude in ["", "trap '' PIPE HUP;"] {
        let [plain, recorded] = ["", r#""$0" record"#].map(|ours| {
            let show = format!("{prelude} exec {ours} grep -E '^Sig(Ign|Blk)' /proc/self/status");
            let masks = folder.outcome(&["sh", "-c", &show, STACKREC]).out;
            // Above these, the C library has signals of its own for threads.
            Vec::from_iter(
                masks.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap() << 33),
            )
        });
        assert_eq!((recorded.len(), recorded), (2, plain));
    }
}

#[test]
fn a_signal_is_forwarded_and_stackrec_dies_of_the_same_signal_as_the_command() {
    let folder = folder();
    let (mut stackrec, _) = start(&folder, &["--iterations", "3"], "read line");
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(stackrec.id() as i32, libc::SIGTERM) }, 0);
    assert_eq!(status_of(&mut stackrec).signal(), Some(libc::SIGTERM));
    assert!(folder.read("errors").contains("saved wall"), "{}", folder.read("errors"));
}

#[test]
fn at_the_time_limit_the_profile_is_saved_and_the_command_goes_on() {
    let folder = folder();
    let (mut stackrec, id) = start(&folder, &["--time-limit", "1s"], "read line; env true; exit 7");
    wait_until(|| folder.path("stackrec.pb.gz").exists());
    let profile = folder.profile();
    assert!((0.5..5.0).contains(&profile.duration().as_secs_f64()), "{profile}");
    assert!(!profile.warnings().concat().contains("last flush"), "{profile}");

    let attach = ["record", "--pid", &id, "--time-limit", "200ms", "-o", "attached.pb.gz"];
    folder.ok(&attach.join(" "));
    assert!(Profile::read(folder.path("attached.pb.gz")).unwrap().total("wall") > Some(0));

    drop(stackrec.stdin.take());
    assert_eq!(status_of(&mut stackrec).code(), Some(7));
    assert!(folder.read("errors").ends_with("stackrec.pb.gz`\n"), "{}", folder.read("errors"));
}

#[test]
fn a_process_that_outlives_the_command_ends_its_trace_and_can_still_exec() {
    let folder = folder();
    let script =
        "exec 3<&0; mkfifo up; (echo >up; read line <&3; env echo later >said 2>&1) & cat up";
    let (mut stackrec, _) = start(&folder, &[], script);
    let input = stackrec.stdin.take();
    assert!(status_of(&mut stackrec).success());
    let errors = folder.read("errors");
    assert!(errors.contains("left 1 of its processes running"), "{errors}");
    assert!(!errors.contains("last flush"), "{errors}");
    drop(input);
    wait_until(|| fs::read(folder.path("said")).is_ok_and(|said| !said.is_empty()));
    assert_eq!(folder.read("said"), "later\n");
}

#[test]
fn iterations_add_up_until_one_fails() {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    let options = ["--kinds", "heap", "--iterations", "3"];
    for (life, code, runs) in [("plain", 0, 3), ("_exit", 5, 1)] {
        assert_eq!(folder.record(&options, &["./lives", life]).status.code(), Some(code));
        assert_eq!(under(&folder.profile(), "alloc_space", "before"), runs * MEBIBYTE);
    }
}

#[test]
fn a_trace_has_names_and_the_interval_that_was_asked_for() {
    let folder = folder();
    folder.compile("lives.c", "lives", &[]);
    let [fine, coarse] = ["1ms", "10s"].map(|interval| {
        let options = ["--kinds", "cpu", "--interval", interval, "-o", "spin.pftrace"];
        assert!(folder.record(&options, &["./lives", "default signals"]).status.success());
        assert!(folder.read("errors").starts_with("\nTop functions"));
        Profile::read(folder.path("spin.pftrace")).unwrap()
    });
    assert!(under(&fine, "cpu", "spin") > 100_000_000, "{fine}");
    // A thread's timer fires once at its start, whatever the interval.
    let stacks = [fine, coarse].map(|profile| profile.samples().filter(has_stack).count());
    assert!(stacks[0] > 1 && stacks[1] <= 1, "{stacks:?}");
}

#[test]
fn arguments_are_in_no_output_unless_they_are_asked_for() {
    const SECRET: &str = "open-sesame";
    let folder = folder();
    // The script shows whether the traces in the temporary folder have them.
    let script = r#"sleep 0.2; cat "${STACKREC_RECORD##*:}"/*.pftrace >temporary"#;
    let has_secret = |name: &str| {
        let mut bytes = fs::read(folder.path(name)).unwrap();
        if name.ends_with(".gz") {
            let packed = std::mem::take(&mut bytes);
            flate2::read::GzDecoder::new(&*packed).read_to_end(&mut bytes).unwrap();
        }
        String::from_utf8_lossy(&bytes).contains(SECRET)
    };
    let record = |options: &[&str]| folder.record(options, &["sh", "-c", script, "sh", SECRET]);
    for output in ["a.pftrace", "a.pb.gz", "a.json.gz", "a.html"] {
        assert!(record(&["-o", output]).status.success());
        assert_eq!([output, "temporary", "errors"].map(has_secret), [false; 3], "{output}");
    }
    assert!(record(&["--include-args", "-o", "a.pftrace"]).status.success());
    assert_eq!(["a.pftrace", "temporary"].map(has_secret), [true; 2]);

    let (mut stackrec, id) = start(&folder, &[], &format!("read line # {SECRET}"));
    for (option, expected) in [("", false), ("--include-args ", true)] {
        folder.ok(&format!("record --pid {id} --time-limit 200ms {option}-o b.pftrace"));
        assert_eq!(has_secret("b.pftrace"), expected);
    }
    drop(stackrec.stdin.take());
    status_of(&mut stackrec);
}

#[test]
fn a_command_that_cannot_be_recorded_gets_a_message_and_no_profile() {
    let folder = folder();
    folder.write("empty.c", "void _start(void) { __builtin_trap(); }");
    support::run(
        Command::new("cc")
            .args(["-static", "-nostdlib", "-o", "static", "empty.c"])
            .current_dir(&folder.0),
    );
    for (name, text) in [("script", "#!./static -x\n"), ("orphan", "#!/missing\n")] {
        folder.write(name, text);
        fs::set_permissions(folder.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    let mut cases = vec![
        ("--sampler inside -- ./static", 1, "./static is statically linked"),
        ("--kinds heap -- ./script", 1, "./script is run by ./static, which is statically linked"),
        ("-- ./orphan", 127, "its interpreter is not found"),
        ("-- ./missing", 127, "cannot run ./missing: it is not found"),
        ("-- static", 127, "static is not found in PATH: write ./static"),
        ("-- ./empty.c", 126, "not a program that you may execute"),
        ("--kinds wall,disk -- true", 2, "no kind \"disk\""),
        ("-o - -- true", 2, "standard output is the command's"),
    ];
    // Only root can make a file that is another user's.
    fs::copy(folder.path("static"), folder.path("setuid")).unwrap();
    if std::os::unix::fs::chown(folder.path("setuid"), Some(65534), None).is_ok() {
        fs::set_permissions(folder.path("setuid"), Permissions::from_mode(0o4755)).unwrap();
        cases.push((
            "-- ./setuid",
            1,
            "./setuid is setuid, so it cannot be recorded: record a copy",
        ));
    }
    for (arguments, code, expected) in cases {
        let message = folder.fails(code, &format!("record {arguments}"));
        assert!(message.contains(expected), "{message}");
        assert!(!folder.path("stackrec.pb.gz").exists());
    }
}

#[test]
fn the_library_is_where_only_this_user_can_write_and_is_repaired_if_damaged() {
    let folder = folder();
    let library = || folder.record(&[], &["printenv", "LD_PRELOAD"]).out.trim_end().to_owned();
    let path = library();
    let (file, home) = (Path::new(&path), Path::new(&path).parent().unwrap());
    let mode = |path: &Path| path.metadata().unwrap().mode() & 0o7777;
    assert!(home.starts_with(&folder.0));
    assert_eq!((mode(file), mode(home), home.read_dir().unwrap().count()), (0o444, 0o711, 1));

    fs::remove_file(file).unwrap();
    fs::write(file, "damaged").unwrap();
    assert_eq!(library(), path);
    assert!(folder.profile().total("wall") > Some(0));

    for open_to_all in [home, folder.0.path()] {
        let before = mode(open_to_all);
        fs::set_permissions(open_to_all, Permissions::from_mode(0o777)).unwrap();
        assert!(!Path::new(&library()).starts_with(&folder.0));
        assert!(folder.profile().total("wall") > Some(0));
        fs::set_permissions(open_to_all, Permissions::from_mode(before)).unwrap();
    }
}
