//! Rewrites the members of a zip or a static library. If one is refused, the whole is.

use std::ops::ControlFlow;

use anyhow::{Context, Result};

use crate::formats::Format;
use crate::formats::archive::{Archive, ArchiveKind, Budget, Content, Integrity, Listing, Member, Storage};
use crate::formats::bundle::Bundle;
use crate::rewrite::account::{Account, Sizes};
use crate::rewrite::archive::change::Change;
use crate::rewrite::archive::{ar, zip};
use crate::rewrite::code::{self, Leaf};
use crate::rewrite::input::{Input, Job, Outcome, Role};
use crate::rewrite::pass::Pass;
use crate::rewrite::plan::{Name, Survey};
use crate::support::os;
use crate::support::progress::Share;
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

/// How many members' results are held at once.
const BATCH: usize = 256;

/// A member of a package. A folder or link has no data.
struct Item {
    position: u64,
    input: Input,
    /// What it leads to, if it is a link.
    link_target: Option<String>,
}

/// Rewrites a package, or else a file that is not taken apart.
pub fn rewrite(input: &Input, job: Job, share: &Share) -> Result<Outcome> {
    nested(input, 0, job, share)
}

/// The bundles of a compiler's output, which may be a static library.
pub fn bundles(path: String, data: Span) -> Result<Vec<Bundle>> {
    let input = Input::new(path, data)?;
    let mut inputs = Vec::new();
    if input.format == Format::Archive {
        let items = items(&input, ArchiveKind::Ar, &Budget::for_size(input.data.len()), &Spool::default())?;
        inputs.extend(items.into_iter().map(|item| item.input));
    } else {
        inputs.push(input);
    }
    let mut bundles = Vec::new();
    for input in &inputs {
        bundles.extend(Leaf::read(input).with_context(|| input.path.clone())?.bundles);
    }
    Ok(bundles)
}

fn kind_of(input: &Input) -> Option<ArchiveKind> {
    match ArchiveKind::of(input.format).filter(|_| input.role != Role::Untouchable)? {
        kind @ (ArchiveKind::Ar | ArchiveKind::Zip) => Some(kind),
        ArchiveKind::Tar | ArchiveKind::Compressed(_) => None,
    }
}

fn nested(input: &Input, depth: usize, job: Job, share: &Share) -> Result<Outcome> {
    let Some(kind) = kind_of(input) else { return code::rewrite(input, job, share) };
    Budget::check_depth(depth).with_context(|| input.path.clone())?;
    share.show(&input.path);
    let mut items = items(input, kind, job.budget, job.spool)?;
    share.advance(1, 20);
    let mut account = assign_roles(input, &mut items, job)?;
    try_out(input, &items, job)?;

    let size = items.iter().fold(0, |sum: u64, item| sum.saturating_add(item.input.data.len()));
    let members_share = share.part(15, 20);
    let work = |item: &Item| member(&item.input, depth, job, &members_share.part(item.input.data.len(), size));
    let mut unpacked = Sizes::default();
    let mut changes = Vec::new();
    for batch in items.chunks(BATCH) {
        for (item, outcome) in batch.iter().zip(job.cores.try_map(batch, work)?) {
            let old_size = item.input.data.len();
            if item.input.role.is_dropped(job.options) {
                unpacked.old += old_size;
                changes.push(Change { position: item.position, old_size, data: None });
            } else {
                unpacked += outcome.sizes(old_size);
                changes.extend(outcome.data.map(|new| Change { position: item.position, old_size, data: Some(new) }));
            }
            account.add(outcome.account);
        }
    }
    drop(items);
    let unpacked = if kind == ArchiveKind::Zip { Some(unpacked) } else { None };
    if changes.is_empty() {
        account.take_back_changes();
        return Ok(Outcome { data: None, unpacked, account });
    }
    share.show(&input.path);
    let new = assemble(input, &changes, job, Pass::Final(job.spool))?;
    Ok(Outcome { data: Some(new), unpacked, account }.if_worthwhile(input.data.len()))
}

