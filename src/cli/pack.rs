//! `pack`: makes a verified archive of one build for each family of GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use bstr::ByteSlice;

use super::common::{self, Archs};
use super::gather::Sources;
use super::shrink::Tuning;
use super::status::Status;
use super::verify::Limits;
use crate::container::{folder, output_name};
use crate::gpu::target::Target;
use crate::repack::options::DebugSections;
use crate::report::pack::SizeRow;
use crate::report::{self, markdown, text};
use crate::support::env::Env;
use crate::support::refusal::Refusal;
use crate::support::temporary::{self, Temporary};
use crate::support::{atomic, os, output, phrases};
use crate::tools::pack::{self, Family, Outcome, PackOptions, Packed, WorkDir, checksums};
use crate::tools::verify::Policy;
use crate::wrapper::process::{self, Leftover, Supervisor};

const PLACEHOLDER: &str = "{}";
const SIZES_FILE: &str = "SIZES.md";
/// The start of 1980, which is the first date that a zip can hold.
const DEFAULT_MTIME: u64 = 315_532_800;

#[derive(clap::Args)]
pub struct Args {
    /// The folder with the programs and libraries of a build for all the GPUs. It is not changed
    #[arg(value_name = "DIR")]
    input: PathBuf,
    /// The GPUs or the family of one archive, such as gfx110X-dgpu; give it again for each archive
    #[arg(long = "for", required = true, value_name = "LIST", value_parser = Archs::parse)]
    families: Vec<Archs>,
    /// The archives' name, where {} stands for each --for. It ends in .tar.gz, .tar.zst, .tar.xz or .zip
    #[arg(short, long, value_name = "NAME")]
    output: PathBuf,
    /// Where in DIR the libraries go; by default beside the first program
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
    #[command(flatten, next_help_heading = "As for gather")]
    sources: Sources,
    #[command(flatten, next_help_heading = "As for shrink")]
    tuning: Tuning,
    #[command(flatten, next_help_heading = "As for verify")]
    limits: Limits,
}

pub fn run(args: Args) -> Result<Status> {
    let format = output_name::archive_for(&os::slashed(&args.output));
    let format = format
        .with_context(|| format!("-o {}: expected .tar.gz, .tar.zst, .tar.xz or .zip", os::show(&args.output)))?;
    let families = families(&args)?;
    let output_folder = output_folder(&args.output);
    for folder in families.iter().map(|family| atomic::folder_of(&family.output)).chain([&*output_folder]) {
        pack::check_paths(&args.input, folder)?;
    }
    let library_folder = args.to.as_deref().map(|folder| inside(&args.input, folder));
    let goes_down =
        |folder: &Path| folder.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(library_folder.is_none_or(goes_down), "--to must name a folder in {}", os::show(&args.input));
    let mtime = mtime(&Env::capture())?;

    // SAFETY: nothing so far has started a thread.
    let supervisor = unsafe { Supervisor::start(None) }.context(process::NO_PROCESS)?;
    fs::create_dir_all(&output_folder).with_context(|| atomic::cannot_write(&output_folder))?;
    let beside = dunce::canonicalize(&output_folder)?.join("pack");
    temporary::clear_for(&beside);
    let work_folder = Temporary::beside(&beside);
    supervisor.remove_if_killed(&Leftover::Scratch(work_folder.path.clone().into()));
    let work = WorkDir(&work_folder.path);
    let reword = |text: &str| work.reword(text, &args.input, &families);

    let roots = args.sources.roots();
    let gather = args.sources.options(&roots, &args.input, &[]);
    let library_path: Vec<String> = gather.library_path.iter().map(|it| os::slashed(inside(&args.input, it))).collect();
    let limits = args.limits;
    let policy = |gpus: &[Target]| Policy {
        archs: gpus.to_vec(),
        libs: true,
        extra_system: gather.extra_system.to_vec(),
        library_path: library_path.clone(),
        ..limits.clone().policy()
    };
    let mut shrink = args.tuning.options()?;
    if shrink.debug_sections == DebugSections::Weigh {
        shrink.debug_sections = DebugSections::Keep;
    }
    let options = PackOptions { format, mtime, library_folder, gather, shrink, policy: &policy };
    let packed = pack::pack(&args.input, &families, &work, &options);
    // What stays is cleared by the next run.
    let _ = temporary::remove_folder(&work_folder.path);
    let packed = packed.map_err(|error| {
        let text = reword(&format!("{error:#}"));
        if error.is::<Refusal>() { Refusal(text).into() } else { Error::msg(text) }
    })?;

    let mut said = BTreeSet::new();
    let notices = packed.notices.iter().map(|notice| reword(notice));
    common::print_notices(&Vec::from_iter(notices.filter(|notice| said.insert(notice.clone()))));
    let rows = write_lists(&output_folder, &families, &packed)?;
    let mut document = report::pack::document(&packed, &families, &rows);
    document.reword(&reword);
    output::print(text::render(&document))?;
    common::add_job_summary(|| markdown::render(&document));
    Ok(status_of(&packed))
}

