//! The Firefox Profiler's file: its content, and that project's own command line on it.

use std::io::Read;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use stack_recorder::format::{FirefoxProfile, Reader};
use stack_recorder::profile::{Label, Line, Mapping, RawDetail};
use stack_recorder::{Profile, Timeline};

use crate::support::{example, run, run_within};
use crate::wait_until;

/// Each event is a kind, a thread's ID and name, a start and a duration in microseconds, and a value.
fn timeline(events: &[(&str, u32, &str, u64, u64, i64)]) -> Profile {
    let mut builder = Profile::builder();
    let stack = ["work", "main"].map(|name| builder.add_named_location(name));
    for &(kind, thread_id, thread_name, start, duration, value) in events {
        let unit = if kind == "sent" { "bytes" } else { "nanoseconds" };
        let id = builder.add_kind(kind, [(kind, unit)]).unwrap();
        if kind == "markers" {
            builder.set_timeline(id, Timeline::default().markers().title_label("marker"));
        }
        let mut detail = RawDetail::default();
        (detail.time, detail.duration) =
            (Duration::from_micros(start), Duration::from_micros(duration));
        (detail.thread_id, detail.thread_name, detail.cpu) = (thread_id, thread_name, Some(3));
        let labels = [Label::text("marker", "tick"), Label::number("process_id", 1, "")];
        builder.add_sample(id, &[value], &stack, &labels).unwrap();
        builder.add_raw_sample(id, &[value], &stack, &labels, &detail).unwrap();
    }
    builder.set_default_sample_type(events[0].0);
    builder.build()
}

fn written(profile: FirefoxProfile<'_>) -> Value {
    let (mut gzipped, mut json) = (Vec::new(), String::new());
    profile.write_to(&mut gzipped).unwrap();
    flate2::read::GzDecoder::new(&gzipped[..]).read_to_string(&mut json).unwrap();
    serde_json::from_str(&json).unwrap()
}

fn tracks(profile: FirefoxProfile<'_>) -> Vec<Value> {
    written(profile)["threads"].as_array().unwrap().clone()
}

fn marker_names(track: &Value) -> Vec<&Value> {
    let names = track["markers"]["name"].as_array().unwrap().iter();
    names.map(|name| &track["stringArray"][name.as_u64().unwrap() as usize]).collect()
}

fn weights(tracks: &[Value]) -> Vec<String> {
    let describe = |track: &Value| {
        let (samples, name) = (&track["samples"], track["name"].as_str().unwrap());
        let weights = samples["weight"].as_array().unwrap().iter();
        let total: i64 = weights.map(|weight| weight.as_i64().unwrap()).sum();
        format!("{name}: {total} {}", samples["weightType"].as_str().unwrap())
    };
    let mut all: Vec<_> = tracks.iter().map(describe).collect();
    all.sort();
    all
}

#[test]
fn each_kind_has_a_track_whose_weights_add_up() {
    let mut events = vec![("cpu", 2, "a", 0, 0, 300_000); 10];
    events.extend([("sent", 2, "a", 5, 0, 5 << 30), ("sent", 2, "a", 6, 0, -1)]);
    let profile = timeline(&events);
    let expected = ["a (sent): 5368709119 bytes", "a: 3 tracing-ms"];
    assert_eq!(weights(&tracks(FirefoxProfile::new(&profile))), expected);
    let with_processors = weights(&tracks(FirefoxProfile::new(&profile).per_cpu_threads(true)));
    assert_eq!(with_processors[..2], ["CPU 3 (sent): 5368709119 bytes", "CPU 3: 3 tracing-ms"]);

    let sums = Reader::new().read_from("it", &b"main;work 3\nmain 4\n"[..]).unwrap();
    assert_eq!(weights(&tracks(FirefoxProfile::new(&sums))), ["profile: 7 samples"]);
    assert!(tracks(FirefoxProfile::new(&Profile::default())).is_empty());
}