fn member(input: &Input, depth: usize, job: Job, share: &Share) -> Result<Outcome> {
    if input.role.is_dropped(job.options) {
        let is_folder = input.path.ends_with('/');
        return Ok(Outcome::unchanged(if is_folder {
            Account::default()
        } else {
            Account::of_dropped(input.data.len())
        }));
    }
    let scratch = job.spool.another();
    let mut outcome = nested(input, depth + 1, Job { spool: &scratch, ..job }, share)?;
    // A new file is a list of many pieces. In one piece it takes no memory while the others are worked on.
    outcome.data = outcome.data.map(|new| job.spool.keep(new.reader())).transpose()?;
    Ok(outcome)
}

fn assemble(input: &Input, changes: &[Change], job: Job, pass: Pass) -> Result<Span> {
    let new = match input.format {
        Format::Zip => zip::assemble(&input.data, changes, job.options.signature, pass),
        _ => ar::assemble(&input.data, changes, pass),
    };
    new.with_context(|| input.path.clone())
}

/// Refuses at once what would otherwise be refused after minutes of compression.
fn try_out(input: &Input, items: &[Item], job: Job) -> Result<()> {
    let mut stand_ins = Vec::new();
    for item in items.iter().filter(|item| kind_of(&item.input).is_none()) {
        let change = |data: Option<Span>| Change { position: item.position, old_size: item.input.data.len(), data };
        if item.input.role.is_dropped(job.options) {
            stand_ins.push(change(None));
        } else if code::try_out(&item.input, job.options)? {
            stand_ins.push(change(Some(item.input.data.clone())));
        }
    }
    if !stand_ins.is_empty() {
        assemble(input, &stand_ins, job, Pass::Trial)?;
    }
    Ok(())
}

/// Gives each member its role, and returns what the plan has to say.
fn assign_roles(package: &Input, items: &mut [Item], job: Job) -> Result<Account> {
    let key_of = |input: &Input| {
        input.path.get(package.path.len() + "!/".len()..).unwrap_or_default().trim_end_matches('/').to_owned()
    };
    let mut survey = Survey::default();
    // A wheel's own list of checksums is kept true.
    let is_surveyed = |item: &&Item| !item.input.path.ends_with("/RECORD") && !item.input.path.ends_with('/');
    for Item { input, link_target, .. } in items.iter().filter(is_surveyed) {
        let name = Name { key: &key_of(input), shown: &input.path };
        survey.add(name);
        survey.add_library(name, || Some(input.data.clone()));
        if let Some(target) = link_target {
            survey.add_link(name, target);
        }
    }
    let (plan, mut account) = survey.finish(job.options);
    if let Some(refusal) = account.failures.pop() {
        return Err(refusal);
    }
    for item in items {
        item.input = plan.place(&key_of(&item.input), item.input.clone());
    }
    Ok(account)
}

/// All members. The first that cannot be read is the error.
fn items(input: &Input, kind: ArchiveKind, budget: &Budget, spool: &Spool) -> Result<Vec<Item>> {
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

fn item(member: Member, package: &Input) -> Result<Item> {
    let mut link_target = None;
    let data = match member.content {
        Content::File { data, .. } => data,
        Content::NoData | Content::HardLink(_) => Span::zeros(0),
        Content::SymbolicLink(target) => {
            link_target = Some(os::lossless(&target));
            Span::zeros(0)
        }
        Content::External(_) => {
            return Err(Refusal(format!("{} is a thin archive; shrink the objects that it names", package.path)).into());
        }
        Content::Unreadable(error) => return Err(error.context(member.path)),
    };
    let mut input = Input::new(member.path.clone(), data).context(member.path)?;
    if !input.format.is_read() {
        // Only its size matters, so its first bytes need no memory.
        input.data = Span::zeros(input.data.len());
    }
    Ok(Item { position: member.position, input, link_target })
}
