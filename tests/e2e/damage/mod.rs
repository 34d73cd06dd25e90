//! The real loader and runtime judge `verify`. A real program is gathered, moved into a root that has only the system's
//! libraries, and run on the emulated GPU. Then its release is damaged, one file at a time. Whenever the program
//! fails, `verify` must have failed.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::common::{BUILT_GUARD, say};
use crate::support::{Dir, ROCM_7, tools};

/// For `need!`: the part of the ROCm 7 tree with hipBLASLt and Debian's llama.cpp.
const RELEASES: &str = "rocm7/.releases";
const VERIFY: &str = "$GUARD verify --libs --require-arch gfx1100";

/// Makes `root`, with the tree's glibc, the C++ runtime in `host`, and a GPU that loads kernels without running them.
const CLEAN_ROOT: &str = r#"
mkdir -p root/{lib64,etc,tmp,proc,dev,nodes/two/{0,1}} root$L
cp -L $L/lib{c.so.6,m.so.6,dl.so.2,rt.so.1,pthread.so.0,resolv.so.2,gcc_s.so.1,atomic.so.1,z.so.1} host/* root$L
cp -L /lib64/ld-linux-x86-64.so.2 root/lib64
cc -O1 -shared -fPIC $REPO/scripts/toolchains/fake-gpu/{fake-gpu,skip-kernel}.c -DNODES='"/nodes"' \
    -I/usr/include/libdrm -o root/gpu.so
echo /gpu.so >root/etc/ld.so.preload
"#;

/// A release in `root/whole`, and how its program is run.
struct Release {
    /// For commands in the ROCm 7 tree.
    tree: Dir,
    /// The program's name. Nothing shows that a release should have it, so it is never removed.
    program: &'static str,
    /// A bash line that succeeds if the release at `/$RELEASE` in the root works. It has the function `clean`.
    trial: &'static str,
}

/// What is done to one file.
#[derive(Debug)]
enum Damage {
    Removed,
    Emptied,
    CutShort,
    Stripped,
    Moved,
    /// For this file, which is of another version, or for another GPU.
    Swapped(PathBuf),
}

#[derive(Debug)]
struct Case {
    /// The file's path in the release.
    file: PathBuf,
    damage: Damage,
}

/// A folder in the ROCm 7 tree that holds the [clean root](CLEAN_ROOT).
fn with_clean_root() -> Dir {
    let mut tree = Dir::in_rocm_7();
    tree.set("L", "/usr/lib/x86_64-linux-gnu").set("GPU", "gfx1100");
    tree.set("GUARD", env::var_os("HIPCC_GUARD_EXECUTABLE").unwrap_or(BUILT_GUARD.into()));
    // The oldest C++ runtime that a release may count on is that of GCC 12, as Debian 12 has it.
    let host = Dir::new();
    let runtime = host.ok("realpath $(c++ -print-file-name=libstdc++.so.6)");
    tree.write("host/libstdc++.so.6", fs::read(runtime.trim()).unwrap());
    tree.ok(CLEAN_ROOT);
    tree
}

impl Release {
    /// `make` puts the program into `app`. All else is done by the guard.
    fn gathered(program: &'static str, make: &str, shrink_options: &str, trial: &'static str) -> Release {
        let tree = with_clean_root();
        let gather = format!("$GUARD gather app/{program} --from /usr --arch gfx1100");
        tree.ok(&format!("mkdir app; {make}; {gather}"));
        tree.ok(&format!("$GUARD shrink app --in-place --keep-arch gfx1100 --level 1 {shrink_options}"));
        let listing = "find app -printf '%p %s %T@ %i\\n' | sort";
        assert_eq!(tree.ok(listing), tree.ok(&format!("{gather} >&2; {listing}")), "a second gather changed something");
        tree.ok(&format!("mv app root/whole; {VERIFY} --strict root/whole"));
        let release = Release { tree, program, trial };
        release.run("whole").unwrap();
        release
    }

    /// The error says how it failed.
    fn run(&self, release: &str) -> Result<(), String> {
        let run = self.tree.run(&format!(
            "mount -t proc proc root/proc; mount --rbind /dev root/dev; ulimit -c 0; RELEASE={release}
            clean() {{ timeout 600 env -i FAKE_GPU=$GPU /usr/sbin/chroot root \"$@\"; }}
            {}",
            self.trial
        ));
        if run.status == 0 { Ok(()) } else { Err(run.to_string()) }
    }

    fn passes(&self, release: &str, options: &str) -> bool {
        self.tree.run(&format!("{VERIFY} {options} root/{release}")).ends_with(&[0, 1, 2]).status == 0
    }

    /// Every damage that can be done to every file.
    fn cases(&self) -> Vec<Case> {
        let mut cases = Vec::new();
        for line in self.tree.ok("cd root/whole; find . -type f -printf '%P\\n' | LC_ALL=C sort").lines() {
            let mut damages = vec![Damage::Emptied, Damage::CutShort, Damage::Moved];
            damages.extend((line != self.program).then_some(Damage::Removed));
            let content = self.tree.bytes(&format!("root/whole/{line}"));
            damages.extend(content.starts_with(b"\x7fELF").then_some(Damage::Stripped));
            damages.extend(other_versions(line).into_iter().map(Damage::Swapped));
            cases.extend(damages.into_iter().map(|damage| Case { file: line.into(), damage }));
        }
        cases
    }

    /// Makes `root/NAME`, whose other files are hard links to those of the whole release.
    fn damaged(&self, name: &str, case: &Case) {
        self.tree.ok(&format!("rm -rf root/{name}; cp -al root/whole root/{name}"));
        let [whole, path] = ["whole", name].map(|release| self.tree.path("root").join(release).join(&case.file));
        fs::remove_file(&path).unwrap();
        let copy = |from: &Path, to: &Path| fs::copy(from, to).map(drop).unwrap();
        let cut_to = |length: u64| {
            copy(&whole, &path);
            fs::File::options().write(true).open(&path).unwrap().set_len(length).unwrap();
        };
        match &case.damage {
            Damage::Removed => {}
            Damage::Emptied => cut_to(0),
            Damage::CutShort => cut_to(whole.metadata().unwrap().len() / 2),
            Damage::Stripped => {
                _ = self.tree.ok(&format!("llvm-strip-22 '{}' -o '{}'", whole.display(), path.display()))
            }
            Damage::Moved => {
                fs::create_dir(path.with_file_name("aside")).unwrap();
                fs::hard_link(&whole, path.with_file_name("aside").join(path.file_name().unwrap())).unwrap();
            }
            Damage::Swapped(other) => copy(other, &path),
        }
    }

    /// Runs the program on every case that `verify` passes, on two threads.
    fn check_every_case(&self) {
        let cases = self.cases();
        let (count, queue) = (cases.len(), Mutex::new(cases.into_iter()));
        let next = || queue.lock().unwrap().next();
        let work = |name: &str| {
            let mut passed = Vec::new();
            while let Some(case) = next() {
                self.damaged(name, &case);
                // What --quick finds, the default finds too.
                if self.passes(name, "--quick") && self.passes(name, "") {
                    let result = self.run(name).map_err(|run| format!("{case:?} passes verify, and fails:\n{run}"));
                    result.iter().for_each(|()| println!("harmless: {case:?}"));
                    passed.push(result.inspect_err(|miss| say(miss)));
                }
            }
            passed
        };
        let passed = thread::scope(|scope| {
            ["a", "b"].map(|name| scope.spawn(move || work(name))).map(|one| one.join().unwrap())
        });
        let passed = passed.concat();
        let missed = passed.iter().filter(|result| result.is_err()).count();
        say(&format!(
            "{}: {count} cases, of which verify passed {}; {missed} of those failed",
            self.program,
            passed.len()
        ));
        assert_eq!(missed, 0);
    }
}

/// The files that could take this one's place by mistake. For a library they are those of another major version, of
/// Debian 12 and of ROCm 6.3. For a kernel file they are those of another rocBLAS, or else those for another GPU.
fn other_versions(file: &str) -> Vec<PathBuf> {
    let installed = tools().join("rocm7/usr/lib/x86_64-linux-gnu");
    let listed = |folder: &Path| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut others: Vec<PathBuf> = match (file.split_once(".so"), file.rsplit_once('/')) {
        (_, Some((_, name))) if file.starts_with("rocblas/") => {
            listed(&installed.join("rocblas")).map(|version| version.join("library").join(name)).collect()
        }
        (Some((stem, _)), None) => {
            let folders = [installed.clone(), "/usr/lib/x86_64-linux-gnu".into(), tools().join("rocm/lib")];
            let is_of_stem =
                |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with(&format!("{stem}.so"));
            folders.iter().flat_map(|folder| listed(folder)).filter(is_of_stem).collect()
        }
        _ => Vec::new(),
    };
    let own = installed.join(file).canonicalize().ok();
    others.retain(|other| other.is_file() && !other.is_symlink() && Some(other) != own.as_ref());
    let for_other_gpu = installed.join(file.replace("gfx1100", "gfx1101"));
    if others.is_empty() && file.contains("gfx1100") && for_other_gpu.is_file() {
        others.push(for_other_gpu);
    }
    others.sort();
    others
}

fn with_rocblas() -> Release {
    let make = "cc $REPO/tests/e2e/damage/rocblas.c -lrocblas -lamdhip64 -o app/rocblas-user";
    Release::gathered("rocblas-user", make, "", "clean /$RELEASE/rocblas-user | grep -x works")
}

#[test]
fn a_sample_of_damage_to_rocblas_never_passes_where_the_program_fails() {
    need!(ROCM_7);
    let release = with_rocblas();
    let (mut libraries, mut kernel_files): (Vec<Case>, Vec<Case>) =
        release.cases().into_iter().partition(|case| case.file.iter().count() == 1);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[21; 32]);
    let mut failures = 0;
    for _ in 0..6 {
        for cases in [&mut libraries, &mut kernel_files] {
            let case = cases.swap_remove(random.random_range(0..cases.len()));
            release.damaged("damaged", &case);
            if let Err(run) = release.run("damaged") {
                assert!(!release.passes("damaged", ""), "{case:?} passes verify, and fails:\n{run}");
                failures += 1;
            }
        }
    }
    assert!(failures >= 4, "only {failures} cases broke the program");
}

#[test]
#[ignore = "takes minutes: run scripts/test releases"]
fn every_damage_to_rocblas() {
    need!(RELEASES);
    with_rocblas().check_every_case();
}

#[test]
#[ignore = "takes minutes: run scripts/test releases"]
fn every_damage_to_hipblaslt() {
    need!(RELEASES);
    let make = "c++ -w $REPO/tests/e2e/damage/hipblaslt.cpp -lhipblaslt -lamdhip64 -o app/hipblaslt-user";
    Release::gathered("hipblaslt-user", make, "", "clean /$RELEASE/hipblaslt-user | grep -x works").check_every_case();
}

const MAKE_LLAMA: &str = "cp /usr/bin/llama-cli app
    cc -rdynamic $REPO/scripts/toolchains/fake-gpu/load-all.c -l:libamdhip64.so.6 -o root/load-all";
const TRY_LLAMA: &str = "clean /$RELEASE/llama-cli --list-devices | grep ROCm0
    clean /lib64/ld-linux-x86-64.so.2 --preload /$RELEASE/libamdhip64.so.6 /load-all /$RELEASE/libggml-hip.so |
        grep -E '^([0-9]{5}) of \\1 kernels loaded'";

#[test]
#[ignore = "takes minutes: run scripts/test releases"]
fn every_damage_to_llama_cpp() {
    need!(RELEASES);
    Release::gathered("llama-cli", MAKE_LLAMA, "--kernel-files", TRY_LLAMA).check_every_case();
}

#[test]
#[ignore = "takes minutes: run scripts/test releases"]
fn packed_llama_cpp_loads_its_kernels_on_each_familys_gpus_alone() {
    need!(RELEASES);
    let mut release = Release { tree: with_clean_root(), program: "llama-cli", trial: TRY_LLAMA };
    let pack = "$GUARD pack app --from /usr --level 3 --strict --for gfx1030 --for gfx110X-dgpu -o 'dist/{}.tar.gz'";
    say(&release.tree.ok(&format!("mkdir app; {MAKE_LLAMA}; {pack}")));
    for (family, gpus) in [("gfx1030", &["gfx1030"][..]), ("gfx110X-dgpu", &["gfx1100", "gfx1101", "gfx1102"])] {
        release.tree.ok(&format!("mkdir root/{family}; tar -xf dist/{family}.tar.gz -C root/{family}"));
        for gpu in gpus {
            release.tree.set("GPU", gpu);
            release.run(family).unwrap();
        }
    }
    assert!(release.run("gfx1030").is_err(), "the archive for gfx1030 ran on gfx1102");
}
