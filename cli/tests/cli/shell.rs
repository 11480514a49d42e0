use std::process::Command;

use crate::{Folder, Run, STACKREC};

/// Runs a script in which `$S` is `stackrec`.
fn sh(folder: &Folder, script: &str) -> Run {
    folder.output(Command::new("sh").args(["-c", script]).env("S", STACKREC))
}

#[test]
fn a_dash_is_standard_input_and_output() {
    let folder = Folder::new();
    let run = sh(&folder, "$S convert - -o - < a.folded | $S convert - -o - --format folded");
    assert_eq!((run.out, run.err), (folder.read("a.folded"), String::new()));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new();
    for arguments in
        ["top a.folded", "top a.folded --json", "convert a.folded -o -", "completions bash"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = folder.output(Command::new(STACKREC).args(arguments.split(' ')).stdout(writer));
        assert_eq!((run.code, &*run.err), (Some(0), ""), "{arguments}");
    }
}

#[test]
fn mistakes_in_usage_exit_with_2() {
    let folder = Folder::new();
    for arguments in
        ["top", "top a.folded --focus (", "top a.folded --by file", "convert a.folded", "x"]
    {
        assert_eq!(folder.run(arguments).code, Some(2), "{arguments}");
    }
    assert!(folder.fails(2, "convert missing -o out.png").contains(".pb.gz"));
    assert!(folder.fails(2, "top - --base -").contains("only once"));
}

#[test]
fn no_color_turns_styles_off() {
    let folder = Folder::new();
    assert!(sh(&folder, "CLICOLOR_FORCE=1 $S top a.folded").out.contains('\x1b'));
    assert!(!sh(&folder, "CLICOLOR_FORCE=1 NO_COLOR=1 $S top a.folded").out.contains('\x1b'));
}

#[test]
fn completions_know_the_options() {
    let folder = Folder::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(folder.ok(&format!("completions {shell}")).contains("sample-type"), "{shell}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn view_hands_the_page_to_a_browser_or_prints_its_path() {
    let folder = Folder::new();
    let run = folder.run("view app.pb.gz");
    assert!(folder.read(run.out.trim_end()).contains("parse"));
    assert!(run.code == Some(0) && run.err.contains("no browser"), "{}", run.err);

    // Reading the pipe waits for the browser, which outlives the command.
    folder.write("browser", "#!/bin/sh\necho \"$1\" > opened\n");
    let script = "chmod +x browser; mkfifo opened; BROWSER=./browser $S view a.folded && timeout 60 cat opened";
    let run = sh(&folder, script);
    let lines: Vec<_> = run.out.lines().collect();
    assert!(matches!(lines[..], [printed, opened] if printed == opened), "{lines:?} {}", run.err);
}

#[test]
#[cfg(target_os = "linux")]
fn a_gzip_bomb_is_refused_in_less_memory_than_the_limit() {
    use std::io::Write;
    let folder = Folder::new();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    // Valid samples, each of which would be kept.
    member.write_all(&b"\x12\x02\x10\x01".repeat(1 << 18)).unwrap();
    folder.write("bomb.pb.gz", member.finish().unwrap().repeat(200));
    for command in
        ["$S top bomb.pb.gz", "cat bomb.pb.gz | $S top -", "head -c 200M /dev/zero | $S top -"]
    {
        let run = sh(&folder, &format!("ulimit -v 100000; {command} --size-limit 150MiB"));
        assert!(
            run.code == Some(1) && run.err.contains("limit of 150 MiB"),
            "{command}: {}",
            run.err
        );
    }
}
