//! Scenarios on profiles whose every number is known.

use stack_recorder::Profile;
use stack_recorder::format::FlameGraph;
use stack_recorder_profile::internal::human_value;

use crate::driver::Pointer;
use crate::profiles::{MS, profile, requests, shop};
use crate::tab::Tab;

pub const ALL: &[fn(&mut Tab)] = &[
    an_error_in_a_page_would_be_noticed,
    the_graph_zooms_and_turns_over_as_html_and_as_svg,
    the_table_sorts_and_is_linked_with_the_panel,
    search_takes_text_as_text_and_keeps_the_zoom,
    every_number_comes_from_all_the_stacks,
    the_address_holds_the_view,
    labels_filter_and_show_their_shares,
    a_part_shows_its_filter_and_its_share_of_the_whole,
    a_change_shows_both_sides_and_names_both_files,
    slow_operations_are_compared_with_the_rest,
    the_keyboard_reaches_everything,
    a_finger_reaches_everything_on_a_dark_phone,
    view_has_source_and_a_saved_page_only_on_request,
    hostile_text_stays_text,
    odd_profiles_load_cleanly,
];

fn show_shop(tab: &mut Tab) {
    tab.save("shop.pb.gz", &shop());
    tab.show("shop.pb.gz");
}

fn an_error_in_a_page_would_be_noticed(tab: &mut Tab) {
    std::fs::write(tab.path("broken.html"), "<!DOCTYPE html><script>planted()</script>").unwrap();
    tab.driver.open(&format!("file://{}", tab.path("broken.html").display()));
    assert!(tab.driver.complaints().concat().contains("planted"));
}

fn the_graph_zooms_and_turns_over_as_html_and_as_svg(tab: &mut Tab) {
    for file in ["shop.html", "shop.svg"] {
        FlameGraph::new(&shop()).write(tab.path(file)).unwrap();
        tab.open(file);
        tab.assert_tip(0.4, 2, "shop::parse\nTotal 500 ms (50.0%)\nSelf 100 ms (10.0%)");
        assert_eq!(tab.tip(0.45, 3), "");
        tab.zoom(0.4, 2);
        tab.assert_tip(0.6, 3, "shop::token\nTotal 150 ms");
        tab.assert_tip(0.25, 4, "shop::token\nTotal 250 ms");
        tab.driver.screenshot(&file.replace('.', "-"));

        tab.choose("#direction", "Inverted");
        tab.assert_tip(0.2, 1, "shop::token\nTotal 400 ms");
        tab.assert_tip(0.2, 3, "shop::parse\nTotal 250 ms");
        tab.assert_tip(0.35, 3, "shop::main\nTotal 150 ms");
        // The recursive call is inside the outer one, and is not counted again.
        tab.choose("#direction", "Callers");
        tab.assert_tip(0.9, 1, "shop::main\nTotal 500 ms");
        tab.choose("#direction", "Callees");
        tab.assert_tip(0.6, 1, "shop::token\nTotal 150 ms");
    }
    // In an `<img>` no script runs.
    std::fs::write(tab.path("image.html"), "<link rel=icon href='data:,'><img src='shop.svg'>")
        .unwrap();
    tab.driver.open(&format!("file://{}", tab.path("image.html").display()));
    assert_eq!(tab.eval("document.images[0].naturalHeight"), 48 + 5 * 20 + 12);
    tab.driver.open(&format!("file://{}", tab.path("shop.html").display()));
}

