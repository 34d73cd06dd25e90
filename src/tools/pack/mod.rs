//! `pack`: from the folder of one build to an archive for each family of GPUs. It has no rule of its own: it runs
//! `gather`, `shrink` and `verify` on copies.
//!
//! The libraries are gathered once, into a copy of the folder. Each family gets hard links to that, its own kernel
//! files, and its own pruned binaries. While one family is shrunk, the one before is archived and verified.

pub mod checksums;
mod licences;
mod manifest;
mod stage;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Error, Result, anyhow, ensure};

use self::manifest::Manifest;
use self::stage::Stage;
use super::gather::copies::{self, Copies, CopyState, Missing};
use super::gather::{self, GatherOptions, Needs};
use super::shrink::{self, Destination};
use super::verify::{self, Policy};
use crate::container::folder;
use crate::container::new_archive::{ArchiveFormat, ArchiveWriter, Pieces};
use crate::gpu::target::Target;
use crate::release::model::Report;
use crate::release::scan::Wanted;
use crate::repack::options::{KernelFiles, ShrinkOptions};
use crate::repack::stats::ShrinkStats;
use crate::support::{atomic, key, message, os};

/// The name of the stage that holds what the families share. Theirs are numbered.
const SHARED_STAGE: &str = "all";

/// One archive to make.
pub struct Family {
    pub gpus: Vec<Target>,
    pub output: PathBuf,
}

pub struct PackOptions<'a> {
    pub format: ArchiveFormat,
    /// The date of every member, in seconds since 1970.
    pub mtime: u64,
    /// Where the libraries go, from the top of the build's folder; by default beside its first program.
    pub library_folder: Option<&'a Path>,
    /// These three get their folders and GPUs here.
    pub gather: GatherOptions<'a>,
    pub shrink: ShrinkOptions<'a>,
    pub policy: &'a (dyn Fn(&[Target]) -> Policy + Sync),
}

/// What has become of the families, in their order.
#[derive(Default)]
pub struct Packed {
    pub outcomes: Vec<Outcome>,
    /// The libraries that are nowhere. With any, no family is tried.
    pub missing: Vec<Missing>,
    pub notices: Vec<String>,
    /// The gathered libraries for which no licence text was found.
    pub without_licence: Vec<String>,
}

pub enum Outcome {
    Published(Archive),
    /// `gather` lacks this data.
    Incomplete(Vec<Missing>),
    /// `shrink` has refused these files, or a step has failed.
    Failed(Vec<Error>),
    /// `verify` has failed the archive.
    Rejected(Box<Report>),
}

pub struct Archive {
    pub size: u64,
    pub installed_size: u64,
    pub sha256: String,
    pub verdict: Box<Report>,
}

/// A family's folder, ready to be archived.
struct Prepared {
    top: PathBuf,
    archive: PathBuf,
}

/// The folder in which all is made, on the outputs' file system.
pub struct WorkDir<'a>(pub &'a Path);

impl WorkDir<'_> {
    fn stage(&self, name: &str) -> Stage {
        Stage::at(self.0.join(format!("{name}.stage")))
    }

    /// Where a family's archive is until it has passed.
    fn archive(&self, index: usize, family: &Family) -> PathBuf {
        self.0.join(format!("archive-{index}")).join(family.output.file_name().unwrap_or_default())
    }

    /// A message with the paths that the user knows in place of the temporary ones.
    pub fn reword(&self, text: &str, input: &Path, families: &[Family]) -> String {
        let mut text = text.to_owned();
        let input = os::slashed(input);
        let stages = (0..families.len()).map(|index| index.to_string()).chain([SHARED_STAGE.to_owned()]);
        for build in stages.map(|name| self.stage(&name).build()) {
            for (folder, way) in build.ancestors().zip(["", "/..", "/../.."]) {
                text = text.replace(&os::slashed(folder), &format!("{}{way}", input.trim_end_matches('/')));
            }
        }
        for (index, family) in families.iter().enumerate() {
            text = text.replace(&os::slashed(&self.archive(index, family)), &os::slashed(&family.output));
        }
        text
    }
}

/// The archives that pass take their names together, at the end.
pub fn pack(input: &Path, families: &[Family], work: &WorkDir, options: &PackOptions) -> Result<Packed> {
    let shared = work.stage(SHARED_STAGE);
    let binaries = shared.copy_build(input)?;
    let beside_program = binaries.first().map_or(shared.build(), |first| atomic::folder_of(first).to_owned());
    let destination = options.library_folder.map_or(beside_program, |folder| shared.build().join(folder));
    let all_gpus: Vec<Target> = families.iter().flat_map(|family| family.gpus.clone()).collect();
    let gathering = GatherOptions { destination: &destination, gpus: &all_gpus, ..options.gather };
    let needs = Needs::of(&binaries, &gathering)?;
    let mut libraries = needs.bring_libraries(&gathering)?;
    let mut packed = Packed { notices: std::mem::take(&mut libraries.notices), ..Packed::default() };
    if !libraries.missing.is_empty() {
        return Ok(Packed { missing: libraries.missing, ..packed });
    }
    let manifest = Manifest::of(&libraries, options.gather.roots);
    packed.without_licence = manifest.without_licence();

    let preparer = Preparer { work, shared: &shared, needs: &needs, manifest: &manifest, gathering, options };
    packed.outcomes = thread::scope(|scope| {
        let (sender, prepared) = mpsc::sync_channel::<Result<Prepared, Outcome>>(1);
        let finisher = scope.spawn(|| finish_each(prepared.into_iter().zip(families), work, options));
        for (index, family) in families.iter().enumerate() {
            message::progress(format_args!("{} ({} of {})", os::show(&family.output), index + 1, families.len()));
            let _ = sender.send(preparer.prepare(index, family, &mut packed.notices));
        }
        drop(sender);
        finisher.join().map_err(|_| anyhow!("the archives could not be written"))
    })?;
    for (index, (family, outcome)) in families.iter().zip(&packed.outcomes).enumerate() {
        if let Outcome::Published(_) = outcome {
            let rename = || {
                fs::create_dir_all(atomic::folder_of(&family.output))?;
                fs::rename(work.archive(index, family), &family.output)
            };
            rename().with_context(|| atomic::cannot_write(&family.output))?;
        }
    }
    Ok(packed)
}

