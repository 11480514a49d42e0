//! What the files hold, without a browser.

use stack_recorder::Profile;
use stack_recorder::format::FlameGraph;

use crate::{HOSTILE, MS, profile, shop};

/// The tooltip, left edge and width of each frame of the picture, as shares of the whole.
fn frames(graph: FlameGraph<'_>) -> Vec<(String, f64, f64)> {
    let svg = graph.to_svg();
    let between = |line: &str, start, end| {
        line.split_once(start).unwrap().1.split_once(end).unwrap().0.to_owned()
    };
    let share = |line, start, less: f64| {
        let pixels: f64 = between(line, start, "\"").parse().unwrap();
        ((pixels - less) / 11.76).round() / 100.0
    };
    let lines = svg.lines().filter(|line| line.starts_with("<svg x="));
    lines
        .map(|line| {
            (
                between(line, "<title>", "</"),
                share(line, "x=\"", 12.0),
                share(line, "width=\"", -1.0),
            )
        })
        .collect()
}

#[track_caller]
fn assert_has(frames: &[(String, f64, f64)], tooltip: &str, left: f64, width: f64) {
    assert!(frames.contains(&(tooltip.to_owned(), left, width)), "{tooltip} in {frames:#?}");
}

#[test]
fn the_picture_gives_each_frame_its_share() {
    let shop = shop();
    let cpu = frames(FlameGraph::new(&shop));
    assert_eq!(cpu.len(), 12);
    assert_has(&cpu, "all (1.00 s, 100.0%)", 0.0, 1.0);
    assert_has(&cpu, "shop::parse (500 ms, 50.0%)", 0.0, 0.5);
    assert_has(&cpu, "shop::parse (250 ms, 25.0%)", 0.15, 0.25);
    assert_has(&cpu, "std::fs::write (250 ms, 25.0%)", 0.75, 0.25);

    let written = frames(FlameGraph::new(&shop).sample_type("written").unwrap());
    assert_eq!(written.len(), 5);
    assert_has(&written, "shop::save (3.00 MiB, 100.0%)", 0.0, 1.0);
}

#[test]
fn code_that_only_the_base_has_still_shows() {
    let before = profile([("main|gone", [2 * MS, 0]), ("main|kept", [MS, 0])]);
    let after = profile([("main|kept", [2 * MS, 0])]);
    let frames = frames(FlameGraph::new(&after).base(&before).unwrap());
    assert_has(&frames, "main (3.00 ms → 2.00 ms)", 0.0, 1.0);
    assert_has(&frames, "gone (2.00 ms → 0)", 0.0, 0.5);
    assert_has(&frames, "kept (1.00 ms → 2.00 ms)", 0.5, 0.5);
}

#[test]
fn negative_values_take_room_even_where_they_cancel_out() {
    let profile = profile([("main|down", [-MS, i64::MIN]), ("main|up", [MS, i64::MIN])]);
    let cpu = frames(FlameGraph::new(&profile));
    assert_has(&cpu, "main (0)", 0.0, 1.0);
    assert_has(&cpu, "down (-1.00 ms)", 0.0, 0.5);
    let extreme = frames(FlameGraph::new(&profile).sample_type("written").unwrap());
    assert_has(&extreme, "up (-8,192 PiB)", 0.5, 0.5);
}

#[test]
fn an_empty_profile_says_so_and_an_empty_default_type_gives_way() {
    for empty in [Profile::default(), profile::<&str>([]), profile([("main", [0, 0])])] {
        assert!(FlameGraph::new(&empty).to_svg().contains(">No samples</text>"));
    }
    let no_cpu = profile([("main", [0, 7]), ("", [0, 7])]);
    assert_has(&frames(FlameGraph::new(&no_cpu)), "main (7 B, 50.0%)", 0.5, 0.5);
}

#[test]
fn names_cannot_become_markup() {
    let profile = profile([(HOSTILE, [1, 1])]);
    let graph =
        FlameGraph::new(&profile).title(HOSTILE).subtitle(HOSTILE).part_of(&profile, HOSTILE);
    for (text, cdata_ends) in [(graph.to_html(), 0), (graph.to_svg(), 3)] {
        assert_eq!(text.matches("</script").count(), 2);
        assert_eq!(text.matches("]]>").count(), cdata_ends);
        assert!(!text.contains("<b ") && !text.contains("<!--"));
        assert!(!text.contains(['\0', '\u{1b}', '\u{2028}', '\u{ffff}']));
    }
}

#[test]
fn the_picture_stays_small_for_many_frames_deep_stacks_and_long_names() {
    let many = profile((0..2000).map(|n| (format!("{n}|a|b|c|d"), [1, 1])));
    let deep = profile([("f|".repeat(200_000), [1, 1])]);
    let long = profile([("é".repeat(3 << 20), [1, 1])]);
    for (profile, shapes) in [(many, 3000), (deep, 256), (long, 2)] {
        let svg = FlameGraph::new(&profile).to_svg();
        assert_eq!(svg.matches("<svg x=").count(), shapes);
        let mut elements = svg.split("<script").map(str::len);
        assert!(elements.next().unwrap() < 1 << 20);
        // libxml2 refuses a longer text.
        assert!(elements.all(|bytes| bytes < 10_000_000));
    }
}

#[test]
fn a_part_names_its_filter_and_has_shares_of_the_whole() {
    let whole = shop();
    let part = whole.filter_by_frame(|frame| frame.name() == "shop::save");
    let graph = FlameGraph::new(&part).title("shop").part_of(&whole, "only saves");
    assert!(graph.to_svg().contains(">shop (only saves)</text>"));
    assert_has(&frames(graph), "shop::save (250 ms, 25.0%)", 0.0, 1.0);
}

#[test]
fn the_extension_chooses_the_format() {
    let (shop, folder) = (shop(), tempfile::tempdir().unwrap());
    let graph = FlameGraph::new(&shop);
    for (name, text) in [("a.html", graph.to_html()), ("a.SVG", graph.to_svg())] {
        graph.write(folder.path().join(name)).unwrap();
        assert_eq!(std::fs::read_to_string(folder.path().join(name)).unwrap(), text);
    }
    let error = graph.write(folder.path().join("a.png")).unwrap_err().to_string();
    assert!(error.contains("a.png") && error.contains(".html or .svg"), "{error}");
    assert!(!folder.path().join("a.png").exists());
}

#[test]
fn an_unknown_type_and_an_unrelated_base_are_refused() {
    let shop = shop();
    let error = FlameGraph::new(&shop).sample_type("wall").unwrap_err().to_string();
    assert!(error.contains("\"wall\"") && error.contains("\"written\""), "{error}");

    let mut other = Profile::builder();
    other.add_kind("work", [("cpu", "cycles")]).unwrap();
    let error = FlameGraph::new(&shop).base(&other.build()).unwrap_err().to_string();
    assert!(error.contains("cpu/nanoseconds") && error.contains("cpu/cycles"), "{error}");
}
