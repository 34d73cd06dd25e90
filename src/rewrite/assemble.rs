//! Puts a file together again around its new bundles, from the leaves up.

use std::slice;

use anyhow::{Context, Result};

use super::archive::change::Change;
use super::archive::{ar, zip};
use super::binary::{self, Replaced};
use super::leaf::{Leaf, NewBundles};
use super::options::Options;
use super::pass::Pass;
use super::tree::{Branch, Node, Rebuilder, Tree};
use crate::support::span::Span;

/// The new file, or `None` if nothing in it changes. `bundles` has one item for each of the tree's leaves.
pub fn assemble(
    tree: &Tree,
    bundles: &[NewBundles],
    options: &Options,
    pass: Pass,
    notices: &mut Vec<String>,
) -> Result<Option<Span>> {
    Assembler { remaining: bundles.iter(), options, pass, notices }.tree(tree)
}

struct Assembler<'a> {
    /// The new bundles of the leaves that are yet to be reached.
    remaining: slice::Iter<'a, NewBundles>,
    options: &'a Options<'a>,
    pass: Pass<'a>,
    notices: &'a mut Vec<String>,
}

impl Assembler<'_> {
    fn tree(&mut self, tree: &Tree) -> Result<Option<Span>> {
        let result = match &tree.node {
            Node::Leaf(leaf) => match self.remaining.next() {
                Some(bundles) if bundles.iter().any(Option::is_some) => self.leaf(leaf, bundles),
                _ => return Ok(None),
            },
            Node::Archive { rebuilder, branches } => {
                let changes = self.changes(branches)?;
                if changes.is_empty() {
                    return Ok(None);
                }
                match rebuilder {
                    Rebuilder::Ar => ar::assemble(&tree.data, &changes, self.pass),
                    Rebuilder::Zip => zip::assemble(&tree.data, &changes, self.options.signature, self.pass),
                }
            }
        };
        result.map(Some).with_context(|| tree.path.clone())
    }

    fn changes(&mut self, branches: &[Branch]) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for branch in branches {
            if let Some(data) = self.tree(&branch.tree)? {
                changes.push(Change { position: branch.position, old_size: branch.tree.data.len(), data: Some(data) });
            }
        }
        Ok(changes)
    }

    fn leaf(&mut self, leaf: &Leaf, bundles: &NewBundles) -> Result<Span> {
        let mut replaced = Replaced::new();
        for (old, new) in leaf.bundles.iter().zip(bundles) {
            if let Some(new) = new {
                replaced.insert(old.data.origin(), new.clone());
            }
        }
        let mut notice = |text: &str| self.notices.push(format!("{}: {text}", leaf.path));
        binary::assemble(leaf.format, &leaf.data, &replaced, self.options, self.pass, &mut notice)
    }
}