/// What the families have in common.
struct Preparer<'a> {
    work: &'a WorkDir<'a>,
    shared: &'a Stage,
    needs: &'a Needs,
    manifest: &'a Manifest<'a>,
    gathering: GatherOptions<'a>,
    options: &'a PackOptions<'a>,
}

impl Preparer<'_> {
    fn prepare(&self, index: usize, family: &Family, notices: &mut Vec<String>) -> Result<Prepared, Outcome> {
        let failed = |error: Error| Outcome::Failed(vec![error]);
        let mut data = self.needs.plan_data(&GatherOptions { gpus: &family.gpus, ..self.gathering }).map_err(failed)?;
        notices.append(&mut data.notices);
        if !data.missing.is_empty() {
            return Err(Outcome::Incomplete(data.missing));
        }
        let stage = self.work.stage(&index.to_string());
        let top = self.fill(&stage, &mut data).map_err(failed)?;
        let shrinking = ShrinkOptions { keep: &family.gpus, kernel_files: KernelFiles::Shrink, ..self.options.shrink };
        let shrunk =
            shrink::shrink(std::slice::from_ref(&top), Destination::InOwnFolder, &shrinking).map_err(failed)?;
        let ShrinkStats { skipped, notices: said, side_effects, failures, .. } = shrunk.stats;
        let of_shrink = skipped.iter().chain(said.iter()).chain(side_effects.iter());
        notices.extend(of_shrink.filter(|notice| notice.text != shrink::OLD_HARD_LINK).map(ToString::to_string));
        if !failures.is_empty() {
            return Err(Outcome::Failed(failures));
        }
        let place = |path: &Path| Some(stage.counterpart(self.shared, path).ok()?.strip_prefix(&top).ok()?.to_owned());
        self.manifest.write(&top, &family.gpus, &data, &place).map_err(failed)?;
        Ok(Prepared { top, archive: self.work.archive(index, family) })
    }

    /// Gives a family's stage the shared files and its own data. Returns the folder that holds all of it.
    fn fill(&self, stage: &Stage, data: &mut Copies) -> Result<PathBuf> {
        stage.link_all_of(self.shared)?;
        let mut own = Copies::default();
        for copy in data.files.iter().filter(|copy| copy.state != CopyState::Same) {
            own.files.push(copies::FileCopy { to: stage.counterpart(self.shared, &copy.to)?, ..copy.clone() });
        }
        copies::carry_out(&mut own)?;
        Ok(stage.top())
    }
}

/// Archives and verifies each family as it comes.
fn finish_each<'a>(
    families: impl Iterator<Item = (Result<Prepared, Outcome>, &'a Family)>,
    work: &WorkDir,
    options: &PackOptions,
) -> Vec<Outcome> {
    let scratch = &work.0.join("pieces");
    let PackOptions { format, mtime, .. } = *options;
    let mut writer = ArchiveWriter { format, zstd: options.shrink.zstd, mtime, scratch, pieces: Pieces::default() };
    let mut finish = |Prepared { top, archive }: Prepared, family: &Family| -> Result<Outcome> {
        let mut write = || -> Result<()> {
            [scratch, atomic::folder_of(&archive)].into_iter().try_for_each(fs::create_dir_all)?;
            let mut file = File::create(&archive)?;
            writer.write(&top, &mut file)?;
            Ok(file.sync_all()?)
        };
        write().with_context(|| atomic::cannot_write(&family.output))?;
        let policy = (options.policy)(&family.gpus);
        let verdict = Box::new(verify::verify(std::slice::from_ref(&archive), &policy, Wanted::default()));
        if !verdict.ok {
            return Ok(Outcome::Rejected(verdict));
        }
        let (size, installed_size) = (folder::size(&archive), folder::size(&top));
        Ok(Outcome::Published(Archive { size, installed_size, sha256: key::sha256(&archive)?, verdict }))
    };
    let outcome = |(prepared, family): (Result<Prepared, Outcome>, &Family)| match prepared {
        Ok(prepared) => finish(prepared, family).unwrap_or_else(|error| Outcome::Failed(vec![error])),
        Err(outcome) => outcome,
    };
    families.map(outcome).collect()
}

/// Refuses what would have the work change its own input.
pub fn check_paths(input: &Path, output_folder: &Path) -> Result<()> {
    let real = dunce::canonicalize(input).with_context(|| os::show(input))?;
    ensure!(real.is_dir(), "{}: not a folder; give the one that holds the programs", os::show(input));
    ensure!(
        !gather::real_folder(output_folder).starts_with(real),
        "-o lies in {}, which is never changed; name another folder",
        os::show(input)
    );
    Ok(())
}
