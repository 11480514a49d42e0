//! The graph under a real pointer and keyboard. Screenshots go to `target/tmp/screenshots`.

use stack_recorder::Profile;
use stack_recorder::format::FlameGraph;
use stack_recorder_profile::internal::human_value;

use crate::browser::Browser;
use crate::{HOSTILE, HOSTILE_SHOWN, MS, huge, profile, shop};

struct Viewer {
    browser: Browser,
    folder: tempfile::TempDir,
}

impl Viewer {
    /// Runs `check` on the graph as HTML and as SVG. Neither may log an error or fetch anything.
    fn check(&mut self, name: &str, graph: FlameGraph<'_>, check: impl Fn(&mut Self)) {
        for extension in ["html", "svg"] {
            let path = self.folder.path().join(name).with_extension(extension);
            graph.write(&path).unwrap();
            self.browser.open_file(&path);
            self.settle();
            check(self);
            self.browser.screenshot(&format!("{name}-{extension}"));
            assert_eq!(self.browser.errors(), [""; 0]);
            assert_eq!(self.browser.requests(), [format!("file://{}", path.display())]);
        }
    }

    fn start() -> Self {
        Self { browser: Browser::start(), folder: tempfile::tempdir().unwrap() }
    }

    fn settle(&mut self) {
        self.browser
            .eval("new Promise(f => requestAnimationFrame(() => requestAnimationFrame(f)))");
    }

    /// The point at `share` of the graph's width, in the row `depth`.
    fn point(&mut self, share: f64, depth: u32) -> (f64, f64) {
        let area = self
            .browser
            .eval("document.querySelector('main > div').getBoundingClientRect().toJSON()");
        let [x, y, width] = ["x", "y", "width"].map(|key| area[key].as_f64().unwrap());
        (x + share * width, y + f64::from(depth) * 20.0 + 10.0)
    }

    /// The tooltip there.
    fn tip(&mut self, share: f64, depth: u32) -> Option<String> {
        let (x, y) = self.point(share, depth);
        self.browser.hover(x, y);
        Some(format!("{}\n{}", self.browser.text("#tip-name")?, self.browser.text("#tip-values")?))
    }

    #[track_caller]
    fn assert_tip(&mut self, share: f64, depth: u32, start: &str) {
        let tip = self.tip(share, depth).unwrap_or_default();
        assert!(tip.starts_with(start), "{tip:?} does not start with {start:?}");
    }

    /// The colour that is drawn there, above any label.
    fn colour(&mut self, share: f64, depth: u32) -> [u64; 3] {
        let pixel = self.browser.eval(&format!(
            "{{ const from = document.querySelector('canvas'), to = new OffscreenCanvas(1, 1).getContext('2d');
             to.drawImage(from, -Math.round(from.width * {share}), -{depth} * 20 - 2);
             [...to.getImageData(0, 0, 1, 1).data] }}"
        ));
        [0, 1, 2].map(|channel| pixel[channel].as_u64().unwrap())
    }

    fn zoom(&mut self, share: f64, depth: u32) {
        let (x, y) = self.point(share, depth);
        self.browser.click(x, y);
    }

    fn search(&mut self, text: &str) -> String {
        self.browser.eval("document.activeElement?.blur()");
        self.browser.press("/");
        self.browser.type_text(text);
        self.browser.text("#matched").unwrap()
    }

    fn next_type(&mut self) {
        self.browser.eval("document.querySelector('#type').focus()");
        self.browser.press("ArrowDown");
    }
}

const MATCH: [u64; 3] = [0xc3, 0xa4, 0xff];

