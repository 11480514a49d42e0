use stack_recorder::Profile;

use crate::Folder;

fn assert_verdicts(folder: &Folder, command: &str, cases: &[(&str, &str)]) {
    for (options, verdict) in cases {
        let run = folder.run(&format!("{command} {options}"));
        let code = if verdict.contains("FAILED") { 3 } else { 0 };
        assert_eq!(
            (run.out.trim_end(), run.code),
            (*verdict, Some(code)),
            "{options}: {}",
            run.err
        );
    }
}

#[test]
fn a_value_over_its_limit_fails_and_says_by_how_much() {
    assert_verdicts(
        &Folder::new(),
        "check app.pb.gz -t",
        &[
            ("cpu --max 4ms", "ok: cpu is 4.00 ms, within the limit of 4.00 ms"),
            ("cpu --max 0.0035s", "FAILED: cpu is 4.00 ms, 500 µs over the limit of 3.50 ms"),
            (
                "written --max 1KiB",
                "FAILED: written is 2.00 KiB, 1.00 KiB over the limit of 1.00 KiB",
            ),
            (
                "cpu --function main --max 0",
                "FAILED: cpu in main is 4.00 ms, 4.00 ms over the limit of 0",
            ),
            (
                "cpu,written --function par --max 70%",
                "FAILED: cpu in parse is 75% (3.00 ms of 4.00 ms), 5% over the limit of 70%\n\
             ok: written in parse is 0% (0 of 2.00 KiB), within the limit of 70%",
            ),
            (
                "cpu --label tenant=zeta --max 25%",
                "ok: cpu (--label tenant=zeta) is 25% (1.00 ms of 4.00 ms), within the limit of 25%",
            ),
        ],
    );
}

#[test]
fn growth_is_measured_against_the_base() {
    let folder = Folder::new();
    folder.write("old.folded", "main;parse 1\nmain;gone 1.5\n");
    assert_verdicts(
        &folder,
        "check a.folded --base old.folded -t samples",
        &[
            ("--max-growth 1.5", "ok: samples went from 2.5 to 4 (+1.5), within the limit of 1.5"),
            (
                "--max-growth 50%",
                "FAILED: samples went from 2.5 to 4 (+60%), 10% over the limit of 50%",
            ),
            (
                "--function parse --max-growth 30%",
                "FAILED: samples in parse went from 40% to 75% (+35 points), 5 points over the limit of 30 points",
            ),
            (
                "--function save --max-growth 0",
                "FAILED: samples in save went from 0 to 1 (+1), 1 over the limit of 0",
            ),
            (
                "--function gone --max-growth 0",
                "ok: samples in gone went from 1.5 to 0 (-1.5), within the limit of 0",
            ),
            (
                "--focus save --max-growth 900%",
                "FAILED: samples (--focus save) went from 0 to 1, over any limit in percent",
            ),
        ],
    );
}

#[test]
fn a_check_that_cannot_be_made_does_not_pass() {
    let folder = Folder::new();
    let mut unseen = Profile::read(folder.path("app.pb.gz")).unwrap();
    stack_recorder_profile::internal::withhold_kinds(&mut unseen, &["io"]);
    unseen.write_pprof(folder.path("unseen.pb.gz")).unwrap();
    for (code, options, cause) in [
        (1, "app.pb.gz -t cpus --max 1s", "no sample type \"cpus\""),
        (1, "unseen.pb.gz -t written --max 1GiB", "\"written\""),
        (1, "app.pb.gz -t written --base unseen.pb.gz --max-growth 1%", "the base"),
        (1, "app.pb.gz -t cpu --function prase --max 1s", "no function"),
        (1, "app.pb.gz -t cpu --focus prase --max 1s", "correct --focus prase"),
        (1, "app.pb.gz -t cpu --max 1GiB", "such as 50ms"),
        (1, "app.pb.gz -t cpu --max 50", "such as 50ms"),
        (2, "app.pb.gz -t cpu --max 100%", "--function"),
        (2, "app.pb.gz -t cpu --max 1s --base app.pb.gz", "--max-growth"),
        (2, "app.pb.gz -t cpu --max-growth 1s", "--base"),
        (2, "app.pb.gz -t cpu --max NaN", "with its unit"),
        (2, "app.pb.gz -t cpu", "--max"),
        (2, "app.pb.gz --max 1s", "--sample-type"),
    ] {
        let run = folder.run(&format!("check {options}"));
        assert_eq!((run.code, &*run.out), (Some(code), ""), "{options}: {}", run.err);
        assert!(run.err.contains(cause), "{options}: {}", run.err);
    }
}

#[test]
fn a_closed_pipe_does_not_hide_a_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(crate::STACKREC);
    command.args("check app.pb.gz -t cpu --max 1ms".split(' ')).stdout(writer);
    assert_eq!(Folder::new().output(&mut command).code, Some(3));
}
