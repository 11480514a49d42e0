//! Returns, exits and panics.

use super::*;

#[test]
fn a_return_and_an_exit_on_any_thread_write_the_file_and_keep_the_status() {
    for (scenario, code) in [("return", 0), ("exit", 3), ("exit-on-thread", 3), ("panic", 101)] {
        for name in ["app.pb.gz", "app.pftrace"] {
            let folder = Folder::new();
            let (status, output) = run(folder.command(scenario).env("STACK_RECORDER_OUTPUT", name));
            assert_eq!(status.code(), Some(code), "{scenario}: {output}");
            assert_eq!((folder.steps(name), folder.names()), (7, vec![name.into()]), "{scenario}");
        }
    }
}

#[test]
fn stopping_leaves_no_thread_and_no_handler() {
    let folder = Folder::new();
    assert_eq!(support::run(folder.command("stop").env("STACK_RECORDER", "all")), "");
    let profile = folder.profile("app.pb.gz");
    assert_eq!(profile.total("steps"), Some(7));
}

#[test]
fn a_panic_that_aborts_writes_the_file_and_the_programs_hook_still_runs() {
    for (program, scenario, printed) in [
        (&ABORTING, "panic", "planted"),
        (&ABORTING, "panic-on-thread", "planted"),
        (&ABORTING, "panic-on-thread-and-return", "planted"),
        (&ABORTING, "panic-on-thread-and-exit", "planted"),
        (&ABORTING, "hook-before", "own hook"),
        (&ABORTING, "hook-after", "own hook"),
        (&ABORTING, "panic-with-abort-handler", "planted"),
        (&UNWINDING, "panic-in-c-function", "planted"),
    ] {
        let folder = Folder::new();
        let (status, output) = run(&mut folder.command_for(program, scenario));
        assert!(status.signal() == Some(SIGABRT) && output.contains(printed), "{status}: {output}");
        assert_eq!(folder.steps("app.pb.gz"), 7, "{scenario}");
    }
}

#[test]
fn a_panic_that_the_program_survives_writes_nothing_and_the_recording_goes_on() {
    let folder = Folder::new();
    support::run(&mut folder.command("survive-panics"));
    assert_eq!(folder.steps("app.pb.gz"), 17);
}

#[test]
fn a_stack_overflow_still_ends_in_an_abort() {
    let folder = Folder::new();
    let (status, output) = run(&mut folder.command("overflow"));
    assert_eq!(status.signal(), Some(SIGABRT), "{output}");
    assert_eq!(folder.steps("app.pb.gz"), 7);
}

#[test]
fn names_that_take_too_long_do_not_cost_the_profile() {
    let folder = Folder::new();
    assert_eq!(run(&mut folder.command("exit-with-slow-names")).0.code(), Some(3));
    let mut profile = folder.profile("app.pb.gz");
    assert!(profile.warnings()[0].contains("before names"), "{:?}", profile.warnings());
    profile.symbolize();
    let in_work = profile.filter_by_frame(|frame| frame.name() == "program::work");
    assert_eq!(in_work.total("steps"), Some(7));
}
