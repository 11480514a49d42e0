//! Drives headless Firefox through Marionette, its own protocol, on a port of the loopback address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::browser::save_screenshot;
use crate::driver::{Driver, Point, Pointer};

const PATIENCE: Duration = Duration::from_secs(90);

/// Any free port, no connection to anywhere else, and frames for a window that nobody sees.
const PREFERENCES: &str = r#"
user_pref("marionette.port", 0);
user_pref("network.dns.disabled", true);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.navigation.navigationRateLimit.count", 0);
"#;

pub struct Firefox {
    stream: BufReader<TcpStream>,
    _process: Process,
    _folder: tempfile::TempDir,
}

struct Process(Child);

impl Firefox {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("user.js"), PREFERENCES).unwrap();
        let mut command = Command::new("firefox-esr");
        command.args(["--headless", "--marionette", "--no-remote", "--remote-allow-system-access"]);
        command.arg("--profile").arg(folder.path()).env("HOME", folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let process = Process(command.spawn().unwrap());

        let (port_file, deadline) =
            (folder.path().join("MarionetteActivePort"), Instant::now() + PATIENCE);
        let port: u16 = loop {
            match std::fs::read_to_string(&port_file).ok().and_then(|it| it.trim().parse().ok()) {
                Some(port) => break port,
                None => assert!(Instant::now() < deadline, "Firefox has opened no port"),
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut firefox =
            Self { stream: BufReader::new(stream), _process: process, _folder: folder };
        let _greeting = firefox.receive();
        firefox.call("WebDriver:NewSession", json!({}));
        firefox.call("WebDriver:SetWindowRect", json!({"width": 1200, "height": 900}));
        firefox
    }

    /// A message is its length, a colon, and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.stream.read_until(b':', &mut length).unwrap();
        let length = String::from_utf8(length).unwrap().trim_end_matches(':').parse().unwrap();
        serde_json::from_reader(self.stream.by_ref().take(length)).unwrap()
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let command = json!([0, 1, method, parameters]).to_string();
        self.stream.get_mut().write_all(format!("{}:{command}", command.len()).as_bytes()).unwrap();
        let answer = self.receive();
        assert!(answer[2].is_null(), "{command} failed: {answer}");
        answer[3]["value"].clone()
    }

    /// Runs the body of a function in the browser's own window, and not in the page.
    fn in_browser(&mut self, script: &str) -> Value {
        self.call("Marionette:SetContext", json!({"value": "chrome"}));
        let value = self.call("WebDriver:ExecuteScript", json!({"script": script, "args": []}));
        self.call("Marionette:SetContext", json!({"value": "content"}));
        value
    }

    fn point(&mut self, pointer: Pointer, actions: Value) {
        let kind = if pointer == Pointer::Mouse { "mouse" } else { "touch" };
        let source = json!({"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions});
        self.call("WebDriver:PerformActions", json!({"actions": [source]}));
    }
}

fn move_to((x, y): Point) -> Value {
    json!({"type": "pointerMove", "x": x as i32, "y": y as i32, "duration": 0})
}

impl Driver for Firefox {
    fn open(&mut self, url: &str) {
        self.call("WebDriver:Navigate", json!({"url": "about:blank"}));
        self.in_browser("Services.console.reset()");
        self.call("WebDriver:Navigate", json!({"url": url}));
    }

    fn eval(&mut self, expression: &str) -> Value {
        self.call(
            "WebDriver:ExecuteScript",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    fn hover(&mut self, at: Point) {
        self.point(Pointer::Mouse, json!([move_to(at)]));
    }

    fn drag(&mut self, pointer: Pointer, from: Point, to: Point) {
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({"type": it, "button": 0}));
        self.point(pointer, json!([move_to(from), down, move_to(to), up]));
    }

    fn press(&mut self, key: &str) {
        let value = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e006}",
            "Escape" => "\u{e00c}",
            "ArrowLeft" => "\u{e012}",
            "ArrowUp" => "\u{e013}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            _ => key,
        };
        let actions = ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": value}));
        let source = json!({"type": "key", "id": "keys", "actions": actions});
        self.call("WebDriver:PerformActions", json!({"actions": [source]}));
    }

    fn emulate(&mut self, width: u32, is_dark: bool) {
        // A window cannot be as narrow as a phone, but the element that holds its page can.
        self.in_browser(&format!(
            "gBrowser.selectedBrowser.style.width = '{width}px';
             Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', {})",
            u8::from(!is_dark)
        ));
    }

    fn screenshot(&mut self, name: &str) {
        let png = self.call("WebDriver:TakeScreenshot", json!({"full": false}));
        save_screenshot(&format!("firefox-{name}"), &png);
    }

    /// The page's policy refuses every request, so one would be an error in the console.
    fn complaints(&mut self) -> Vec<String> {
        let all =
            self.in_browser("return Services.console.getMessageArray().map(it => it.message)");
        let all = all.as_array().unwrap().iter().filter_map(Value::as_str);
        all.filter(|text| text.contains("Error") && text.contains("file://"))
            .map(Into::into)
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SAFETY: `kill` touches no memory. The group is that of our child, which is not yet reaped.
        unsafe { libc::kill(-(self.0.id() as i32), libc::SIGKILL) };
        let _ = self.0.wait();
    }
}
