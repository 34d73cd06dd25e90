//! How clang would build one unit, as far as a split compile must know in order to build the same.

use std::ffi::OsString;

use bstr::ByteSlice;

use crate::gpu::target::{self, Target};
use crate::support::os;
use crate::wrapper::toolchain::quirks::EMBED_BUNDLE_NAMES;
use crate::wrapper::toolchain::{JobList, ListedJob};

/// Options of cc1 that name the output or the whole command, or write a file beside the output.
const TIED_TO_THE_WHOLE: [&str; 8] = [
    "-split-dwarf-file",
    "-coverage-notes-file",
    "-coverage-data-file",
    "-stack-usage-file",
    "-opt-record-file",
    "-dwarf-debug-flags",
    "-record-command-line",
    "-fembed-bitcode",
];

const UNKNOWN_SHAPE: &str = "the compiler's jobs are not a compile and a link for each GPU, and then a bundle";

#[derive(Debug)]
pub struct DriverJobs {
    /// In the order in which clang compiles them.
    pub gpus: Vec<GpuJobs>,
    pub bundling: Bundling,
    /// The unit id that clang would use.
    pub unit_id: Option<OsString>,
    /// `None` for a device-only compile.
    pub host: Option<HostJob>,
    /// The lines in which the driver, or a script such as hipcc, warns about the command.
    pub warnings: Vec<Vec<u8>>,
}

/// The jobs that make one GPU's code.
#[derive(Debug)]
pub struct GpuJobs {
    /// The target id, as clang spells it.
    pub arch: String,
    pub compile: ListedJob,
    /// Its own run of lld, or the linker wrapper that serves every GPU.
    pub link: ListedJob,
}

/// What makes a bundle of the GPUs' code.
#[derive(Clone, Debug)]
pub enum Bundling {
    /// clang-offload-bundler, of finished code objects. These are the ids in its table: the host's, whose entry is
    /// empty, and then each GPU's.
    Bundler { entry_ids: Vec<Vec<u8>> },
    /// The new driver's clang-linker-wrapper, which first finishes each GPU's bitcode by LTO. A device-only compile
    /// never comes there, and gives other code even with `-foffload-lto`.
    LinkerWrapper,
}

#[derive(Debug)]
pub struct HostJob {
    /// The option by which it is handed the bundle.
    pub embed_option: &'static str,
    /// The option by which CodeView debug information names the object.
    pub object_name: Option<OsString>,
}

impl DriverJobs {
    /// Reads the answer to `-###`. `Err` says why these jobs cannot be run apart.
    pub fn read(output: &[u8]) -> Result<DriverJobs, &'static str> {
        let messages = || output.lines_with_terminator().filter(|line| !line.starts_with(b" \""));
        if messages().any(|line| line.contains_str("error: ")) {
            return Err("the compiler rejects the command");
        }
        let jobs = JobList::read(output).ok_or("the compiler lists no jobs")?;
        let (host, for_gpus) = match jobs.all() {
            [for_gpus @ .., host] if host.has("-emit-obj") => (Some(host), for_gpus),
            all => (None, all),
        };
        let (gpus, bundling) = match for_gpus {
            [pairs @ .., bundler] if bundler.program.starts_with("clang-offload-bundler") => {
                for_bundler(pairs, bundler)
            }
            [compiles @ .., packager, wrapper] if host.is_some() => for_linker_wrapper(compiles, packager, wrapper),
            _ => None,
        }
        .ok_or(UNKNOWN_SHAPE)?;
        let is_usual = |gpu: &GpuJobs| {
            gpu.compile.is_for_gpu() && Target::parse(&gpu.arch).is_ok() && !target::is_spirv(&gpu.arch)
        };
        let first = gpus.first().filter(|_| gpus.iter().all(is_usual)).ok_or(UNKNOWN_SHAPE)?;
        let has_tied_option =
            |job: &ListedJob| TIED_TO_THE_WHOLE.iter().any(|option| job.joined(option).next().is_some());
        if jobs.all().iter().any(has_tied_option) {
            return Err("an option records the command, or writes a file beside the output");
        }
        let unit_id = first.compile.joined("-cuid=").next_back().map(os::from_bytes);
        Ok(DriverJobs {
            unit_id,
            host: host.map(HostJob::read).transpose()?,
            warnings: warnings(messages().collect()),
            gpus,
            bundling,
        })
    }
}

