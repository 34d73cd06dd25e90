//! Goes down through archives to the files that hold GPU code, has those repacked, and puts the archives together.
//!
//! A compressed stream may hold a tar, a tar may hold packages, and a package (a zip or a static library) may hold
//! others. A tar inside another archive is not opened: as in a `.deb` or a container image, it is usually listed
//! with its checksum. Every step proves its own result before it hands it back.

use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::budget::Budget;
use super::output_name::Wrapping;
use super::roles::{RoleSurvey, Roles, SurveyedName};
use super::tar::{self, TarMember};
use super::{
    Archive, ArchiveKind, Codec, Integrity, Listing, Member, MemberChange, MemberContent, Storage, ar, format_of,
    member_path, stream, zip,
};
use crate::binary::format::Format;
use crate::binary::rebuild::Pass;
use crate::gpu::bundle::Bundle;
use crate::repack::gpu_file::{GpuFile, SkipReason};
use crate::repack::options::ShrinkOptions;
use crate::repack::stats::{ShrinkStats, SizeChange};
use crate::repack::{self, InputFile, Role, ShrinkJob, Shrunk};
use crate::support::os;
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

/// Rewrites the GPU code in a file of any kind.
pub fn shrink_file(input: &InputFile, wrapping: Wrapping, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    Descent { job, budget: &Budget::for_size(input.data.len()), depth: 0 }.shrink(input, wrapping, progress)
}

/// The format of a file inside any compressed stream.
pub fn content_format(input: &InputFile) -> Result<Format> {
    let inner = codec_of(input).map(|codec| stream::inner_format(codec, &input.data));
    inner.unwrap_or(Ok(input.format)).with_context(|| input.path.clone())
}

fn codec_of(input: &InputFile) -> Option<Codec> {
    match ArchiveKind::of(input.format) {
        Some(ArchiveKind::Compressed(codec)) => Some(codec),
        _ => None,
    }
}

/// The bundles of a compiler's output, which may be a static library.
pub fn bundles(path: String, data: Span) -> Result<Vec<Bundle>> {
    let input = open(path, data)?;
    let files = if input.format == Format::Archive {
        let members = list_package(&input, ArchiveKind::Ar, &Budget::for_size(input.data.len()), &Spool::default())?;
        members.into_iter().map(|member| member.input).collect()
    } else {
        vec![input]
    };
    let mut bundles = Vec::new();
    for file in &files {
        bundles.extend(GpuFile::read(file).with_context(|| file.path.clone())?.bundles);
    }
    Ok(bundles)
}

/// A file as an input, with its format told.
pub fn open(path: String, data: Span) -> Result<InputFile> {
    Ok(InputFile::new(path, format_of(&data)?, data))
}

/// How far the work has gone into one file on disk.
#[derive(Clone, Copy)]
struct Descent<'a> {
    job: ShrinkJob<'a>,
    /// What that file may still unpack to.
    budget: &'a Budget,
    /// The number of packages around the file in hand.
    depth: usize,
}

/// What has become of one member of an archive.
struct ShrunkMember {
    change: Option<MemberChange>,
    /// The size of its content.
    size: SizeChange,
    stats: ShrinkStats,
}

/// What has become of all members of an archive.
#[derive(Default)]
struct ShrunkMembers {
    changes: Vec<MemberChange>,
    size: SizeChange,
    stats: ShrinkStats,
}

/// A member of a package. A folder or link has no data.
struct PackageMember {
    position: u64,
    input: InputFile,
    /// What it leads to, if it is a link.
    link_target: Option<String>,
}

