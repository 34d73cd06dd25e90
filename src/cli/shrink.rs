//! `shrink`: compresses and prunes the GPU code of a finished file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, ensure};
use clap::ArgGroup;

use super::common::{self, Archs};
use super::status::Status;
use crate::formats::binary::imports::Imports;
use crate::formats::bundle::{BundleVersion, Zstd};
use crate::formats::runtime::{Feature, Loads, Rocm};
use crate::release::views::{shrunk, text};
use crate::rewrite::{self, Compression, FreedPages, Leaf, Options, Signature, Tree};
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};
use crate::support::{os, output, parallel, progress};

/// A wheel may hold thousands of loose code objects.
const MAX_SKIP_NOTICES: usize = 5;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("destination").args(["output", "in_place", "dry_run"]).required(true).multiple(true)))]
pub struct Args {
    /// A library, program, object, static archive, bundle, wheel, jar or zip
    file: PathBuf,
    /// Write the result to this file
    #[arg(short, long, value_name = "OUT", conflicts_with = "in_place")]
    output: Option<PathBuf>,
    /// Replace the file
    #[arg(long)]
    in_place: bool,
    /// Write nothing, and forecast the result
    #[arg(long)]
    dry_run: bool,
    /// zstd level
    #[arg(long, value_name = "N", default_value_t = Zstd::RELEASE_LEVEL, value_parser = clap::value_parser!(i32).range(1..=22))]
    level: i32,
    /// Keep only the code that these GPUs can use
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    keep_arch: Vec<Archs>,
    /// The bundle format: 2 loads on ROCm 6.2, and 3 on ROCm 7
    #[arg(long, value_name = "2|3", default_value_t = 2, value_parser = clap::value_parser!(u16).range(2..=3))]
    bundle_version: u16,
    /// Only prune, and leave plain bundles plain, as ROCm before 6.2 needs
    #[arg(long, requires = "keep_arch")]
    no_compress: bool,
    /// Compress even if the file is linked against a runtime older than ROCm 6.2, or 7.2 for SPIR-V
    #[arg(long, visible_alias = "force")]
    allow_old_runtime: bool,
    /// Remove a signature, which the change would break
    #[arg(long)]
    drop_signature: bool,
    /// Threads; by default one per core. The output does not depend on it
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

pub fn run(args: &Args) -> Result<Status> {
    let name = os::slashed(&args.file);
    let destination = args.output.as_ref().unwrap_or(&args.file);
    let data = Span::open(&args.file).with_context(|| name.clone())?;
    if let Ok(existing) = fs::metadata(destination) {
        ensure!(existing.is_file(), "{}: -o needs the name of a regular file", os::show(destination));
    }
    let spool = Spool::beside(destination);
    let tree = Tree::read(&name, data, &spool)?;
    let leaves = tree.leaves();
    if leaves.is_empty() {
        let reason = tree.skipped.first().map_or("it holds no GPU code".to_owned(), |file| file.reason.to_string());
        return Err(Refusal(format!("{name}: nothing to shrink: {reason}")).into());
    }
    let mut notices = skip_notices(&tree);
    let compression = if args.no_compress {
        Compression::AsFound
    } else {
        Compression::To(BundleVersion::try_from(args.bundle_version).map_err(Error::msg)?)
    };
    let options = Options {
        zstd: Zstd { level: args.level, threads: args.jobs.map_or_else(parallel::cores, usize::from) },
        compression,
        keep: &Archs::flatten(&args.keep_arch),
        signature: if args.drop_signature { Signature::Drop } else { Signature::Refuse },
        freed_pages: FreedPages::MustBeDropped,
        select: &|_| true,
    };
    if !args.no_compress {
        check_runtimes(&leaves, args, &mut notices)?;
        check_spirv(&leaves, &options, args, &mut notices)?;
    }

    let total = leaves.iter().flat_map(|leaf| &leaf.bundles).map(|bundle| bundle.unpacked_size).sum();
    let bar = progress::bar("shrinking", Some(total));
    let result = rewrite::rewrite(&tree, &options, &spool, &|bytes| bar.inc(bytes))?;
    let mut summary = shrunk::document(&tree, &result, destination);
    notices.extend_from_slice(&result.notices);
    if args.dry_run {
        summary.paragraph("This is a forecast; nothing was written.");
    } else if result.data.is_some() || !args.in_place {
        bar.set_prefix("checking");
        rewrite::store(tree, result, &options, destination, fs::metadata(&args.file)?.permissions())?;
    }
    drop(bar);
    common::print_notices(&notices);
    output::print(text::render(&summary))?;
    Ok(Status::Fine)
}

/// Names the first few files that are left as they are, and counts the others.
fn skip_notices(tree: &Tree) -> Vec<String> {
    let named = tree.skipped.iter().take(MAX_SKIP_NOTICES);
    let mut notices: Vec<String> =
        named.map(|file| format!("{} is left as it is: {}", file.path, file.reason)).collect();
    if tree.skipped.len() > MAX_SKIP_NOTICES {
        notices.push(format!("so are {} more files", tree.skipped.len() - MAX_SKIP_NOTICES));
    }
    notices
}

/// Refuses to compress plain code in a file that is linked against a runtime which could not load it then.
fn check_runtimes(leaves: &[&Leaf], args: &Args, notices: &mut Vec<String>) -> Result<()> {
    let requirement = format!("compressed code needs ROCm {} or later", Rocm::FIRST_WITH_COMPRESSION);
    let mut is_any_unknown = false;
    for leaf in leaves.iter().filter(|leaf| leaf.bundles.iter().any(|bundle| bundle.packing.is_none())) {
        let Some(major) = linked_runtime(leaf)? else {
            is_any_unknown = true;
            continue;
        };
        if !Rocm::newest_of(major).loads_compressed_code() && !args.allow_old_runtime {
            let cause = format!("it is linked against ROCm {major}, and {requirement}");
            let remedy = "Give --allow-old-runtime if it will run on a newer one, or --no-compress with --keep-arch to prune only";
            return Err(Refusal(format!("{}: {cause}. {remedy}", leaf.path)).into());
        }
    }
    if is_any_unknown {
        notices.push(format!("the runtime that it is meant for is unknown; {requirement}"));
    }
    Ok(())
}

/// Refuses to compress SPIR-V in a file whose runtime would no longer find it. A file names only its runtime's major
/// version, so ROCm 7 gets a notice.
fn check_spirv(leaves: &[&Leaf], options: &Options, args: &Args, notices: &mut Vec<String>) -> Result<()> {
    let requirement = format!("compressed SPIR-V needs ROCm {} or later", Rocm::FIRST_WITH_COMPRESSED_SPIRV);
    let loads = |rocm: Rocm| rocm.loads(Feature::CompressedSpirv) == Loads::Yes;
    let mut is_any_in_doubt = false;
    for leaf in leaves.iter().filter(|leaf| leaf.compresses_spirv(options)) {
        match linked_runtime(leaf)? {
            Some(major) if loads(Rocm::new(major, 0)) => {}
            Some(major) if !loads(Rocm::newest_of(major)) && !args.allow_old_runtime => {
                let cause = format!("it is linked against ROCm {major}, and {requirement}");
                let remedy = "Give --allow-old-runtime if it will run on a newer one";
                return Err(Refusal(format!("{}: {cause}. {remedy}", leaf.path)).into());
            }
            _ => is_any_in_doubt = true,
        }
    }
    if is_any_in_doubt {
        notices.push(format!("it holds SPIR-V, and {requirement}"));
    }
    Ok(())
}

/// The major version of the HIP runtime that a file is linked against, if it names one.
fn linked_runtime(leaf: &Leaf) -> Result<Option<u32>> {
    let imports = Imports::of_file(leaf.format, &leaf.data).with_context(|| leaf.path.clone())?;
    Ok(imports.and_then(|imports| imports.hip_runtime()))
}
