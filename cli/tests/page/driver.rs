//! What the tests need of a browser, and how Chromium gives it.

use serde_json::{Value, json};

use crate::browser::Browser;

pub type Point = (f64, f64);

#[derive(Clone, Copy, PartialEq)]
pub enum Pointer {
    Mouse,
    Finger,
}

pub trait Driver {
    /// Loads the page anew, and waits for it.
    fn open(&mut self, url: &str);
    /// The value of a JavaScript expression. A promise is awaited.
    fn eval(&mut self, expression: &str) -> Value;
    fn hover(&mut self, at: Point);
    /// Presses at one point, and lets go at the other.
    fn drag(&mut self, pointer: Pointer, from: Point, to: Point);
    /// Presses the key that has this name in the DOM.
    fn press(&mut self, key: &str);
    fn emulate(&mut self, width: u32, is_dark: bool);
    fn screenshot(&mut self, name: &str);
    /// The errors in the console, and whatever the page has fetched, since `open`.
    fn complaints(&mut self) -> Vec<String>;
}

impl Driver for Browser {
    fn open(&mut self, url: &str) {
        // An address that differs only after its `#` would not load anything.
        Browser::open(self, "about:blank");
        Browser::open(self, url);
    }

    fn eval(&mut self, expression: &str) -> Value {
        Browser::eval(self, expression)
    }

    fn hover(&mut self, (x, y): Point) {
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y}));
    }

    fn drag(&mut self, pointer: Pointer, from: Point, to: Point) {
        let steps = [("Pressed", "Start", from), ("Moved", "Move", to), ("Released", "End", to)];
        for (mouse, touch, (x, y)) in steps.into_iter().filter(|it| it.0 != "Moved" || from != to) {
            if pointer == Pointer::Mouse {
                let event = json!({"type": format!("mouse{mouse}"), "x": x, "y": y, "button": "left", "clickCount": 1});
                self.call("Input.dispatchMouseEvent", event);
            } else {
                let event =
                    json!({"type": format!("touch{touch}"), "touchPoints": [{"x": x, "y": y}]});
                self.call("Input.dispatchTouchEvent", event);
            }
        }
    }

    fn press(&mut self, key: &str) {
        Browser::press(self, key);
    }

    fn emulate(&mut self, width: u32, is_dark: bool) {
        let size = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
        let scheme = if is_dark { "dark" } else { "light" };
        let media = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", media);
    }

    fn screenshot(&mut self, name: &str) {
        Browser::screenshot(self, name);
    }

    fn complaints(&mut self) -> Vec<String> {
        let mut requests = self.requests();
        // A reload asks for the page again.
        requests.dedup();
        [self.errors(), requests.split_off(1)].concat()
    }
}
