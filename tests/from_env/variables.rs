//! What the variables may hold.

use super::*;

#[test]
fn while_off_there_is_no_thread_handler_or_file() {
    let folder = Folder::new();
    let command = || {
        let mut command = folder.command("off");
        command.env("STACK_RECORDER_OUTPUT", "missing/app.txt");
        command
    };
    support::run(command().env_remove("STACK_RECORDER"));
    for list in ["", " , ", "0", "OFF"] {
        support::run(command().env("STACK_RECORDER", list));
    }
    assert_eq!(folder.names(), [""; 0]);
}

#[test]
fn the_list_gives_the_sources_and_their_order_however_it_is_typed() {
    let heap = "alloc_objects alloc_space inuse_objects inuse_space peak_objects peak_space";
    for (list, sample_types) in [
        ("cpu,wall", "cpu wall steps"),
        (" Wall, CPU wall,,", "wall cpu steps"),
        ("STEPS,cpu,steps", "steps cpu"),
        ("heap", &format!("{heap} steps")),
    ] {
        let folder = Folder::new();
        support::run(folder.command("allocate").env("STACK_RECORDER", list));
        let profile = folder.profile("app.pb.gz");
        let found = Vec::from_iter(profile.sample_types().iter().map(|it| it.name()));
        assert_eq!(found.join(" "), sample_types, "{list:?}");
    }
}

#[test]
fn a_source_has_the_applications_settings() {
    let folder = Folder::new();
    support::run(folder.command("allocate").env("STACK_RECORDER", "heap"));
    let profile = folder.profile("app.pb.gz");
    let in_allocate = profile.filter_by_frame(|frame| frame.name() == "program::allocate");
    assert_eq!(in_allocate.total("alloc_space"), Some(48));
}

#[test]
fn a_mistake_is_an_error_at_the_start_that_names_the_cure_and_moves_no_file() {
    let folder = Folder::new();
    std::fs::write(folder.path("app.pb.gz"), "older").unwrap();
    let names = "wall, cpu, threads, await, contention, heap, latency, tasks, steps, or give all";
    for (variable, value, words) in [
        ("STACK_RECORDER", "wall,haep", &*format!("no source \"haep\": list some of {names}")),
        ("STACK_RECORDER", "\x1b[2J", "\\u{1b}[2J"),
        ("STACK_RECORDER_OUTPUT", "app.txt", "app.txt: end the name in one of .pb.gz, "),
        ("STACK_RECORDER_OUTPUT", "missing/app.pb.gz", "create its folder first"),
        ("STACK_RECORDER_OUTPUT", "missing/", "create its folder first"),
        ("STACK_RECORDER_OUTPUT", "app.pb.gz/app.pftrace", "choose another path"),
        ("STACK_RECORDER_REBIND", "maybe", "give 1 or 0"),
    ] {
        let (status, output) = run(folder.command("return").env(variable, value));
        assert!(status.code() == Some(2) && output.contains(words), "{status}: {output}");
    }
    assert_eq!(folder.names(), ["app.pb.gz"]);
    assert_eq!(std::fs::read(folder.path("app.pb.gz")).unwrap(), b"older");
}
