//! The page that `--format html` prints, in a real Chromium.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::inspect::releases;
use crate::support::Dir;

/// Names that would be markup, or would end a string, if the page let them.
const HOSTILE: [&str; 5] = [
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    "'quoted' &amp; \"so\"",
    "line\u{2028}break",
    "__proto__",
];

/// A headless Chromium with one tab, driven through the DevTools protocol on a pair of pipes.
struct Browser {
    process: Child,
    commands: Option<ChildStdin>,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    /// All events so far.
    events: Vec<Value>,
}

impl Browser {
    fn start(dir: &Dir) -> Browser {
        // Chromium's sandbox does not start as root. The time limit only keeps a failure from hanging.
        let line = "((EUID == 0)) && root=--no-sandbox
            HOME=$PWD exec timeout 200 chromium $root --headless --disable-gpu --disable-quic --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync --user-data-dir=profile \
            --window-size=1200,900 --remote-debugging-pipe about:blank 3<&0 4>&1 </dev/null &>chromium.log";
        let mut process = dir.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (commands, replies) = (process.stdin.take(), BufReader::new(process.stdout.take().unwrap()));
        let mut browser = Browser { process, commands, replies, session: None, events: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": tab, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "Chromium has ended");
        serde_json::from_slice(&message).unwrap()
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut command = json!({"id": 1, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.commands.as_mut().unwrap().write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn open(&mut self, dir: &Dir, name: &str) {
        let url = format!("file://{}", dir.path(name).display());
        self.call("Page.navigate", json!({"url": url}));
        while self.value("document.readyState === 'complete' && location.href") != url {}
        self.settle();
    }

    /// Waits until the page has answered a change of its size.
    fn settle(&mut self) {
        self.value("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    fn value(&mut self, expression: &str) -> Value {
        let mut reply = self
            .call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true, "awaitPromise": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    /// The text of each element that a selector matches.
    fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.value(&format!("[...document.querySelectorAll('{selector}')].map((one) => one.textContent)"));
        serde_json::from_value(texts).unwrap()
    }

    fn style(&mut self, selector: &str, property: &str) -> String {
        let expression = format!("getComputedStyle(document.querySelector('{selector}')).{property}");
        self.value(&expression).as_str().unwrap().to_owned()
    }

    /// What a screen reader would say of the element that has the focus.
    fn focused(&mut self) -> String {
        self.value("document.activeElement.ariaLabel ?? document.activeElement.textContent").as_str().unwrap().into()
    }

    /// Presses a named key such as `Enter`, or that of one character.
    fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowLeft" => (37, ""),
            "ArrowRight" => (39, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    fn search(&mut self, text: &str) {
        for character in format!("/{text}").chars() {
            self.press(&character.to_string());
        }
        self.press("Enter");
    }

    fn click(&mut self, selector: &str) {
        let place = self.value(&format!("document.querySelector('{selector}').getBoundingClientRect().toJSON()"));
        let inside = |edge: &str| place[edge].as_f64().unwrap() + 5.0;
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": inside("x"), "y": inside("y"), "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    fn events(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).map(|event| &event["params"]).collect()
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe is closed.
    fn drop(&mut self) {
        self.commands = None;
        let _ = self.process.wait();
    }
}

/// Writes `hostile.html`, of a code object whose file and kernels have hostile names.
fn hostile_page(dir: &Dir) {
    let mut source = String::new();
    let mut renames = String::new();
    for (index, name) in HOSTILE.iter().enumerate() {
        source +=
            &format!(".text\n.type k{index},@function\nk{index}: .fill 64\n.data\n.type d{index},@object\nd{index}:\n");
        let quoted = shell_words::quote(name);
        renames += &format!(" --redefine-sym k{index}={quoted} --redefine-sym d{index}={quoted}.kd");
    }
    dir.write("k.s", source);
    dir.ok(&format!(
        r#"$CC22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -c k.s -o k.co; name=$'<img src=y>"\xff.co'
        llvm-objcopy-22 {renames} k.co "$name"; hipcc-guard inspect "$name" --by kernel --format html >hostile.html"#
    ));
}

#[test]
fn the_page_works_offline_by_keyboard_in_both_themes_and_keeps_names_as_text() {
    need!("clang++-22", "llvm-objcopy-22", "chromium");
    let dir = releases();
    dir.ok("hipcc-guard inspect new.so --format html >plain.html
        hipcc-guard inspect old.so --format json --by kernel >old.json
        for old in old.so old.json; do hipcc-guard inspect new.so --against $old --format html >$old.html; done");
    dir.says("hipcc-guard verify new.so --require-arch gfx906 --format html >verdict.html", 1, &[]);
    hostile_page(&dir);
    let mut browser = Browser::start(&dir);

    browser.open(&dir, "plain.html");
    assert_eq!(browser.texts("h1, header strong"), ["hipcc-guard verify: failed", "uncompressed-bundle"]);
    let covered = "[...document.querySelectorAll('#map > button')].reduce((sum, tile) =>
        sum + tile.offsetWidth * tile.offsetHeight, 0) / (map.clientWidth * map.clientHeight)";
    assert!((browser.value(covered).as_f64().unwrap() - 1.0).abs() < 0.01);
    // The search box and the two steps of the trail come before the map.
    (0..4).for_each(|_| browser.press("Tab"));
    let first = browser.focused();
    assert_eq!(browser.style(":focus-visible", "outlineWidth"), "3px");
    browser.press("ArrowRight");
    assert_ne!(browser.focused(), first);
    browser.press("ArrowLeft");
    assert_eq!(browser.focused(), first);
    browser.search("GFX90A fill");
    assert_eq!(browser.texts("#list .name"), ["gfx90a"]);
    assert!(browser.texts("#status")[0].ends_with("3 kernels"));
    browser.press("Enter");
    browser.press("Enter");
    assert_eq!(browser.texts("#trail li"), ["All GPU code", "new.so", "gfx90a", "ops::fill"]);
    assert_eq!(browser.texts("#list .name"), ["<8, true>", "<4, true>", "<2, true>"]);
    assert_eq!(browser.texts("#name"), ["ops::fill<8, true>(int volatile*)"]);
    browser.press("Escape");
    assert!(browser.focused().starts_with("ops::fill, "));
    browser.search("absent");
    assert_eq!(browser.texts("#map"), ["Nothing here matches."]);

    for page in ["old.so.html", "old.json.html"] {
        browser.open(&dir, page);
        assert_eq!(browser.texts("header")[0].contains("sum over all"), page == "old.json.html");
        browser.click("#map > .architecture");
        assert!(browser.texts("#list .change.grown").concat().contains("▲ +"));
        assert!(browser.style("#map > .template.grown", "backgroundImage").contains("gradient"));
        browser.click("#map > .template.grown");
        let changes = browser.texts("#list .change");
        let endings: Vec<&str> = changes.iter().map(|change| change.rsplit(' ').next().unwrap()).collect();
        assert_eq!(endings, ["(new)", "(new)", "(new)", "(gone)", "(gone)", "(gone)"]);
    }

    browser.open(&dir, "verdict.html");
    assert!(browser.texts("header strong").contains(&"missing-arch".to_owned()));
    for (scheme, background) in [("light", "rgb(246, 247, 249)"), ("dark", "rgb(16, 19, 25)")] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.call("Emulation.setEmulatedMedia", json!({"features": features}));
        assert_eq!(browser.style("body", "backgroundColor"), background);
    }
    let phone = json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", phone);
    browser.settle();
    assert!(browser.value("document.documentElement.scrollWidth").as_u64().unwrap() <= 360);
    assert!((browser.value(covered).as_f64().unwrap() - 1.0).abs() < 0.02);

    browser.open(&dir, "hostile.html");
    assert_eq!(browser.value("document.title"), r#"GPU code in <img src=y>"\xff.co"#);
    browser.click("#map > .architecture");
    let (listed, tabled) = (browser.texts("#list .name"), browser.texts("td.text"));
    for name in HOSTILE {
        assert!(tabled.iter().any(|cell| cell == name), "{name} in {tabled:?}");
    }
    assert!(listed.iter().any(|name| name == "__proto__"), "{listed:?}");
    browser.search("onerror");
    browser.press("Enter");
    assert_eq!(browser.texts("#name"), [HOSTILE[0]]);
    assert_eq!(browser.value("[document.images.length, document.scripts.length]"), json!([0, 2]));

    // The five pages were all that it loaded, and its policy refuses even a request that needs no network.
    let requests = browser.events("Network.requestWillBeSent");
    assert!(requests.len() == 5 && requests.iter().all(|request| request["type"] == "Document"), "{requests:#?}");
    for problem in ["Runtime.exceptionThrown", "Log.entryAdded"] {
        assert_eq!(browser.events(problem), [&Value::Null; 0]);
    }
    assert_eq!(browser.value("fetch('data:,x').then(() => 'fetched', () => 'refused')"), "refused");
}

#[test]
fn the_page_of_the_shipped_ggml_hip_is_small_and_leads_with_its_largest_template() {
    need!("real/cyllama");
    let page = Dir::new().ok("hipcc-guard inspect $T/real/cyllama/*.libs/libggml-hip* --format html");
    assert!(page.len() < 3_000_000, "{}", page.len());
    let first_row =
        |table: &str| page.split_once(&format!("aria-label=\"{table}\"")).unwrap().1.lines().nth(2).unwrap();
    let template = first_row("GPU code by template");
    assert!([">26.4 MB<", ">252<", ">flash_attn_ext_f16<"].iter().all(|cell| template.contains(cell)), "{template}");
    assert!(first_row("GPU code by bundle").contains(">mmvq.cu<"));
}
