use super::*;

const TOUR: &str = "tests/capi/programs/tour.c";

fn check_tour(program: &Program) {
    program.run();
    for profile in ["tour.pb.gz", "tour.pftrace"].map(|name| program.profile(name)) {
        for (sample_type, leaf, values) in [
            ("written", &["in_record"][..], 4100..4101),
            ("rows", &["SELECT 1", "in_event"], 7..8),
            ("open", &["in_hold"], 1..2),
            ("syncs", &["in_timer"], 1..2),
            ("syncing", &["in_timer"], 20_000_000..i64::MAX),
            ("alloc_space", &["in_allocator"], 96..97),
            ("inuse_space", &["in_allocator"], 48..49),
            ("wait", &["in_waiter"], 20_000_000..i64::MAX),
            ("delay", &["in_holder"], 19_000_000..i64::MAX),
            // A thousand samples, so six standard errors.
            ("read", &[], 81_000..119_000),
        ] {
            let total = profile.total(sample_type).unwrap();
            assert!(values.contains(&total), "{sample_type} is {total}, outside {values:?}");
            for (stack, _) in stacks(&profile, sample_type) {
                assert_eq!(stack[..=leaf.len()], [leaf, &["main"]].concat(), "{sample_type}");
                assert_eq!(stack.last().unwrap(), "_start");
            }
        }
        assert!(profile.total("wall") >= Some(20_000_000) && profile.total("cpu") > Some(0));
        assert_eq!(profile.total("threads"), Some(1));
        assert!(profile.samples().any(|sample| sample.label("id") == Some("A-17".into())));
        for (key, value, sample_type, total) in [
            ("tenant", "acme", "written", 4096),
            ("shard", "7", "written", 4096),
            ("operation", "save", "written", 4),
            ("operation", "save", "operations", 1),
            ("table", "users", "rows", 7),
            ("type", "Node", "inuse_space", 48),
            ("type", "unknown", "alloc_space", 48),
            ("lock", "door", "waits", 1),
        ] {
            let labelled =
                profile.filter(|it| it.label(key).is_some_and(|it| it.to_string() == value));
            assert_eq!(labelled.total(sample_type), Some(total), "{key}={value}");
        }
    }
}

#[test]
fn every_call_gives_its_values_with_the_c_caller_as_the_leaf() {
    check_tour(&Program::new(TOUR, &["-O2"]));
}

#[test]
fn the_static_library_does_the_same_unoptimized() {
    let include = format!("-I{}/include", PREFIX.display());
    let archive = format!("{}/lib/libstack_recorder.a", PREFIX.display());
    check_tour(&Program::with_only(
        TOUR,
        &[&include, &archive, "-lpthread", "-ldl", "-lrt", "-lm"],
    ));
}

#[test]
fn mistakes_are_errors_and_a_forked_child_has_its_own_profile() {
    Program::new("tests/capi/programs/mistakes.c", &[]).run();
}

#[test]
fn a_plugin_that_declared_a_kind_can_be_closed() {
    let source = "tests/capi/programs/plugin.c";
    let plugin = Program::new(source, &["-DPLUGIN", "-shared", "-fPIC"]);
    run(Program::new(source, &["-ldl"]).command("./program").arg(plugin.0.path().join("program")));
}

#[test]
fn a_trace_is_whole_after_its_plugin_is_closed_and_main_returns() {
    let source = "tests/capi/programs/never_stops.c";
    let include = format!("-I{}/include", PREFIX.display());
    let archive = format!("{}/lib/libstack_recorder.a", PREFIX.display());
    let flags = ["-DPLUGIN", "-shared", "-fPIC", &include, &archive, "-lpthread", "-ldl", "-lm"];
    let plugin = Program::with_only(source, &flags);
    let host = Program::with_only(source, &["-pthread", "-ldl"]);
    for more in [&[][..], &["with arguments"]] {
        let mut command = host.command("./program");
        command.arg(plugin.0.path().join("program")).args(more);
        let (status, output) =
            support::run_within(&mut command, std::time::Duration::from_secs(60));
        assert_eq!(status.code(), Some(7), "{output}");
        assert_eq!(host.profile("app.pftrace").total("alloc_space"), Some(48));
        let trace = std::fs::read(host.0.path().join("app.pftrace")).unwrap();
        assert_eq!(String::from_utf8_lossy(&trace).contains("with arguments"), !more.is_empty());
    }
}

