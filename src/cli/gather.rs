//! `gather`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::common::Archs;
use super::status::Status;
use crate::formats::bundle::target;
use crate::release::gather::closure::{Closure, Index, Search};
use crate::release::gather::copies::{self, Copies, State};
use crate::release::libraries::folder::{Folder, Trouble, Unresolved};
use crate::release::size::human;
use crate::release::views::table::{Page, Style};
use crate::release::views::verdict::count;
use crate::support::message;
use crate::support::refusal::Refusal;
use crate::support::{atomic, os};

#[derive(clap::Args)]
pub struct Args {
    /// ELF or PE programs and libraries
    #[arg(required = true, value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// The ROCm root; give it again for more places, in order of preference
    #[arg(long, required = true, value_name = "ROCM")]
    from: Vec<PathBuf>,
    /// Where the libraries go; by default beside the first program
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Bring rocBLAS and hipBLASLt kernel files for just these GPUs
    #[arg(long, value_name = "A,B", value_parser = Archs::parse)]
    arch: Vec<Archs>,
    /// A library that is opened at run time, by name or path
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    also: Vec<String>,
    /// More libraries that users are sure to have; a final * matches any ending
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    system: Vec<String>,
    /// Replace files that are there already and differ
    #[arg(long)]
    force: bool,
    /// Copy nothing, and show what would be done
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Result<Status> {
    let destination: &Path = args.to.as_deref().unwrap_or_else(|| atomic::folder_of(&args.programs[0]));
    let index: Index = Index::build(&args.from, destination)?;
    let closure: Closure =
        Search { index: &index, destination, extra_system: &args.system }.closure(&args.programs, &args.also)?;
    let copies: Copies = copies::plan(&closure, &index, destination, &Archs::flatten(&args.arch))?;
    let conflicts: Vec<String> =
        copies.files.iter().filter(|copy| copy.state == State::Differs).map(|copy| os::show(&copy.to)).collect();
    if !conflicts.is_empty() && !args.force {
        let list: String = conflicts.join("\n  ");
        return Err(Refusal(format!("nothing was copied, because these files exist and differ from ROCm's; remove them, or give --force:\n  {list}")).into());
    }
    if !args.dry_run {
        copies::carry_out(&copies.files)?;
    }
    closure.notices.iter().chain(&copies.notices).for_each(|notice| message::notice(os::printable(notice.as_bytes())));
    let needed =
        closure.missing.iter().map(|(name, needers)| (name.as_str(), format!("needed by {}", target::list(needers))));
    let missing: Vec<(&str, String)> =
        needed.chain(copies.missing.iter().map(|(name, why)| (name.as_str(), why.clone()))).collect();
    let mut page = Page::new(Style::Text);
    table(&copies, args.dry_run, &mut page);
    page.list(missing.iter().map(|(name, why)| ("missing".to_owned(), *name, why.as_str())));
    if missing.is_empty() {
        once_moved(&closure, destination, &args.system, &mut page);
    } else {
        page.paragraph("The folder is incomplete. Add a --from that has what is missing, or name a library with --system if your users have it.");
    }
    crate::support::output::print(page.text)
        .map(|()| if missing.is_empty() { Status::Fine } else { Status::RuleBroken })
}

/// Kernel files come by the thousand, so each kernel folder gets one row.
fn table(copies: &Copies, is_forecast: bool, page: &mut Page) {
    let rows = copies
        .files
        .chunk_by(|one, other| one.kernel_folder.is_some() && one.kernel_folder == other.kernel_folder)
        .map(|group| {
            let has = |state: State| group.iter().any(|copy| copy.state == state);
            let action: &str = match (has(State::Differs), has(State::Absent), is_forecast) {
                (true, _, true) => "to replace",
                (true, _, false) => "replaced",
                (_, true, true) => "to copy",
                (_, true, false) => "copied",
                _ => "up to date",
            };
            let name: String = match (&group[0].kernel_folder, &group[0].link_to) {
                (Some(folder), _) => format!("{folder} ({})", count(group.len() as u64, "file")),
                (_, Some(target)) => format!("{} (a link to {target})", os::slashed(&group[0].to)),
                _ => os::slashed(&group[0].to),
            };
            vec![human(group.iter().map(|copy| copy.size).sum()), action.to_owned(), name]
        });
    match rows.collect::<Vec<Vec<String>>>() {
        rows if rows.is_empty() => page.paragraph("No library from ROCm was copied."),
        rows => page.table(&["Size", "State", "File"], 1, &rows),
    }
}

fn once_moved(closure: &Closure, destination: &Path, extra_system: &[String], page: &mut Page) {
    let absolute = |path: &Path| os::slashed(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned()));
    let mut folder = Folder::default();
    closure.own.iter().for_each(|(path, imports)| folder.add_binary(&absolute(path), imports.clone()));
    closure
        .libraries
        .iter()
        .for_each(|(name, (_, imports))| folder.add_binary(&absolute(&destination.join(name)), imports.clone()));
    let lost: Vec<Unresolved> =
        folder.unresolved(extra_system).into_iter().filter(|import| import.trouble == Trouble::NotSearched).collect();
    if lost.is_empty() {
        return page.paragraph("Once moved, the folder will find its libraries.");
    }
    page.paragraph("Once moved, the folder will NOT find its libraries by itself:");
    let messages: Vec<(&str, String)> = lost
        .chunk_by(|one, other| one.needer == other.needer)
        .map(|group| {
            let names: BTreeSet<&String> = group.iter().map(|import| &import.name).collect();
            (
                &*group[0].needer,
                format!("it does not look where {} will be; {}", target::list(names), group[0].search_remedy()),
            )
        })
        .collect();
    page.list(messages.iter().map(|(needer, message)| ("not relocatable".to_owned(), *needer, message.as_str())));
}