impl Descent<'_> {
    fn shrink(self, input: &InputFile, wrapping: Wrapping, progress: &Progress) -> Result<Shrunk> {
        let found = codec_of(input);
        let wanted = match wrapping {
            Wrapping::AsFound => found,
            Wrapping::Bare => None,
            Wrapping::In(codec) => Some(codec),
        };
        match (found, wanted) {
            _ if input.role == Role::Untouchable => Ok(Shrunk::default()),
            (None, None) => self.shrink_content(input, progress),
            _ => self.shrink_stream(input, wanted, progress),
        }
    }

    /// Shrinks a file on disk, or the one in its compressed stream.
    fn shrink_content(self, input: &InputFile, progress: &Progress) -> Result<Shrunk> {
        if input.format == Format::Tar { self.shrink_tar(input, progress) } else { self.shrink_inner(input, progress) }
    }

    /// Takes off any gzip, zstd or xz layer, and afterwards puts on the `wanted` one.
    fn shrink_stream(self, input: &InputFile, wanted: Option<Codec>, progress: &Progress) -> Result<Shrunk> {
        if content_format(input)? == Format::Other {
            return Ok(Shrunk::default());
        }
        progress.show(&input.path);
        let found = codec_of(input);
        let inner = found.map_or_else(|| Ok(input.clone()), |codec| self.unpack(input, codec))?;
        progress.advance(input.data.len());
        let (shrinking, packing) = (progress.part(inner.data.len()), progress.part(inner.data.len()));

        let mut shrunk = self.shrink_content(&inner, &shrinking)?;
        shrunk.unpacked = shrunk.unpacked.or(Some(shrunk.sizes(inner.data.len())));
        if wanted != found && shrunk.stats.has_result() {
            shrunk.data.get_or_insert(inner.data);
        }
        if let (Some(content), Some(codec)) = (&shrunk.data, wanted) {
            progress.show(&input.path);
            let model = (wanted == found).then_some(&input.data);
            let packed = stream::rebuild(model, codec, content, self.job, &packing);
            shrunk.data = Some(packed.with_context(|| input.path.clone())?);
        }
        Ok(if wanted == found { shrunk.if_worthwhile(input.data.len(), self.job.options) } else { shrunk })
    }

    fn unpack(self, input: &InputFile, codec: Codec) -> Result<InputFile> {
        let unpack = || self.job.spool.keep(self.budget.meter(stream::decoder(codec, &input.data)?));
        let data = unpack().context("cannot unpack it").with_context(|| input.path.clone())?;
        let inner = InputFile { neighbours: input.neighbours.clone(), ..open(input.path.clone(), data)? };
        Ok(if inner.format == Format::Tar {
            inner
        } else {
            InputFile { path: stream::inner_path(&input.path), ..inner }
        })
    }

    /// A tar is a whole release, so a member that is refused stays as it was, and the others are shrunk.
    fn shrink_tar(self, input: &InputFile, progress: &Progress) -> Result<Shrunk> {
        let in_tar = || input.path.clone();
        let (roles, stats) = self.survey_tar(input).with_context(in_tar)?.finish(self.job.options);
        let mut done = ShrunkMembers { stats, ..ShrunkMembers::default() };
        let work = |member: Result<TarMember>| {
            let member = member.with_context(in_tar)?;
            let shrunk = self.shrink_tar_member(input, &member, &roles, &progress.part(member.end() - member.start));
            Ok(shrunk
                .unwrap_or_else(|error| ShrunkMember::unchanged(member.stored_size, ShrinkStats::of_failure(error))))
        };
        self.job.threads.for_each(tar::members(&input.data), work, |member| done.add(member))?;
        done.finish(input, self.job.options, |changes| tar::rebuild::rebuild(&input.data, changes).with_context(in_tar))
    }

    /// Reads every header, so that a damaged tar is refused before any work is done.
    fn survey_tar(self, tar: &InputFile) -> Result<RoleSurvey> {
        let mut survey = RoleSurvey::default();
        for member in tar::members(&tar.data) {
            let member = member?;
            self.budget.spend_on_member(0)?;
            let name = SurveyedName { key: &key_in_tar(&member), shown: &member_path(&tar.path, &member.name()) };
            if member.is_file() {
                survey.add(name);
                let scratch = self.job.spool.another();
                survey.add_library(name.key, || {
                    tar::file_content(&tar.data, &member, self.budget, Storage::Shared(&scratch)).ok()
                });
            } else if let Some(target) = member.link_target() {
                survey.add(name);
                survey.add_link(name, &os::lossless(&target));
            }
        }
        Ok(survey)
    }

    fn shrink_tar_member(
        self,
        tar: &InputFile,
        member: &TarMember,
        roles: &Roles,
        progress: &Progress,
    ) -> Result<ShrunkMember> {
        let key = key_in_tar(member);
        let change = |data| MemberChange { position: member.start, old_size: member.end() - member.start, data };
        if roles.role(&key).is_dropped(self.job.options) {
            return Ok(ShrunkMember::dropped(change(None), member.stored_size, member.header.entry_type().is_dir()));
        }
        if !member.is_file() {
            return Ok(ShrunkMember::unchanged(member.stored_size, ShrinkStats::default()));
        }
        let path = member_path(&tar.path, &member.name());
        let scratch = self.job.spool.another();
        let content = tar::file_content(&tar.data, member, self.budget, Storage::Shared(&scratch));
        let input = roles.place(&key, content.and_then(|content| open(path.clone(), content)).context(path.clone())?);
        let shrunk = self.in_spool(&scratch).shrink_inner(&input, progress)?;
        let with_headers = |new| self.keep(&tar::rebuild::with_content(member, new, self.job.options.signature)?);
        let stored = shrunk.data.as_ref().map(with_headers).transpose().context(path)?;
        Ok(ShrunkMember {
            change: stored.map(Some).map(change),
            size: shrunk.sizes(input.data.len()),
            stats: shrunk.stats,
        })
    }

    /// Shrinks a file that may lie in an archive: a package, or one that is not taken apart.
    fn shrink_inner(self, input: &InputFile, progress: &Progress) -> Result<Shrunk> {
        if let Some(kind) = package_kind(input) {
            return self.shrink_package(input, kind, progress);
        }
        let mut shrunk = repack::shrink_binary(input, self.job, progress)?;
        if let Some(reason) = why_not_opened(input) {
            shrunk.stats.skipped.about(&input.path, reason.to_string());
        }
        Ok(shrunk)
    }

    /// A zip or static library is installed as one, so if a member is refused, the whole is.
    fn shrink_package(self, input: &InputFile, kind: ArchiveKind, progress: &Progress) -> Result<Shrunk> {
        let job = self.job;
        Budget::check_depth(self.depth).with_context(|| input.path.clone())?;
        progress.show(&input.path);
        let mut members = list_package(input, kind, self.budget, job.spool)?;
        let mut done = ShrunkMembers { stats: assign_roles(input, &mut members, job)?, ..ShrunkMembers::default() };
        try_out_package(input, &members, job)?;

        let progress = progress.part(members.iter().map(|member| member.input.data.len()).fold(0, u64::saturating_add));
        let work = |member: PackageMember| {
            let (input, size) = (&member.input, member.input.data.len());
            let progress = progress.part(size);
            if input.role.is_dropped(job.options) {
                return Ok(ShrunkMember::dropped(member.change(None), size, input.path.ends_with('/')));
            }
            let scratch = job.spool.another();
            let shrunk = Descent { depth: self.depth + 1, ..self.in_spool(&scratch) }.shrink_inner(input, &progress)?;
            let change =
                shrunk.data.as_ref().map(|new| self.keep(new)).transpose()?.map(|new| member.change(Some(new)));
            Ok(ShrunkMember { change, size: shrunk.sizes(size), stats: shrunk.stats })
        };
        job.threads.for_each(members, work, |member| done.add(member))?;
        progress.show(&input.path);
        let shrunk =
            done.finish(input, job.options, |changes| rebuild_package(input, changes, job, Pass::Final(job.spool)))?;
        // A static library is not compressed, so its own size says it all.
        Ok(Shrunk { unpacked: shrunk.unpacked.filter(|_| kind == ArchiveKind::Zip), ..shrunk })
    }

    /// Each member is shrunk in a spool of its own, whose room is free again as soon as the member is done.
    fn in_spool<'b>(&'b self, spool: &'b Spool) -> Descent<'b> {
        Descent { job: ShrinkJob { spool, ..self.job }, ..*self }
    }

    /// A new member is a list of many pieces. In one piece it takes no memory while the others are worked on.
    fn keep(self, member: &Span) -> Result<Span> {
        self.job.spool.keep(member.reader())
    }
}