fn the_table_sorts_and_is_linked_with_the_panel(tab: &mut Tab) {
    show_shop(tab);
    assert_eq!(tab.functions()[0], "400 ms 40.0% 400 ms 40.0% shop::token");
    tab.assert_table_is_tops(&["shop.pb.gz"]);
    tab.click("th button", "Total");
    assert_eq!(
        tab.functions()[..2],
        ["0 0.0% 1.00 s 100.0% shop::main", "100 ms 10.0% 500 ms 50.0% shop::parse"]
    );
    tab.click("th button", "Total");
    assert!(tab.functions().last().unwrap().ends_with("shop::main"));

    let plain = tab.colour(0.001, 2);
    tab.click("#functions .name", "shop::parse");
    assert_ne!(tab.colour(0.001, 2), plain, "the frame gets an outline");
    assert_eq!([tab.text("#chosen"), tab.text("#place")], ["shop::parse", "shop.rs:7"]);
    assert_eq!(tab.rows(".lines"), ["100 ms 100 ms 7", "400 ms 8", "250 ms 9"]);
    assert_eq!(tab.rows("#callers"), ["500 ms 50.0% shop::main"]);
    assert_eq!(tab.rows("#callees"), ["400 ms 40.0% shop::token"]);

    tab.zoom(0.9, 2);
    assert_eq!(tab.text("#functions [aria-current] .name"), "shop::save");
    assert_eq!(
        tab.rows("#all-types"),
        ["250 ms 250 ms 25.0% cpu", "3.00 MiB 3.00 MiB 100.0% written"]
    );
    assert_eq!(tab.rows(".lines"), ["250 ms 250 ms 12"]);
    tab.click("#panel button", "Copy");
    assert_eq!(tab.eval("getSelection().toString()"), "shop::save");

    // A caller is looked for beyond the runtime's frames, unless those are asked for.
    tab.click("#functions .name", "<shop::Page");
    assert_eq!(tab.rows("#callers"), ["250 ms 25.0% shop::render"]);
    tab.click("#charges", "");
    assert_eq!(tab.rows("#callers"), ["250 ms 25.0% core::fmt::write"]);
    tab.assert_table_is_tops(&["shop.pb.gz", "--raw"]);
}

fn search_takes_text_as_text_and_keeps_the_zoom(tab: &mut Tab) {
    let stacks =
        [("main;[not sampled]", 23), ("main;a|b", 77), ("main;a;a;malloc", 400), ("main;b", 500)];
    tab.save("odd.pb.gz", &profile(stacks.map(|(stack, time)| (stack, [time * MS, 0]))));
    tab.show("odd.pb.gz");
    assert_eq!(tab.search("[not sampled]"), "Matched 23.0 ms (2.3%) in 1 function");
    assert_eq!(tab.search("A|B"), "Matched 77.0 ms (7.7%) in 1 function");
    assert_eq!(tab.functions(), ["77.0 ms 7.7% 77.0 ms 7.7% a|b"]);
    assert_eq!(
        [tab.colour(0.46, 2), tab.colour(0.9, 2)].map(|it| it == [0xc3, 0xa4, 0xff]),
        [true, false]
    );
    assert_eq!(tab.search("(("), "No match");
    tab.click("#pattern", "");
    assert!(tab.text("#matched").starts_with("Invalid pattern: "));
    assert_eq!(tab.search("^(a|b)$"), "Matched 900 ms (90.0%) in 2 functions");
    // The table counts this one towards its caller, and still lists it.
    assert_eq!(tab.search("malloc"), "Matched 400 ms (40.0%) in 1 function");
    assert_eq!(tab.functions(), ["400 ms 40.0% 400 ms 40.0% malloc"]);

    let idle = [("main;epoll_wait #state=blocked in epoll_wait", [3 * MS, 0]), ("main", [MS, 0])];
    tab.save("idle.pb.gz", &profile(idle));
    tab.show("idle.pb.gz");
    assert_eq!(tab.search("[idle threads]"), "Matched 3.00 ms (75.0%) in 1 function");
    tab.click("#functions .name", "[idle");
    assert_eq!(tab.rows("#all-types")[0], "3.00 ms 3.00 ms 75.0% cpu");

    show_shop(tab);
    tab.zoom(0.4, 2);
    tab.search("token");
    tab.press(&["Escape"]);
    assert_eq!(tab.text("#matched"), "");
    tab.assert_tip(0.9, 2, "shop::parse\n");
    // The zoomed frame wrote nothing, so its caller stands in until `cpu` is back.
    tab.choose("#type", "written");
    tab.assert_tip(0.1, 2, "shop::save\nTotal 3.00 MiB (100.0%)");
    tab.choose("#type", "cpu");
    tab.assert_tip(0.9, 2, "shop::parse\n");
}

