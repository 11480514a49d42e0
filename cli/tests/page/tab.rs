//! A page that `stackrec` has written, as a user sees and handles it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use stack_recorder::Profile;

use crate::driver::{Driver, Point, Pointer};

const ROW_HEIGHT: f64 = 20.0;

pub struct Tab {
    pub driver: Box<dyn Driver>,
    pub pointer: Pointer,
    folder: tempfile::TempDir,
    is_open: bool,
}

impl Tab {
    /// Runs the scenarios in one browser.
    pub fn run(driver: impl Driver + 'static, scenarios: &[fn(&mut Self)]) {
        let (driver, folder) = (Box::new(driver), tempfile::tempdir().unwrap());
        let mut tab = Self { driver, pointer: Pointer::Mouse, folder, is_open: false };
        for scenario in scenarios {
            tab.pointer = Pointer::Mouse;
            tab.driver.emulate(1200, false);
            scenario(&mut tab);
            tab.close();
        }
    }

    /// No page may log an error or fetch anything.
    fn close(&mut self) {
        if std::mem::take(&mut self.is_open) {
            assert_eq!(self.driver.complaints(), [""; 0]);
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn save(&self, name: &str, profile: &Profile) {
        profile.write_pprof(self.path(name)).unwrap();
    }

    pub fn stackrec(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stackrec"));
        command.args(arguments).arg("--no-local-symbols").current_dir(&self.folder);
        let output =
            command.env("TMPDIR", self.folder.path()).env("BROWSER", "true").output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Converts with these arguments, and opens the page.
    pub fn show(&mut self, arguments: &str) {
        self.stackrec(&Vec::from_iter(
            ["convert", "-o", "page.html"].into_iter().chain(arguments.split(' ')),
        ));
        self.open("page.html");
    }

    pub fn open(&mut self, file_and_view: &str) {
        self.close();
        self.driver.open(&format!("file://{}", self.path(file_and_view).display()));
        self.is_open = true;
        self.settle();
    }

    pub fn eval(&mut self, expression: &str) -> Value {
        self.driver.eval(expression)
    }

    pub fn settle(&mut self) {
        self.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    /// Goes back or forward, and waits until the page has been told.
    pub fn history(&mut self, steps: i32) {
        self.eval(&format!("new Promise(done => {{ addEventListener('popstate', () => done(), {{once: true}}); history.go({steps}) }})"));
    }

    /// Opens the page's present address anew, as a reload or a shared link does.
    pub fn reopen(&mut self) {
        let view = self.eval("location.pathname + location.hash");
        self.open(view.as_str().unwrap());
    }

    /// The text of each element that is displayed.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self
            .eval(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// A table's rows, with one space between the cells. A name is given whole.
    pub fn rows(&mut self, table: &str) -> Vec<String> {
        let rows = self.eval(&format!(
            "[...document.querySelectorAll('{table} tbody tr')].map(row => [...row.cells]
             .map(cell => cell.firstChild?.title || cell.textContent).filter(it => it).join(' '))"
        ));
        serde_json::from_value(rows).unwrap()
    }

    /// All rows of the table of functions.
    pub fn functions(&mut self) -> Vec<String> {
        self.eval(r#"(() => { for (let more; more = document.querySelector('[data-key="more functions"]'); ) more.click() })()"#);
        self.rows("#functions")
    }

    /// The rows of the first table that `stackrec` prints, in the form of [`rows`](Self::rows).
    pub fn printed(&self, arguments: &[&str]) -> Vec<String> {
        let text = self.stackrec(&[arguments, &["-n", "0"]].concat());
        let rows = text.lines().skip(2).take_while(|line| !line.is_empty());
        rows.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[track_caller]
    pub fn assert_table_is_tops(&mut self, arguments: &[&str]) {
        let words = |row: String| Vec::from_iter(row.split_whitespace()).join(" ");
        let shown = BTreeSet::from_iter(self.functions().into_iter().map(words));
        let printed = BTreeSet::from_iter(self.printed(&[&["top"], arguments].concat()));
        let differences = Vec::from_iter(shown.symmetric_difference(&printed).take(10));
        assert!(
            differences.is_empty(),
            "top {arguments:?} and the page differ in {differences:#?}"
        );
    }

    /// The point at `share` of the width of the first such element that has `text`.
    fn point_in(&mut self, selector: &str, text: &str, share: f64) -> Point {
        let area = self.eval(&format!(
            "(it => (it.scrollIntoView({{block: 'center'}}), it.getBoundingClientRect().toJSON()))
             ([...document.querySelectorAll({})].find(it => (it.title || it.textContent).startsWith({})))",
            json!(selector),
            json!(text),
        ));
        let [x, y, width, height] =
            ["x", "y", "width", "height"].map(|key| area[key].as_f64().unwrap());
        (x + share * width, y + height / 2.0)
    }

    pub fn click(&mut self, selector: &str, text: &str) {
        let at = self.point_in(selector, text, 0.5);
        self.driver.drag(self.pointer, at, at);
        self.settle();
    }

    /// Drags between two shares of a strip's width.
    pub fn drag(&mut self, strip: &str, from: f64, to: f64) {
        let [from, to] =
            [from, to].map(|share| self.point_in(&format!("{strip} .bars"), "", share));
        self.driver.drag(self.pointer, from, to);
        self.settle();
    }

    /// The point at `share` of the graph's width, in the row `depth`, which it scrolls to.
    fn frame(&mut self, share: f64, depth: u32) -> Point {
        let area = self.eval(&format!(
            "(graph => (graph.scrollIntoView({{block: 'nearest'}}), graph.scrollTop = ({depth} - 3) * {ROW_HEIGHT},
             graph.lastChild.getBoundingClientRect().toJSON()))(document.querySelector('#graph'))"
        ));
        self.settle();
        let [x, y, width] = ["x", "y", "width"].map(|key| area[key].as_f64().unwrap());
        (x + share * width, y + (f64::from(depth) + 0.5) * ROW_HEIGHT)
    }

    pub fn zoom(&mut self, share: f64, depth: u32) {
        let at = self.frame(share, depth);
        self.driver.drag(self.pointer, at, at);
        self.settle();
    }

    pub fn tip(&mut self, share: f64, depth: u32) -> String {
        let (x, y) = self.frame(share, depth);
        self.driver.hover((x, y - 1.0));
        self.driver.hover((x, y));
        self.text("#tip div")
    }

    #[track_caller]
    pub fn assert_tip(&mut self, share: f64, depth: u32, start: &str) {
        let tip = self.tip(share, depth);
        assert!(tip.starts_with(start), "{tip:?} does not start with {start:?}");
    }

    /// The colour that is drawn in a row that is in sight without scrolling, above any name.
    pub fn colour(&mut self, share: f64, depth: u32) -> [u64; 3] {
        let pixel = self.eval(&format!(
            "((from, to) => (to.drawImage(from, -Math.round(from.width * {share}), -{depth} * {ROW_HEIGHT} - 3),
             [...to.getImageData(0, 0, 1, 1).data]))(document.querySelector('canvas'), new OffscreenCanvas(1, 1).getContext('2d'))"
        ));
        [0, 1, 2].map(|channel| pixel[channel].as_u64().unwrap())
    }

    pub fn press(&mut self, keys: &[&str]) {
        keys.iter().for_each(|key| self.driver.press(key));
    }

    /// Pastes into the search box, and gives what the page says of the matches.
    pub fn search(&mut self, text: &str) -> String {
        self.eval("document.activeElement?.blur()");
        self.press(&["/"]);
        self.eval(&format!(
            "(box => (box.value = {}, box.dispatchEvent(new Event('input'))))(document.activeElement)",
            json!(text)
        ));
        self.text("#matched")
    }

    /// Picks the option of a menu that begins with `text`.
    pub fn choose(&mut self, menu: &str, text: &str) {
        self.eval(&format!(
            "(menu => ([...menu.options].find(it => it.text.startsWith({})).selected = true,
             menu.dispatchEvent(new Event('change'))))(document.querySelector('{menu}'))",
            json!(text)
        ));
    }

    /// The text of the option that a menu shows.
    pub fn chosen(&mut self, menu: &str) -> Value {
        self.eval(&format!("document.querySelector('{menu}').selectedOptions[0].text"))
    }
}
