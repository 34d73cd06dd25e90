//! A file as the rewriter sees it: archives, down to the files that hold bundles.

use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::leaf::{Leaf, SkipReason};
use crate::formats::Format;
use crate::formats::archive::{Archive, ArchiveKind, Budget, Content, Integrity, Listing, Member, Storage};
use crate::support::refusal::Refusal;
use crate::support::span::{Span, Spool};

pub struct Tree {
    pub path: String,
    pub data: Span,
    pub(super) node: Node,
    /// The files in it that may hold GPU code which is not rewritten.
    pub skipped: Vec<Skipped>,
}

pub(super) enum Node {
    Leaf(Leaf),
    /// An archive, with those of its members that hold bundles.
    Archive {
        rebuilder: Rebuilder,
        branches: Vec<Branch>,
    },
}

/// A member of an archive.
pub(super) struct Branch {
    /// Its [position](Member::position) in the archive.
    pub position: u64,
    pub tree: Tree,
}

pub struct Skipped {
    pub path: String,
    pub reason: SkipReason,
}

/// The ways to put an archive together again.
#[derive(Clone, Copy)]
pub(super) enum Rebuilder {
    Ar,
    Zip,
}

impl Rebuilder {
    /// How this kind of archive is rebuilt; `None` if it cannot be, and so is not opened.
    fn for_kind(kind: ArchiveKind) -> Option<Rebuilder> {
        match kind {
            ArchiveKind::Ar => Some(Rebuilder::Ar),
            ArchiveKind::Zip => Some(Rebuilder::Zip),
            ArchiveKind::Tar | ArchiveKind::Compressed(_) => None,
        }
    }
}

impl Tree {
    /// Reads a file. Members that have to be unpacked are kept in `spool`.
    pub fn read(path: &str, data: Span, spool: &Spool) -> Result<Tree> {
        let reader = Reader { budget: &Budget::for_size(data.len()), spool, depth: 0 };
        reader.file(path.to_owned(), Format::of_span(&data)?, data)
    }

    /// The files that hold bundles, in file order.
    pub fn leaves(&self) -> Vec<&Leaf> {
        match &self.node {
            Node::Leaf(leaf) if leaf.bundles.is_empty() => Vec::new(),
            Node::Leaf(leaf) => vec![leaf],
            Node::Archive { branches, .. } => branches.iter().flat_map(|branch| branch.tree.leaves()).collect(),
        }
    }
}

/// Reads the files at one depth of nesting.
#[derive(Clone, Copy)]
struct Reader<'a> {
    budget: &'a Budget,
    spool: &'a Spool,
    depth: usize,
}

impl Reader<'_> {
    fn file(self, path: String, format: Format, data: Span) -> Result<Tree> {
        Budget::check_depth(self.depth).with_context(|| path.clone())?;
        let mut skipped = Vec::new();
        let node = if let Some(kind) = ArchiveKind::of(format)
            && let Some(rebuilder) = Rebuilder::for_kind(kind)
        {
            let branches = self.branches(&Archive { kind, path: &path, data: &data }, &mut skipped)?;
            Node::Archive { rebuilder, branches }
        } else {
            let leaf = Leaf::read(&path, format, &data).with_context(|| path.clone())?;
            if let Some(reason) = leaf.skip_reason {
                skipped.push(Skipped { path: path.clone(), reason });
            }
            Node::Leaf(leaf)
        };
        Ok(Tree { path, data, node, skipped })
    }

    /// The members that hold bundles. The first member that cannot be read is the error.
    fn branches(self, archive: &Archive, skipped: &mut Vec<Skipped>) -> Result<Vec<Branch>> {
        let mut branches = Vec::new();
        let mut failure = None;
        let mut visit = |member| {
            match self.member(member, archive) {
                Ok(Some(mut branch)) => {
                    skipped.append(&mut branch.tree.skipped);
                    if !branch.tree.leaves().is_empty() {
                        branches.push(branch);
                    }
                }
                Ok(None) => {}
                Err(error) => {
                    failure = Some(error);
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        };
        let mut listing = Listing {
            budget: self.budget,
            storage: Storage::Shared(self.spool),
            integrity: Integrity::Assumed,
            visit: &mut visit,
        };
        archive.list(&mut listing).with_context(|| archive.path.to_owned())?;
        match failure {
            Some(error) => Err(error),
            None => Ok(branches),
        }
    }

    /// Reads a member; `None` if it is no regular file.
    fn member(self, member: Member, archive: &Archive) -> Result<Option<Branch>> {
        match member.content {
            Content::File { format, data } => {
                let tree = Reader { depth: self.depth + 1, ..self }.file(member.path, format, data)?;
                Ok(Some(Branch { position: member.position, tree }))
            }
            Content::NoData | Content::SymbolicLink(_) | Content::HardLink(_) => Ok(None),
            Content::External(_) => {
                Err(Refusal(format!("{} is a thin archive; shrink the objects that it names", archive.path)).into())
            }
            Content::Unreadable(error) => Err(error.context(member.path)),
        }
    }
}
