//! The flame graph's page in Chromium, with 200,000 distinct stacks, beside speedscope on the same profile.
//!
//! It needs `chromium` on the path, and `npm install --global speedscope` for the peer. Each time runs from
//! the event to the end of the next frame.

#[cfg(target_os = "linux")]
#[path = "../../tests/support/browser.rs"]
mod browser;
mod generated;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    linux::main();
}

#[cfg(target_os = "linux")]
mod linux {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::time::Instant;

    use base64::Engine;

    use crate::browser::Browser;

    const STACKS: usize = 200_000;
    const RUNS: usize = 5;

    /// A promise of the time on the page's clock once the next frame has been drawn.
    const DRAWN: &str = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))";

    /// Each step's name, its target, and its script. `click` takes a share of the width and a row.
    const STEPS: [(&str, &str, &str); 9] = [
        ("zoom", "50", "click(0.5, 3)"),
        ("zoom further", "50", "click(0.5, 7)"),
        ("zoom out", "50", "$('#reset').click()"),
        ("search", "300", "set('#search', 'function12', 'input')"),
        ("clear the search", "300", "set('#search', '', 'input')"),
        ("filter by thread", "300", "$('#labels .name').click()"),
        ("remove the filter", "300", "$('.chip').click()"),
        ("another sample type", "300", "set('#type', 'samples', 'change')"),
        ("invert", "300", "set('#direction', 'inverted', 'change')"),
    ];
    const ACTIONS: &str = "
        const $ = selector => document.querySelector(selector);
        const set = (selector, value, event) => ($(selector).value = value, $(selector).dispatchEvent(new Event(event)));
        const click = (share, row) => {
            const sheet = $('#graph > div'), { x, y, width } = sheet.getBoundingClientRect();
            sheet.dispatchEvent(new MouseEvent('click', { clientX: x + share * width, clientY: y + row * 20 + 10 }));
        };";

    pub fn main() {
        let folder = tempfile::tempdir().unwrap();
        let [profile, page] = ["big.pb.gz", "big.html"].map(|name| folder.path().join(name));
        crate::generated::generate(STACKS).write_pprof(&profile).unwrap();
        let began = Instant::now();
        let mut convert = Command::new(env!("CARGO_BIN_EXE_stackrec"));
        assert!(
            convert.arg("convert").arg(&profile).arg("-o").arg(&page).status().unwrap().success()
        );
        let megabytes = page.metadata().unwrap().len() as f64 / 1e6;
        println!("stackrec wrote a page of {megabytes:.1} MB in {:.2?}\n", began.elapsed());

        let speedscope = speedscope_url(&profile);
        let (mut ours, mut theirs) = (vec![Vec::new(); 1 + STEPS.len()], Vec::new());
        for _ in 0..RUNS {
            let mut browser = Browser::start();
            browser.open_file(&page);
            ours[0].push(browser.eval(DRAWN).as_f64().unwrap());
            for (times, (name, _, script)) in ours[1..].iter_mut().zip(STEPS) {
                std::thread::sleep(std::time::Duration::from_millis(500));
                let before = browser.eval("location.hash");
                let timed = format!(
                    "{{ {ACTIONS} const start = performance.now(); {script}; {DRAWN}.then(end => end - start) }}"
                );
                times.push(browser.eval(&timed).as_f64().unwrap());
                assert_ne!(browser.eval("location.hash"), before, "{name} changed nothing");
            }
            assert_eq!(browser.errors(), [""; 0]);
            drop(browser);
            theirs.extend(speedscope.as_deref().map(open_speedscope));
        }

        println!("{:<22} {:>9} {:>9}  target", "", "median ms", "worst ms");
        let names = STEPS.iter().map(|&(name, target, _)| (name, target));
        for ((name, target), times) in [("open", "2000")].into_iter().chain(names).zip(&mut ours) {
            row(name, times, target);
        }
        if theirs.is_empty() {
            return println!("speedscope is not installed, so there is nothing to compare with");
        }
        row("open in speedscope", &mut theirs, "");
        println!(
            "\nopening takes {:.2} of speedscope's time; the target is 1",
            ours[0][RUNS / 2] / theirs[RUNS / 2]
        );
    }

    fn row(name: &str, times: &mut [f64], target: &str) {
        times.sort_by(f64::total_cmp);
        println!("{name:<22} {:>9.0} {:>9.0}  {target}", times[RUNS / 2], times[RUNS - 1]);
    }

    /// The address at which speedscope shows the profile, which is handed over as its own command does it.
    fn speedscope_url(profile: &Path) -> Option<String> {
        let root = Command::new("npm").args(["root", "--global"]).output().ok()?.stdout;
        let index = PathBuf::from(String::from_utf8(root).ok()?.trim())
            .join("speedscope/dist/release/index.html");
        let (script, bytes) = (profile.with_extension("js"), std::fs::read(profile).unwrap());
        let text = base64::prelude::BASE64_STANDARD.encode(bytes);
        std::fs::write(&script, format!("speedscope.loadFileFromBase64('big.pb.gz', '{text}')"))
            .unwrap();
        index
            .exists()
            .then(|| format!("file://{}#localProfilePath={}", index.display(), script.display()))
    }

    fn open_speedscope(url: &str) -> f64 {
        let mut browser = Browser::start();
        browser.open(url);
        browser.wait_for("document.body.textContent.includes('Time Order')");
        browser.eval(DRAWN).as_f64().unwrap()
    }
}