impl ShrunkMember {
    fn unchanged(size: u64, stats: ShrinkStats) -> ShrunkMember {
        ShrunkMember { change: None, size: SizeChange::unchanged(size), stats }
    }

    fn dropped(change: MemberChange, size: u64, is_folder: bool) -> ShrunkMember {
        let stats = if is_folder { ShrinkStats::default() } else { ShrinkStats::of_dropped(size) };
        ShrunkMember { change: Some(change), size: SizeChange { old: size, new: 0 }, stats }
    }
}

impl ShrunkMembers {
    fn add(&mut self, member: ShrunkMember) {
        self.changes.extend(member.change);
        self.size += member.size;
        self.stats.add(member.stats);
    }

    /// The result for the whole archive, which is rebuilt only if some GPU code has changed.
    fn finish(
        mut self,
        archive: &InputFile,
        options: &ShrinkOptions,
        rebuild: impl Fn(&[MemberChange]) -> Result<Span>,
    ) -> Result<Shrunk> {
        if !self.stats.has_changes() {
            self.stats.take_back_changes();
            return Ok(Shrunk { data: None, unpacked: Some(self.size), stats: self.stats });
        }
        let shrunk = Shrunk { data: Some(rebuild(&self.changes)?), unpacked: Some(self.size), stats: self.stats };
        Ok(shrunk.if_worthwhile(archive.data.len(), options))
    }
}

