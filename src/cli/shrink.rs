//! `shrink`: compresses and prunes the GPU code of finished files, folders and archives.

use std::path::PathBuf;

use anyhow::{Error, Result, ensure};
use clap::ArgGroup;

use super::common::{self, Archs};
use super::status::Status;
use crate::binary::refusals::Signature;
use crate::gpu::bundle::compressed::BundleVersion;
use crate::gpu::bundle::write::Zstd;
use crate::gpu::target::Target;
use crate::repack::options::{BundleForm, DebugSections, KernelFiles, OldRuntime, ShrinkOptions};
use crate::report::{self, text};
use crate::support::phrases;
use crate::support::refusal::Refusal;
use crate::support::{message, os, output, threads};
use crate::tools::shrink::{self, Destination};

/// A smaller gain is not worth a new checksum and a new download.
const LEAST_GAIN_PERCENT: u64 = 1;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("destination").args(["output", "in_place", "dry_run"]).required(true).multiple(true)))]
pub struct Args {
    /// A folder, a tar file, a wheel, jar or zip, or a library, program, object or bundle; several with --in-place
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write the result to this file or folder. An ending such as .tar.zst chooses its compression
    #[arg(short, long, value_name = "OUT", conflicts_with = "in_place")]
    output: Option<PathBuf>,
    /// Replace the files
    #[arg(long)]
    in_place: bool,
    /// Do all the work and check it, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Keep only the code that these GPUs or families can use
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    keep_arch: Vec<Archs>,
    /// Also compress and prune the kernel folders of rocBLAS, hipBLASLt and hipSPARSELt, and a named code object
    #[arg(long)]
    kernel_files: bool,
    /// Only prune or strip, and leave plain code plain, as ROCm before 6.2 needs
    #[arg(long)]
    no_compress: bool,
    #[command(flatten)]
    tuning: Tuning,
}

/// How GPU code is compressed, here and in `pack`.
#[derive(clap::Args)]
pub struct Tuning {
    /// zstd level [default: 19, and 9 for kernel files]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=22))]
    level: Option<i32>,
    /// Drop the debug sections of the GPU code
    #[arg(long)]
    strip_debug: bool,
    /// The bundle format: 2 loads on ROCm 6.2, and 3 on ROCm 7 [default: 2, but a file for ROCm 7 may keep 3]
    #[arg(long, value_name = "2|3", value_parser = clap::value_parser!(u16).range(2..=3))]
    bundle_version: Option<u16>,
    /// Compress even for a runtime older than ROCm 6.2, 7 for several generic targets, or 7.2 for SPIR-V
    #[arg(long)]
    allow_old_runtime: bool,
    /// Remove a signature, which the change would break
    #[arg(long)]
    drop_signature: bool,
    /// Threads; by default one per core. The output does not depend on it
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

pub fn run(args: &Args) -> Result<Status> {
    ensure!(args.output.is_none() || args.paths.len() == 1, "-o takes one input; give their folder, or --in-place");
    ensure!(
        !args.no_compress || args.tuning.strip_debug || !args.keep_arch.is_empty(),
        "--no-compress leaves nothing to do; give --keep-arch or --strip-debug too"
    );
    let keep = Archs::flatten(&args.keep_arch);
    let destination = match &args.output {
        output if args.dry_run => Destination::Nowhere(output.as_deref()),
        Some(output) => Destination::New(output),
        None => Destination::InPlace,
    };
    let shrunk = shrink::shrink(&args.paths, destination, &options(args, &keep)?)?;
    let stats = &shrunk.stats;
    let inputs = phrases::list(args.paths.iter().map(|path| os::slashed(path)));
    if !stats.has_result() {
        return Err(Refusal(os::printable(report::shrink::nothing_to_shrink(&inputs, stats).as_bytes())).into());
    }

    common::print_notices(&report::shrink::notices(stats));
    for failure in &stats.failures {
        message::error(os::printable(format!("{failure:#}").as_bytes()));
    }
    let name = match (&args.output, args.paths.len()) {
        (Some(output), _) => os::slashed(output),
        (None, 1) => inputs,
        (None, count) => format!("all {count} paths"),
    };
    output::print(text::render(&report::shrink::document(&shrunk, &name, destination)))?;
    let status_of = |failure: &Error| if failure.is::<Refusal>() { Status::RuleBroken } else { Status::BadInput };
    Ok(stats.failures.iter().map(status_of).max().unwrap_or(Status::Fine))
}

fn options<'a>(args: &Args, keep: &'a [Target]) -> Result<ShrinkOptions<'a>> {
    let tuned = args.tuning.options()?;
    Ok(ShrinkOptions {
        compression: if args.no_compress { BundleForm::AsFound } else { tuned.compression },
        keep,
        kernel_files: if args.kernel_files { KernelFiles::Shrink } else { KernelFiles::Leave },
        ..tuned
    })
}

impl Tuning {
    /// They keep every GPU's code, and leave kernel files alone.
    pub fn options(&self) -> Result<ShrinkOptions<'static>> {
        let threads = self.jobs.map_or_else(threads::cores, usize::from);
        let version = BundleVersion::try_from(self.bundle_version.unwrap_or(2)).map_err(Error::msg)?;
        Ok(ShrinkOptions {
            kernel_level: self.level.unwrap_or(Zstd::KERNEL_FILE_LEVEL),
            compression: BundleForm::To(version),
            insists_on_version: self.bundle_version.is_some(),
            least_gain_percent: LEAST_GAIN_PERCENT,
            debug_sections: if self.strip_debug { DebugSections::Drop } else { DebugSections::Weigh },
            old_runtime: if self.allow_old_runtime { OldRuntime::Allow } else { OldRuntime::Refuse },
            signature: if self.drop_signature { Signature::Drop } else { Signature::Refuse },
            ..ShrinkOptions::compressing(Zstd { level: self.level.unwrap_or(Zstd::RELEASE_LEVEL), threads })
        })
    }
}
