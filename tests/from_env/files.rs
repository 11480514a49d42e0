//! Where the profile goes, and that no two recorders share a file.

use super::*;

/// The steps in each file of the folder, the least first.
fn all_steps(folder: &Folder) -> Vec<i64> {
    let mut steps = Vec::from_iter(folder.names().iter().map(|name| folder.steps(name)));
    steps.sort();
    steps
}

#[test]
fn the_extension_gives_the_format() {
    let folder = Folder::new();
    let write = |name| {
        support::run(folder.command("return").env("STACK_RECORDER_OUTPUT", name));
        String::from_utf8_lossy(&std::fs::read(folder.path(name)).unwrap()).into_owned()
    };
    assert!(write("a.folded").ends_with("program::main;program::work 7\n"));
    for (name, tag) in [("a.svg", "<svg"), ("A.HTML", "<script")] {
        let text = write(name);
        assert!(text.contains(tag) && text.contains("program::work"), "{name}");
    }
    if cfg!(feature = "firefox") {
        write("a.json.gz");
        let file = std::fs::File::open(folder.path("a.json.gz")).unwrap();
        let json = std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap();
        assert!(json.starts_with('{') && json.contains("program::work"));
    }
}

#[test]
fn the_default_name_is_the_programs_in_the_current_folder_or_in_a_given_one() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("out")).unwrap();
    support::run(folder.command("return").env_remove("STACK_RECORDER_OUTPUT"));
    support::run(folder.command("return").env("STACK_RECORDER_OUTPUT", "out"));
    assert_eq!([folder.steps("program.pb.gz"), folder.steps("out/program.pb.gz")], [7, 7]);
}

#[test]
fn the_file_is_there_after_a_chdir_and_after_it_was_removed() {
    for scenario in ["chdir", "remove"] {
        let folder = Folder::new();
        support::run(&mut folder.command(scenario));
        assert_eq!(folder.steps("app.pb.gz"), 7, "{scenario}");
    }
}

#[test]
fn a_failure_to_write_is_printed_and_leaves_the_status_alone() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/dev/full", folder.path("app.pb.gz")).unwrap();
    for (scenario, code) in [("return", 0), ("exit", 3)] {
        let (status, output) = run(&mut folder.command(scenario));
        assert_eq!(status.code(), Some(code));
        assert!(output.contains("app.pb.gz: No space left"), "{output}");
    }
}

#[test]
fn the_latest_run_has_the_name_and_every_earlier_run_is_kept() {
    for extension in ["pb.gz", "pftrace"] {
        let (folder, name) = (Folder::new(), format!("app.{extension}"));
        for run in 1..=7 {
            let mut command = folder.command("steps");
            support::run(command.arg(run.to_string()).env("STACK_RECORDER_OUTPUT", &name));
            assert_eq!(folder.steps(&name), 7 + run);
        }
        assert_eq!(folder.steps(&format!("app.old1.{extension}")), 13);
        assert_eq!(all_steps(&folder), Vec::from_iter(8..=14));
    }
}

#[test]
fn processes_that_start_at_once_get_a_file_each() {
    let folder = Folder::new();
    let start = |run: i64| folder.command("steps").arg(run.to_string()).spawn().unwrap();
    for child in Vec::from_iter((1..=8).map(start)) {
        assert!(Waiting(child).status().success());
    }
    assert_eq!(all_steps(&folder), Vec::from_iter(8..=15));
    assert!(folder.path("app.pb.gz").exists());
}

#[test]
fn the_first_recorder_keeps_the_name_from_children_and_from_later_calls() {
    for (scenario, first, all) in
        [("spawn", 17, &[7, 7, 17][..]), ("fork", 7, &[1, 7]), ("thrice", 17, &[10, 10, 17])]
    {
        let folder = Folder::new();
        support::run(&mut folder.command(scenario));
        assert_eq!((folder.steps("app.pb.gz"), &*all_steps(&folder)), (first, all), "{scenario}");
        let names = folder.names();
        assert!(names[1..].iter().all(|name| name.starts_with("app.pid")), "{names:?}");
    }
}

#[test]
fn a_link_to_standard_output_leaves_what_the_program_wrote_there() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("/dev/stdout", folder.path("out.folded")).unwrap();
    let mut command = folder.command("print");
    let log = std::fs::File::create(folder.path("log")).unwrap();
    assert!(
        command.env("STACK_RECORDER_OUTPUT", "out.folded").stdout(log).status().unwrap().success()
    );
    let log = std::fs::read_to_string(folder.path("log")).unwrap();
    assert!(log.starts_with("the program's own output\n") && log.ends_with("::work 7\n"), "{log}");
    assert_eq!(log.lines().count(), 2, "{log}");
}

#[test]
fn a_disk_that_has_no_room_for_the_names_keeps_the_profile() {
    let folder = Folder::new();
    support::run(&mut folder.command("return"));
    let limit = std::fs::metadata(folder.path("app.pb.gz")).unwrap().len() - 30;
    let mut command = folder.command("return");
    let set_limit = move || {
        // SAFETY: the call is safe after a fork.
        unsafe {
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: limit, rlim_max: limit })
        };
        Ok(())
    };
    // SAFETY: `set_limit` takes no lock and allocates nothing.
    unsafe { command.pre_exec(set_limit) };
    let output = command.output().unwrap();
    assert!(output.status.success() && !output.stderr.is_empty(), "{output:?}");
    assert_eq!(folder.profile("app.pb.gz").total("steps"), Some(7));
}