#[test]
fn frames_have_their_files_lines_and_categories() {
    let mut builder = Profile::builder();
    let kind = builder.add_kind("wall", [("wall", "nanoseconds")]).unwrap();
    let mut at = |path: &str, line: Line<'_>| {
        let mapping = builder.add_mapping(Mapping::new(path, 0..9, 0, ""));
        builder.add_location(Some(mapping), 1, &[line])
    };
    let running = [
        at("[kernel.kallsyms]", Line::new("vfs_read")),
        at("/lib/libc.so.6", Line::new("read")),
        at("[jit 7]", Line::new("load").at("app.js", 3)),
        at("/app", Line::new("main").at("main.c", 10)),
    ];
    let blocked = [running[1], at("/app", Line::new("main").at("main.c", 20))];
    for (stack, state) in [(&running[..], "running"), (&blocked, "blocked in read")] {
        builder.add_sample(kind, &[1_000_000], stack, &[Label::text("state", state)]).unwrap();
    }
    let profile = builder.build();
    let summary = profile.to_string();
    assert!(summary.contains("load") && !summary.contains("read"), "{summary}");

    let json = written(FirefoxProfile::new(&profile));
    let track = &json["threads"][0];
    let (frames, functions) = (&track["frameTable"], &track["funcTable"]);
    let index = |value: &Value| value.as_u64().map_or(usize::MAX, |index| index as usize);
    let describe = |frame: usize| {
        let [name, file] = ["name", "fileName"].map(|column| {
            let string = &functions[column][index(&frames["func"][frame])];
            track["stringArray"][index(string)].as_str().unwrap_or("-")
        });
        let category = &json["meta"]["categories"][index(&frames["category"][frame])]["name"];
        format!("{name} {file}:{} {}", frames["line"][frame], category.as_str().unwrap())
    };
    let expected = [
        "main main.c:10 Application",
        "load app.js:3 JIT",
        "read -:null System",
        "vfs_read -:null Kernel",
        "main main.c:20 Application",
        "read -:null Blocked",
    ];
    assert_eq!(Vec::from_iter((0..index(&frames["length"])).map(describe)), expected);
    assert_eq!(functions["length"], 4);
}

#[test]
fn threads_are_reused_only_under_one_name_and_one_after_another() {
    let profile = timeline(&[
        ("sent", 2, "pool", 0, 10, 1),
        ("sent", 3, "pool", 5, 100, 10),
        ("sent", 4, "pool", 20, 10, 100),
        ("sent", 5, "other", 40, 10, 1000),
    ]);
    let reused = weights(&tracks(FirefoxProfile::new(&profile).reuse_threads(true)));
    assert_eq!(reused, ["other: 1000 bytes", "pool: 10 bytes", "pool: 101 bytes"]);
    assert_eq!(tracks(FirefoxProfile::new(&profile)).len(), 4);
}

#[test]
fn adjoining_pieces_are_one_marker() {
    let profile = timeline(&[
        ("wall", 2, "a", 0, 1000, 1),
        ("wall", 2, "a", 1000, 2000, 1),
        ("wall", 2, "a", 4000, 1000, 1),
        ("markers", 2, "a", 6000, 0, 0),
    ]);
    let [track] = &tracks(FirefoxProfile::new(&profile))[..] else { panic!("not one track") };
    let markers = &track["markers"];
    assert_eq!(marker_names(track), ["wall", "wall", "tick"]);
    assert_eq!(markers["startTime"], json!([0.0, 4.0, 6.0]));
    assert_eq!(markers["endTime"].as_array().unwrap()[..2], [3.0, 5.0]);
}

#[test]
fn the_markers_of_a_version_1_trace_have_their_names() {
    let trace = &include_bytes!("released/0.1.0.pftrace")[..];
    let profile = Reader::new().raw_samples(true).read_from("it", trace).unwrap();
    let tracks = tracks(FirefoxProfile::new(&profile));
    assert_eq!(Vec::from_iter(tracks.iter().flat_map(marker_names)), ["opening", "checkout"]);
    assert_eq!(
        weights(&tracks),
        ["shop (open): 2 samples", "shop: 0 bytes", "worker: 12188 bytes"]
    );
}

#[test]
#[ignore = "needs profiler-cli, from the npm package @firefox-devtools/profiler-cli"]
fn the_firefox_profiler_loads_a_real_recording() {
    let folder = tempfile::tempdir().unwrap();
    run(Command::new(example("rare_stall")).current_dir(&folder));
    let reader = Reader::new().raw_samples(true).process_labels(0);
    let profile = reader.read(folder.path().join("rare_stall.pftrace")).unwrap();
    let timeline = FirefoxProfile::new(&profile).name("a stall").per_cpu_threads(true);
    timeline.write(folder.path().join("stall.json.gz")).unwrap();

    let ask = |arguments: &str| {
        let mut command = Command::new("profiler-cli");
        command.args(arguments.split(' ')).env("PROFILER_CLI_SESSION_DIR", folder.path());
        run_within(command.current_dir(&folder), Duration::from_secs(60))
    };
    // It waits only half a second for its own daemon, so its status says little.
    ask("load stall.json.gz");
    let answers = std::panic::catch_unwind(|| {
        wait_until("the profile is loaded", || ask("profile info").0.success());
        ["profile info", "thread samples", "thread markers"].map(ask)
    });
    ask("stop");
    let [info, samples, markers] = answers.unwrap().map(|(_, output)| output);
    for (output, wanted) in [
        (&info, "a stall"),
        (&info, "worker"),
        (&info, "CPU "),
        (&samples, "rare_stall::write_to_disk"),
        (&markers, "saving the cache"),
        (&markers, "wall: blocked in futex"),
    ] {
        assert!(output.contains(wanted), "{wanted:?} is not in:\n{output}");
    }
}
