//! Rewrites the members of a tar file, a batch at a time. One that is refused stays as it was.

use std::io::{BufWriter, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};

use super::{package, tar_member};
use crate::formats::archive::tar_layout::{BLOCK, Members, Stored};
use crate::formats::archive::{Archive, ArchiveKind, Content, Integrity, Listing, Member, Storage, member_path};
use crate::rewrite::account::{Account, Sizes};
use crate::rewrite::input::{Input, Job, Outcome};
use crate::rewrite::plan::{Name, Plan, Survey};
use crate::rewrite::refusals::failed_proof;
use crate::support::os;
use crate::support::progress::Share;
use crate::support::span::{NO_ROOM, Span};

/// How many members are worked on at once.
const BATCH: usize = 128;
/// tar pads a file to a multiple of this, unless it is told otherwise.
const RECORD: u64 = 20 * BLOCK;

/// What becomes of a member.
struct Done {
    /// Its headers and data; empty if it is dropped.
    bytes: Span,
    sizes: Sizes,
    account: Account,
}

pub fn rewrite(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    let in_tar = || input.path.clone();
    let (plan, mut account) = survey(input, job).with_context(in_tar)?.finish(job.options);
    let mut output = BufWriter::new(job.spool.temporary_file()?);
    let mut unpacked = Sizes::default();
    let mut kept = 0;
    let mut old_end = 0;
    let mut new_end = 0;
    let mut members = Members::of(&input.data);
    loop {
        let batch: Vec<Stored> = members.by_ref().take(BATCH).collect::<Result<_>>().with_context(in_tar)?;
        if batch.is_empty() {
            break;
        }
        let spool = job.spool.another();
        let work = |stored: &Stored| {
            let share = share.part(stored.whole.len(), input.data.len());
            Ok(member(&input.path, stored, &plan, Job { spool: &spool, ..job }, &share))
        };
        for (stored, done) in batch.iter().zip(job.cores.try_map(&batch, work)?) {
            // Tars that were joined have an end marker between them.
            let gap = Span::zeros(stored.whole.origin() - old_end);
            Span::join([gap.clone(), done.bytes.clone()]).write_to(&mut output).context(NO_ROOM)?;
            old_end = stored.end();
            new_end += gap.len() + done.bytes.len();
            kept += usize::from(done.bytes.len() > 0);
            unpacked += done.sizes;
            account.add(done.account);
        }
    }
    if !account.has_changes() {
        account.take_back_changes();
        return Ok(Outcome { data: None, unpacked: Some(unpacked), account });
    }
    Span::zeros(end_marker_size(input.data.len(), old_end, new_end)).write_to(&mut output).context(NO_ROOM)?;
    output.flush().context(NO_ROOM)?;
    let new = Span::of_file(output.into_inner()?)?;
    check_count(&new, kept).map_err(failed_proof).with_context(in_tar)?;
    Ok(Outcome { data: Some(new), unpacked: Some(unpacked), account }.if_worthwhile(input.data.len()))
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
fn survey(input: &Input, job: Job) -> Result<Survey> {
    let mut survey = Survey::default();
    for stored in Members::of(&input.data) {
        let stored = stored?;
        job.budget.spend_on_member(0)?;
        let name = Name { key: &key_of(&stored), shown: &member_path(&input.path, &stored.name()) };
        if stored.is_file() {
            survey.add(name);
            survey.add_library(name, || content(name.shown, &stored, Job { spool: &job.spool.another(), ..job }).ok());
        } else if let Some(target) = stored.link_target() {
            survey.add(name);
            survey.add_link(name, &os::lossless(&target));
        }
    }
    Ok(survey)
}

fn key_of(stored: &Stored) -> String {
    os::lossless(&stored.name()).trim_end_matches('/').to_owned()
}

fn member(tar_path: &str, stored: &Stored, plan: &Plan, job: Job, share: &Share) -> Done {
    let size = stored.data.len();
    let as_it_was = |account: Account| Done { bytes: stored.whole.clone(), sizes: Sizes::unchanged(size), account };
    if plan.role(&key_of(stored)).is_dropped(job.options) {
        let account = if stored.header.entry_type().is_dir() { Account::default() } else { Account::of_dropped(size) };
        return Done { bytes: Span::zeros(0), sizes: Sizes { old: size, new: 0 }, account };
    }
    if !stored.is_file() {
        return as_it_was(Account::default());
    }
    let path = member_path(tar_path, &stored.name());
    file(path, stored, plan, job, share).unwrap_or_else(|error| as_it_was(Account::of_failure(error)))
}

fn file(path: String, stored: &Stored, plan: &Plan, job: Job, share: &Share) -> Result<Done> {
    let read = || Input::new(path.clone(), content(&path, stored, job)?);
    let input = plan.place(&key_of(stored), read().with_context(|| path.clone())?);
    let outcome = package::rewrite(&input, job, share)?;
    let bytes = match &outcome.data {
        Some(new) => tar_member::with_content(stored, new, job.options.signature).context(path)?,
        None => stored.whole.clone(),
    };
    Ok(Done { bytes, sizes: outcome.sizes(input.data.len()), account: outcome.account })
}

/// A file's content, with its holes filled in.
fn content(path: &str, stored: &Stored, job: Job) -> Result<Span> {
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
        Some(Content::File { data, .. }) => Ok(data),
        _ => Err(anyhow!("this file with holes cannot be read")),
    }
}
