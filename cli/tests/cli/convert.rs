use stack_recorder::Profile;

use crate::Folder;

#[test]
fn the_format_follows_the_extension_and_the_content() {
    let folder = Folder::new();
    folder.ok("convert app.pb.gz a.folded a.folded -o all.pb.gz");
    assert_eq!(Profile::read(folder.path("all.pb.gz")).unwrap().totals(), [4_000_000, 2048, 8]);

    std::fs::rename(folder.path("all.pb.gz"), folder.path("misnamed.folded")).unwrap();
    folder.ok("convert misnamed.folded -t samples -o misnamed.folded");
    assert_eq!(folder.read("misnamed.folded"), "main;parse 6\nmain;save 2\n");
    folder.ok("convert misnamed.folded --base a.folded --format folded -o change");
    assert_eq!(folder.read("change"), folder.read("a.folded"));

    for (name, start) in [("graph.SVG", "<?xml"), ("graph.html", "<!DOCTYPE html>")] {
        folder.ok(&format!("convert app.pb.gz --title Monday -o {name}"));
        let page = folder.read(name);
        assert!(page.starts_with(start) && page.contains("parse") && page.contains("Monday"));
    }
    assert!(folder.run("convert app.pb.gz -o one.folded").err.contains("here written"));
}

#[test]
fn fractions_are_shown_and_compared_as_they_were_written() {
    let folder = Folder::new();
    folder.write("seconds.folded", "main;parse 4.5\nmain;save 0.25\n");
    let words = |arguments| Vec::from_iter(folder.ok(arguments).split_whitespace()).join(" ");
    let merged = words("top seconds.folded a.folded");
    assert!(merged.starts_with("samples: 8.75 flat") && merged.contains("7.5 85.7%"), "{merged}");
    let change = words("top seconds.folded --base a.folded");
    assert!(change.contains("a base of 4 ") && change.contains("+1.5 +37.5%"), "{change}");
}

#[test]
fn a_failure_leaves_the_output_file_untouched() {
    let folder = Folder::new();
    folder.write("page.pb.gz", "<!doctype html><h1>502</h1>");
    folder.write("cut.pb.gz", &std::fs::read(folder.path("app.pb.gz")).unwrap()[..50]);
    for output in ["old.pb.gz", "old.folded", "old.html"] {
        folder.write(output, "older");
        for (more, cause) in [
            ("page.pb.gz", "page.pb.gz: it is an HTML page"),
            ("cut.pb.gz", "cut.pb.gz: it is cut short"),
            ("missing", "cannot read missing"),
            ("-", "standard input: it is empty"),
            ("-t heap", "no sample type \"heap\""),
            ("--base a.folded", "samples"),
            ("--size-limit 100B", "with --size-limit"),
        ] {
            let line = folder.fails(1, &format!("convert app.pb.gz {more} -o {output}"));
            assert!(line.contains(cause), "{line}");
            assert_eq!(folder.read(output), "older");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_in_the_middle_of_writing_leaves_nothing() {
    use std::io::Write;
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, Stdio};

    let trace = include_bytes!("../../../tests/trace/released/0.1.0.pftrace");
    let folder = Folder::new();
    std::fs::create_dir(folder.path("out")).unwrap();
    folder.write("out/old.pftrace", "older");
    // A failed allocation ends in SIGABRT.
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGABRT] {
        let mut convert = Command::new("sh");
        convert.args(["-c", "ulimit -c 0; exec $0 convert - -o out/old.pftrace", crate::STACKREC]);
        let mut child = folder.prepare(&mut convert).stdin(Stdio::piped()).spawn().unwrap();
        // More than a pipe holds, so the copying has begun when this returns.
        let mut input = child.stdin.take().unwrap();
        input.write_all(&trace.repeat(200_000 / trace.len() + 1)).unwrap();
        // SAFETY: it takes no pointer, and the child has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(folder.path("out").read_dir().unwrap().count(), 1);
        assert_eq!(folder.read("out/old.pftrace"), "older");
    }
}

#[test]
fn a_hostile_name_stays_text_in_every_output() {
    const NAME: &str = "</script><b>\x1b[2J\u{9b}\u{202e}\x07";
    let folder = Folder::new();
    let mut builder = Profile::builder();
    let kind = builder.add_kind(NAME, [(NAME, NAME)]).unwrap();
    let stack = [builder.add_named_location(NAME)];
    let labels = [stack_recorder::profile::Label::text(NAME, NAME)];
    builder.add_warning(NAME).add_sample(kind, &[1], &stack, &labels).unwrap();
    builder.build().write_pprof(folder.path("odd.pb.gz")).unwrap();

    for (arguments, is_markup) in [
        ("top odd.pb.gz", false),
        ("top odd.pb.gz --by label", false),
        ("top odd.pb.gz -t other", false),
        ("top odd.pb.gz --json", true),
        ("convert odd.pb.gz -o - --format folded", false),
        ("convert odd.pb.gz -o - --format svg", true),
        ("convert odd.pb.gz -o - --format html", true),
    ] {
        let run = folder.run(arguments);
        assert!(!is_markup || !run.out.contains("</script><b>"), "{arguments}");
        let all = run.out + &run.err;
        assert!(all.contains("[2J"), "{arguments}");
        assert!(!all.contains(['\x1b', '\u{9b}', '\u{202e}', '\x07']), "{arguments}");
    }
    assert_eq!(folder.rows("odd.pb.gz"), [format!("{NAME} 1 1")]);
}