/// A third of these stacks end in one function, and none of its frames is a tenth of a pixel wide.
fn every_number_comes_from_all_the_stacks(tab: &mut Tab) {
    let stack = |n: usize| {
        format!("a{};b{};c{};d;{} 1\n", n % 30, n / 30 % 30, n / 900, ["spread", "e", "f"][n % 3])
    };
    std::fs::write(tab.path("wide.folded"), String::from_iter((0..27_000).map(stack))).unwrap();
    tab.show("wide.folded");
    assert_eq!(tab.search("spread"), "Matched 9,000 (33.3%) in 1 function");
    tab.search("");
    (1..=3).for_each(|depth| tab.zoom(0.01, depth));
    tab.assert_tip(0.5, 5, "spread\nTotal 1 (0.0%)");
}

fn the_address_holds_the_view(tab: &mut Tab) {
    show_shop(tab);
    tab.choose("#type", "written");
    tab.zoom(0.5, 2);
    tab.history(-2);
    assert_eq!(tab.chosen("#type"), "cpu: 1.00 s");
    tab.assert_tip(0.1, 2, "shop::parse\nTotal 500 ms");
    tab.history(1);
    assert_eq!(tab.chosen("#type"), "written: 3.00 MiB");
    tab.assert_tip(0.1, 2, "shop::save\nTotal 3.00 MiB");

    tab.choose("#type", "cpu");
    tab.zoom(0.1, 2);
    tab.click("#labels .name", "web");
    tab.click("th button", "Total");
    tab.search("shop::[pt]");
    tab.click("#pattern", "");
    let seen = |tab: &mut Tab| {
        (tab.tip(0.5, 3), tab.text("#matched, #status, #details"), tab.chosen("#type"))
    };
    let before = seen(tab);
    assert!(
        before.0.starts_with("shop::token\nTotal 150 ms") && before.1.contains("in 2 functions"),
        "{before:?}"
    );
    tab.reopen();
    assert_eq!(seen(tab), before);

    tab.open("page.html#type=gone&graph=callers&of=gone&zoom=x.y&label=a=b&time=1..2&compare=time&sort=%");
    tab.assert_table_is_tops(&["shop.pb.gz"]);
}

fn labels_filter_and_show_their_shares(tab: &mut Tab) {
    show_shop(tab);
    let threads = ["500 ms 50.0% batch", "250 ms 25.0% [no label]", "250 ms 25.0% web"];
    assert_eq!(tab.rows("#labels")[..3], threads);
    tab.click("#labels .name", "batch");
    assert_eq!(tab.text("#shown"), "500 ms (50.0%) of 1.00 s");
    assert_eq!(
        tab.rows("#labels"),
        [&threads[..], &["250 ms 25.0% acme", "250 ms 25.0% zeta"]].concat()
    );
    tab.click("#labels .name", "acme");
    tab.assert_table_is_tops(&["shop.pb.gz", "--thread", "batch", "--label", "tenant=acme"]);
    tab.click("#labels .name", "web");
    assert_eq!(tab.text("#shown"), "350 ms (35.0%) of 1.00 s");
    (0..3).for_each(|_| tab.click(".chip", ""));
    tab.click("#labels .name", "[no label]");
    tab.assert_tip(0.1, 2, "shop::render\nTotal 250 ms (25.0%)");
}

