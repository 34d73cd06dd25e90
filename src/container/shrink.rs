//! Takes archives apart, down to the files that hold GPU code.
//!
//! A compressed stream may hold a tar, a tar may hold packages, and a package (a zip or a static library) may hold
//! others. A tar inside another archive is not opened: as in a `.deb` or a container image, it is usually listed
//! with its checksum.

use std::io::{BufReader, BufWriter, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};

use super::budget::Budget;
use super::roles::{RoleSurvey, Roles, SurveyedName};
use super::tar::reader::{BLOCK, Members, TarMember};
use super::{
    Archive, ArchiveKind, Codec, Integrity, Listing, Member, MemberChange, MemberContent, Storage, ar, member_path,
    stream, tar, zip,
};
use crate::binary::format::Format;
use crate::binary::rebuild::Pass;
use crate::binary::refusals::failed_proof;
use crate::gpu::bundle::Bundle;
use crate::repack::gpu_file::GpuFile;
use crate::repack::stats::{ShrinkStats, SizeChange};
use crate::repack::{self, InputFile, Role, ShrinkJob, Shrunk};
use crate::support::os;
use crate::support::progress::Progress;
use crate::support::refusal::Refusal;
use crate::support::span::{self, NO_ROOM, Span, Spool};

/// Rewrites the GPU code in a file of any kind, and proves the result.
pub fn shrink_file(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    match ArchiveKind::of(input.format) {
        _ if input.role == Role::Untouchable => Ok(Shrunk::default()),
        Some(ArchiveKind::Compressed(compression)) => shrink_stream(input, compression, job, progress),
        _ => shrink_uncompressed(input, job, progress),
    }
}

fn shrink_uncompressed(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    if input.format == Format::Tar { shrink_tar(input, job, progress) } else { shrink_package(input, job, progress) }
}

fn shrink_stream(input: &InputFile, compression: Codec, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let in_file = || input.path.clone();
    if stream::inner_format(compression, &input.data).with_context(in_file)? == Format::Other {
        return Ok(Shrunk::default());
    }
    progress.show(&input.path);
    let unpack = || job.spool.keep(job.budget.meter(stream::decoder(compression, &input.data)?));
    let mut inner = InputFile::new(in_file(), unpack().context("cannot unpack it").with_context(in_file)?)?;
    if inner.format != Format::Tar {
        inner.path = stream::inner_path(&input.path);
    }
    progress.advance(input.data.len());
    let (shrinking, packing) = (progress.part(inner.data.len()), progress.part(inner.data.len()));

    let mut outcome = shrink_uncompressed(&inner, job, &shrinking)?;
    outcome.unpacked = outcome.unpacked.or(Some(outcome.sizes(inner.data.len())));
    if let Some(content) = outcome.data.take() {
        progress.show(&input.path);
        let new = stream::compress_like(&input.data, compression, &content, job, &packing).with_context(in_file)?;
        prove_stream(&new, compression, &content).map_err(failed_proof).with_context(in_file)?;
        outcome.data = Some(new);
    }
    Ok(outcome.if_worthwhile(input.data.len()))
}

fn prove_stream(new: &Span, compression: Codec, content: &Span) -> Result<()> {
    let mut unpacked = BufReader::with_capacity(128 << 10, stream::decoder(compression, new)?);
    ensure!(span::same(&mut unpacked, &mut content.buffered())?, "it does not unpack to what was packed");
    Ok(())
}

/// tar pads a file to a multiple of this, unless it is told otherwise.
const RECORD: u64 = 20 * BLOCK;

/// What becomes of a member.
struct Done {
    /// Its headers and data; empty if it is dropped.
    bytes: Span,
    sizes: SizeChange,
    stats: ShrinkStats,
}

