use std::time::{Duration, UNIX_EPOCH};

use stack_recorder::Profile;
use stack_recorder::profile::{GroupBy, Label, Line, Mapping, RawDetail};

use crate::{gunzip, read, to_folded, to_pprof};

/// Two kinds on two threads, each event both summed and raw.
fn server(start_seconds: u64, load_address: u64) -> Profile {
    let mut builder = Profile::builder();
    builder.set_start_time(UNIX_EPOCH + Duration::from_secs(start_seconds));
    builder.set_duration(Duration::from_secs(10)).set_default_sample_type("cpu");
    let mapping = Mapping::new("/bin/server", load_address..load_address + 0x1000, 0, "abcd");
    let mapping = Some(builder.add_mapping(mapping));
    let cpu = builder.add_kind("cpu", [("cpu", "nanoseconds")]).unwrap();
    let io = builder.add_kind("io", [("writes", "count"), ("written", "bytes")]).unwrap();
    let [main, parse, save] = [(1, &["main"][..]), (2, &["lex", "next", "parse"]), (3, &["save"])]
        .map(|(offset, names)| {
            let lines: Vec<_> = names.iter().map(|name| Line::new(name).at("a.rs", 7)).collect();
            builder.add_location(mapping, load_address + offset, &lines)
        });
    for (kind, values, leaf, tenant, thread_id, thread_name) in [
        (cpu, &[100][..], parse, "acme", 1, "front"),
        (cpu, &[20], save, "zeta", 2, "back"),
        (io, &[1, 512], save, "acme", 2, "back"),
    ] {
        let labels = [
            Label::text("tenant", tenant),
            Label::text("thread_name", thread_name),
            Label::number("thread_id", thread_id, ""),
        ];
        let mut detail = RawDetail::default();
        (detail.thread_id, detail.thread_name) = (thread_id as u32, thread_name);
        (detail.time, detail.cpu, detail.payload) = (Duration::from_secs(1), Some(3), b"secret");
        builder.add_sample(kind, values, &[leaf, main], &labels).unwrap();
        builder.add_raw_sample(kind, values, &[leaf, main], &labels[..1], &detail).unwrap();
    }
    builder.build()
}

fn raw(profile: &Profile) -> Vec<String> {
    let samples = profile.raw_samples().map(|raw| {
        let names: Vec<_> = raw.frames().rev().map(|frame| frame.name()).collect();
        format!("{} {:?} {}", raw.kind(), raw.values(), names.join(";"))
    });
    samples.collect()
}

fn holds(profile: &Profile, text: &str) -> bool {
    String::from_utf8_lossy(&gunzip(&to_pprof(profile))).contains(text)
}