fn a_part_shows_its_filter_and_its_share_of_the_whole(tab: &mut Tab) {
    let mut warned = shop().into_builder();
    warned.add_warning("some stacks were lost");
    tab.save("shop.pb.gz", &warned.build());
    tab.show("shop.pb.gz --label tenant=acme");
    assert_eq!(
        tab.texts("#facts, #filter, #shown"),
        ["shop.pb.gz · recorded for 2.00 s", "--label tenant=acme", "350 ms (35.0%) of 1.00 s"]
    );
    assert!(tab.text("#warnings").ends_with("some stacks were lost"));
    tab.assert_tip(0.5, 0, "all\nTotal 350 ms (35.0%)");
    tab.assert_table_is_tops(&["shop.pb.gz", "--label", "tenant=acme"]);
}

fn a_change_shows_both_sides_and_names_both_files(tab: &mut Tab) {
    // In this build `main` has other lines, which must not make the stacks other stacks.
    let before = [
        ("shop::main@20;shop::parse@70", [250 * MS, 0]),
        ("shop::main@21;shop::zip", [850 * MS, 0]),
    ];
    tab.save("before.pb.gz", &profile(before));
    tab.save("after.pb.gz", &shop());
    tab.show("after.pb.gz --base before.pb.gz");
    assert!(tab.text("#facts").starts_with("after.pb.gz, against the base before.pb.gz"));
    assert_eq!(tab.text("#shown"), "1.10 s → 1.00 s (-100 ms, -9.1%) against the base");
    let parse = "shop::parse\nTotal 250 ms → 500 ms (+250 ms, +100.0%)\nSelf 250 ms → 100 ms (-150 ms, -60.0%)";
    tab.assert_tip(0.32, 2, parse);
    tab.assert_tip(0.33, 2, "shop::render\n");
    tab.assert_tip(0.9, 2, "shop::zip\nTotal 850 ms → 0 (-850 ms, -100.0%)");
    let ([red, _, blue], [red_gone, _, blue_gone]) = (tab.colour(0.1, 2), tab.colour(0.9, 2));
    assert!(red > blue && blue_gone > red_gone, "{red} {blue} {red_gone} {blue_gone}");
    assert_eq!(
        tab.functions()[..2],
        ["-850 ms -850 ms 0 0 shop::zip", "+400 ms +400 ms 400 ms 400 ms shop::token"]
    );
    tab.driver.screenshot("change");

    // The other way round, every thread is one that only the base has.
    tab.show("before.pb.gz --base after.pb.gz");
    assert_eq!(tab.rows("#labels")[1], "-500 ms -50.0% batch");
    tab.save("cpu.pb.gz", &shop().keep_sample_types(&["cpu"]).unwrap());
    tab.show("after.pb.gz --base cpu.pb.gz --label tenant=acme");
    tab.choose("#type", "written");
    assert_eq!(tab.texts("#shown, #caveat"), ["0 (0.0%) of 3.00 MiB", "The base has no written."]);
}

fn slow_operations_are_compared_with_the_rest(tab: &mut Tab) {
    tab.save("get.pb.gz", &requests());
    tab.show("get.pb.gz -t cpu,operations");
    let bars = tab.eval("[...document.querySelectorAll('.bars div')].map(it => it.title).filter(it => !it.endsWith(' 0'))");
    let counts = [
        "2 ms to 2.5 ms: operations 600",
        "3 ms to 4 ms: operations 390",
        "50 ms to 60 ms: operations 10",
    ];
    assert_eq!(bars, serde_json::json!(counts));
    tab.choose("#type", "cpu");
    tab.drag("#latency", 0.99, 0.88);
    assert_eq!(tab.text(".chip"), "latency from 40 ms");
    tab.assert_table_is_tops(&["get.pb.gz", "-t", "cpu", "--slower-than", "40ms"]);
    tab.click("#latency-compare", "");
    tab.reopen();
    // Ten of the others would have parsed as much, and what is in no operation is on neither side.
    assert_eq!(
        tab.functions(),
        [
            "+480 ms +480 ms 480 ms 480 ms save",
            "0 +480 ms 0 500 ms main",
            "0 0 20.0 ms 20.0 ms parse"
        ]
    );
}

