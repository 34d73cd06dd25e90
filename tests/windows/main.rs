//! The Windows build, against a stand-in compiler. CI runs this under Wine.
#![cfg(windows)]

use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, thread, time::Duration};

use serde_json::Value;
use tempfile::TempDir;

const GUARD: &str = env!("CARGO_BIN_EXE_hipcc-guard");

struct Dir(TempDir);

impl Dir {
    /// With the stand-in as `my tools\clang++.exe`, on PATH.
    fn new() -> Dir {
        let dir = Dir(tempfile::tempdir().unwrap());
        fs::create_dir(dir.path("my tools")).unwrap();
        fs::copy(Path::new(GUARD).with_file_name("examples").join("stand-in.exe"), dir.path("my tools/clang++.exe"))
            .unwrap();
        dir
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn guard(&self, args: &[&str]) -> Command {
        let mut command = Command::new(GUARD);
        command
            .args(args)
            .current_dir(self.0.path())
            .env("PATH", self.path("my tools"))
            .env("HIPCC_GUARD_CACHE_DIR", self.path("cache"));
        command.env_remove("ROCM_PATH");
        command
    }

    fn ok(&self, args: &[&str]) -> Value {
        let output = self.guard(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        serde_json::from_str(fs::read_to_string(self.path("calls.json")).unwrap().lines().last().unwrap()).unwrap()
    }
}

#[test]
fn arguments_arrive_as_they_were_given() {
    let args = ["-c", "a.cpp", r#"-DA="x y""#, r"-IC:\a b\", r#"\"\\""#, "", "é中", "%PATH%", "a&b|c^d"];
    assert_eq!(Dir::new().ok(&[&["clang++"], &args[..]].concat())["args"], serde_json::json!(args));
}

#[test]
fn a_batch_file_is_found_and_run() {
    let dir = Dir::new();
    fs::write(dir.path("my tools/hipcc.bat"), "@\"%~dp0clang++.exe\" %*\r\n").unwrap();
    let call = dir.ok(&["hipcc", "-c", "k.cpp", "-DA=x y", "-o", "k.o"]);
    assert_eq!(call["args"][2], "-DA=x y");
    assert!(call["args"].as_array().unwrap().contains(&"--offload-compress".into()));
}

#[test]
fn all_bits_of_an_exit_code_are_kept() {
    let dir = Dir::new();
    for source in ["a.cpp", "k.hip"] {
        let status = dir.guard(&["clang++", "-c", source]).env("STAND_IN_STATUS", "-1073741819").status().unwrap();
        assert_eq!(status.code(), Some(0xC000_0005_u32 as i32));
    }
}

#[test]
fn plain_output_is_compressed_and_drive_letters_stay() {
    let dir = Dir::new();
    dir.ok(&["-c", "k.hip", "-MD", "-o", "k.o"]);
    assert_eq!(
        fs::read_to_string(dir.path("k.d")).unwrap(),
        "k.o: k.hip \\\n  C:\\Program\\ Files\\a.h \\\n  D:/b.h\n"
    );
    assert!(fs::read(dir.path("k.o")).unwrap().starts_with(b"CCOB\x02\0"));
    for tool in [
        &["verify", "--deep", "k.o"][..],
        &["shrink", "k.o", "--in-place", "--bundle-version", "3"],
        &["extract", "k.o", "-o", "out"],
    ] {
        assert!(dir.guard(tool).output().unwrap().status.success(), "{tool:?}");
    }
    assert_eq!(fs::read(dir.path("out/k.o.0.gfx1100.hsaco")).unwrap(), [7; 5000]);
}

#[test]
fn a_utf16_response_file_is_read_by_windows_rules_and_forwarded() {
    let dir = Dir::new();
    let text: Vec<u8> = "\u{feff}/c \"C:\\my dir\\k.hip\"\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(dir.path("a.rsp"), text).unwrap();
    let call = dir.ok(&["clang++", "--driver-mode=cl", "@a.rsp"]);
    assert_eq!((&call["args"][1], &call["args"][3]), (&"@a.rsp".into(), &"--offload-compress".into()));
}

#[test]
fn a_line_near_the_limit_goes_into_a_response_file() {
    let dir = Dir::new();
    let long = format!("-D{}", "x".repeat(32_500));
    let call = dir.ok(&["clang++", "-c", "k.hip", &long]);
    assert!(call["args"].to_string().len() < 1000);
    assert!([&*long, "--offload-compress"].iter().all(|word| call["listed"].as_str().unwrap().contains(word)));
}

#[test]
fn killing_the_guard_ends_its_descendants() {
    for source in ["a.cpp", "k.hip"] {
        let dir = Dir::new();
        let mut guard = dir
            .guard(&["clang++", "-c", source, "--spawn"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let beat = || {
            thread::sleep(Duration::from_millis(400));
            fs::read(dir.path("alive")).ok()
        };
        assert!((0..100).any(|_| beat().is_some()));
        guard.kill().unwrap();
        guard.wait().unwrap();
        assert!((0..10).any(|_| beat() == beat()), "a descendant lives on");
    }
}

#[test]
fn ctrl_c_reaches_the_compiler_and_leaves_no_output() {
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    let dir = Dir::new();
    let status =
        dir.guard(&["clang++", "-c", "k.hip", "--interrupt"]).creation_flags(CREATE_NO_WINDOW).output().unwrap().status;
    assert!(!dir.path("calls.json").exists(), "the compiler ran on: {status}");
    assert!(status.code() == Some(0xC000_013A_u32 as i32) && !dir.path("k.o").exists(), "{status}");
}

#[test]
fn a_failed_compile_ends_its_pass() {
    let dir = Dir::new();
    let status = dir.guard(&["clang++", "-c", "k.hip", "-MD", "--hang-in-pass"]).output().unwrap().status;
    assert_eq!((status.code(), dir.path("survived").exists()), (Some(3), false));
}

#[test]
fn a_compile_is_split_into_one_job_for_each_gpu() {
    let dir = Dir::new();
    let compile = "clang++ --two-gpus --offload-arch=gfx90a,gfx1100 --cuda-device-only k.hip -MD -o k.o";
    for line in [&format!("--guard-split=on --guard-jobs=2 {compile}"), "verify --deep k.o", "extract k.o -o out"] {
        let output = dir.guard(&Vec::from_iter(line.split(' '))).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
    }
    let text = |name: &str| fs::read_to_string(dir.path(name)).unwrap();
    for arch in ["gfx90a", "gfx1100"] {
        assert_eq!(text(&format!("out/k.o.0.{arch}.hsaco")), format!("code for {arch}"));
    }
    assert_eq!(text("k.d"), "k.o: k.hip \\\n  C:\\Program\\ Files\\a.h \\\n  D:/b.h\n");
}

#[test]
fn run_reaches_a_hipcc_that_is_called_by_its_path() {
    let dir = Dir::new();
    fs::write(dir.path("hipcc.bat"), "@\"%HIP_CLANG_PATH%\\clang++.exe\" %*\r\n").unwrap();
    let mut run = dir.guard(&["run", "--", dir.path("hipcc.bat").to_str().unwrap(), "-c", "k.hip", "-o", "k.o"]);
    let output = run.env("HIP_CLANG_PATH", dir.path("my tools")).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1  HIP compiles guarded"), "{output:?}");
    assert!(fs::read(dir.path("k.o")).unwrap().starts_with(b"CCOB"));
}

#[test]
fn a_folder_is_shrunk_to_a_new_one_and_in_place() {
    let dir = Dir::new();
    fs::create_dir_all(dir.path("r/lib")).unwrap();
    fs::write(dir.path("r/notes.txt"), "text").unwrap();
    dir.ok(&["--guard-compress=off", "clang++", "-c", "k.hip", "-o", "r/lib/k.hsaco"]);
    for arguments in [["shrink", "r", "--output=new"], ["shrink", "r", "--in-place"]] {
        let output = dir.guard(&arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let read = |name: &str| fs::read(dir.path(name)).unwrap();
    assert!(read("new/lib/k.hsaco").starts_with(b"CCOB") && read("new/lib/k.hsaco") == read("r/lib/k.hsaco"));
    assert_eq!(read("new/notes.txt"), b"text");
}
