//! Every command reads traces, and `convert` writes timelines.

use std::io::Read;
use std::time::Duration;

use serde_json::Value;
use stack_recorder::{Kind, Markers, Profile, StackRecorder, Unit};

use crate::Folder;
use crate::support::isolated;

static SENT: Kind<1> = Kind::new("sent", [("sent", Unit::Bytes)]);

#[inline(never)]
fn send(bytes: i64) {
    SENT.record([bytes]);
}

#[inline(never)]
fn descend(depth: u32) {
    if depth == 0 {
        send(100)
    } else {
        descend(depth - 1)
    }
    std::hint::black_box(());
}

/// Writes `app.pftrace`, truncated and not symbolized. In it, two workers in turn send 10 bytes
/// each, and a deep recursion sends 100. After the time that this returns, the calling thread sends
/// 1.
fn record(folder: &Folder) -> Duration {
    let builder = StackRecorder::builder().register(&SENT).register(Markers::default());
    let builder = builder.max_depth(20).symbolize(false).include_args(true);
    let recorder = builder.trace_file(folder.path("app.pftrace")).start().unwrap();
    for _ in 0..2 {
        let worker = std::thread::Builder::new().name("worker".into());
        worker.spawn(|| send(10)).unwrap().join().unwrap();
    }
    descend(30);
    let middle = recorder.snapshot().unwrap().duration() + Duration::from_millis(1);
    std::thread::sleep(Duration::from_millis(2));
    send(1);
    drop(recorder);
    let trace = std::fs::read(folder.path("app.pftrace")).unwrap();
    folder.write("app.pftrace", &trace[..trace.len() - 1]);
    middle
}

fn total(folder: &Folder, arguments: &str) -> i64 {
    let json = folder.ok(&format!("top --json -t sent --no-local-symbols {arguments}"));
    serde_json::from_str::<Value>(&json).unwrap()["tables"][0]["total"].as_i64().unwrap()
}

#[test]
fn a_truncated_trace_is_read_symbolized_filtered_and_converted() {
    isolated(|| {
        let folder = Folder::new();
        let middle = record(&folder).as_nanos();
        assert_eq!(total(&folder, "app.pftrace"), 121);
        assert_eq!(total(&folder, "app.pftrace --thread worker"), 20);
        assert_eq!(total(&folder, &format!("app.pftrace --time-range {middle}ns..")), 1);
        assert_eq!(total(&folder, &format!("app.pftrace --time-range 0s..{middle}ns")), 120);
        assert_eq!(total(&folder, "app.pftrace --main-thread-only"), 0, "tests run on others");
        assert!(folder.ok("view app.pftrace --no-local-symbols").ends_with(".html\n"));

        let run = folder.run("convert app.pftrace --thread worker -o workers.pb.gz");
        assert!(run.code == Some(0) && run.err.contains("cut short"), "{}", run.err);
        let workers = Profile::read(folder.path("workers.pb.gz")).unwrap();
        assert_eq!(workers.total("sent"), Some(20));
        assert!(workers.samples().all(|at| at.frames().next().unwrap().name().ends_with("::send")));

        folder.run("convert app.pftrace --no-local-symbols --label thread_name=worker -o w.pb.gz");
        assert_eq!(Profile::read(folder.path("w.pb.gz")).unwrap().total("sent"), Some(20));
        assert!(folder.fails(2, "convert app.pftrace w.pb.gz -o x.json.gz").contains("cannot mix"));
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut piped = std::process::Command::new(crate::STACKREC);
        piped.args(["convert", "app.pftrace", "--format=trace", "-o-"]).stdout(writer);
        assert_eq!(folder.output(&mut piped).code, Some(0));

        folder.ok("convert app.pftrace app.pftrace -o named.pftrace");
        let folded = "--no-local-symbols --fold-recursive-prefix --format folded -o -";
        let folded = folder.ok(&format!("convert named.pftrace {folded}"));
        let deep = "[truncated];cli::trace::descend;cli::trace::send 200";
        assert!(folded.lines().any(|line| line == deep), "{folded}");
    });
}

#[test]
fn the_options_for_a_firefox_profile_reach_it() {
    isolated(|| {
        let folder = Folder::new();
        record(&folder);
        let convert = |options: &str| {
            folder.ok(&format!("convert app.pftrace --no-local-symbols -o app.json.gz{options}"));
            let (file, mut json) = (std::fs::File::open(folder.path("app.json.gz")), String::new());
            flate2::read::GzDecoder::new(file.unwrap()).read_to_string(&mut json).unwrap();
            serde_json::from_str::<Value>(&json).unwrap()
        };
        let count = |profile: &Value, field: &str, wanted: fn(&str) -> bool| {
            let threads = profile["threads"].as_array().unwrap().iter();
            threads.filter(|thread| wanted(thread[field].as_str().unwrap())).count()
        };
        let plain = convert("");
        let shaped =
            convert(" --reuse-threads --per-cpu-threads --profile-name x --include-args=1");
        let both = |field, wanted| [&plain, &shaped].map(|profile| count(profile, field, wanted));
        assert_eq!(both("name", |name| name == "worker"), [2, 1]);
        assert_eq!(both("processName", |name| name.ends_with(" --exact")), [0, 2]);
        assert!(matches!(both("name", |name| name.starts_with("CPU ")), [0, 1..=usize::MAX]));
        assert_eq!(shaped["meta"]["product"], "x");
    });
}

#[test]
fn options_that_cannot_apply_are_refused() {
    let folder = Folder::new();
    for (code, arguments, why) in [
        (1, "top app.pb.gz --time-range 1s..2s", "it is not a trace"),
        (1, "convert app.pb.gz -o app.pftrace", "it is not a trace"),
        (2, "convert app.pb.gz -o app.pftrace --time-range 1s..", "copied whole"),
        (2, "convert app.pb.gz -o app.pftrace --focus main", "copied whole"),
        (2, "convert app.pb.gz -o app.svg --reuse-threads", ".json.gz"),
        (2, "convert app.pb.gz -o app.json.gz --base app.pb.gz", "--base"),
    ] {
        let error = folder.fails(code, arguments);
        assert!(error.contains(why), "{arguments}: {error}");
    }
    assert!(!folder.path("app.pftrace").exists());
    for (range, why) in [("2s", "FROM..TO"), ("2..5", "not a time"), ("5s..2s", "must end after")] {
        let run = folder.run(&format!("top app.pb.gz --time-range {range}"));
        assert!(run.code == Some(2) && run.err.contains(why), "{range}: {}", run.err);
    }
}