#[test]
#[ignore = "needs chromium"]
fn it_zooms_searches_and_switches_sample_types() {
    let mut viewer = Viewer::start();
    viewer.check("shop", FlameGraph::new(&shop()).title("shop"), |viewer| {
        viewer.assert_tip(0.4, 2, "shop::parse\nTotal 500 ms (50.0%)\nSelf 100 ms");
        viewer.assert_tip(0.9, 2, "shop::save\n");
        assert_eq!(viewer.tip(0.45, 3), None);
        assert_eq!(viewer.browser.text("#legend"), None);

        viewer.zoom(0.4, 2);
        viewer.assert_tip(0.9, 2, "shop::parse\n");
        viewer.assert_tip(0.25, 3, "shop::json::token\nTotal 150 ms");
        viewer.assert_tip(0.75, 4, "shop::json::token\nTotal 250 ms");
        viewer.zoom(0.5, 0);
        viewer.assert_tip(0.9, 2, "shop::save\n");

        // The recursive call is inside the outer one, and is not counted again.
        assert_eq!(viewer.search("PARSE"), "Matched 500 ms (50.0%)");
        assert_eq!(viewer.colour(0.3, 2), MATCH);
        assert_ne!(viewer.colour(0.9, 2), MATCH);
        assert_eq!(viewer.search("token$|save"), "Matched 650 ms (65.0%)");
        assert_eq!(viewer.search("Page::fmt"), "Matched 250 ms (25.0%)");
        assert_eq!(viewer.search("(("), "No match");
        viewer.browser.press("Escape");
        assert_eq!(viewer.browser.text("#matched").unwrap(), "");

        // The zoomed frame wrote nothing, so the view moves out to its caller.
        viewer.zoom(0.4, 2);
        viewer.next_type();
        viewer.assert_tip(0.1, 2, "shop::save\nTotal 3.00 MiB (100.0%)");
        viewer.browser.press("ArrowUp");
        viewer.search("json");
        viewer.assert_tip(0.6, 3, "<shop::html::Page<T> as core::fmt::Display>::fmt\n");
    });

    let before = profile([
        ("shop::main|shop::parse", [250 * MS, 0]),
        ("shop::main|shop::zip", [1000 * MS, 0]),
    ]);
    viewer.check("change", FlameGraph::new(&shop()).base(&before).unwrap(), |viewer| {
        assert!(viewer.browser.text("#legend").is_some());
        viewer.assert_tip(0.9, 2, "shop::zip\nTotal 1.00 s → 0 (-1.00 s, -100.0%)");
        viewer.assert_tip(0.1, 2, "shop::parse\nTotal 250 ms → 500 ms (+250 ms, +100.0%)");
        let ([red, _, blue], [red_gone, _, blue_gone]) =
            (viewer.colour(0.1, 2), viewer.colour(0.9, 2));
        assert!(red > blue && blue_gone > red_gone, "{red} {blue} {red_gone} {blue_gone}");
    });

    // In an `<img>` no script runs.
    let page = viewer.folder.path().join("image.html");
    std::fs::write(&page, "<body style='margin: 0'><img src='shop.svg'><img src='change.svg'>")
        .unwrap();
    viewer.browser.open_file(&page);
    assert_eq!(viewer.browser.eval("document.images[0].naturalHeight"), 48 + 5 * 20 + 12);
    viewer.browser.screenshot("images");
}

#[test]
#[ignore = "needs chromium"]
fn odd_profiles_load_cleanly() {
    let mut viewer = Viewer::start();
    let mut hostile = profile([(HOSTILE, [1, 1])]).into_builder();
    hostile.add_kind("odd", [(HOSTILE, HOSTILE)]).unwrap();
    hostile.add_warning(HOSTILE);
    viewer.check("hostile", FlameGraph::new(&hostile.build()).title(HOSTILE), |viewer| {
        viewer.assert_tip(0.5, 1, HOSTILE_SHOWN);
        for place in ["h1", "#warnings", "#type"] {
            assert!(viewer.browser.text(place).unwrap().contains(HOSTILE_SHOWN), "{place}");
        }
        assert_eq!(viewer.browser.eval("document.querySelectorAll('b, parsererror').length"), 0);
    });

    for empty in [Profile::default(), profile::<&str>([])] {
        viewer.check("empty", FlameGraph::new(&empty), |viewer| {
            assert_eq!(viewer.browser.text("#empty").unwrap(), "No samples");
            assert_eq!(viewer.search("main"), "No match");
        });
    }

    let negative = profile([("main|down", [-3 * MS, 0]), ("main|up", [MS, 0])]);
    viewer.check("negative", FlameGraph::new(&negative), |viewer| {
        viewer.assert_tip(0.7, 2, "down\nTotal -3.00 ms");
        viewer.assert_tip(0.7, 1, "main\nTotal -2.00 ms");
        for unit in ["nanoseconds", "ms", "bytes", "kilobytes", "count"] {
            for value in [0, 7, 999, 1023, 99_960, -999_600, 1_234_567_890_123, 1 << 52] {
                let shown = viewer.browser.eval(&format!("humanValue({value}, '{unit}')"));
                assert_eq!(shown, human_value(value, unit));
            }
        }
    });

    let names: Vec<_> = (1..=500).map(|depth| format!("f{depth}")).collect();
    viewer.check("deep", FlameGraph::new(&profile([(names.join("|"), [1, 1])])), |viewer| {
        viewer.browser.eval("document.querySelector('main').scrollTop = 1e6");
        viewer.settle();
        viewer.assert_tip(0.5, 500, "f500\n");
    });
}

#[test]
#[ignore = "needs chromium"]
fn a_hundred_thousand_stacks_keep_their_totals_and_their_rare_types() {
    Viewer::start().check("huge", FlameGraph::new(&huge()), |viewer| {
        viewer.assert_tip(0.05, 1, "app::module_0::function_0\nTotal 10.0 s (10.0%)");
        for (depth, total) in [(2, "1.00 s"), (3, "100 ms"), (4, "10.0 ms")] {
            viewer.zoom(0.05, depth - 1);
            let name = format!("app::module_{0}::function_{0}", (depth - 1) * 10);
            viewer.assert_tip(0.05, depth, &format!("{name}\nTotal {total}"));
        }
        viewer.next_type();
        viewer.assert_tip(0.5, 3, "writer\nTotal 4.00 KiB");
        viewer.browser.press("ArrowUp");
        assert_eq!(viewer.search("narrow frames"), "Matched 100 s (100.0%)");
    });
}