fn families(args: &Args) -> Result<Vec<Family>> {
    let family = |list: &Archs| Family {
        gpus: Archs::flatten(std::slice::from_ref(list)),
        output: os::from_bytes(os::bytes(&args.output).replace(PLACEHOLDER, list.text.trim())).into(),
    };
    let families: Vec<Family> = args.families.iter().map(family).collect();
    let mut names = BTreeSet::new();
    for Family { output, .. } in &families {
        let name = os::show(output);
        ensure!(
            names.insert(name.to_lowercase()),
            "two archives would be {name}; give each --for once, and {PLACEHOLDER} in -o"
        );
        ensure!(!output.is_dir(), "{name} is a folder; remove it, or give another -o");
    }
    Ok(families)
}

/// The folder that holds every archive, even if each has one of its own in it.
fn output_folder(pattern: &Path) -> PathBuf {
    let shared = atomic::folder_of(pattern).components().take_while(|part| !os::bytes(part).contains_str(PLACEHOLDER));
    Some(PathBuf::from_iter(shared)).filter(|folder| folder != Path::new("")).unwrap_or(".".into())
}

/// A folder of the build from its top, whether it is given so or with the build's own path.
fn inside<'a>(input: &Path, folder: &'a Path) -> &'a Path {
    match folder.strip_prefix(input) {
        Ok(rest) if !input.join(folder).is_dir() || folder.is_absolute() => {
            if rest == Path::new("") {
                Path::new(".")
            } else {
                rest
            }
        }
        _ => folder,
    }
}

fn mtime(env: &Env) -> Result<u64> {
    /// The end of 2107, which is the last date that a zip can hold.
    const LATEST: u64 = 4_354_819_199;
    let Some(value) = env.get("SOURCE_DATE_EPOCH") else { return Ok(DEFAULT_MTIME) };
    let seconds = os::show(value).trim().parse().ok().filter(|seconds| *seconds <= LATEST);
    seconds.with_context(|| format!("SOURCE_DATE_EPOCH={}: expected the seconds since 1970", os::show(value)))
}

/// Writes the checksums and the table of sizes, unless no archive is new. Returns the rows of the table.
fn write_lists(folder: &Path, families: &[Family], packed: &Packed) -> Result<Vec<SizeRow>> {
    let (mut rows, mut sums) = (Vec::new(), BTreeMap::new());
    for (family, outcome) in families.iter().zip(&packed.outcomes) {
        let Outcome::Published(archive) = outcome else { continue };
        let name = family.output.strip_prefix(folder).unwrap_or(&family.output).to_owned();
        sums.insert(name.clone(), archive.sha256.clone());
        let (size, installed_size) = (archive.size, Some(archive.installed_size));
        rows.push(SizeRow { name, size, installed_size, gpus: phrases::list(&family.gpus) });
    }
    if rows.is_empty() {
        return Ok(rows);
    }
    for name in checksums::write(folder, sums)? {
        if rows.iter().all(|row| row.name != name) {
            let size = folder::size(&folder.join(&name));
            rows.push(SizeRow { name, size, installed_size: None, gpus: "(from an earlier run)".to_owned() });
        }
    }
    atomic::write(&folder.join(SIZES_FILE), markdown::render(&report::pack::sizes(&rows)).as_bytes())?;
    Ok(rows)
}

fn status_of(packed: &Packed) -> Status {
    let of_family = |outcome: &Outcome| match outcome {
        Outcome::Published(_) => Status::Fine,
        Outcome::Failed(errors) if !errors.iter().all(Error::is::<Refusal>) => Status::BadInput,
        Outcome::Rejected(verdict) if !verdict.errors.is_empty() => Status::BadInput,
        Outcome::Incomplete(_) | Outcome::Failed(_) | Outcome::Rejected(_) => Status::RuleBroken,
    };
    packed.outcomes.iter().map(of_family).max().unwrap_or(Status::RuleBroken)
}
