//! A compiler for the tests on Windows, where Wine cannot run a real clang with captured output.
//!
//! It logs its arguments to `calls.json`, answers `-###` and `-M`, and writes a plain bundle to `-o`.

use std::io::Write;
use std::{env, fs, process, thread, time::Duration};

/// What clang lists for a device-only compile, cut down to the words that the guard reads.
const JOBS_FOR_TWO_GPUS: &str = r#"clang version 22.0.0
 "clang.exe" "-cc1" "-fcuda-is-device"
 "lld.exe" "-flavor" "gnu"
 "clang.exe" "-cc1" "-fcuda-is-device"
 "lld.exe" "-flavor" "gnu"
 "clang-offload-bundler.exe" "-bundle-align=4096" "-input=nul" "-targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx1100,hipv4-amdgcn-amd-amdhsa--gfx90a"
"#;

fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    let has = |word: &str| args.iter().any(|arg| arg == word);
    let listed: String = args.iter().filter_map(|arg| fs::read_to_string(arg.strip_prefix('@')?).ok()).collect();
    if has("-###") && has("--two-gpus") {
        return eprint!("{JOBS_FOR_TWO_GPUS}");
    } else if has("-###") {
        return eprintln!("clang version 22.0.0");
    } else if has("-M") && has("--hang-in-pass") {
        fs::write("alive", "").unwrap();
        thread::sleep(Duration::from_secs(120));
        return fs::write("survived", "").unwrap();
    } else if has("--hang-in-pass") {
        while !fs::exists("alive").unwrap() {
            thread::sleep(Duration::from_millis(20));
        }
        process::exit(3);
    } else if has("-M") || has("-clang:-M") || listed.contains("hipcc-guard-pass") {
        return print!("k.o hipcc-guard-pass: k.hip C:\\Program\\ Files\\a.h \\\r\n  D:/b.h\r\n");
    } else if has("--linger") {
        loop {
            fs::write("alive", format!("{:?}", std::time::SystemTime::now())).unwrap();
            thread::sleep(Duration::from_millis(20));
        }
    } else if has("--spawn") {
        process::Command::new(env::current_exe().unwrap()).arg("--linger").status().unwrap();
    } else if has("--interrupt") {
        interrupt_console();
    }
    if has("--no-gpu-bundle-output") {
        let arch = args.iter().find_map(|arg| arg.strip_prefix("--offload-arch=")).unwrap();
        let output = args.iter().skip_while(|arg| *arg != "-o").nth(1).unwrap();
        return fs::write(output, format!("code for {arch}")).unwrap();
    }
    let mut log = fs::File::options().create(true).append(true).open("calls.json").unwrap();
    writeln!(log, "{}", serde_json::json!({"args": args, "listed": listed})).unwrap();
    if let Some(output) = args.iter().skip_while(|arg| *arg != "-o").nth(1) {
        let id = "hipv4-amdgcn-amd-amdhsa--gfx1100";
        let numbers = [1, 88, 5000, id.len() as u64].map(u64::to_le_bytes).concat();
        fs::write(output, [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &numbers, id.as_bytes(), &[7; 5000]].concat()).unwrap();
    }
    process::exit(env::var("STAND_IN_STATUS").map_or(0, |status| status.parse().unwrap()));
}

/// Presses Ctrl-C, leaves a half-written output, and dies of it.
fn interrupt_console() {
    fs::write("k.o", "half").unwrap();
    #[cfg(windows)]
    {
        use windows_sys::Win32::{Foundation::STATUS_CONTROL_C_EXIT, System::Console};

        /// What Windows does by default. Wine 8 would end with status 0.
        extern "system" fn die(_event: u32) -> i32 {
            process::exit(STATUS_CONTROL_C_EXIT)
        }
        // SAFETY: the handler has the right signature, and there are no memory arguments.
        unsafe {
            Console::SetConsoleCtrlHandler(None, 0);
            Console::SetConsoleCtrlHandler(Some(die), 1);
            Console::GenerateConsoleCtrlEvent(0, 0);
        }
    }
    thread::sleep(Duration::from_secs(20));
}