fn the_keyboard_reaches_everything(tab: &mut Tab) {
    let tab_to = |tab: &mut Tab, selector: &str| {
        let is_there = format!("document.activeElement.matches('{selector}')");
        let reached = (0..30).any(|_| {
            tab.press(&["Tab"]);
            tab.eval(&is_there) == true
        });
        assert!(reached, "Tab does not reach {selector}");
    };
    show_shop(tab);
    tab_to(tab, "#graph");
    tab.press(&["ArrowDown", "ArrowDown", "ArrowRight", "ArrowRight", "ArrowLeft"]);
    assert_eq!(tab.text("#tip-name"), "shop::render");
    tab.press(&["Enter", "ArrowDown"]);
    assert_eq!(tab.texts("#tip-name, #chosen"), ["core::fmt::write", "shop::render"]);
    tab.press(&["Escape"]);
    tab_to(tab, "#functions .name");
    tab.press(&["ArrowUp", "Enter"]);
    assert_eq!(tab.text("#chosen"), "shop::main");
    tab_to(tab, "#callees .name");
    tab.press(&["Enter"]);
    assert_eq!(tab.text("#chosen"), "shop::parse");
    tab_to(tab, "#labels .name");
    tab.press(&["Enter", "Tab", " "]);
    assert_eq!(tab.texts(".chip"), ["thread_name=batch", "thread_name=[no label]"]);

    tab.save("get.pb.gz", &requests());
    tab.show("get.pb.gz");
    tab_to(tab, "#latency-from");
    tab.press(&["ArrowDown", "Tab", "Tab", " "]);
    assert!(tab.text("#status").starts_with("latency from 2.5 ms"));
    assert_eq!(tab.text("#legend"), "less same more");
}

fn a_finger_reaches_everything_on_a_dark_phone(tab: &mut Tab) {
    tab.driver.emulate(400, true);
    tab.pointer = Pointer::Finger;
    show_shop(tab);
    tab.zoom(0.4, 2);
    assert!(tab.text("#frame").starts_with("This frame: 500 ms (50.0%)"));
    tab.driver.screenshot("phone");
    tab.click("#labels .name", "web");
    tab.click("#functions .name", "shop::token");
    assert_eq!(tab.rows("#callers"), ["150 ms 15.0% shop::parse"]);
    assert_eq!(
        tab.eval(
            "(it => [innerWidth, it.scrollWidth - it.clientWidth])(document.querySelector('.page'))"
        ),
        serde_json::json!([400, 0])
    );
    let colours = tab.eval("(it => [it.color, it.backgroundColor].map(it => parseInt(it.slice(4))))(getComputedStyle(document.querySelector('.page')))");
    assert!(colours[0].as_u64() > Some(200) && colours[1].as_u64() < Some(50), "{colours}");

    tab.save("get.pb.gz", &requests());
    tab.show("get.pb.gz");
    tab.drag("#latency", 0.5, 0.99);
    assert_eq!(tab.text("#shown"), "500 ms (16.7%) of 3.00 s");
}

fn view_has_source_and_a_saved_page_only_on_request(tab: &mut Tab) {
    let source = String::from_iter((1..=60).map(|line| format!("\tcode {line};\r\n")));
    std::fs::write(tab.path("shop.rs"), source).unwrap();
    show_shop(tab);
    assert!(!std::fs::read_to_string(tab.path("page.html")).unwrap().contains("code 8"));
    tab.stackrec(&["convert", "shop.pb.gz", "--source", "-o", "source.html"]);
    for page in ["source.html", tab.stackrec(&["view", "shop.pb.gz"]).trim()] {
        assert!(!std::fs::read_to_string(tab.path(page)).unwrap().contains("code 40"));
        tab.open(&format!("{page}#function=shop::parse"));
        assert_eq!(
            tab.rows(".lines")[1..4],
            ["6     code 6;", "100 ms 100 ms 7     code 7;", "400 ms 8     code 8;"]
        );
    }
}