impl HostJob {
    fn read(job: &ListedJob) -> Result<HostJob, &'static str> {
        if job.joined("-fsanitize=").any(|list| list.contains_str("address")) {
            return Err("an address sanitizer records the size of the bundle");
        }
        if job.has("-aux-target-cpu") {
            return Err("this compiler tells the host's job about a GPU");
        }
        let object_name = job.joined("-object-file-name=").next().map(os::from_bytes);
        Ok(HostJob {
            embed_option: EMBED_BUNDLE_NAMES.into_iter().find(|name| job.has(name)).ok_or(UNKNOWN_SHAPE)?,
            object_name: object_name.map(|name| os::concat("-object-file-name=", name)),
        })
    }
}

/// Reads a compile and a link for each GPU.
fn for_bundler(pairs: &[ListedJob], bundler: &ListedJob) -> Option<(Vec<GpuJobs>, Bundling)> {
    let entry_ids: Vec<Vec<u8>> = bundler.joined("-targets=").next()?.split_str(",").map(as_in_table).collect();
    let (host_id, gpu_ids) = entry_ids.split_first()?;
    let read = |(id, [compile, link]): (&Vec<u8>, &[ListedJob; 2])| GpuJobs {
        arch: target::arch_of_id(&id.to_str_lossy()),
        compile: compile.clone(),
        link: link.clone(),
    };
    let gpus: Vec<GpuJobs> = gpu_ids.iter().zip(pairs.as_chunks().0).map(read).collect();
    let is_usual = host_id.starts_with(b"host-")
        && bundler.has("-bundle-align=4096")
        && pairs.len() == 2 * gpu_ids.len()
        && gpus.iter().all(|gpu| gpu.link.has("-flavor"));
    is_usual.then_some((gpus, Bundling::Bundler { entry_ids }))
}

/// Reads a compile for each GPU. The packager is told of each as `--image=file=NAME,triple=…,arch=GPU,…`.
fn for_linker_wrapper(
    compiles: &[ListedJob],
    packager: &ListedJob,
    wrapper: &ListedJob,
) -> Option<(Vec<GpuJobs>, Bundling)> {
    let images: Vec<&[u8]> = packager.joined("--image=file=").collect();
    if wrapper.program != "clang-linker-wrapper" || !wrapper.has("--emit-fatbin-only") || images.len() != compiles.len()
    {
        return None;
    }
    let read = |(image, compile): (&[u8], &ListedJob)| {
        let arch =
            image.strip_prefix(compile.output()?)?.split_str(",").find_map(|field| field.strip_prefix(b"arch="))?;
        Some(GpuJobs { arch: arch.to_str().ok()?.to_owned(), compile: compile.clone(), link: wrapper.clone() })
    };
    Some((images.into_iter().zip(compiles).map(read).collect::<Option<_>>()?, Bundling::LinkerWrapper))
}

/// All that comes before clang's version line is a script's, and would be said again by each part.
fn warnings(messages: Vec<&[u8]>) -> Vec<Vec<u8>> {
    let version_at = messages.iter().position(|line| line.contains_str("clang version ")).unwrap_or(0);
    let (from_script, from_driver) = messages.split_at(version_at);
    let from_driver = from_driver.iter().filter(|line| line.contains_str("warning: "));
    from_script.iter().chain(from_driver).map(|line| line.to_vec()).collect()
}

/// An id as the bundler writes it: the kind, all four fields of the triple and the target id, even where they are
/// empty.
fn as_in_table(id: &[u8]) -> Vec<u8> {
    const FIELDS: usize = 6;
    let missing = FIELDS.saturating_sub(id.split_str("-").count());
    [id, &b"-".repeat(missing)].concat()
}
