//! Headless Chromium, through WebDriver.

use std::{env, os::unix::fs::MetadataExt, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use testbed::{Process, until_async};

use crate::support::http;

/// WebDriver's codes.
pub mod key {
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

/// In the viewport.
type Position = (f64, f64);

pub struct Browser {
    session: String,
    http: reqwest::Client,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    /// `None` if it is not installed, and the test is to be skipped.
    pub async fn start() -> Option<Self> {
        testbed::require(&["chromium", "chromedriver"]).then_some(())?;
        let (home, port, http) = (TempDir::new().unwrap(), testbed::port(), http());
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={port}")).env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Process::spawn("chromedriver", &mut command);
        let url = format!("http://127.0.0.1:{port}");
        until_async("ChromeDriver", async || {
            http.get(format!("{url}/status")).send().await.is_ok()
        })
        .await;

        let mut flags = vec![
            "--headless",
            "--window-size=1440,1250",
            "--hide-scrollbars",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            // Chromium ends when the pipe closes, so it cannot outlive the driver.
            "--remote-debugging-pipe",
            // It is to reach nothing but the page.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--no-proxy-server",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        if home.path().metadata().unwrap().uid() == 0 {
            flags.push("--no-sandbox");
        }
        let path = env::var_os("PATH").unwrap();
        let binary =
            env::split_paths(&path).map(|dir| dir.join("chromium")).find(|file| file.exists());
        let options = json!({
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let mut this =
            Self { session: format!("{url}/session"), http, _driver: driver, _home: home };
        let opened =
            this.post("", json!({"capabilities": {"alwaysMatch": options}})).await.unwrap();
        this.session += &format!("/{}", opened["sessionId"].as_str().unwrap());
        Some(this)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let answer =
            self.http.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let is_success = answer.status().is_success();
        let value = answer.json::<Value>().await.unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn reload(&self) {
        self.post("/refresh", json!({})).await.unwrap();
    }

    /// A window cannot be as narrow as a phone, so the viewport is emulated.
    pub async fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        let command = json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size});
        self.post("/goog/cdp/execute", command).await.unwrap();
        // The page is drawn again in the next frame, and a click that was aimed before it would miss.
        self.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))",
        )
        .await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
            .unwrap()
    }

    /// Waits until a visible element has this text in it.
    pub async fn shows(&self, selector: &str, text: &str) {
        let test = format!(
            "[...document.querySelectorAll({})].some(e => e.checkVisibility() && e.textContent.includes({}))",
            json!(selector),
            json!(text)
        );
        until_async(&format!("{text:?} in {selector}"), async || {
            self.evaluate(&test).await == true
        })
        .await;
    }

    /// Waits until an expression is truthy.
    pub async fn holds(&self, expression: &str) {
        let test = format!("Boolean({expression})");
        until_async(expression, async || self.evaluate(&test).await == true).await;
    }

    pub async fn middle(&self, selector: &str) -> Position {
        let middle = format!(
            "(box => [box.x + box.width / 2, box.y + box.height / 2])\
             (document.querySelector({}).getBoundingClientRect())",
            json!(selector)
        );
        serde_json::from_value(self.evaluate(&middle).await).unwrap()
    }

    /// Whether its middle is on the screen, with nothing over it.
    pub async fn is_in_view(&self, selector: &str) -> bool {
        let ((x, y), selector) = (self.middle(selector).await, json!(selector));
        let test = format!("document.elementFromPoint({x}, {y})?.closest({selector}) != null");
        self.evaluate(&test).await == true
    }

    async fn perform(&self, device: &str, actions: Value) {
        let source = json!({"type": device, "id": device, "actions": actions});
        self.post("/actions", json!({"actions": [source]})).await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn keys(&self, text: &str) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.perform("key", text.chars().flat_map(stroke).collect()).await;
    }

    pub async fn point(&self, (x, y): Position) {
        let to = json!({"type": "pointerMove", "x": x.round() as i64, "y": y.round() as i64});
        self.perform("pointer", json!([to])).await;
    }

    async fn press_at(&self, position: Position) {
        self.point(position).await;
        self.perform("pointer", json!([{"type": "pointerDown", "button": 0}])).await;
    }

    /// Holds the button down on an element.
    pub async fn press(&self, selector: &str) {
        self.center(selector).await;
        self.press_at(self.middle(selector).await).await;
    }

    pub async fn release(&self) {
        self.perform("pointer", json!([{"type": "pointerUp", "button": 0}])).await;
    }

    pub async fn drag(&self, from: Position, to: Position) {
        self.press_at(from).await;
        self.point(to).await;
        self.release().await;
    }

    /// WebDriver would scroll it to an edge, where the header may cover it.
    async fn center(&self, selector: &str) {
        let found = format!("document.querySelector({})", json!(selector));
        self.evaluate(&format!("{found}?.scrollIntoView({{block: 'center'}})")).await;
    }

    /// Tries until it works, as the page may replace an element at any time.
    async fn act(&self, selector: &str, action: &str, body: Value) {
        let attempt = async || {
            self.center(selector).await;
            let found =
                self.post("/element", json!({"using": "css selector", "value": selector})).await?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.post(&format!("/element/{id}/{action}"), body.clone()).await
        };
        until_async(&format!("a {action} on {selector}"), async || attempt().await.is_ok()).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    /// Types, and presses Enter.
    pub async fn enter(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": format!("{text}{}", key::ENTER)})).await;
    }

    /// Script errors, failed requests and breaches of the content security policy.
    pub async fn complaints(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await.unwrap()
    }

    pub async fn screenshot(&self) -> Vec<u8> {
        let answer = self.http.get(format!("{}/screenshot", self.session)).send().await.unwrap();
        let encoded = answer.json::<Value>().await.unwrap()["value"].take();
        serde_json::from_value::<k8s_openapi::ByteString>(encoded).unwrap().0
    }

    pub async fn close(self) {
        self.http.delete(&self.session).send().await.unwrap();
    }
}