#[test]
fn a_plugin_can_record_in_its_constructor() {
    let source = "tests/capi/programs/in_constructor.c";
    let plugin = Program::new(source, &["-DPLUGIN", "-shared", "-fPIC"]);
    let host = Program::with_only(source, &["-ldl"]);
    support::run(host.command("./program").arg(plugin.0.path().join("program")));
}

#[test]
fn a_cancellation_waits_until_the_call_is_over() {
    Program::new("tests/capi/programs/cancelled.c", &[]).run();
}

#[test]
fn stop_waits_for_a_slow_interpreter() {
    Program::new("tests/capi/programs/slow_interpreter.c", &[]).run();
}

#[test]
fn a_panic_becomes_a_status() {
    let status = status::guarded(|| panic!("a planted bug"));
    assert!(matches!(status, status::Status::ErrorInternal), "{status:?}");
    unsafe extern "C" {
        safe fn stackrec_last_error() -> *const std::ffi::c_char;
    }
    // SAFETY: it is a string, which lasts until this thread's next error.
    let message = unsafe { std::ffi::CStr::from_ptr(stackrec_last_error()) };
    assert_eq!(message, c"stack-recorder has a bug: a planted bug");
}

#[test]
fn a_first_record_in_a_handler_after_dlopen_allocates_nothing() {
    let include = format!("-I{CAPI}/include");
    let program =
        Program::with_only("tests/capi/programs/loads_late.c", &[&include, "-pthread", "-ldl"]);
    std::fs::write(program.0.path().join("tls.c"), "__thread char room[4096];").unwrap();
    run(program.command("cc").args(["-shared", "-fPIC", "tls.c", "-o", "tls.so"]));
    let copies = (0..40).map(|number| {
        let copy = program.0.path().join(format!("tls{number}.so"));
        std::fs::copy(program.0.path().join("tls.so"), &copy).map(|_| copy).unwrap()
    });
    let output = run(program.command("./program").arg("libstack_recorder.so.0").args(copies));
    assert_eq!(output, "0 allocations\n");

    let profile = program.profile("late.pb.gz");
    // The profile also has what the C library allocated outside the handler.
    let reported = profile.filter(|sample| sample.label("type").is_some());
    assert_eq!((profile.total("signals"), reported.total("alloc_space")), (Some(4), Some(16)));
    assert_eq!(share(&profile, "signals", "signalled_thread"), 1.0);
    assert_eq!(share(&profile, "signals", "handle"), 0.5);
}

#[test]
fn sampling_needs_no_dynamic_thread_storage_while_some_thread_panics() {
    let symbols = run(Command::new("nm").arg(PREFIX.join("lib/libstack_recorder.so")));
    let address = |name| {
        let line = symbols.lines().find(|line| line.contains(name)).expect(name);
        line.split(' ').next().unwrap()
    };
    let program = Program::new("tests/capi/programs/mid_panic.c", &["-ldl"]);
    let addresses = ["GLOBAL_PANIC_COUNT", "T stackrec_start"].map(address);
    assert_eq!(run(program.command("./program").args(addresses)), "0 lookups\n");
    assert!(share(&program.profile("mid_panic.pb.gz"), "cpu", "main") > 0.5);
}

#[test]
fn a_holder_that_jumps_to_its_unlock_function_is_named() {
    let program = Program::new("tests/capi/programs/tail_unlock.c", &["-O2"]);
    program.run();
    let profile = program.profile("locks.pb.gz");
    assert!(share(&profile, "delay", "holder") > 0.99, "{profile}");
    assert_eq!(stacks(&profile, "delay")[0].0[..3], ["unlock", "holder", "main"]);
}
