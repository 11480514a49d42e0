//! Scenarios on a trace that the test records.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use stack_recorder::format::Reader;
use stack_recorder::{Kind, StackRecorder, Unit};

use crate::tab::Tab;

static STEPS: Kind<2> = Kind::new("steps", [("steps", Unit::Count), ("waited", Unit::Nanoseconds)]);
static HELD: Kind<1> = Kind::new("held", [("held", Unit::Bytes)]);

#[inline(never)]
fn early() {
    let _step = STEPS.time();
    sleep(Duration::from_millis(300));
}

#[inline(never)]
fn late() {
    let _step = STEPS.time();
    sleep(Duration::from_millis(20));
}

pub fn a_range_of_time_has_the_values_that_top_gives_it(tab: &mut Tab) {
    let builder = StackRecorder::builder().register(&STEPS).register(&HELD);
    let recorder = builder.trace_file(tab.path("app.pftrace")).start().unwrap();
    let (_kept, brief) = (HELD.hold([1]), HELD.hold([1024]));
    recorder.flush().unwrap();
    early();
    (0..13).for_each(|_| late());
    drop(brief);
    drop(recorder);

    tab.show("app.pftrace");
    tab.drag("#time", 0.3, 0.8);
    assert!(tab.text(".chip").starts_with("time from "));

    // From inside the long wait into the second short one, whatever the machine's load.
    let trace = Reader::new().raw_samples(true).read(tab.path("app.pftrace")).unwrap();
    let steps = trace.raw_samples().filter(|raw| raw.kind() == "steps" && raw.values()[0] == 1);
    let starts = Vec::from_iter(steps.map(|raw| raw.time().as_nanos()));
    tab.open(&format!(
        "page.html#type=waited&time={}..{}",
        starts[0] + 40_000_000,
        starts[2] + 10_000_000
    ));
    tab.click("#time-compare", "");
    assert!(tab.text("#shown").ends_with("scaled to the same time"));
    let rows = tab.functions();
    let change = |name| rows.iter().find(|row| row.ends_with(name)).unwrap().chars().next();
    assert_eq!([change("early"), change("late")], [Some('+'), Some('-')], "{rows:#?}");
    tab.driver.screenshot("time");

    tab.click("#time-compare", "");
    let rounded = tab.eval("new URLSearchParams(location.hash.slice(1)).get('time')");
    let range = rounded.as_str().unwrap().replace("..", "ns..") + "ns";
    for sample_type in ["steps", "held", "waited"] {
        tab.choose("#type", sample_type);
        // The page's shares are of the whole trace, and `top` knows only the range.
        let values = |rows: Vec<String>| {
            let words =
                |row: &String| String::from_iter(row.split(' ').filter(|it| !it.ends_with('%')));
            BTreeSet::from_iter(rows.iter().map(words))
        };
        let printed =
            tab.printed(&["top", "app.pftrace", "-t", sample_type, "--time-range", &range]);
        assert!(!printed.is_empty());
        assert_eq!(values(tab.functions()), values(printed), "{sample_type} in {range}");
    }

    // What was held before a page's own range began has not grown in it.
    tab.show(&format!("app.pftrace --time-range {range}"));
    tab.open("page.html#type=held&time=0..100000000&compare=time");
    assert!(tab.text("#shown").starts_with("1.00 KiB → 1.00 KiB"), "{}", tab.text("#shown"));
}
