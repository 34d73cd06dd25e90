//! Histories: build through a cache, edit something that only one GPU sees, build, undo the edit, and build again.
//! Each build must give the code of a fresh compile with neither guard nor cache.

use std::fs;
use std::path::Path;

use crate::case::join;
use crate::common::{System, tools};
use crate::contents::{GpuCode, Rules};
use crate::run::shell;
use crate::verdict::{Difference, Verdict};

type Dimension = crate::dimension::Dimension<History>;

/// The value of `$state` for each build in turn.
const STATES: [u8; 3] = [1, 2, 1];

/// Only gfx906 sees `one.h`, and through it `VALUE`.
const PROJECT: &str = r#"
mkdir system first second
cat >k.hip <<'END'
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, decltype(sizeof 0), void *);
#ifdef __gfx906__
#include "one.h"
#define SOURCE 1
#else
#define SOURCE 0
#define VALUE 0
#endif
__attribute__((global)) void kernel(int *out) { *out = VALUE + SOURCE; }
END
echo '#define VALUE 1' >one.h"#;

/// Every `String` is shell text, and an empty one adds nothing.
#[derive(Default)]
pub struct History {
    pub system: System,
    /// The folders of the clang in use, and of another that a history may change to.
    clang_folders: [&'static str; 2],
    /// What the command calls. `sdk` is a link to the clang's folder.
    compiler: String,
    /// The program's path.
    cache: String,
    /// Lines that prepare the folder.
    setup: Vec<String>,
    /// The words before the compiler's options, with the guard and the cache.
    chain: String,
    options: String,
    writes_depfile: bool,
    /// Brings the project into `$state`.
    edit: String,
    /// No cache can know when the result changes, so there must be no hit.
    is_uncacheable: bool,
}

/// In the order in which they apply.
pub const DIMENSIONS: [Dimension; 10] =
    [COMPILER, SPELLING, CACHE, EDIT, CACHE_MODE, ORDER, OUTPUT, DEBUG, DEPFILE, SPLIT];

const COMPILER: Dimension = Dimension {
    name: "compiler",
    plain_percent: 20,
    choices: &[
        |history| history.use_clang(System::Host, ["22", "19"], ""),
        |history| history.use_clang(System::Host, ["19", "22"], ""),
        |history| history.use_clang(System::Host, ["22", "19"], "--offload-new-driver"),
        |history| history.use_clang(System::Rocm7, ["23", "24"], ""),
        |history| history.use_clang(System::Rocm7, ["24", "22"], ""),
        |history| {
            history.use_clang(System::Rocm7, ["22", "24"], "");
            history.prepare("export HIP_CLANG_PATH=$PWD/sdk");
            history.compiler = "/usr/bin/hipcc".into();
        },
    ],
};

const SPELLING: Dimension = Dimension {
    name: "spelling",
    plain_percent: 75,
    choices: &[|_| {}, |history| history.compiler = history.write_script("script", &history.compiler.clone())],
};

const EDIT: Dimension = Dimension {
    name: "edit",
    plain_percent: 15,
    choices: &[
        |history| history.edit = r##"echo "#define VALUE $state" >one.h"##.into(),
        |history| history.edit = r#"sed -i "5s/.*/#define SOURCE $state/" k.hip"#.into(),
        |history| {
            history.prepare("echo '#include <deep.h>' >one.h");
            history.option("-isystem system");
            history.edit = r##"echo "#define VALUE $state" >system/deep.h"##.into();
        },
        |history| {
            history.prepare(r#"printf 'constexpr int VALUE =\n#embed "data"\n;\n' >one.h"#);
            history.option("-Wno-c23-extensions");
            history.edit = "printf $state >data".into();
        },
        |history| history.read_in_assembler(r#"".incbin \"data\"""#, "printf $state$state$state$state >data"),
        |history| history.read_in_assembler(r#"".include " "\"data\"""#, r#"echo ".long $state" >data"#),
        |history| {
            history.prepare("echo '#define VALUE GIVEN' >one.h");
            history.option("-DGIVEN=$state");
        },
        |history| {
            history.prepare("echo '#include <found.h>' >one.h; folders=(- first second)");
            history.prepare("for n in 1 2; do echo \"#define VALUE $n\" >${folders[n]}/found.h; done");
            history.option("-I${folders[state]}");
        },
        |history| {
            history.prepare("echo '#define VALUE __DATE__[10]' >one.h");
            history.edit = "export SOURCE_DATE_EPOCH=$((state * 40000000))".into();
            if history.has_sccache() {
                // It keeps that variable from the compiler, so not even a miss would have the date.
                history.edit = r##"echo "#define VALUE __DATE__[$state]" >one.h"##.into();
            }
        },
        |history| history.edit = r"printf 'constexpr int VALUE =%*s__builtin_COLUMN();\n' $state '' >one.h".into(),
        |history| {
            let [first, second] = history.clang_folders;
            history.edit = format!("versions=(- {first} {second}); ln -sfn /usr/lib/llvm-${{versions[state]}}/bin sdk");
        },
        |history| {
            history.prepare("echo '#define VALUE GIVEN' >one.h");
            history.compiler =
                history.write_script("adds", &format!(r"{} -DGIVEN=\$(cat $PWD/given)", history.compiler));
            history.edit = "echo $state >given".into();
        },
    ],
};

const CACHE: Dimension = Dimension {
    name: "cache",
    plain_percent: 35,
    choices: &[
        |history| history.cache = "/usr/bin/ccache".into(),
        |history| history.cache = recent("ccache"),
        |history| {
            history.cache = if history.system == System::Host { recent("sccache") } else { "/usr/bin/sccache".into() };
            history.prepare("export SCCACHE_SERVER_UDS=$HOME/socket SCCACHE_IDLE_TIMEOUT=120");
            history.prepare(format!("{0} --start-server; trap '{0} --stop-server >/dev/null' EXIT", history.cache));
        },
    ],
};

fn recent(program: &str) -> String {
    shell_words::quote(tools().join("recent/bin").join(program).to_str().unwrap()).into_owned()
}

const CACHE_MODE: Dimension = Dimension {
    name: "cache mode",
    plain_percent: 55,
    choices: &[
        |_| {},
        |history| history.configure_ccache("depend_mode = true"),
        |history| history.configure_ccache("direct_mode = false"),
        |history| history.configure_ccache("base_dir = $HOME"),
        |history| history.prepare("export CCACHE_DEPEND=1"),
    ],
};

const ORDER: Dimension = Dimension {
    name: "order",
    plain_percent: 50,
    choices: &[
        |history| history.chain = format!("$guard {} {}", history.cache, history.compiler),
        |history| {
            history.chain = format!("HIPCC_GUARD_COMPILER={} {} $stand_in", history.compiler, history.cache);
        },
        |history| {
            let hidden = history.write_script("hidden", &format!("{} {}", history.cache, history.compiler));
            history.chain = format!("$guard {hidden}");
        },
        |history| {
            history.chain = format!("$guard run -- {} {}", history.cache, history.compiler).replace("/usr/bin/", "")
        },
        |history| {
            history.chain = match history.has_sccache() {
                true => format!("$guard nice {} {}", history.cache, history.compiler),
                false => format!("CCACHE_PREFIX=$guard {} {}", history.cache, history.compiler),
            }
        },
    ],
};

const OUTPUT: Dimension = Dimension {
    name: "output",
    plain_percent: 50,
    choices: &[
        |history| history.option("--offload-arch=gfx906 --offload-arch=gfx1100"),
        |history| history.option("--offload-arch=gfx906"),
        |history| history.option("--offload-arch=gfx906 --cuda-device-only"),
        |history| history.option("--offload-arch=gfx906 --offload-arch=gfx1100 --cuda-device-only"),
    ],
};

const DEBUG: Dimension =
    Dimension { name: "debug", plain_percent: 85, choices: &[|_| {}, |history| history.option("-g")] };

const DEPFILE: Dimension = Dimension {
    name: "depfile",
    plain_percent: 40,
    choices: &[|_| {}, |history| history.ask_for_depfile("-MD"), |history| history.ask_for_depfile("-MMD")],
};

const SPLIT: Dimension = Dimension {
    name: "split",
    plain_percent: 75,
    choices: &[|_| {}, |history| history.prepare("export HIPCC_GUARD_SPLIT=on")],
};

impl History {
    fn use_clang(&mut self, system: System, versions: [&'static str; 2], options: &str) {
        self.system = system;
        self.clang_folders = versions;
        self.prepare(format!("ln -s /usr/lib/llvm-{}/bin sdk", versions[0]));
        self.compiler = "$PWD/sdk/clang++".into();
        self.option(options);
    }

    fn option(&mut self, words: &str) {
        self.options = join(&[&self.options, words]);
    }

    fn prepare(&mut self, line: impl Into<String>) {
        self.setup.push(line.into());
    }

    /// Writes a script that runs `command` with its arguments, and returns its path.
    fn write_script(&mut self, folder: &str, command: &str) -> String {
        let path = format!("$PWD/{folder}/clang++");
        self.prepare(format!(r#"mkdir {folder}; printf '#!/bin/bash\nexec %s "$@"\n' "{command}" >{path}"#));
        self.prepare(format!("chmod +x {path}"));
        path
    }

    /// `directive` is C++ text for a statement of assembly that reads the file `data`.
    fn read_in_assembler(&mut self, directive: &str, edit: &str) {
        let function = format!("__attribute__((device)) int value() {{ asm volatile({directive}); return 1; }}");
        self.prepare(format!(r"printf '%s\n' '{function}' '#define VALUE value()' >one.h"));
        self.edit = edit.into();
        self.is_uncacheable = true;
    }

    fn configure_ccache(&mut self, setting: &str) {
        self.prepare(format!("export CCACHE_CONFIGPATH=$HOME/ccache.conf; echo \"{setting}\" >$CCACHE_CONFIGPATH"));
    }

    fn ask_for_depfile(&mut self, option: &str) {
        self.option(&format!("{option} -MF k.d"));
        self.writes_depfile = true;
    }

    fn has_sccache(&self) -> bool {
        self.cache.ends_with("sccache")
    }

    /// Leaves `guarded-N` for each build, `bare-STATE` for each state, and the cache's statistics. It runs in an
    /// empty folder, with a `$HOME` of its own.
    pub fn script(&self, guard: &str) -> String {
        let History { setup, edit, chain, compiler, options, cache, .. } = self;
        let stand_in = Path::new(guard).with_file_name("hip-guard");
        let (guard, stand_in) = (shell_words::quote(guard), shell_words::quote(stand_in.to_str().unwrap()));
        let setup = setup.join("\n");
        let states = STATES.map(|state| state.to_string()).join(" ");
        let compile = format!("-nogpuinc -nogpulib -O1 -cuid=unit {options} -c -x hip k.hip -o k.o");
        let statistics = if self.has_sccache() { "--show-stats" } else { "--print-stats" };
        format!(
            r#"set -e; guard={guard} stand_in={stand_in}{PROJECT}
{setup}
build=0
for state in {states}; do
    {edit}
    # A cache does not trust files that are new.
    find . -type f -newermt '-5 minutes' -not -path '*/clang++' -exec touch -d "$((60 - build)) minutes ago" {{}} +
    {chain} {compile}
    mv k.o guarded-$build; [[ ! -f k.d ]] || mv k.d depfile-$build
    [[ -f bare-$state ]] || {{ {compiler} {compile} 2>/dev/null; mv k.o bare-$state; rm -f k.d; }}
    build=$((build + 1))
done
{cache} {statistics} >statistics"#
        )
    }

    pub fn judge(&self, guard: &str) -> Verdict {
        let root = tempfile::tempdir().unwrap();
        for folder in ["work", "tmp"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        let output = shell(self.system, &self.script(guard), root.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let read = |name: &str| fs::read(root.path().join("work").join(name)).unwrap_or_default();
        let mut differences = Vec::new();
        let mut report = |kind, detail: String| differences.push(Difference { kind, detail });
        if !output.status.success() {
            report("a command failed", said.to_string());
            return Verdict { traits: Vec::new(), differences };
        }
        let bare = [1, 2].map(|state| GpuCode::of(&read(&format!("bare-{state}")), self.system).objects);
        if bare[0] == bare[1] {
            report("the edit changes no code", String::new());
        }
        for (build, state) in STATES.into_iter().enumerate() {
            let code = GpuCode::of(&read(&format!("guarded-{build}")), self.system);
            if code.objects != bare[usize::from(state) - 1] {
                report("the code is not that of a fresh compile", format!("build {build}"));
            }
            if code.has_plain_bundle && !said.contains("uncompressed") {
                report("plain code passed in silence", format!("build {build}"));
            }
            if self.writes_depfile && !Rules::of(&read(&format!("depfile-{build}"))).prerequisites.contains("one.h") {
                report("a depfile lacks the GPU's header", format!("build {build}"));
            }
        }
        let has_hit = has_hit(&String::from_utf8_lossy(&read("statistics")));
        let traits = vec![("have a hit", has_hit), ("cannot be cached", self.is_uncacheable)];
        Verdict { traits, differences }
    }
}

/// Reads the statistics of ccache or sccache.
fn has_hit(statistics: &str) -> bool {
    let counters = ["direct_cache_hit\t", "preprocessed_cache_hit\t", "Cache hits  "];
    let counts = statistics.lines().filter_map(|line| counters.iter().find_map(|name| line.strip_prefix(name)));
    counts.into_iter().any(|count| count.trim() != "0")
}