#[test]
fn a_kind_or_sample_types_can_be_kept() {
    let profile = server(1, 0x1000);
    let io = profile.keep_kind("io").unwrap();
    assert_eq!((io.totals(), io.samples().len()), (vec![1, 512], 1));
    assert_eq!(raw(&io), ["io [1, 512] main;save"]);
    assert!(holds(&profile, "parse") && !holds(&io, "parse"));

    let turned = profile.keep_sample_types(&["written", "writes"]).unwrap();
    assert_eq!(
        (turned.totals(), raw(&turned)),
        (vec![512, 1], vec!["io [512, 1] main;save".into()])
    );
    let error = profile.keep_kind("heap").unwrap_err().to_string();
    assert_eq!(error, r#"there is no kind "heap"; the profile has "cpu", "io""#);
}

#[test]
fn filters_choose_sums_and_raw_samples_alike() {
    let profile = server(1, 0x1000);
    for (filtered, totals, raw_count) in [
        (profile.filter_by_frame(|frame| frame.name() == "next"), [100, 0, 0], 1),
        (profile.filter_by_label(Label::text("tenant", "acme")), [100, 1, 512], 2),
        (profile.filter_by_thread("back"), [20, 1, 512], 2),
        (profile.filter_by_thread("1"), [100, 0, 0], 1),
        (profile.filter(|sample| sample.values()[2] > 0), [0, 1, 512], 1),
    ] {
        assert_eq!((filtered.totals(), filtered.raw_samples().len()), (totals.to_vec(), raw_count));
        let raw = filtered.raw_samples().next().unwrap();
        assert_eq!((raw.payload(), raw.cpu()), (&b"secret"[..], Some(3)));
    }
    assert!(!holds(&profile, "secret"));
}

#[test]
fn frames_are_dropped_pruned_and_renamed_inside_a_location() {
    let profile = server(1, 0x1000);
    let dropped = profile.hide_frames(|frame| frame.name() == "next");
    assert_eq!(to_folded(&dropped), "main;parse;lex 100\nmain;save 20\n");
    assert_eq!(raw(&dropped)[0], "cpu [100] main;parse;lex");

    let pruned = profile.prune_frames(|frame| ["main", "next"].contains(&&*frame.name()));
    assert_eq!(to_folded(&pruned), "main;parse 100\nmain;save 20\n");

    let renamed = profile.rename_frames(|frame| (frame.name() == "next").then(|| "step".into()));
    assert_eq!(to_folded(&renamed), "main;parse;step;lex 100\nmain;save 20\n");
    assert_eq!(renamed.top("cpu", GroupBy::Line).unwrap()[4].name, "step a.rs:7");
    assert!(!holds(&renamed, "next"));
}

#[test]
fn recursion_folds_to_one_turn() {
    let profile = read("m;a;a;a 1\nm;a 2\nm;p;q;p;q;p;q;z 4\nm;x;y;x 8\n").unwrap();
    assert_eq!(to_folded(&profile.fold_recursion()), "m;a 3\nm;p;q;z 4\nm;x;y;x 8\n");
}

#[test]
fn top_counts_a_recursive_function_once() {
    let profile = read("m;a;b;a 5\nm;b 2\n 1\n").unwrap();
    let top = profile.top("samples", GroupBy::Function).unwrap();
    let top: Vec<_> = top.iter().map(|row| (&*row.name, row.flat, row.cumulative)).collect();
    assert_eq!(top, [("a", 5, 5), ("b", 2, 7), ("[no stack]", 1, 1), ("m", 0, 7)]);
}

#[test]
fn merging_joins_processes_and_keeps_raw_samples_at_their_moments() {
    let mut merged = server(100, 0x1000);
    merged.merge(&server(40, 0x7000)).unwrap();
    assert_eq!(merged.totals(), [240, 2, 1024]);
    assert_eq!(
        (merged.mappings().len(), merged.locations().len(), merged.samples().len()),
        (1, 3, 3)
    );
    assert_eq!(merged.start_time(), Some(UNIX_EPOCH + Duration::from_secs(40)));
    assert_eq!(merged.duration(), Duration::from_secs(20));
    let times: Vec<_> = merged.raw_samples().map(|raw| raw.time().as_secs()).collect();
    assert_eq!(times, [61, 61, 61, 1, 1, 1]);
}

#[test]
fn merging_pads_other_sample_types_and_refuses_other_units() {
    let mut merged = read("main 7").unwrap();
    merged.merge(&server(1, 0x1000).with_label(Label::text("tenant", "all"))).unwrap();
    assert_eq!((merged.totals(), to_folded(&merged)), (vec![7, 120, 1, 512], "main 7\n".into()));
    let tenants = merged.top("cpu", GroupBy::Label("tenant")).unwrap();
    assert_eq!((tenants.len(), &*tenants[0].name), (1, "all"));

    let mut builder = Profile::builder();
    builder.add_kind("other", [("new", "count"), ("cpu", "cycles")]).unwrap();
    let error = merged.merge(&builder.build()).unwrap_err().to_string();
    assert!(error.contains(r#""nanoseconds""#) && error.contains(r#""cycles""#), "{error}");
    assert_eq!(merged.totals(), [7, 120, 1, 512]);
}

#[test]
fn subtracting_leaves_only_the_change() {
    let change = read("a 5\nb 2\nc 1").unwrap().subtract(&read("a 5\nb 3\nd 4").unwrap()).unwrap();
    assert_eq!((to_folded(&change), change.samples().len()), ("b -1\nc 1\nd -4\n".into(), 3));

    let profile = server(1, 0x1000);
    let change = profile.subtract(&server(2, 0x7000).keep_kind("cpu").unwrap()).unwrap();
    assert_eq!((change.totals(), change.samples().len()), (vec![0, 1, 512], 1));
    assert!(change.warnings()[0].contains("written"), "{change:?}");
    assert!(profile.subtract(&read("a 1").unwrap()).unwrap_err().to_string().contains("samples"));
}