impl PackageMember {
    fn new(member: Member, package: &InputFile) -> Result<PackageMember> {
        let mut link_target = None;
        let data = match member.content {
            MemberContent::File { data, .. } => data,
            MemberContent::NoData | MemberContent::HardLink(_) => Span::zeros(0),
            MemberContent::SymbolicLink(target) => {
                link_target = Some(os::lossless(&target));
                Span::zeros(0)
            }
            MemberContent::External(_) => {
                return Err(
                    Refusal(format!("{} is a thin archive; shrink the objects that it names", package.path)).into()
                );
            }
            MemberContent::Unreadable(error) => return Err(error.context(member.path)),
        };
        let mut input = open(member.path.clone(), data).context(member.path)?;
        if !input.format.is_read() {
            // Only its size matters, so its first bytes need no memory.
            input.data = Span::zeros(input.data.len());
        }
        Ok(PackageMember { position: member.position, input, link_target })
    }

    fn change(&self, data: Option<Span>) -> MemberChange {
        MemberChange { position: self.position, old_size: self.input.data.len(), data }
    }
}

fn key_in_tar(member: &TarMember) -> String {
    os::lossless(&member.name()).trim_end_matches('/').to_owned()
}

fn package_kind(input: &InputFile) -> Option<ArchiveKind> {
    let is_package = |kind: &ArchiveKind| matches!(kind, ArchiveKind::Ar | ArchiveKind::Zip);
    ArchiveKind::of(input.format).filter(is_package).filter(|_| input.role != Role::Untouchable)
}

