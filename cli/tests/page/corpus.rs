//! Scenarios on real profiles of other producers.

use std::path::Path;

use stack_recorder::Profile;

use crate::browser::Browser;
use crate::firefox::Firefox;
use crate::tab::Tab;

const ALL: &[fn(&mut Tab)] =
    &[every_table_is_tops, filters_calls_and_changes_are_those_of_the_terminal];

fn corpus(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../shared/corpus")
        .join(name)
        .display()
        .to_string()
}

fn every_table_is_tops(tab: &mut Tab) {
    let files = std::fs::read_dir(corpus("")).unwrap().map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(files.filter(|path| path.to_str().unwrap().contains(".pb")));
    assert!(files.len() > 20);
    for file in files.iter().map(|path| path.to_str().unwrap()) {
        tab.show(file);
        let name = tab.eval("document.querySelector('#type').value");
        let name = name.as_str().unwrap();
        if Profile::read(file).unwrap().samples().len() == 0 {
            assert!(tab.text("#empty").starts_with("No samples: "));
            continue;
        }
        tab.assert_table_is_tops(&[file, "-t", name]);
        tab.click("#charges", "");
        tab.assert_table_is_tops(&[file, "-t", name, "--raw"]);
    }
}

fn filters_calls_and_changes_are_those_of_the_terminal(tab: &mut Tab) {
    let go = &*corpus("go-cpu-labels.pb.gz");
    tab.show(go);
    let shares = tab.printed(&["top", go, "-t", "cpu", "--by", "label=mylabel"]);
    let shares = shares.iter().map(|row| Vec::from_iter(row.split(' ').skip(3)).join(" "));
    assert_eq!(tab.rows("#labels"), Vec::from_iter(shares));
    tab.click("#labels .name", "val=1");
    let selection = [go, "-t", "cpu", "--label", "mylabel=val=1"];
    tab.assert_table_is_tops(&selection);

    tab.click("#functions .name", "fmt.Fprintf");
    let mut printed = tab.printed(&[&["calls", "fmt.Fprintf"], &selection[..]].concat());
    printed.retain(|row| !row.starts_with("cum"));
    assert_eq!([tab.rows("#callers"), tab.rows("#callees")].concat(), printed[1..]);
    let total = Vec::from_iter(printed[0].split(' ').skip(3).take(3));
    assert_eq!(
        tab.search("fmt.Fprintf"),
        format!("Matched {} {} ({}) in 1 function", total[0], total[1], total[2])
    );
    tab.driver.screenshot("go");

    let (after, before) = (&*corpus("go-heap.pb"), &*corpus("go-heap-zero-samples.pb"));
    tab.show(&format!("{after} --base {before} -t alloc_space"));
    let printed = tab.printed(&["top", after, "--base", before, "-t", "alloc_space"]);
    for (shown, printed) in tab.functions().iter().zip(&printed).take(10) {
        let [shown, printed] = [shown, printed].map(|row| Vec::from_iter(row.split(' ')));
        assert_eq!(
            [&shown[..4], &shown[shown.len() - 1..]].concat(),
            [&printed[..2], &printed[3..5], &printed[6..]].concat()
        );
    }

    tab.driver.emulate(400, true);
    tab.show(&corpus("java-cpu.pb.gz"));
    tab.driver.screenshot("java-phone");
}

#[test]
#[ignore = "needs chromium, and public profiles in ../shared/corpus"]
fn in_chromium() {
    Tab::run(Browser::start(), ALL);
}

#[test]
#[ignore = "needs firefox-esr, and public profiles in ../shared/corpus"]
fn in_firefox() {
    Tab::run(Firefox::start(), ALL);
}
