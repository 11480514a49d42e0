use stack_recorder::Profile;
use stack_recorder::profile::Line;

use crate::Folder;

/// Writes `s.pb.gz`, in which `work` in `file` runs on line 2, and calls itself on line 20 with an inlined
/// call of the standard library at the end.
fn write_profile(folder: &Folder, file: &str) {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("k", [("samples", "count")]).unwrap();
    let [second, twentieth] = [2, 20].map(|line| Line::new("work").at(file, line));
    let own = builder.add_location(None, 1, &[second]);
    let call = builder.add_location(None, 2, &[twentieth]);
    let inlined = builder.add_location(None, 3, &[Line::new("core::mem::swap"), twentieth]);
    builder.add_sample(kind, &[3], &[own, call, call], &[]).unwrap();
    builder.add_sample(kind, &[1], &[inlined, call], &[]).unwrap();
    builder.build().write_pprof(folder.path("s.pb.gz")).unwrap();
}

fn write_source(folder: &Folder, path: &str, word: &str) {
    std::fs::create_dir_all(folder.path(path).parent().unwrap()).unwrap();
    folder.write(path, String::from_iter((1..=21).map(|line| format!("{word}{line}\n"))));
}

#[test]
fn each_line_has_its_values_and_a_recursion_counts_once() {
    let folder = Folder::new();
    write_profile(&folder, "work.c");
    write_source(&folder, "work.c", "L");
    let lines = folder.lines("source work s.pb.gz");
    assert_eq!(lines[1], "flat flat% cum cum% work in work.c");
    assert_eq!(lines[2..5], ["1 L1", "3 75.0% 3 75.0% 2 L2", "3 L3"]);
    assert_eq!(lines[7..10], ["6 L6", "⋮", "16 L16"]);
    assert_eq!(lines[13..], ["1 25.0% 4 100.0% 20 L20", "21 L21"]);
    assert_eq!(folder.lines("source work s.pb.gz --raw")[13], "4 100.0% 20 L20");
}

#[test]
fn odd_bytes_stay_text_and_a_short_file_gets_a_warning() {
    let folder = Folder::new();
    write_profile(&folder, "work.c");
    folder.write("work.c", b"\xef\xbb\xbfone\r\n\ttwo \xff \x1b[2J\r\n");
    let run = folder.run("source work s.pb.gz");
    assert!(
        run.out.contains(" 1  one\n") && run.out.contains(" 2      two \u{fffd} \\u{1b}[2J\n"),
        "{}",
        run.out
    );
    assert!(run.err.contains("has no line 20"), "{}", run.err);
}

#[test]
fn the_longest_end_of_the_path_wins_and_a_dependency_is_not_the_users_file() {
    let folder = Folder::new();
    write_source(&folder, "a/lib.rs", "short");
    write_source(&folder, "b/src/lib.rs", "long");
    let command = "source work s.pb.gz --source-dir a --source-dir b";
    write_profile(&folder, "/build/app/src/lib.rs");
    assert_eq!(folder.lines(command)[2], "1 long1");

    write_profile(&folder, "/build/.cargo/registry/src/index/dep-1.0.0/src/lib.rs");
    assert_eq!(folder.lines(command)[2..], ["3 75.0% 3 75.0% 2", "1 25.0% 4 100.0% 20"]);
    assert!(folder.run(command).err.contains("--source-dir"));
    write_source(&folder, "a/dep-1.0.0/src/lib.rs", "vendored");
    assert_eq!(folder.lines(command)[2], "1 vendored1");
}

#[test]
#[cfg(unix)]
fn a_profile_cannot_pull_in_what_is_not_source() {
    let folder = Folder::new();
    for name in ["id_rsa", "key.pem", ".secrets.py"] {
        write_source(&folder, name, "secret");
    }
    folder.write("binary.c", "secret\0");
    std::os::unix::fs::symlink("id_rsa", folder.path("link.c")).unwrap();
    crate::support::run(std::process::Command::new("mkfifo").arg(folder.path("fifo.c")));
    for name in ["id_rsa", "key.pem", ".secrets.py", "binary.c", "link.c", "fifo.c"] {
        write_profile(&folder, folder.path(name).to_str().unwrap());
        let run = folder.run("source work s.pb.gz --source-dir .");
        assert!(
            !run.out.contains("  secret") && run.err.contains("not a source file"),
            "{name}: {}",
            run.out
        );
    }
}

#[test]
fn a_profile_without_lines_says_how_to_get_them() {
    assert!(Folder::new().fails(1, "source parse a.folded").contains("debug information"));
}