fn hostile_text_stays_text(tab: &mut Tab) {
    use stack_recorder::profile::{Label, Line};
    const HOSTILE: &str = "</script><b id=\"x\">]]></title><!--&amp;\\\u{1b}[31m\0\u{2028}\u{ffff}";
    const SHOWN: &str = r#"</script><b id="x">]]></title><!--&amp;\\u{1b}[31m\u{0}\u{2028}"#;
    let mut builder = Profile::builder();
    let kind = builder.add_kind("odd", [(HOSTILE, HOSTILE)]).unwrap();
    let stack = ["__proto__", HOSTILE]
        .map(|name| builder.add_location(None, 0, &[Line::new(name).at(HOSTILE, 1)]));
    builder.add_sample(kind, &[1], &stack, &[Label::text(HOSTILE, HOSTILE)]).unwrap();
    builder.add_warning(HOSTILE);
    let hostile = builder.build();
    let graph =
        FlameGraph::new(&hostile).title(HOSTILE).subtitle(HOSTILE).part_of(&hostile, HOSTILE);
    let graph = graph.source(|_| Some(HOSTILE.into()));
    for file in ["hostile.html", "hostile.svg"] {
        graph.write(tab.path(file)).unwrap();
        tab.open(file);
        tab.zoom(0.5, 1);
        tab.click("#labels .name", "");
        tab.reopen();
        tab.assert_tip(0.5, 1, SHOWN);
        for place in [
            "h1",
            "#facts",
            "#filter",
            "#warnings",
            "#type",
            ".chip",
            "#functions",
            "#chosen",
            "#place",
            ".code",
            "#labels",
        ] {
            assert!(tab.text(place).contains(SHOWN), "{place}");
        }
        assert_eq!(tab.eval("document.querySelectorAll('b, parsererror').length"), 0);
    }
}

fn odd_profiles_load_cleanly(tab: &mut Tab) {
    let show = |tab: &mut Tab, profile: &Profile| {
        FlameGraph::new(profile).write(tab.path("odd.html")).unwrap();
        tab.open("odd.html");
    };
    for (empty, why) in
        [(Profile::default(), "no sample type"), (profile::<&str>([]), "only waited")]
    {
        show(tab, &empty);
        assert!(tab.text("#empty").contains(why));
        assert_eq!(tab.search("main"), "No match");
    }

    show(tab, &profile([("main;down", [-3 * MS, 0]), ("main;up", [MS, 0])]));
    tab.assert_tip(0.7, 2, "down\nTotal -3.00 ms");
    tab.assert_tip(0.7, 1, "main\nTotal -2.00 ms");

    let mut builder = Profile::builder();
    let mut expected = Vec::new();
    for unit in ["nanoseconds", "ms", "bytes", "kilobytes", "count", "1e-3 count"] {
        for value in
            [0, 7, 999, 1023, 1125, 1375, 10_250, 99_960, -999_600, 1_234_567_890_123, 1 << 40]
        {
            let name = expected.len().to_string();
            let kind = builder.add_kind(&name, [(&*name, unit)]).unwrap();
            builder.add_sample(kind, &[value], &[], &[]).unwrap();
            expected.push(format!("{name}: {}", human_value(value, unit)));
        }
    }
    show(tab, &builder.build());
    assert_eq!(
        tab.eval("[...document.querySelector('#type').options].map(it => it.text)"),
        serde_json::json!(expected)
    );

    let names = Vec::from_iter((1..=500).map(|depth| format!("f{depth}")));
    show(tab, &profile([(names.join(";"), [1, 1])]));
    tab.eval("new Promise(done => setInterval(() => document.querySelector('#graph').scrollHeight > 10000 && done(), 20))");
    tab.assert_tip(0.5, 500, "f500\n");
}
