//! Drives headless Chromium through its DevTools protocol, over a pipe.
//!
//! Include it with `#[path = "../support/browser.rs"] mod browser;`.
#![allow(dead_code, reason = "each test program uses a different part")]

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(90);

/// One tab of 1200 by 800 pixels, in a browser that ends when this is dropped.
pub struct Browser {
    child: Child,
    commands: ChildStdin,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    /// All that the tab has reported since the last `open`.
    events: Vec<Value>,
    folder: tempfile::TempDir,
}

impl Browser {
    /// Starts the `chromium` on PATH. It can reach files and this machine's loopback address only.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        // Chromium reads commands from descriptor 3 and answers on 4.
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"]).args([
            "--headless",
            "--remote-debugging-pipe",
            "--disable-gpu",
            "--enable-unsafe-swiftshader",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ]);
        command.arg(format!("--user-data-dir={}", folder.path().join("data").display()));
        // SAFETY: `geteuid` has no preconditions.
        if unsafe { libc::geteuid() } == 0 {
            command.arg("--no-sandbox");
        }
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).process_group(0);
        let mut child = command.spawn().unwrap();

        let (commands, answers) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        std::thread::spawn(move || {
            let mut texts = BufReader::new(answers).split(0).map_while(Result::ok);
            texts.try_for_each(|text| sender.send(serde_json::from_slice(&text).ok()?).ok())
        });
        let mut browser =
            Self { child, commands, messages, session: None, last_id: 0, events: vec![], folder };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].clone());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        let size = json!({"width": 1200, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", size);
        browser
    }

    /// Sends any DevTools command and gives its result.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        // If the browser is gone, the wait below says why.
        let _ = self.commands.write_all(format!("{command}\0").as_bytes());
        loop {
            let message = self.receive(method);
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method} failed: {message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self, awaited: &str) -> Value {
        self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
            let log = std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            panic!("no answer from chromium to {awaited} ({error}):\n{log}")
        })
    }

    /// Goes to `url` and waits until it has loaded.
    pub fn open(&mut self, url: &str) {
        self.eval("0");
        self.events.clear();
        let result = self.call("Page.navigate", json!({"url": url}));
        assert!(result["errorText"].is_null(), "cannot open {url}: {result}");
        while self.events_named("Page.loadEventFired").next().is_none() {
            let event = self.receive(url);
            self.events.push(event);
        }
    }

    pub fn open_file(&mut self, path: &Path) {
        self.open(&format!("file://{}", path.canonicalize().unwrap().display()));
    }

    /// The value of a JavaScript expression. A promise is awaited.
    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let result = self.call("Runtime.evaluate", params);
        assert!(result["exceptionDetails"].is_null(), "{expression} threw: {result}");
        result["result"]["value"].clone()
    }

    /// Waits until a JavaScript expression is true.
    pub fn wait_for(&mut self, condition: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.eval(condition) != true {
            assert!(Instant::now() < deadline, "still false: {condition}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// The text of the first element that `selector` matches, or `None` if none is displayed.
    pub fn text(&mut self, selector: &str) -> Option<String> {
        let element = format!("document.querySelector({})", json!(selector));
        let text = self.eval(&format!("{element}?.checkVisibility() && {element}.textContent"));
        text.as_str().map(str::to_owned)
    }

    /// Presses the key that has this name in the DOM.
    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            " " => (32, " "),
            "ArrowLeft" => (37, ""),
            "ArrowUp" => (38, ""),
            "ArrowRight" => (39, ""),
            "ArrowDown" => (40, ""),
            _ => (0, key),
        };
        for action in ["keyDown", "keyUp"] {
            let event =
                json!({"type": action, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Saves the tab's picture as NAME.png in `target/tmp/screenshots`.
    pub fn screenshot(&mut self, name: &str) {
        save_screenshot(name, &self.call("Page.captureScreenshot", json!({}))["data"]);
    }

    /// The exceptions, console errors and warnings since the last `open`.
    pub fn errors(&mut self) -> Vec<String> {
        self.eval("0");
        let is_bad = |level: &Value| level == "error" || level == "warning";
        let logged = self.events_named("Log.entryAdded").filter(|e| is_bad(&e["entry"]["level"]));
        let printed = self.events_named("Runtime.consoleAPICalled").filter(|e| is_bad(&e["type"]));
        let thrown = self.events_named("Runtime.exceptionThrown");
        logged.chain(printed).chain(thrown).map(Value::to_string).collect()
    }

    /// The URLs asked for since the last `open`, the page's own first. `data:` URLs do not count.
    pub fn requests(&mut self) -> Vec<String> {
        self.eval("0");
        let sent = self.events_named("Network.requestWillBeSent");
        let urls = sent.filter_map(|event| event["request"]["url"].as_str());
        urls.filter(|url| !url.starts_with("data:")).map(str::to_owned).collect()
    }

    fn events_named(&self, method: &'static str) -> impl Iterator<Item = &Value> {
        let named = self.events.iter().filter(move |event| event["method"] == method);
        named.map(|event| &event["params"])
    }
}

pub fn save_screenshot(name: &str, base64: &Value) {
    let png = base64::prelude::BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("screenshots");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(format!("{name}.png")), png).unwrap();
}

impl Drop for Browser {
    fn drop(&mut self) {
        // SAFETY: `kill` touches no memory. The group is that of our child, which is not yet reaped.
        unsafe { libc::kill(-(self.child.id() as i32), libc::SIGKILL) };
        let _ = self.child.wait();
    }
}