pub fn shrink_tar(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let in_tar = || input.path.clone();
    let (plan, mut stats) = survey(input, job).with_context(in_tar)?.finish(job.options);
    let mut output = BufWriter::new(job.spool.temporary_file()?);
    let mut unpacked = SizeChange::default();
    let mut kept = 0;
    let mut old_end = 0;
    let mut new_end = 0;
    let mut written = Ok(());
    let work = |stored: Result<TarMember>| {
        let stored = stored.with_context(in_tar)?;
        let progress = progress.part(stored.whole.len());
        let done = shrink_tar_member(&input.path, &stored, &plan, job, &progress);
        Ok((stored, done))
    };
    job.threads.for_each(Members::of(&input.data), work, |(stored, done)| {
        // Tars that were joined have an end marker between them.
        let gap = Span::zeros(stored.whole.origin() - old_end);
        if written.is_ok() {
            written = Span::join([gap.clone(), done.bytes.clone()]).write_to(&mut output);
        }
        old_end = stored.end();
        new_end += gap.len() + done.bytes.len();
        kept += usize::from(done.bytes.len() > 0);
        unpacked += done.sizes;
        stats.add(done.stats);
    })?;
    written.context(NO_ROOM)?;
    if !stats.has_changes() {
        stats.take_back_changes();
        return Ok(Shrunk { data: None, unpacked: Some(unpacked), stats });
    }
    Span::zeros(end_marker_size(input.data.len(), old_end, new_end)).write_to(&mut output).context(NO_ROOM)?;
    output.flush().context(NO_ROOM)?;
    let new = Span::of_file(output.into_inner()?)?;
    check_count(&new, kept).map_err(failed_proof).with_context(in_tar)?;
    Ok(Shrunk { data: Some(new), unpacked: Some(unpacked), stats }.if_worthwhile(input.data.len()))
}

/// The zeros that end the new tar: padded to whole records if the old one was, and otherwise as many as it had.
fn end_marker_size(old_size: u64, old_end: u64, new_end: u64) -> u64 {
    if old_size.is_multiple_of(RECORD) {
        (new_end + 2 * BLOCK).next_multiple_of(RECORD) - new_end
    } else {
        old_size - old_end
    }
}

fn check_count(new: &Span, expected: usize) -> Result<()> {
    let count = Members::of(new).try_fold(0, |count, member| member.map(|_| count + 1))?;
    ensure!(count == expected, "the number of members is wrong");
    Ok(())
}

/// Reads every header, so that a damaged tar is refused before any work is done.
fn survey(input: &InputFile, job: ShrinkJob) -> Result<RoleSurvey> {
    let mut survey = RoleSurvey::default();
    for stored in Members::of(&input.data) {
        let stored = stored?;
        job.budget.spend_on_member(0)?;
        let name = SurveyedName { key: &key_of(&stored), shown: &member_path(&input.path, &stored.name()) };
        if stored.is_file() {
            survey.add(name);
            survey.add_library(name, || {
                content(name.shown, &stored, ShrinkJob { spool: &job.spool.another(), ..job }).ok()
            });
        } else if let Some(target) = stored.link_target() {
            survey.add(name);
            survey.add_link(name, &os::lossless(&target));
        }
    }
    Ok(survey)
}

fn key_of(stored: &TarMember) -> String {
    os::lossless(&stored.name()).trim_end_matches('/').to_owned()
}

fn shrink_tar_member(tar_path: &str, stored: &TarMember, plan: &Roles, job: ShrinkJob, progress: &Progress) -> Done {
    let size = stored.data.len();
    let as_it_was =
        |stats: ShrinkStats| Done { bytes: stored.whole.clone(), sizes: SizeChange::unchanged(size), stats };
    if plan.role(&key_of(stored)).is_dropped(job.options) {
        let stats =
            if stored.header.entry_type().is_dir() { ShrinkStats::default() } else { ShrinkStats::of_dropped(size) };
        return Done { bytes: Span::zeros(0), sizes: SizeChange { old: size, new: 0 }, stats };
    }
    if !stored.is_file() {
        return as_it_was(ShrinkStats::default());
    }
    let path = member_path(tar_path, &stored.name());
    shrink_tar_file(path, stored, plan, job, progress).unwrap_or_else(|error| as_it_was(ShrinkStats::of_failure(error)))
}

fn shrink_tar_file(
    path: String,
    stored: &TarMember,
    plan: &Roles,
    job: ShrinkJob,
    progress: &Progress,
) -> Result<Done> {
    let read = || InputFile::new(path.clone(), content(&path, stored, job)?);
    let input = plan.place(&key_of(stored), read().with_context(|| path.clone())?);
    let outcome = shrink_package(&input, job, progress)?;
    let bytes = match &outcome.data {
        Some(new) => tar::rebuild::with_content(stored, new, job.options.signature).context(path)?,
        None => stored.whole.clone(),
    };
    Ok(Done { bytes, sizes: outcome.sizes(input.data.len()), stats: outcome.stats })
}

