use super::*;

fn example(name: &str, flags: &[&str]) -> Program {
    Program::new(&format!("examples/{name}"), &[&STRICT, flags].concat())
}

#[test]
#[ignore = "needs a C++ compiler"]
fn own_mutex_blames_the_audit() {
    let program = example("own_mutex.cpp", &["-O2"]);
    program.run();
    let profile = program.profile("own_mutex.pb.gz");
    assert_eq!(stacks(&profile, "delay")[0].0[0], "SpinMutex::unlock");
    let shares = (share(&profile, "delay", "audit"), share(&profile, "wait", "deposit"));
    assert!(shares.0 > 0.8 && shares.1 > 0.8, "{shares:?} in {profile}");
}

#[test]
fn own_timer_finds_the_wait() {
    let program = example("own_timer.c", &["-O2"]);
    program.run();
    let profile = program.profile("own_timer.pb.gz");
    let waiting = share(&profile, "elapsed", "wait_for_reply");
    assert!((0.6..0.92).contains(&waiting), "{waiting} in place of 0.8");
    assert_eq!(share(&profile, "elapsed", "on_tick"), 0.0);
}

#[test]
fn toy_runtime_fetches_typed_samples() {
    let program = example("toy_runtime.c", &["-O2"]);
    let output = program.run();
    for (name, expected, first) in [
        ("Float: ", 2000.0_f64, "16 bytes, from allocate called by script_sum"),
        ("String: ", 100.0, "64 bytes, from allocate called by script_report"),
    ] {
        let line = output.lines().find_map(|line| line.strip_prefix(name)).expect(&output);
        let count: f64 = line.split(' ').next().unwrap().parse().unwrap();
        assert!((count - expected).abs() < 6.0 * expected.sqrt() && line.contains(first), "{line}");
    }
    let objects = program.profile("toy_runtime.pb.gz").total("alloc_objects").unwrap();
    assert!((182_000..238_000).contains(&objects), "{objects} in place of 210,000");
}

#[test]
fn the_manuals_programs_run_and_their_names_are_the_headers() {
    let manual = include_str!("../../../docs/c.md");
    let programs = manual.split("```c\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let [from_env, own_kind] = Vec::from_iter(programs)[..] else {
        panic!("each program needs its check here")
    };
    let program = Program::of_text(from_env, &STRICT);
    run(program.command("./program").env("STACK_RECORDER", "contention,heap"));
    let live = &stacks(&program.profile("program.pb.gz"), "inuse_space")[0];
    assert_eq!((live.0[0].as_str(), live.1), ("main", 8 << 20));

    let program = Program::of_text(own_kind, &STRICT);
    program.run();
    let written = &stacks(&program.profile("app.pb.gz"), "written")[0];
    assert_eq!((written.0[0].as_str(), written.1), ("save", 4096));

    let words = manual.split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.to_lowercase().starts_with("stackrec_")) {
        assert!(HEADER.contains(name), "{name} is not in the header");
    }
}

#[test]
#[ignore = "needs pkg-config"]
fn pkg_config_gives_all_that_a_build_needs() {
    let ask = |questions: &[&str]| {
        let mut command = Command::new("pkg-config");
        run(command
            .env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))
            .args(questions)
            .arg("stack_recorder"))
    };
    assert_eq!(ask(&["--modversion"]).trim(), env!("CARGO_PKG_VERSION"));
    let shared = ask(&["--cflags", "--libs"]);
    let archive = ask(&["--cflags", "--libs", "--static"])
        .replace("-lstack_recorder", "-l:libstack_recorder.a");
    let all_static = format!("-static {archive}");
    for flags in [shared, archive, all_static] {
        let program =
            Program::with_only("examples/toy_runtime.c", &Vec::from_iter(flags.split_whitespace()));
        assert!(program.run().contains("called by script_sum"));
    }
}

const ALL: [&str; 3] = ["own_mutex.cpp", "own_timer.c", "toy_runtime.c"];

#[test]
#[ignore = "needs a C++ compiler and AddressSanitizer"]
fn the_examples_are_clean_under_address_sanitizer() {
    for name in ALL {
        let output = example(name, &["-O1", "-fsanitize=address,undefined"]).run();
        assert!(output.contains("To see") && !output.contains("runtime error"), "{output}");
    }
}

#[test]
#[ignore = "needs a C++ compiler and valgrind"]
fn the_examples_are_clean_under_valgrind() {
    for name in ALL {
        let program = example(name, &["-O1"]);
        let leaks =
            ["--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite"];
        let output =
            run(program.command("valgrind").args(leaks).args(["--error-exitcode=9", "./program"]));
        assert!(
            output.contains("To see") && output.contains("ERROR SUMMARY: 0 errors"),
            "{output}"
        );
    }
}
