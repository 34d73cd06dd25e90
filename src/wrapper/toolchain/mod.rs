//! Learns from the machine what a plan needs to know.

mod cache;
pub mod locate;
mod probe;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

pub use cache::{Stamp, folder as cache_folder};
pub use probe::{Identity, Probe};

use crate::wrapper::driver::{Front, Input, Language, Role};
use crate::wrapper::plan::Request;

/// Sources longer than this are searched for `#embed` only this far.
const EMBED_SEARCH_LIMIT: u64 = 4 << 20;

/// The default is what holds for a command that is of no interest.
#[derive(Debug, Default)]
pub struct Toolchain {
    pub probe: Probe,
    /// Where the probe is remembered.
    pub probe_file: Option<PathBuf>,
    /// Device libraries in a place where clang may not look.
    pub device_libs: Option<PathBuf>,
    pub compiler: PathBuf,
    /// Of the compiler's file.
    pub stamp: Option<Stamp>,
    /// This program.
    pub guard: PathBuf,
    /// A source that is a pipe, which the compile and a pass cannot both read.
    pub piped_source: Option<PathBuf>,
    pub source_embeds: bool,
}

impl Toolchain {
    pub fn learn(request: &Request) -> Toolchain {
        let call = &request.invocation;
        let roots: Vec<PathBuf> = rocm_roots(request);
        let device_libs: Option<PathBuf> = request.needs_device_libs().then(|| find_device_libs(&roots)).flatten();
        let (probe, probe_file) = if request.needs_probe() || device_libs.is_some() {
            cache::probe(request, &roots)
        } else {
            Default::default()
        };
        let is_source = |input: &&Input| input.language != Language::Other && !input.is_stdin();
        let sources = || call.inputs.iter().filter(is_source).map(|input| call.resolve(&input.path));
        let is_piped = |path: &PathBuf| {
            path != Path::new("/dev/null") && fs::metadata(path).is_ok_and(|file| !file.is_file() && !file.is_dir())
        };
        let piped_source: Option<PathBuf> = sources().find(is_piped);
        Toolchain {
            probe,
            probe_file,
            device_libs,
            compiler: request.chain.compiler.clone().into(),
            stamp: Stamp::of(Path::new(&request.chain.compiler)),
            guard: std::env::current_exe().unwrap_or_else(|_| "hipcc-guard".into()),
            source_embeds: piped_source.is_none()
                && request.chain.front() == Front::Ccache
                && sources().any(|path| embeds(&path)),
            piped_source,
        }
    }

    /// After a failed command: if the probe was the cause, the next build asks again.
    pub fn forget(&self) {
        if let Some(file) = &self.probe_file {
            let _ = fs::remove_file(file);
        }
    }
}

/// The ROCm installations that the command may mean, likeliest first.
fn rocm_roots(request: &Request) -> Vec<PathBuf> {
    let call = &request.invocation;
    let mut roots: Vec<PathBuf> = call.values(Role::RocmRoot).rev().map(|root| call.resolve(root)).collect();
    roots.extend(locate::named_roots(&request.settings, &request.env));
    let compiler = PathBuf::from(&request.chain.compiler);
    for path in [dunce::canonicalize(&compiler).unwrap_or_default(), compiler] {
        // ROOT/bin, ROOT/llvm/bin and ROOT/lib/llvm/bin
        roots.extend(path.ancestors().skip(2).take(3).map(Path::to_owned));
    }
    roots.push("/opt/rocm".into());
    roots
}

/// TheRock keeps them under LLVM's own folder.
fn find_device_libs(roots: &[PathBuf]) -> Option<PathBuf> {
    roots.iter().map(|root| root.join("lib/llvm/amdgcn/bitcode")).find(|folder| folder.join("ocml.bc").is_file())
}

fn embeds(source: &Path) -> bool {
    let mut text: Vec<u8> = Vec::new();
    let _ = File::open(source).and_then(|file| file.take(EMBED_SEARCH_LIMIT).read_to_end(&mut text));
    text.split(|&byte| byte == b'#').skip(1).any(|directive| directive.trim_ascii_start().starts_with(b"embed"))
}