/// A file's content, with its holes filled in.
fn content(path: &str, stored: &TarMember, job: ShrinkJob) -> Result<Span> {
    if !stored.has_holes() {
        return Ok(stored.data.clone());
    }
    let mut found = None;
    let mut visit = |member: Member| {
        found = Some(member.content);
        ControlFlow::Break(())
    };
    let storage = Storage::Shared(job.spool);
    let mut listing = Listing { budget: job.budget, storage, integrity: Integrity::Assumed, visit: &mut visit };
    Archive { kind: ArchiveKind::Tar, path, data: &stored.whole.as_file() }.list(&mut listing)?;
    match found {
        Some(MemberContent::File { data, .. }) => Ok(data),
        _ => Err(anyhow!("this file with holes cannot be read")),
    }
}

/// A member of a package. A folder or link has no data.
struct PackageMember {
    position: u64,
    input: InputFile,
    /// What it leads to, if it is a link.
    link_target: Option<String>,
}

/// Rewrites a package, or else a file that is not taken apart.
pub fn shrink_package(input: &InputFile, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    nested(input, 0, job, progress)
}

/// The bundles of a compiler's output, which may be a static library.
pub fn bundles(path: String, data: Span) -> Result<Vec<Bundle>> {
    let input = InputFile::new(path, data)?;
    let mut inputs = Vec::new();
    if input.format == Format::Archive {
        let items = items(&input, ArchiveKind::Ar, &Budget::for_size(input.data.len()), &Spool::default())?;
        inputs.extend(items.into_iter().map(|item| item.input));
    } else {
        inputs.push(input);
    }
    let mut bundles = Vec::new();
    for input in &inputs {
        bundles.extend(GpuFile::read(input).with_context(|| input.path.clone())?.bundles);
    }
    Ok(bundles)
}

fn kind_of(input: &InputFile) -> Option<ArchiveKind> {
    match ArchiveKind::of(input.format).filter(|_| input.role != Role::Untouchable)? {
        kind @ (ArchiveKind::Ar | ArchiveKind::Zip) => Some(kind),
        ArchiveKind::Tar | ArchiveKind::Compressed(_) => None,
    }
}

fn nested(input: &InputFile, depth: usize, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    let Some(kind) = kind_of(input) else { return repack::shrink_binary(input, job, progress) };
    Budget::check_depth(depth).with_context(|| input.path.clone())?;
    progress.show(&input.path);
    let mut items = items(input, kind, job.budget, job.spool)?;
    let mut stats = assign_roles(input, &mut items, job)?;
    try_out(input, &items, job)?;

    let size = items.iter().fold(0, |sum: u64, item| sum.saturating_add(item.input.data.len()));
    let members_progress = progress.part(size);
    let work = |index: usize| {
        let input = &items[index].input;
        Ok((&items[index], member(input, depth, job, &members_progress.part(input.data.len()))?))
    };
    let mut unpacked = SizeChange::default();
    let mut changes = Vec::new();
    job.threads.for_each(0..items.len(), work, |(item, outcome)| {
        let old_size = item.input.data.len();
        if item.input.role.is_dropped(job.options) {
            unpacked.old += old_size;
            changes.push(MemberChange { position: item.position, old_size, data: None });
        } else {
            unpacked += outcome.sizes(old_size);
            changes.extend(outcome.data.map(|new| MemberChange { position: item.position, old_size, data: Some(new) }));
        }
        stats.add(outcome.stats);
    })?;
    drop(items);
    let unpacked = if kind == ArchiveKind::Zip { Some(unpacked) } else { None };
    if changes.is_empty() {
        stats.take_back_changes();
        return Ok(Shrunk { data: None, unpacked, stats });
    }
    progress.show(&input.path);
    let new = assemble(input, &changes, job, Pass::Final(job.spool))?;
    Ok(Shrunk { data: Some(new), unpacked, stats }.if_worthwhile(input.data.len()))
}

fn member(input: &InputFile, depth: usize, job: ShrinkJob, progress: &Progress) -> Result<Shrunk> {
    if input.role.is_dropped(job.options) {
        let is_folder = input.path.ends_with('/');
        return Ok(Shrunk::unchanged(if is_folder {
            ShrinkStats::default()
        } else {
            ShrinkStats::of_dropped(input.data.len())
        }));
    }
    let scratch = job.spool.another();
    let mut outcome = nested(input, depth + 1, ShrinkJob { spool: &scratch, ..job }, progress)?;
    // A new file is a list of many pieces. In one piece it takes no memory while the others are worked on.
    outcome.data = outcome.data.map(|new| job.spool.keep(new.reader())).transpose()?;
    Ok(outcome)
}