/// Why a file that may hold others is not opened; `None` if it holds no such, as a compressed manual page.
fn why_not_opened(input: &InputFile) -> Option<SkipReason> {
    match (input.format, ArchiveKind::of(input.format)) {
        _ if input.role == Role::Untouchable => None,
        (Format::OtherArchive, _) => Some(SkipReason::UnknownArchive),
        (Format::Elf | Format::Pe, _) if matches!(zip::ending(&input.data), Ok(Some(_))) => {
            Some(SkipReason::AppendedZip)
        }
        (Format::Bitcode, _) if input.path.ends_with(".o") => Some(SkipReason::Bitcode),
        (_, Some(ArchiveKind::Compressed(codec))) => match stream::inner_format(codec, &input.data) {
            Ok(Format::Other) => None,
            _ => Some(SkipReason::NestedArchive),
        },
        (_, Some(_)) => Some(SkipReason::NestedArchive),
        (_, None) => None,
    }
}

/// All members. The first that cannot be read is the error.
fn list_package(input: &InputFile, kind: ArchiveKind, budget: &Budget, spool: &Spool) -> Result<Vec<PackageMember>> {
    let mut members = Vec::new();
    let mut visit = |member: Member| match members.push_mut(PackageMember::new(member, input)) {
        Ok(_) => ControlFlow::Continue(()),
        Err(_) => ControlFlow::Break(()),
    };
    let mut listing =
        Listing { budget, storage: Storage::Shared(spool), integrity: Integrity::Assumed, visit: &mut visit };
    Archive { kind, path: &input.path, data: &input.data }.list(&mut listing).with_context(|| input.path.clone())?;
    members.into_iter().collect()
}

/// Gives each member its role, and returns what there is to say of that.
fn assign_roles(package: &InputFile, members: &mut [PackageMember], job: ShrinkJob) -> Result<ShrinkStats> {
    let key_of = |input: &InputFile| {
        input.path.get(package.path.len() + "!/".len()..).unwrap_or_default().trim_end_matches('/').to_owned()
    };
    let mut survey = RoleSurvey::default();
    // A wheel's own list of checksums is kept true.
    let is_surveyed =
        |member: &&PackageMember| !member.input.path.ends_with("/RECORD") && !member.input.path.ends_with('/');
    for PackageMember { input, link_target, .. } in members.iter().filter(is_surveyed) {
        let name = SurveyedName { key: &key_of(input), shown: &input.path };
        survey.add(name);
        survey.add_library(name.key, || Some(input.data.clone()));
        if let Some(target) = link_target {
            survey.add_link(name, target);
        }
    }
    let (roles, mut stats) = survey.finish(job.options);
    if let Some(refusal) = stats.failures.pop() {
        return Err(refusal);
    }
    let outside_depth = package.neighbours.iter().map(|neighbour| neighbour.closeness + 1).max().unwrap_or(0);
    for member in members {
        member.input = roles.place(&key_of(&member.input), member.input.clone());
        // A library in the package is nearer than any outside it.
        member.input.neighbours.iter_mut().for_each(|neighbour| neighbour.closeness += outside_depth);
        member.input.neighbours.extend(&package.neighbours);
    }
    Ok(stats)
}

/// Refuses at once what would otherwise be refused after minutes of compression.
fn try_out_package(input: &InputFile, members: &[PackageMember], job: ShrinkJob) -> Result<()> {
    let mut stand_ins = Vec::new();
    for member in members.iter().filter(|member| package_kind(&member.input).is_none()) {
        if member.input.role.is_dropped(job.options) {
            stand_ins.push(member.change(None));
        } else if repack::try_out(&member.input, job.options)? {
            stand_ins.push(member.change(Some(member.input.data.clone())));
        }
    }
    if !stand_ins.is_empty() {
        rebuild_package(input, &stand_ins, job, Pass::Trial)?;
    }
    Ok(())
}

fn rebuild_package(input: &InputFile, changes: &[MemberChange], job: ShrinkJob, pass: Pass) -> Result<Span> {
    let new = match input.format {
        Format::Zip => zip::rebuild::rebuild(&input.data, changes, job.options.signature, pass),
        _ => ar::rebuild(&input.data, changes, pass),
    };
    new.with_context(|| input.path.clone())
}
