//! `shrink`

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use clap::ArgGroup;
use indicatif::ProgressBar;

use super::common::Archs;
use super::status::Status;
use crate::formats::binary::imports::Imports;
use crate::formats::bundle::target::Target;
use crate::formats::bundle::{BundleVersion, Zstd};
use crate::formats::{Binary, Format};
use crate::release::size::{change, human};
use crate::release::views::table::{Page, Style};
use crate::release::views::verdict::count;
use crate::rewrite::{self, Leaf, Options, Rewritten, Tree};
use crate::support::message;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};
use crate::support::{os, parallel, progress};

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
    /// Compress even if the file is linked against a runtime older than ROCm 6.2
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
    let (name, destination): (String, &Path) = (os::slashed(&args.file), args.output.as_ref().unwrap_or(&args.file));
    let data: Span = Span::open(&args.file).with_context(|| name.clone())?;
    ensure!(
        fs::metadata(destination).ok().is_none_or(|file| file.is_file()),
        "{}: -o needs the name of a regular file",
        os::show(destination)
    );
    let spool: Spool = Spool::beside(destination);
    let tree: Tree = Tree::read(&name, data, &spool)?;
    let leaves: Vec<&Leaf> = tree.leaves();
    if leaves.is_empty() {
        let reason: &str = tree.skipped.first().map_or("it holds no GPU code", |(_, reason)| reason);
        return Err(Refusal(format!("{name}: nothing to shrink: {reason}")).into());
    }
    let mut notices: Vec<String> = tree
        .skipped
        .iter()
        .take(MAX_SKIP_NOTICES)
        .map(|(path, reason)| format!("{path} is left as it is: {reason}"))
        .collect();
    notices.extend(
        tree.skipped
            .len()
            .checked_sub(MAX_SKIP_NOTICES)
            .filter(|&more| more > 0)
            .map(|more| format!("so are {more} more files")),
    );
    if !args.no_compress {
        check_runtimes(&leaves, args.allow_old_runtime, &mut notices)?;
    }
    let keep: Vec<Target> = Archs::flatten(&args.keep_arch);
    let options = Options {
        zstd: Zstd { level: args.level, threads: args.jobs.map_or_else(parallel::cores, usize::from) },
        version: BundleVersion::try_from(args.bundle_version).map_err(Error::msg)?,
        compress: !args.no_compress,
        keep: &keep,
        drop_signature: args.drop_signature,
        must_shrink: true,
        select: &|_| true,
    };
    let total: u64 = leaves.iter().flat_map(|leaf| &leaf.bundles).map(|bundle| bundle.unpacked_size).sum();
    let bar: ProgressBar = progress::bar("shrinking", Some(total));
    let result: Rewritten = rewrite::rewrite(&tree, &options, &spool, &|bytes| bar.inc(bytes))?;
    let summary: String = summary(&tree, &result, args.dry_run, destination);
    notices.extend_from_slice(&result.notices);
    if !args.dry_run && (result.data.is_some() || !args.in_place) {
        bar.set_prefix("checking");
        rewrite::store(tree, result, &options, destination, fs::metadata(&args.file)?.permissions())?;
    }
    drop(bar);
    notices.iter().for_each(|notice| message::notice(os::printable(notice.as_bytes())));
    crate::support::output::print(summary).map(|()| Status::Fine)
}

/// Compressing plain code raises the runtime that it needs to ROCm 6.2.
fn check_runtimes(leaves: &[&Leaf], is_allowed: bool, notices: &mut Vec<String>) -> Result<()> {
    let mut is_unknown: bool = false;
    for leaf in leaves.iter().filter(|leaf| leaf.bundles.iter().any(|bundle| bundle.packing.is_none())) {
        let is_binary: bool = matches!(leaf.format, Format::Elf | Format::Pe);
        let imports = is_binary.then(|| Imports::read(&Binary::read(leaf.format, &leaf.data)?)).transpose();
        match imports.with_context(|| leaf.path.clone())?.flatten().and_then(|imports| imports.hip_runtime()) {
            Some(major @ ..6) if !is_allowed => {
                let ways: &str = "Give --allow-old-runtime if it will run on a newer one, or --no-compress with --keep-arch to prune only";
                return Err(Refusal(format!(
                    "{}: it is linked against ROCm {major}, and compressed code needs ROCm 6.2 or later. {ways}",
                    leaf.path
                ))
                .into());
            }
            Some(_) => {}
            None => is_unknown = true,
        }
    }
    notices
        .extend(is_unknown.then(|| {
            "the runtime that it is meant for is unknown; compressed code needs ROCm 6.2 or later".to_owned()
        }));
    Ok(())
}

fn summary(tree: &Tree, result: &Rewritten, is_forecast: bool, destination: &Path) -> String {
    let pairs = || tree.leaves().into_iter().flat_map(|leaf| &leaf.bundles).zip(result.bundles.iter().flatten());
    let code_before: u64 = pairs().map(|(old, _)| old.data.len()).sum();
    let code_after: u64 = pairs().map(|(old, new)| new.as_ref().unwrap_or(&old.data).len()).sum();
    let changed: u64 = pairs().filter(|(_, new)| new.is_some()).count() as u64;
    let row = |before: u64, after: u64, name: String| vec![human(before), human(after), change(before, after), name];
    let rows: [Vec<String>; 2] = [
        row(
            code_before,
            code_after,
            format!("GPU code ({changed} of {} rewritten)", count(pairs().count() as u64, "bundle")),
        ),
        row(tree.data.len(), result.data.as_ref().unwrap_or(&tree.data).len(), os::slashed(destination)),
    ];
    let mut page = Page::new(Style::Text);
    page.table(&["Before", "After", "Change", ""], 3, &rows);
    if is_forecast {
        page.paragraph("This is a forecast; nothing was written.");
    }
    page.text
}