fn assemble(input: &InputFile, changes: &[MemberChange], job: ShrinkJob, pass: Pass) -> Result<Span> {
    let new = match input.format {
        Format::Zip => zip::rebuild::rebuild(&input.data, changes, job.options.signature, pass),
        _ => ar::rebuild(&input.data, changes, pass),
    };
    new.with_context(|| input.path.clone())
}

/// Refuses at once what would otherwise be refused after minutes of compression.
fn try_out(input: &InputFile, items: &[PackageMember], job: ShrinkJob) -> Result<()> {
    let mut stand_ins = Vec::new();
    for item in items.iter().filter(|item| kind_of(&item.input).is_none()) {
        let change =
            |data: Option<Span>| MemberChange { position: item.position, old_size: item.input.data.len(), data };
        if item.input.role.is_dropped(job.options) {
            stand_ins.push(change(None));
        } else if repack::try_out(&item.input, job.options)? {
            stand_ins.push(change(Some(item.input.data.clone())));
        }
    }
    if !stand_ins.is_empty() {
        assemble(input, &stand_ins, job, Pass::Trial)?;
    }
    Ok(())
}

/// Gives each member its role, and returns what the plan has to say.
fn assign_roles(package: &InputFile, items: &mut [PackageMember], job: ShrinkJob) -> Result<ShrinkStats> {
    let key_of = |input: &InputFile| {
        input.path.get(package.path.len() + "!/".len()..).unwrap_or_default().trim_end_matches('/').to_owned()
    };
    let mut survey = RoleSurvey::default();
    // A wheel's own list of checksums is kept true.
    let is_surveyed = |item: &&PackageMember| !item.input.path.ends_with("/RECORD") && !item.input.path.ends_with('/');
    for PackageMember { input, link_target, .. } in items.iter().filter(is_surveyed) {
        let name = SurveyedName { key: &key_of(input), shown: &input.path };
        survey.add(name);
        survey.add_library(name, || Some(input.data.clone()));
        if let Some(target) = link_target {
            survey.add_link(name, target);
        }
    }
    let (plan, mut stats) = survey.finish(job.options);
    if let Some(refusal) = stats.failures.pop() {
        return Err(refusal);
    }
    for item in items {
        item.input = plan.place(&key_of(&item.input), item.input.clone());
    }
    Ok(stats)
}

/// All members. The first that cannot be read is the error.
fn items(input: &InputFile, kind: ArchiveKind, budget: &Budget, spool: &Spool) -> Result<Vec<PackageMember>> {
    let mut items = Vec::new();
    let mut failure = None;
    let mut visit = |member: Member| match item(member, input) {
        Ok(item) => {
            items.push(item);
            ControlFlow::Continue(())
        }
        Err(error) => {
            failure = Some(error);
            ControlFlow::Break(())
        }
    };
    let mut listing =
        Listing { budget, storage: Storage::Shared(spool), integrity: Integrity::Assumed, visit: &mut visit };
    Archive { kind, path: &input.path, data: &input.data }.list(&mut listing).with_context(|| input.path.clone())?;
    failure.map_or(Ok(items), Err)
}

fn item(member: Member, package: &InputFile) -> Result<PackageMember> {
    let mut link_target = None;
    let data = match member.content {
        MemberContent::File { data, .. } => data,
        MemberContent::NoData | MemberContent::HardLink(_) => Span::zeros(0),
        MemberContent::SymbolicLink(target) => {
            link_target = Some(os::lossless(&target));
            Span::zeros(0)
        }
        MemberContent::External(_) => {
            return Err(Refusal(format!("{} is a thin archive; shrink the objects that it names", package.path)).into());
        }
        MemberContent::Unreadable(error) => return Err(error.context(member.path)),
    };
    let mut input = InputFile::new(member.path.clone(), data).context(member.path)?;
    if !input.format.is_read() {
        // Only its size matters, so its first bytes need no memory.
        input.data = Span::zeros(input.data.len());
    }
    Ok(PackageMember { position: member.position, input, link_target })
}
