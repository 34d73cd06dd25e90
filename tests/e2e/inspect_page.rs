//! The page that `--format html` prints, in a real Chromium and Firefox.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::inspect::releases;
use crate::inspect_release::with_release;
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
        while self.value("document.readyState === 'complete' && location.href.split('#')[0]") != url {}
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
        self.value(&format!("document.querySelector('{selector}').scrollIntoView({{block: 'center'}})"));
        let place = self.value(&format!("document.querySelector('{selector}').getBoundingClientRect().toJSON()"));
        let inside = |edge: &str| place[edge].as_f64().unwrap() + 5.0;
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": inside("x"), "y": inside("y"), "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Runs a step of the history or a reload, and waits for the page to have followed.
    fn navigate(&mut self, expression: &str) {
        self.value(&format!(
            "window.isOld = true; addEventListener('popstate', () => delete window.isOld); {expression}"
        ));
        while self.value("document.readyState === 'complete' && !window.isOld") != true {}
        self.settle();
    }

    fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.settle();
    }

    /// Whether all of each element that a selector matches is within the window's width, and none of its text is cut.
    fn shows_whole(&mut self, selector: &str) -> bool {
        let fits = "one.scrollWidth <= one.clientWidth + 1 && one.getBoundingClientRect().right <= innerWidth";
        self.value(&format!("[...document.querySelectorAll('{selector}')].every((one) => {fits})")) == true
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
    // The search box and the three steps of the trail come before the map.
    (0..5).for_each(|_| browser.press("Tab"));
    let first = browser.focused();
    assert_eq!(browser.style(":focus-visible", "outlineWidth"), "3px");
    browser.press("ArrowRight");
    assert_ne!(browser.focused(), first);
    browser.press("ArrowLeft");
    assert_eq!(browser.focused(), first);
    browser.search("GFX90A fill");
    assert_eq!(browser.texts("#list .name"), ["gfx90a"]);
    assert!(browser.texts("#status")[0].ends_with("3 kernels."));
    browser.press("Enter");
    browser.press("Enter");
    assert_eq!(browser.texts("#trail li"), ["All files", "new.so", "GPU code", "gfx90a", "ops::fill"]);
    assert_eq!(browser.texts("#list .name"), ["<8, true>", "<4, true>", "<2, true>"]);
    assert_eq!(browser.texts("#name"), ["ops::fill<8, true>(int volatile*)"]);
    browser.press("Escape");
    assert!(browser.focused().starts_with("ops::fill, "));
    browser.search("absent");
    assert_eq!(browser.texts("#map"), ["Nothing here matches."]);

    browser.open(&dir, "old.so.html");
    browser.click("#map > .architecture");
    assert!(browser.texts("#list .change.grown").concat().contains("▲ +"));
    assert!(browser.style("#map > .template.grown", "backgroundImage").contains("gradient"));
    browser.click("#map > .template.grown");
    let changes = browser.texts("#list .change");
    let mut endings: Vec<&str> = changes.iter().map(|change| change.rsplit(' ').next().unwrap()).collect();
    endings.sort_unstable();
    assert_eq!(endings, ["(gone)", "(gone)", "(gone)", "(new)", "(new)", "(new)"]);
    // A stored report has each kernel's sum over all architectures, which is true of no tile.
    browser.open(&dir, "old.json.html");
    browser.click("#map > .architecture");
    assert_eq!((browser.texts("#list .change").len(), browser.texts("#map > .template.unknown").len()), (0, 3));

    browser.open(&dir, "verdict.html");
    assert!(browser.texts("header strong").contains(&"missing-arch".to_owned()));
    for (scheme, background) in [("light", "rgb(246, 247, 249)"), ("dark", "rgb(16, 19, 25)")] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.call("Emulation.setEmulatedMedia", json!({"features": features}));
        assert_eq!(browser.style("body", "backgroundColor"), background);
    }
    browser.resize(360, 700);
    assert!(browser.value("document.documentElement.scrollWidth").as_u64().unwrap() <= 360);
    assert!((browser.value(covered).as_f64().unwrap() - 1.0).abs() < 0.02);

    browser.open(&dir, "hostile.html");
    assert_eq!(browser.value("document.title"), r#"What is in <img src=y>"\xff.co"#);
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
fn the_view_has_an_address_and_survives_searches_and_the_mouse() {
    need!("clang++-22", "chromium");
    let dir = releases();
    dir.ok("hipcc-guard inspect new.so --against old.so --format html >page.html");
    let mut browser = Browser::start(&dir);
    browser.open(&dir, "page.html");
    assert_eq!(browser.texts("#tables h2")[0], "Totals against old.so");
    browser.click("#map > .architecture");
    let architecture = browser.texts("#trail li");
    // The largest part has changed less.
    assert_eq!(browser.texts("#list .name")[..2], ["ops::fill", "(not kernels)"]);
    browser.click("#map > .template.grown");
    let template = browser.texts("#trail li");
    browser.navigate("location.reload()");
    assert_eq!(browser.texts("#trail li"), template);
    browser.navigate("history.back()");
    assert_eq!(browser.texts("#trail li"), architecture);

    browser.search("fill<8");
    assert!(browser.texts("#list .change").concat().contains("▲ +") && browser.texts("#status")[0].contains('▲'));
    browser.search("absent");
    browser.value("search.value = ''; search.dispatchEvent(new Event('input'))");
    assert_eq!(browser.texts("#trail li"), architecture);

    browser.resize(1200, 400);
    browser.click("#map > .template.grown");
    browser.click("#map > .kernel");
    let name = browser.texts("#name");
    browser.value("map.lastChild.dispatchEvent(new MouseEvent('mousemove'))");
    assert_eq!((browser.texts("#name"), browser.texts("#map > .picked").len()), (name, 1));
    assert_eq!(browser.value("details.getBoundingClientRect().bottom <= innerHeight + 1"), true);
}

#[test]
fn a_phone_tells_files_apart_and_every_broken_rule_shows() {
    need!("clang++-22", "chromium");
    let dir = with_release();
    dir.ok("cp -r rel old; mkdir rel/other; cp rel/lib/liba.so rel/other; head -c 200000 /dev/zero >rel/new-data
        for n in 1 2 3 4 5 6; do head -c ${n}00000 /dev/zero >rel/lib/libbitsandbytes_with_a_long_name_and_more_rocm7$n.so; done
        hipcc-guard inspect rel --against old --format html >page.html");
    let gpus = "gfx900,gfx906,gfx908,gfx942,gfx950,gfx1010,gfx1200,gfx1201";
    dir.says(&format!("hipcc-guard verify rel --require-arch {gpus} --glibc 2.2 --format html >verdict.html"), 1, &[]);
    let mut browser = Browser::start(&dir);
    browser.open(&dir, "page.html");
    browser.resize(390, 800);
    let listed = browser.texts("#list .name");
    assert!(listed[0].ends_with("rocm76.so") && listed.contains(&"other/liba.so".to_owned()), "{listed:?}");
    let tiles = browser.texts("#map > button > .label .name");
    assert!(tiles.iter().filter(|name| name.contains("rocm7")).count() >= 4, "{tiles:?}");
    assert!(browser.shows_whole("#list .name, td"));

    browser.open(&dir, "verdict.html");
    assert!(browser.texts("header li").len() >= 18 && browser.texts("header p")[0].contains("max-glibc ("));
    assert_eq!(
        browser.value("[...document.querySelectorAll('header ul')].every((it) => it.scrollHeight <= it.clientHeight)"),
        true
    );

    // As under a viewer's own policy, which leaves `noscript` unshown.
    dir.ok(r#"sed 's/<script type="module">/<script type="blocked">/' page.html >blocked.html"#);
    browser.open(&dir, "blocked.html");
    let shown = browser.value("document.body.innerText").as_str().unwrap().to_owned();
    assert!(
        ["does not run the page's script", "Where it runs", "new-data"].iter().all(|it| shown.contains(it)),
        "{shown}"
    );
}

#[test]
fn a_search_says_how_many_kernels_it_cannot_see() {
    need!("clang++-22", "chromium");
    let dir = Dir::new();
    let kernel = |n: usize| {
        let size = if n < 10 { 4 } else { 8 + n % 2 * 4 };
        format!(".text\n.type k{n},@function\nk{n}: .fill {size}\n.data\n.type k{n}.kd,@object\nk{n}.kd:\n")
    };
    dir.write(
        "k.s",
        String::from_iter((0..25_010).map(|n| kernel(n).replace(&format!("k{n}"), &format!("_Z1kILi{n}EEvv")))),
    );
    dir.ok("$CC22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -c k.s -o k.co; hipcc-guard inspect k.co --format html >page.html");
    let mut browser = Browser::start(&dir);
    browser.open(&dir, "page.html");
    browser.search("k<3>");
    assert!(browser.texts("#map")[0].contains("The 10 smallest kernels have no names"), "{:?}", browser.texts("#map"));
}

/// Has the page try itself, and print what it finds through Firefox's `dump`.
const TRIAL_IN_FIREFOX: &str = r#"<script type="module">
const texts = (selector) => [...document.querySelectorAll(selector)].map((one) => one.textContent).join("|");
document.querySelector('#map > .architecture').click();
document.querySelector('#map > .template.grown').click();
document.querySelector('#map > .kernel').click();
const width = document.documentElement.scrollWidth <= innerWidth;
dump(`found ${texts('#trail li:last-child')}, ${texts('#map > .picked').length > 0}, ${location.hash.includes('pick=')}, ${width}\n`);
</script>"#;

#[test]
fn the_page_works_in_firefox() {
    need!("clang++-22", "firefox-esr");
    let dir = releases();
    let page = dir.ok("hipcc-guard inspect new.so --against old.so --format html");
    // The page's policy stays, and allows this one script more.
    dir.write("trial", TRIAL_IN_FIREFOX.split_once('>').unwrap().1.trim_end_matches("</script>"));
    let hash = dir.ok(r#"python3 -c "import base64, hashlib; print(base64.b64encode(hashlib.sha256(open('trial', 'rb').read()).digest()).decode())""#);
    let page = page.replace("script-src ", &format!("script-src 'sha256-{}' ", hash.trim()));
    dir.write("page.html", page.replace("</body>", &format!("{TRIAL_IN_FIREFOX}</body>")));
    // It must not reach for the network either.
    let settings =
        ["browser.dom.window.dump.enabled\", true", "network.dns.disabled\", true", "network.proxy.type\", 0"];
    dir.write("profile/user.js", settings.map(|setting| format!("user_pref(\"{setting});\n")).concat());
    for size in ["1200,900", "390,800"] {
        let firefox = format!("HOME=$PWD timeout 120 firefox-esr --headless --profile profile --window-size {size}");
        dir.says(
            &format!("{firefox} --screenshot $PWD/shot.png file://$PWD/page.html"),
            0,
            &["found ops::fill, true, true, true"],
        );
    }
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
